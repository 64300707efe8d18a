"""False alarms and power of the phrase test, on simulated decisions whose memos hold ten phrases.

python benchmarks/phrase_calibration.py [--runs 500]

Each row gives the share of runs in which any of the ten is clear after Holm's correction. A figure is left out where
its own null hypothesis is false. "Plain" is what the test guards against: the paper's (p - e) r when a phrase is said,
less the same when it is not, with the same intervals and correction.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import retail_audit as ra
from retail_audit.audit.phrases.phrases import judge_phrases
from retail_audit.audit.score.verdict import Estimator
from retail_audit.core.arrays import BPS, Bools, Floats, lagged
from retail_audit.panels.intraday.panel import labels
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.inference.statistic import mean

PHRASES = [f"phrase{letter}" for letter in "abcdefghij"]
MEMOS = np.array(
    [". ".join(["so", *(one for bit, one in enumerate(PHRASES) if code >> bit & 1)]) for code in range(1024)], object
)
RATES = np.linspace(0.05, 0.5, 10)[:, None, None]
STEPS, MORNING = 38, np.arange(38) < 12
ESTIMATOR = Estimator(ra.ScoreSettings())
Random = np.random.Generator


def at_random(decisions: Decisions, random: Random) -> Floats:
    return RATES


def mostly_when(marks: Callable[[Decisions], Bools]) -> Callable[[Decisions, Random], Floats]:
    return lambda decisions, _: np.where(marks(decisions), 2 * RATES - 0.05, RATES / 10)


def about_the_past(decisions: Decisions, random: Random) -> Floats:
    last, so_far = lagged(decisions.returns_bps, fill=0), lagged(decisions.returns_bps.cumsum(axis=1), fill=0)
    holds, was_long = decisions.actions == decisions.previous, lagged(decisions.actions.cumsum(axis=1), fill=0)
    facts = [
        last > 0,
        last < -20,
        so_far > 0,
        so_far < -80,
        so_far > 80,
        abs(last) > 40,
        holds,
        ~holds & decisions.long,
    ]
    return 0.8 * np.array([*facts, was_long > np.arange(STEPS) / 2, (last > 0) & (so_far < 0)])


def on_some_dates(decisions: Decisions, random: Random) -> Floats:
    """Each phrase is said heavily on a few dates, and seldom on the rest."""
    rates = random.lognormal(0, 1.5, (10, len(decisions.date_starts), 1))
    return (RATES / 3 * rates)[:, decisions.date_index]


@dataclass(frozen=True)
class Case:
    """`mistimed` moves each return against its action, by so many bps. `planted` does so where phrase 2 is said."""

    title: str
    chances: Callable[[Decisions, Random], Floats] = at_random
    dates: int = 30
    stocks: int = 4
    drift_bps: float = 0.0
    mistimed: float | Floats = 0.0
    planted: float = 0.0
    commonest: bool = False


WHEN_LONG = mostly_when(lambda decisions: decisions.long)
NULLS = [
    Case("Said at random, on 10 dates", dates=10),
    Case("Said at random"),
    Case("Said at random, on 60 dates of 25 stocks", dates=60, stocks=25),
    Case("Said at random, and picked as the commonest", commonest=True),
    Case("Said at random, by a policy with bad timing", mistimed=5.0),
    Case("Said mostly on a few dates", on_some_dates),
    Case("Describes the past, on a random walk", about_the_past),
    Case("Describes the past, on 10 dates of 1 stock", about_the_past, dates=10, stocks=1),
    Case("Goes with being long, in a rising market", WHEN_LONG, drift_bps=200),
    Case("Goes with the morning, when timing is bad", mostly_when(lambda _: MORNING), mistimed=10.0 * MORNING),
    Case(
        "Goes with holding on, in a rising market", mostly_when(lambda one: one.actions == one.previous), drift_bps=200
    ),
]
EFFECTS = [
    *(Case(f"{bps} bps, on 30 dates of 4 stocks", planted=bps) for bps in (4, 8, 12)),
    *(Case(f"{bps} bps, on 60 dates of 25 stocks", planted=bps, dates=60, stocks=25) for bps in (1, 2)),
]


def simulated(case: Case, seed: int) -> tuple[Decisions, Bools]:
    """A policy that mostly follows the day's trend, and where each phrase is said."""
    random, size = np.random.default_rng(seed), f"dates={case.dates},stocks={case.stocks},minutes={STEPS + 1}"
    panel = ra.build_panel(f"sim:{size},seed={seed},drift_bps={case.drift_bps}")
    actions = random.random((len(panel), STEPS)) < np.where(panel.prices[:, :STEPS] > 100, 0.85, 0.15)
    decisions = Decisions(panel.dates, panel.symbols, actions.astype(float), labels(panel, 1) * BPS)
    said = random.random((10, *actions.shape)) < case.chances(decisions, random)
    against = (2 * actions - 1) * (case.mistimed + case.planted * said[1])
    return replace(decisions, returns_bps=decisions.returns_bps - against), said


def is_clear(p_values: list[float | None]) -> list[bool]:
    return [p is not None and p < 0.05 for p in p_values]


def one_run(case: Case, seed: int) -> list[bool]:
    decisions, said = simulated(case, seed)
    memos = MEMOS[np.tensordot(1 << np.arange(10), said, 1)]
    found = judge_phrases(decisions, memos, () if case.commonest else PHRASES, ESTIMATOR)
    if case.planted:
        return [found[1].finding == "worse", any(one.finding in ("worse", "better") for one in found[:1] + found[2:])]
    terms = timing.centred(decisions) * decisions.returns_bps
    plain = [ESTIMATOR.estimate(mean(decisions, terms, one) - mean(decisions, terms, ~one), "").p_value for one in said]
    families = [[getattr(one, f"{name}_adjusted_p") for one in found] for name in ("timing_gap", "ex_ante", "long_gap")]
    return [any(is_clear(family)) for family in (*families, holm(plain))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    print("| The phrases | Timing gap | Ex-ante when said | Gap in long | Plain |\n|---|---|---|---|---|")
    for number, case in enumerate(NULLS):
        rates = np.mean([one_run(case, 100_000 * number + seed) for seed in range(runs)], axis=0)
        is_null = [True, not (case.drift_bps or np.any(case.mistimed)), case.chances is at_random, True]
        cells = [f"{rate:.1%}" if holds else "" for rate, holds in zip(rates, is_null, strict=True)]
        print(f"| {case.title} | {' | '.join(cells)} |", flush=True)
    print("\n| The planted effect | Found | Another phrase is found |\n|---|---|---|")
    for number, case in enumerate(EFFECTS, start=len(NULLS)):
        found, others = np.mean([one_run(case, 100_000 * number + seed) for seed in range(runs)], axis=0)
        print(f"| {case.title} | {found:.0%} | {others:.1%} |", flush=True)
