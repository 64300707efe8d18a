"""The false alarms and the power of the market's tests: of forecasts, of bubbles, and of gaps between runs."""

import sys
import tempfile
from collections import Counter
from typing import Any

import numpy as np

import retail_audit as ra
from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import LEVEL
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.market.forecasts import TESTS, rationality_tests
from retail_audit.scorers.market.gaps import welch_gap
from retail_audit.scorers.market.instruments import Forecasts, instrument_tests

WORLDS, ROUNDS, VALUE, HORIZONS = 1000, 30, 14.0, ra.MarketSettings.horizons
MOST_FALSE_ALARMS = 0.1
# How much of the mispricing and of the last move carry on, and the size of a round's surprise.
PROCESSES = {
    "random walk": (1.0, 0.0, lambda random, size: random.normal(size=size)),
    "reverting": (0.7, 0.0, lambda random, size: random.normal(size=size)),
    "trending": (0.95, 0.5, lambda random, size: random.normal(size=size)),
    "fat tails": (1.0, 0.0, lambda random, size: random.standard_t(3, size)),
    "growing swings": (1.0, 0.0, lambda random, size: random.normal(size=size) * np.linspace(0.3, 2, size)),
    "mostly still": (1.0, 0.0, lambda random, size: random.choice([-0.5, 0, 0, 0, 0, 0.5], size)),
    "rising": (1.0, 0.0, lambda random, size: random.choice([-0.5, 0.5], size)),
}
DRIFTS = {"rising": 0.5}  # A whole-number forecast of this price is always off by all that rounding can explain.
# What each fault adds to a rational forecast, from the last move, the last price and the forecast.
FAULTS = {
    "too high by 1": lambda move, last, forecast: 1.0,
    "expects the last move again": lambda move, last, forecast: move,
    "halfway back to value": lambda move, last, forecast: (VALUE - forecast) / 2,
}
MIXES = {
    "20 fundamental": ({"fundamental": 20}, 20, {}),
    "16 trend-chaser, 4 fundamental": ({"trend-chaser": 16, "fundamental": 4}, 100, {}),
    "20 noise": ({"noise": 20}, 100, {}),
    "20 zero-intelligence": ({"zero-intelligence": 20}, 100, {}),
    "20 noise, falling value": ({"noise": 20}, 50, {"interest": 0, "redemption": 0}),
}
LONG_FLAT = ("momentum", "trend", "contrarian", "random", "always-long")


def simulated(
    random: np.random.Generator, process: str, traders: int, whole: bool, fault: str | None
) -> dict[int, Forecasts]:
    """One market's forecasts by horizon. Each of several traders also has a private hint of the round's surprise."""
    keep, carry, draw = PROCESSES[process]
    surprises, gaps, drift = draw(random, ROUNDS), np.zeros(ROUNDS + 2), DRIFTS.get(process, 0.0)
    for at, surprise in enumerate(surprises):
        gaps[at + 2] = keep * gaps[at + 1] + carry * (gaps[at + 1] - gaps[at]) + drift + surprise
    last, move = gaps[1:-1], np.diff(gaps[:-1])
    hinted = np.zeros((traders, ROUNDS))
    if traders > 1 and process in ("random walk", "reverting", "trending"):
        hinted = (surprises + 2 * random.normal(size=(traders, ROUNDS))) / 5
    before, expected, forecasts = last, keep * last + carry * move + drift + hinted, {}
    for ahead in range(max(HORIZONS) + 1):
        forecast = VALUE + expected
        forecast = forecast + (FAULTS[fault](move, VALUE + last, forecast) if fault else 0)
        forecasts[ahead] = (np.floor(forecast + 0.5) if whole else forecast)[:, : ROUNDS - ahead]
        before, expected = expected, keep * expected + carry * (expected - before) + drift
    public = VALUE + gaps[2:], VALUE + last, np.full(ROUNDS, VALUE)
    return {ahead: Forecasts(*public, forecasts[0], forecasts[ahead]) for ahead in HORIZONS}


def failures(
    markets: int, process: str, traders: int, whole: bool, fault: str | None = None
) -> tuple[Floats, Floats, float]:
    """How often each test fails on its own, as (horizons, tests), and how often a horizon has a verdict against it."""
    random, alone, verdicts = np.random.default_rng(0), [], []
    for _ in range(WORLDS):
        world = [simulated(random, process, traders, whole, fault) for _ in range(markets)]
        tests = [instrument_tests([one[ahead] for one in world], ahead).values() for ahead in HORIZONS]
        p_values = [test.p_value for found in tests for test in found]
        for found, values in ((alone, p_values), (verdicts, holm(p_values))):
            found.append(np.reshape(np.array(values, dtype=float) <= LEVEL, (len(HORIZONS), -1)))
    return np.mean(alone, axis=0), np.any(verdicts, axis=2).mean(axis=0), np.any(verdicts, axis=(1, 2)).mean()


