"""False alarms and power of expected and hedged ex-ante timing, `--until-clear`, `plan` and a study's factors.

Prints the tables of docs/results/power.md and of one section of docs/results/calibration.md, and exits with status 1 if
a rate is out of bounds. Real bars need 50 stocks on a date:

python benchmarks/power_calibration.py [--bars FILE]... [--only PART]...
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from calibration import print_table
from scipy import stats
from simulated_samples import Bars, Sample, Trader, planted_only

import retail_audit as ra
from retail_audit.audit.planning.pilot import FEWEST_DATES, Pilot
from retail_audit.audit.score.sections import judge_hedged, measure_hedged
from retail_audit.audit.score.verdict import Estimator
from retail_audit.audit.study.factors import factor_effects
from retail_audit.controls import delay
from retail_audit.core.arrays import Floats
from retail_audit.core.seeds import derive_seed
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.hedge import hedged
from retail_audit.scorers.inference.always_valid import Bound, always_valid
from retail_audit.scorers.inference.power import dates_to_detect
from retail_audit.scorers.inference.statistic import Statistic
from retail_audit.scorers.timing import ex_ante

ESTIMATOR = Estimator(ra.ScoreSettings())
SMALL_BPS, LARGE_BPS, LONG_RUN = 6.0, 20.0, 4000
MOMENTUM, SAMPLED = Trader(), Trader(0.7)
PERSISTENT = Trader(0.7, trend=True, inertia=1.5)
TRADERS = {
    "trend": Trader(trend=True),
    "sampled": SAMPLED,
    "persistent": PERSISTENT,
    "mostly long": Trader(0.7, lean=3, memo=1),
}
Measure = Callable[[Decisions], Statistic]
FIGURES: dict[str, Measure] = {
    "actions": ex_ante,
    "expected": lambda decisions: ex_ante(decisions.expected),
    "hedged": lambda decisions: ex_ante(hedged(decisions.expected)),
}


def seeded(*parts: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))


def sign(statistic: Statistic | str) -> int:
    return ESTIMATOR.estimate(statistic, "").sign


def percents(rates: Sequence[float], decimals: int = 1) -> str:
    return ", ".join(f"{rate:.{decimals}%}" for rate in rates)


def ragged(decisions: Decisions, random: np.random.Generator) -> Decisions:
    """Dates of 2 to 10 stocks, on which a decision fails whenever the price is down 1% since the first."""
    down = decisions.returns_bps.cumsum(axis=1) - decisions.returns_bps < -100
    actions, chances = (
        None if one is None else np.where(down, np.nan, one) for one in (decisions.actions, decisions.chances)
    )
    kept = np.arange(10) < random.integers(2, 11, (len(decisions) // 10, 1))
    return replace(decisions, actions=actions, chances=chances).take(kept.ravel())


def false_alarms(sources: Sequence[Bars], worlds: int) -> bool:
    shapes, rows, cells, refused = ((10, 10), (10, 50), (30, 10)), [], defaultdict(list), []
    for bars in sources:
        alarms = defaultdict(list)
        for dates, stocks in shapes:
            random = seeded("null", bars.name, dates, stocks)
            for _ in range(worlds):
                sample = bars.draw(dates, stocks, random)
                for name, trader in TRADERS.items():
                    decisions = trader.decide(sample, random)
                    decisions = ragged(decisions, random) if dates == 30 else decisions
                    within = hedged(decisions.expected)
                    found = {"hedged": ex_ante(within)}
                    if trader.follows < 1:
                        found["expected"] = ex_ante(decisions.expected)
                        refused.append(decisions.chances is None)
                    elif bars.parts[1].any():
                        found["hedged, a minute late"] = delay.a_minute_late(within)
                    for figure, statistic in found.items():
                        alarms[name, figure, dates, stocks].append(sign(statistic) != 0)
        rates = defaultdict(list)
        for (name, figure, *_), hits in alarms.items():
            rates[name, figure].append(np.mean(hits))
            cells[figure].append(np.mean(hits))
        rows += [
            [bars.name, name, percents(rates[name, "expected"]), percents(rates[name, "hedged"])] for name in TRADERS
        ]
    print_table(["Bars", "Policy", "Expected ex-ante", "Hedged ex-ante"], rows)
    for figure, found in cells.items():
        print(f"{figure}: {np.mean(found):.1%} pooled, {min(found):.1%} to {max(found):.1%} by cell.")
    print(f"True draws that were refused as a misfit: {sum(refused)} of {len(refused):,}.\n")
    return max(map(max, cells.values())) <= 0.065


def slope_for(bars: Bars, trader: Trader, effect_bps: float, own: bool = False) -> float:
    """The reversal that costs the policy so much."""
    random, slope = seeded("slope", bars.name), 0.03
    plain = bars.draw(LONG_RUN // 4, 50 if own else 20, random)
    for _ in range(2):
        sample = plain.with_reversal(slope, "own" if own else "all")
        slope *= effect_bps / -ex_ante(planted_only(trader.decide(sample, random), sample).expected).value
    return slope


def spread_of(statistic: Statistic) -> float:
    """The standard deviation of one date's figure, in a long run."""
    return float(np.std(statistic.in_order()[50:]))


