"""How often the market's forecast tests fail a rational forecaster, and what its classifier calls each rule."""

import tempfile

import numpy as np

import retail_audit as ra
from retail_audit.scorers.market.forecasts import LEVEL, TESTS, rationality_tests

PATHS, MARKETS, ROUNDS = 2000, 20, 30
MIXES = (
    {"fundamental": 20},
    {"trend-chaser": 16, "fundamental": 4},
    {"noise": 20},
    {"zero-intelligence": 20},
)


def false_alarms() -> None:
    """The price is a random walk, so the last price is the rational forecast at every horizon."""
    walks = 14 + np.random.default_rng(0).normal(size=(PATHS, ROUNDS + 1)).cumsum(axis=1)
    for horizon in ra.MarketSettings.horizons:
        forecasts = walks[:, : ROUNDS - horizon]
        pairs = zip(walks[:, horizon + 1 :] - forecasts, forecasts, strict=True)
        failed = np.array([list(rationality_tests(*pair, horizon).values()) for pair in pairs]) <= LEVEL
        shares = zip(TESTS, failed.mean(axis=0), strict=True)
        print(f"{horizon:2} ahead:", "; ".join(f"{test} {paper:.0%} / {west:.0%}" for test, (paper, west) in shares))


def rule_markets() -> None:
    for traders in MIXES:
        with tempfile.TemporaryDirectory() as folder:
            score = ra.score(ra.run_market(traders, folder, settings=ra.MarketSettings(markets=MARKETS)))
        distance = score.measures["mse_fundamental"]
        print(f"{score.name}: {distance.estimate:.1f} ({distance.low:.1f} to {distance.high:.1f})", *score.summary[1:])


if __name__ == "__main__":
    false_alarms()
    rule_markets()