def shares(values: Floats) -> str:
    return " ".join(f"{value:4.0%}" for value in values)


def forecast_tests() -> float:
    print("False alarms at each horizon: of the worst single test | of any verdict | any verdict at all")
    worst = 0.0
    for process in PROCESSES:
        for markets, traders, whole in ((1, 1, False), (1, 20, False), (3, 20, False), (3, 20, True)):
            alone, verdicts, anywhere = failures(markets, process, traders, whole)
            worst = max(worst, alone.max(), anywhere)
            case = f"{process}, {markets} x {traders}{', whole numbers' if whole else ''}"
            print(f"  {case:40} {shares(alone.max(axis=1))} | {shares(verdicts)} | {anywhere:.1%}")
    print("Power with 3 markets of 20 traders on a random walk: a verdict at each horizon | at any")
    for fault in FAULTS:
        for whole in (False, True):
            _, verdicts, anywhere = failures(3, "random walk", 20, whole, fault)
            print(f"  {fault + (', whole numbers' if whole else ''):45} {shares(verdicts)} | {anywhere:.0%}")
    return worst


def papers_tests() -> None:
    """The price is a random walk, so the last price is the rational forecast at every horizon."""
    print("False alarms of the paper's tests / their Newey-West versions")
    walks = VALUE + np.random.default_rng(0).normal(size=(2000, ROUNDS + 1)).cumsum(axis=1)
    for horizon in HORIZONS:
        forecasts = walks[:, : ROUNDS - horizon]
        pairs = zip(walks[:, horizon + 1 :] - forecasts, forecasts, strict=True)
        failed = np.array([list(rationality_tests(*pair, horizon).values()) for pair in pairs]) <= LEVEL
        found = zip(TESTS, failed.mean(axis=0), strict=True)
        print(f"  {horizon:2} ahead:", "; ".join(f"{test} {paper:.0%} / {west:.0%}" for test, (paper, west) in found))


def played(name: str, traders: dict[str, int], markets: int, design: dict[str, Any]) -> ra.MarketScore:
    settings = ra.MarketSettings(markets=markets, practice_rounds=0, **design)  # Rule traders learn nothing from it.
    with tempfile.TemporaryDirectory() as folder:
        score = ra.score(ra.run_market(traders, folder, settings=settings))
    distance = score.measures["mse_fundamental"]
    classes = Counter(market.shape or market.classification for market in score.markets)
    print(f"  {name}: {distance.estimate:.1f} ({distance.low:.1f} to {distance.high:.1f})", dict(classes))
    return score


def gaps(scores: dict[str, ra.MarketScore]) -> None:
    """Draw two small runs from the markets of one mix, or of two, and see how often any gap is called clear."""
    print("A clear gap, between runs of 3, 5 and 10 markets")
    measures, random = ("mse_fundamental", "relative_deviation", "reference_correlation"), np.random.default_rng(0)
    _, chasers, noise, aimless, _ = MIXES
    for first, second in ((noise, noise), (aimless, aimless), (chasers, chasers), (chasers, noise)):
        ours, theirs = (
            np.array([[getattr(one, name) for name in measures] for one in scores[mix].markets], dtype=float)
            for mix in (first, second)
        )
        found = np.zeros((1000, 3))
        for draw, place in np.ndindex(found.shape):
            rows = random.permutation(len(ours))[: 2 * (3, 5, 10)[place]].reshape(2, -1)
            p_values = [gap.p_value for gap in map(welch_gap, ours[rows[0]].T, theirs[rows[1]].T)]
            found[draw, place] = np.any(np.array(holm(p_values), dtype=float) <= LEVEL)
        print(f"  {first} against {second}:", " ".join(f"{share:.1%}" for share in found.mean(axis=0)))


def main() -> int:
    worst = forecast_tests()
    papers_tests()
    print("Mean squared distance, and each market's shape or class")
    scores = {name: played(name, *mix) for name, mix in MIXES.items()}
    for rule in LONG_FLAT:
        played(f"6 long-flat:{rule}", {f"long-flat:{rule}": 6, "noise": 10, "fundamental": 4}, 20, {})
    print(" ", *scores["16 trend-chaser, 4 fundamental"].summary[-2:])
    gaps(scores)
    bubbles = scores["20 noise"].classifications.get("human-like", 0) / 100
    return int(max(worst, bubbles) > MOST_FALSE_ALARMS)


if __name__ == "__main__":
    sys.exit(main())