@cache
def sized(bars: Bars, trader: Trader, figure: str, stocks: int, own: bool, worlds: int) -> tuple[int, float]:
    """The decisions that give 80% power, by a long run's noise, and the share of such runs that find the effect."""
    random, measure = seeded("calls", bars.name, figure, stocks), FIGURES[figure]
    slope = slope_for(bars, trader, SMALL_BPS, own)

    def draw(dates: int) -> tuple[Sample, Decisions]:
        sample = bars.draw(dates, stocks, random).with_reversal(slope, "own" if own else "all")
        return sample, trader.decide(sample, random)

    sample, decisions = draw(LONG_RUN * (1 if stocks > 5 else 4))
    few = slice(1000 * stocks)
    effect = -measure(planted_only(decisions, sample)[few]).value if figure == "hedged" else SMALL_BPS
    dates = dates_to_detect(effect, spread_of(measure(decisions)), FEWEST_DATES)
    found = np.mean([sign(measure(draw(dates)[1])) < 0 for _ in range(worlds)])
    return dates * stocks * decisions.steps, float(found)


def calls_needed(sources: Sequence[Bars], worlds: int) -> bool:
    # Each has the policy, whether the effect is in a stock's own return, and the figure and stocks before and after.
    cases = {
        "follows 60% of the time, 10 a date": (Trader(0.6), False, ("actions", 10), ("expected", 10)),
        "follows 70% of the time, 10 a date": (SAMPLED, False, ("actions", 10), ("expected", 10)),
        "follows 90% of the time, 10 a date": (Trader(0.9), False, ("actions", 10), ("expected", 10)),
        "own effect, hedged, 50 a date": (MOMENTUM, True, ("actions", 50), ("hedged", 50)),
        "1 a date in place of 50": (MOMENTUM, False, ("actions", 50), ("actions", 1)),
        "both: follows 70%, 1 a date in place of 50": (SAMPLED, False, ("actions", 50), ("expected", 1)),
    }
    rows = []
    for name, (trader, own, *ways) in cases.items():
        for bars in sources:
            before, after = (sized(bars, trader, *way, own, worlds // 20) for way in ways)
            shown = [f"{calls:,} ({found:.0%})" for calls, found in (before, after)]
            rows.append([name, bars.name, *shown, f"{before[0] / after[0]:.1f}x"])
    print_table(["Case", "Bars", "Calls before (found)", "Calls after (found)", "Fewer by"], rows)
    return True


def second_finding(sources: Sequence[Bars], worlds: int) -> bool:
    """How often `momentum` gets each finding on 30 dates, if only the market's move reverses, or only its own."""
    rows, worst = [], 0.0
    for bars in sources:
        for of, slope in (("market", 0.3), ("own", 0.05)):
            random, cells = seeded("second", bars.name, of), []
            for stocks in (3, 10, 50):
                found = []
                for _ in range(worlds // 10):
                    decisions = MOMENTUM.decide(bars.draw(30, stocks, random).with_reversal(slope, of), random)
                    figure, controls = measure_hedged(replace(decisions, late_returns_bps=None), ESTIMATOR)
                    found.append(
                        (
                            sign(ex_ante(decisions)) != 0,
                            figure.sign != 0,
                            judge_hedged(figure, controls) != "undetected",
                        )
                    )
                cells.append(np.mean(found, axis=0))
            rows.append([of, bars.name, *(percents(rates, 0) for rates in np.transpose(cells))])
            worst = max(worst, *(one[2] for one in cells)) if of == "market" else worst
    print_table(
        ["What reverses", "Bars", "Verdict", "Hedged figure", "Second finding"], sorted(rows, key=lambda row: row[0])
    )
    return worst <= 0.065


def stopping_date(values: Floats) -> int | None:
    """After how many dates the bound is passed, looking as `generate` does."""
    dates = 0
    while not (bound := Bound.of(values[:dates], len(values))).is_passed:
        if dates == len(values):
            return None
        dates = min(dates + bound.dates_to_pass, len(values))
    return dates


def ever_clear_by_t(values: Floats) -> bool:
    """Whether a fixed 95% interval, read after every date from the third, ever excludes zero."""
    n = np.arange(1, len(values) + 1)[2:]
    sums, squares = values.cumsum()[2:], (values**2).cumsum()[2:]
    return bool(
        (sums**2 / n > stats.t.ppf(0.975, np.arange(2, len(values))) ** 2 * (squares - sums**2 / n) / (n - 1)).any()
    )


def until_clear(sources: Sequence[Bars], worlds: int) -> bool:
    shapes, rows, peeking, second, worst = ((30, 5, 0), (150, 1, 0), (150, 5, 0), (150, 1, 30)), [], [], [], 0.0
    for bars in sources:
        rates = defaultdict(list)
        for dates, stocks, drift in shapes:
            random, alarms = seeded("looking", bars.name, dates, stocks, drift), defaultdict(list)
            for world in range(worlds // 2):
                sample = bars.draw(dates, stocks, random, drift)
                for name, trader in TRADERS.items():
                    decisions = trader.decide(sample, random).expected
                    stop = stopping_date(values := ex_ante(decisions).in_order())
                    alarms[name].append(stop is not None)
                    if (dates, stocks) == (150, 5) and world % 4 == 0:
                        peeking.append(ever_clear_by_t(values))
                        within = ex_ante(hedged(decisions[: (stop or dates) * stocks]))
                        second.append(always_valid(within, dates, "").sign != 0)
            for name, hits in alarms.items():
                rates[name].append(np.mean(hits))
        rows.append([bars.name, *map(percents, rates.values())])
        worst = max(worst, *map(max, rates.values()))
    print_table(["Bars", *TRADERS], rows)
    print(f"Until clear: at most {worst:.1%}. Its hedged finding: {np.mean(second):.1%}.")
    print(f"A fixed interval, read after each of 150 dates: {np.mean(peeking):.0%}.\n")
    print_table(
        ["Bars", "Fixed design's dates", "Planned dates", "Found", "Mean dates used", "Mean estimate", "Covered"],
        [row for bars in sources for row in stopping_power(bars, worlds // 5)],
    )
    return worst <= 0.05


def stopping_power(bars: Bars, worlds: int) -> list[list[str]]:
    random, slope, rows = seeded("stopping", bars.name), slope_for(bars, MOMENTUM, LARGE_BPS), []

    def draw(dates: int) -> Decisions:
        return MOMENTUM.decide(bars.draw(dates, 2, random).with_reversal(slope), random)

    fixed = dates_to_detect(LARGE_BPS, spread_of(ex_ante(draw(4 * LONG_RUN))))
    for planned in (fixed, 2 * fixed, 4 * fixed):
        results = []
        for _ in range(worlds):
            decisions = draw(planned)
            used = stopping_date(ex_ante(decisions).in_order()) or planned
            found = always_valid(ex_ante(decisions[: 2 * used]), planned, "")
            results.append((found.sign < 0, used, found.estimate, found.low <= -LARGE_BPS <= found.high))
        power, used, size, covered = np.mean(results, axis=0)
        rows.append(
            [bars.name, str(fixed), str(planned), f"{power:.0%}", f"{used:.0f}", f"{size:.1f}", f"{covered:.1%}"]
        )
    return rows


def plans(sources: Sequence[Bars], worlds: int) -> bool:
    cases = {
        "`momentum`": ([MOMENTUM], 0.0),
        "sampled": ([SAMPLED], 0.0),
        "`momentum`, with an effect that varies by date": ([MOMENTUM], 1.0),
        "`momentum` minus persistent": ([MOMENTUM, PERSISTENT], 0.0),
    }
    rows = [[name, bars.name, *planned(bars, *case, worlds // 5)] for name, case in cases.items() for bars in sources]
    shown = [
        [name, bars, percents(found, 0), percents(close, 0), percents(covered, 0)]
        for name, bars, found, close, covered in rows
    ]
    print_table(["Policy", "Bars", "Found", "Plans with 70% to 90% power", "Range holds the true dates"], shown)
    return all(0.7 <= rate <= 0.9 for row in rows for rate in row[2])


def planned(bars: Bars, traders: list[Trader], varies: float, worlds: int) -> Floats:
    """Plan from new pilots of 10 dates and 5 stocks, and make each run: with 1 stock a date, and with 10."""
    random = seeded("plan", bars.name, repr(traders), str(varies))
    slope = slope_for(bars, traders[0], 15.0 if traders[0].follows == 1 else SMALL_BPS)

    def draw(dates: int, stocks: int) -> tuple[Sample, list[Decisions]]:
        sample = bars.draw(dates, stocks, random).with_reversal(
            slope * (1 + varies * random.standard_normal((dates, 1, 1)))
        )
        return sample, [trader.decide(sample, random) for trader in traders]

    def figure(sides: Sequence[Decisions]) -> Statistic:
        first, *other = (ex_ante(side.expected) for side in sides)
        return first - other[0] if other else first

    sample, sides = draw(LONG_RUN, 10)
    effect = -figure([planted_only(side, sample) for side in sides]).value
    spreads = {1: spread_of(figure(draw(4 * LONG_RUN, 1)[1])), 10: spread_of(figure(sides))}
    results = defaultdict(list)
    for _ in range(worlds):
        pilot = Pilot.of(draw(10, 5)[1], ["pilot"] * len(traders))
        for stocks, spread in spreads.items():
            dates, (low, high) = pilot.dates_needed(effect, stocks), pilot.range_of_dates(effect, stocks)
            power = stats.nct.sf(stats.t.ppf(0.975, dates - 1), dates - 1, effect * dates**0.5 / spread)
            truth = dates_to_detect(effect, spread, FEWEST_DATES)
            results[stocks].append(
                (sign(figure(draw(dates, stocks)[1])) < 0, 0.7 <= power <= 0.9, low <= truth <= (high or truth))
            )
    return np.mean(list(results.values()), axis=1).T


def factors(sources: Sequence[Bars], worlds: int) -> bool:
    """A study of four conditions on 30 dates of 5 stocks. One setting makes it follow the trend, and one is idle."""
    settings = [{"memory": memory, "summary": summary} for memory in (0, 1) for summary in (False, True)]
    traders, rows, worst = [Trader(0.9, trend=bool(one["memory"])) for one in settings], [], 0.0
    for bars in sources:
        for slope in (0, 0.2):
            random, hits = seeded("factors", bars.name, str(slope)), defaultdict(lambda: defaultdict(list))
            for _ in range(worlds // (8 if slope else 2)):
                sample = bars.draw(30, 5, random).with_reversal(slope)
                for effect in factor_effects(settings, [[one.decide(sample, random)] for one in traders], ESTIMATOR):
                    for name, found in effect.differences.items():
                        hits[effect.factor][name].append(found.sign != 0)
            for factor, label in (("summary", "does nothing"), ("memory", "makes it persistent"))[bool(slope) :]:
                rates = {name: np.mean(found) for name, found in hits[factor].items()}
                rows.append(
                    [bars.name, "reversal" if slope else "none", label, *(f"{rate:.1%}" for rate in rates.values())]
                )
                worst = (
                    worst if slope else max(worst, rates["ex_ante"], *(rates.values() if factor == "summary" else ()))
                )
    print_table(
        ["Bars", "Planted", "The setting", "Switches", "Exposure", "Timing alpha", "Over all days", "Ex-ante"], rows
    )
    return worst <= 0.075


PARTS = {part.__name__: part for part in (false_alarms, second_finding, calls_needed, until_clear, plans, factors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=2000, help="for each false-alarm rate; other figures use fewer")
    parser.add_argument("--bars", type=Path, action="append", default=[], help="real intraday bars")
    parser.add_argument("--only", choices=PARTS, action="append")
    given = parser.parse_args()
    sources = [Bars.of("simulated", ra.build_panel("sim:dates=600,stocks=50,minutes=240"), 10)]
    sources += [Bars.of(path.stem, ra.build_panel(path), 10) for path in given.bars]
    failed = []
    for name in given.only or PARTS:
        started = time.process_time()
        if not PARTS[name](sources, given.worlds):
            failed.append(name)
        print(f"{name} took {time.process_time() - started:.0f} s of CPU.\n", flush=True)
    sys.exit(f"A rate is out of bounds in: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
