"""The portfolio verdict's false alarms and power, and those of `compare`'s test of accounts and of the bounce flag.

Prints its tables in Markdown, and fails if a false-alarm rate is above 7%.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import simulated_accounts as simulated
from calibration import JACKKNIFE, print_table
from scipy.signal import lfilter
from simulated_accounts import DRIFT, NO_SKILL, Random, accounts, null_market, planted

from retail_audit.audit.score.paired_accounts import pair_accounts
from retail_audit.audit.score.portfolio import summed_active
from retail_audit.audit.score.sections import measure_delay
from retail_audit.audit.score.verdict import Estimator, under_delay
from retail_audit.controls.delay import next_returns_bps
from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.seeds import derive_seed
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.portfolio.history import AccountHistory
from retail_audit.scorers.portfolio.split import AccountSplit, split_account
from retail_audit.scorers.timing import ex_ante

STEPS, PLANTED_STEPS, BATCH, LIMIT = (30, 250, 2500), 1000, 50, 0.07
PLANTED = {"timing": "Timer", "selection": "Picker", "sizing": "Sizer"}
OPEN_TO_CLOSE = {"Long from each open to its close": 1, "Long from an open to the next day's close": 2}
DAYS, MINUTES = 10, 390


def batches(worlds: int, *name: object) -> Iterator[tuple[int, Random]]:
    for start in range(0, worlds, BATCH):
        yield min(BATCH, worlds - start), np.random.default_rng(derive_seed("portfolio", *name, start))


def flagged(history: AccountHistory) -> bool:
    return summed_active(split_account(history).parts["active"]).sign != 0


def percent(hits: list[bool]) -> str:
    return f"{np.mean(hits):.1%}"


def false_alarms(worlds: int) -> list[float]:
    hits = defaultdict(list)
    for steps in STEPS:
        for size, random in batches(worlds, "null", steps):
            returns, betas = null_market(steps, size, random)
            for name, agent in NO_SKILL.items():
                hits[name, steps] += map(flagged, accounts(agent(returns, betas, random), returns))
    return print_rates("No skill, trading at closes", hits)


def false_alarms_in_bars(worlds: int) -> list[float]:
    hits = defaultdict(list)
    for steps in STEPS:
        for size, random in batches(worlds, "bars", steps):
            level, rising = (simulated.tick_prices(steps, size, drift, random) for drift in (0, DRIFT))
            held = simulated.stops_and_targets(level, random)
            for at in range(size):
                hits["Stops and targets", steps].append(flagged(simulated.rebuilt(level[:, at], held[:, at])))
                for name, days in OPEN_TO_CLOSE.items():
                    hits[name, steps].append(flagged(simulated.open_to_close(rising[:, at], days)))
    return print_rates("No skill, trading inside bars", hits)


def print_rates(title: str, hits: dict[tuple[str, int], list[bool]]) -> list[float]:
    """Print a row for each name and a column for each number of steps. Return the rates that are false alarms."""
    names, lengths = (dict.fromkeys(keys) for keys in zip(*hits, strict=True))
    rows = [[name, *(percent(hits[name, steps]) for steps in lengths)] for name in names]
    print_table([title, *(f"{steps:,} steps" for steps in lengths)], rows)
    return [np.mean(one) for (name, _), one in hits.items() if "power" not in name]


def power(worlds: int) -> list[float]:
    """A planted skill counts as found in its own part and in `active` if clearly above zero, and elsewhere if clear."""
    hits = defaultdict(list)
    for size, random in batches(worlds, "planted"):
        returns, betas = null_market(PLANTED_STEPS, size, random)
        for skill in PLANTED:
            for history in accounts(planted(skill, returns, betas, random), returns):
                parts = split_account(history).parts
                for name in (*PLANTED, "active"):
                    sign = parts[name].summed().sign
                    hits[skill, name].append(sign > 0 if name in (skill, "active") else sign != 0)
    rows = [[agent, *(percent(hits[skill, name]) for name in (*PLANTED, "active"))] for skill, agent in PLANTED.items()]
    print_table([f"Planted, {PLANTED_STEPS:,} steps", *(f"Found in {name}" for name in (*PLANTED, "active"))], rows)
    return [np.mean(hits[skill, name]) for skill in PLANTED for name in PLANTED if name != skill]


def any_difference(split: list[tuple[AccountHistory, AccountSplit]]) -> bool:
    pairs = [pair_accounts(*zip(*pair, strict=True)) for pair in combinations(split, 2)]
    return any(p is not None and p < 0.05 for p in holm([pair.differences["active"].p_value for pair in pairs]))


def comparisons(worlds: int) -> list[float]:
    hits = defaultdict(list)
    groups = {
        "Three with no skill, any pair": (0, 1, 2),
        "Two equally good pickers": (3, 4),
        "A picker and a random picker (power)": (3, 5),
    }
    for steps in (30, PLANTED_STEPS):
        for size, random in batches(worlds, "compare", steps):
            returns, betas = null_market(steps, size, random)
            idle = [agent(returns, betas, random) for agent in list(NO_SKILL.values())[1:4]]
            pickers = [
                planted("selection", seen, betas, random) for seen in (returns, returns, random.permutation(returns))
            ]
            for world in zip(*(accounts(weights, returns) for weights in idle + pickers), strict=True):
                split = [(history, split_account(history)) for history in world]
                for name, group in groups.items():
                    hits[name, steps].append(any_difference([split[at] for at in group]))
    return print_rates("Compared", hits)


def bounce_flags(held: Floats, returns: Floats) -> list[bool]:
    """Whether the verdict is clear, and whether it is flagged as bounce: as an account, and then ex ante."""
    history, estimator = simulated.account(held / held.shape[1], returns, minutes=1), Estimator(JACKKNIFE)
    active, late = (split_account(history, late=late).parts["active"] for late in (False, True))
    actions, bps = (
        one.T.reshape(-1, DAYS, MINUTES).swapaxes(0, 1).reshape(-1, MINUTES) for one in (held, BPS * returns)
    )
    dates, symbols = np.divmod(np.arange(len(actions)), held.shape[1])
    decisions = Decisions(dates, symbols, actions, bps, late_returns_bps=next_returns_bps(bps))
    bases = [
        (active.summed(), late.summed(), (late - active).summed()),
        (estimator.timing(decisions, ex_ante(decisions)), *measure_delay(decisions, estimator).values()),
    ]
    return [hit for found in bases for hit in (found[0].sign != 0, under_delay(*found, estimator.words)[1])]


def bounce(worlds: int) -> list[float]:
    """Minute closes of three stocks lie 2 bps to either side of a price that moves 10 bps, with a slow trend in it."""
    hits, shape = defaultdict(list), (DAYS * MINUTES + 1, 3)
    for world in range(worlds):
        random = np.random.default_rng(derive_seed("portfolio", "bounce", world))
        trend = lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], random.normal(size=shape), axis=0)
        moves, side = 0.001 * random.normal(size=shape), 1 + 0.0002 * random.choice([-1, 1], shape)
        plain, trending = (np.cumprod(1 + one, axis=0) * side for one in (moves, moves + 0.00005 * trend))
        agents = {
            "Buys after a down tick (power)": (np.diff(plain, axis=0, prepend=plain[:1]) < 0, plain),
            "Trades at random": (random.random(shape) < 0.5, plain),
            "Knows the slow trend": (trend > 0, trending),
        }
        for name, (long, closes) in agents.items():
            hits[name].append(bounce_flags(long[:-1].astype(float), closes[1:] / closes[:-1] - 1))
    header = [f"{basis}: {what}" for basis in ("Portfolio", "Ex-ante") for what in ("clear", "called bounce")]
    print_table(["On minute closes", *header], [[name, *map(percent, np.transpose(one))] for name, one in hits.items()])
    return [rate for name, one in hits.items() if "power" not in name for rate in np.mean(one, axis=0)[1::2]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=500, help="for each cell")
    worlds = parser.parse_args().worlds
    source = "real stocks" if simulated.REAL.exists() else "simulated stocks, since the real ones are absent"
    print(f"{worlds:,} worlds for each cell, on {source}.\n")
    rates = [
        rate for table in (false_alarms, false_alarms_in_bars, power, comparisons, bounce) for rate in table(worlds)
    ]
    sys.exit(0 if max(rates) <= LIMIT else f"A false-alarm rate is {max(rates):.1%}, which is above {LIMIT:.0%}.")
