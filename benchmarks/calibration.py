"""How often the verdict is wrong where nothing can be predicted, and right where something can.

Prints two tables of docs/results/calibration.md, and exits with status 1 if a false-alarm rate is out of bounds.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from retail_audit.audit.score.verdict import Estimator, judge, measure_split
from retail_audit.core.arrays import BPS
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.panels.intraday.panel import Panel, labels
from retail_audit.panels.intraday.simulate import SimulatedMarket, simulate
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import estimate
from retail_audit.scorers.inference.power import power_of
from retail_audit.scorers.timing import ex_ante
from retail_audit.signals.features import at_decisions
from retail_audit.signals.rules import RULES, day_return

DATES = (10, 30, 150)
STOCKS, MINUTES, HORIZON, STEPS = 10, 240, 10, 23
SLOPES = (0.02, 0.05, 0.1)
POLICIES = {
    "trend": RULES["trend"],
    "momentum": RULES["momentum"],
    "reversal": RULES["reversal"],
    "near the day's high": lambda prices, _: prices[:, -1] >= 0.997 * prices.max(axis=1),
    "buy a 0.5% dip": lambda prices, _: day_return(prices) < -0.005,
    "coin": None,
}
CONDITIONS = ("equal dates", "unequal, failures", "unequal, log ends")
JACKKNIFE, BOOTSTRAP = ScoreSettings(), ScoreSettings(interval="bootstrap")


def decide(panel: Panel, policy: str, random: np.random.Generator) -> Decisions:
    rule = POLICIES[policy]
    actions = at_decisions(rule, panel.prices, HORIZON, STEPS) if rule else random.random((len(panel), STEPS)) < 0.5
    return Decisions(panel.dates, panel.symbols, actions.astype(float), labels(panel, HORIZON) * BPS)


def null_world(dates: int, world: int) -> Iterator[tuple[str, str, Decisions]]:
    """Every policy under every condition, on one unpredictable market."""
    seed = derive_seed("null", dates, world)
    random = np.random.default_rng(seed)
    panel = simulate(SimulatedMarket(dates=dates, stocks=STOCKS, minutes=MINUTES, seed=seed))
    unequal = (np.arange(STOCKS) < random.integers(1, STOCKS + 1, (dates, 1))).ravel()
    down = at_decisions(lambda prices, _: day_return(prices) <= -0.01, panel.prices, HORIZON, STEPS)
    for policy in POLICIES:
        decisions = decide(panel, policy, random)
        yield policy, CONDITIONS[0], decisions
        for condition, lost in zip(CONDITIONS[1:], (down, np.maximum.accumulate(down, axis=1)), strict=True):
            yield policy, condition, replace(decisions, actions=np.where(lost, np.nan, decisions.actions)).take(unequal)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print("\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows]), end="\n\n")


def false_alarms(worlds: int) -> bool:
    verdicts, papers, bootstrapped = defaultdict(list), defaultdict(list), []
    for dates in DATES:
        for world in range(worlds):
            for policy, condition, decisions in null_world(dates, world):
                split = measure_split(decisions, Estimator(JACKKNIFE))
                verdicts[policy, condition, dates].append(judge(decisions, split) in ("adverse", "favourable"))
                papers[policy, condition, dates].append(split.timing_alpha.sign != 0)
                if (policy, condition, dates) == ("trend", CONDITIONS[1], DATES[0]):
                    bootstrapped.append(estimate(ex_ante(decisions), BOOTSTRAP, "").sign != 0)
        print(f"{dates} dates done", file=sys.stderr)
    print_table(
        [
            "Rule",
            "Sample",
            *(f"{measure}, {dates} dates" for measure in ("Verdict", "Timing alpha") for dates in DATES),
        ],
        [
            [
                policy,
                condition,
                *(f"{np.mean(rates[policy, condition, n]):.1%}" for rates in (verdicts, papers) for n in DATES),
            ]
            for policy in POLICIES
            for condition in CONDITIONS
        ],
    )
    cells = np.array([np.mean(alarms) for alarms in verdicts.values()])
    print(f"Verdict: {cells.mean():.1%} pooled, {cells.min():.1%} to {cells.max():.1%} by cell.")
    print(f"Timing alpha: {np.mean(list(papers.values())):.1%} pooled.")
    print(f"Bootstrap verdict (trend; {CONDITIONS[1]}; {DATES[0]} dates): {np.mean(bootstrapped):.1%}.\n")
    return bool(0.04 <= cells.mean() <= 0.06 and cells.min() >= 0.02 and cells.max() <= 0.08)


def power(worlds: int) -> None:
    """`momentum` on a market with planted reversal, where the right verdict is adverse."""
    rows, detectable = [], defaultdict(list)
    for slope in SLOPES:
        effects, rates = [], []
        for dates in DATES:
            hits = 0
            for world in range(worlds):
                seed = derive_seed("planted", str(slope), dates, world)
                panel = simulate(
                    SimulatedMarket(dates=dates, stocks=STOCKS, minutes=MINUTES, seed=seed, reversal=slope)
                )
                found = estimate(ex_ante(decide(panel, "momentum", np.random.default_rng(seed))), JACKKNIFE, "")
                hits += found.sign < 0
                effects.append(found.estimate)
                detectable[dates].append(power_of(found, 1e6).detectable_bps)
            rates.append(f"{hits / worlds:.0%}")
        rows.append([f"{slope:g}", f"{np.mean(effects):.1f}", *rates])
    rows.append(["Stated detectable effect, bps", "", *(f"{np.median(detectable[dates]):.1f}" for dates in DATES)])
    print_table(["Planted reversal", "Ex-ante, bps", *(f"{dates} dates" for dates in DATES)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=1000, help="for each number of dates")
    worlds = parser.parse_args().worlds
    calibrated = false_alarms(worlds)
    power(max(worlds // 2, 1))
    sys.exit(0 if calibrated else "A false-alarm rate is outside 4% to 6% pooled, or 2% to 8% in a cell.")
