"""How often a backtest's tests raise a false alarm on random walks, and how often they find a planted effect.

Prints a table of docs/results/calibration.md.

python benchmarks/backtest_calibration.py [--markets 400]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from simulated_backtests import FREE, backtest, trend, walks

from retail_audit.backtest.compare import BacktestComparison, compare_evidence
from retail_audit.backtest.score.score import BacktestScore, score_evidence
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings

RULES = {"follow 20 days": trend(20), "follow 100 days": trend(100), "fade 100 days": trend(100, False)}
PLANTED = {"fade 1 day": trend(1, False), "follow 100 days": trend(100)}
SETTINGS = ScoreSettings()
GAPS = {"cumulative_return": "return", "sharpe": "pooled Sharpe ratio", "ex_ante": "ex-ante timing"}
DESIGNS = {  # Stocks, years, the years in a window, and the planted reversal.
    "20 windows": (5, 20, 1, 0.0),
    "19 overlapping": (5, 20, 2, 0.0),
    "5 windows": (5, 5, 1, 0.0),
    "planted": (5, 20, 1, 0.1),
}


def alarms(score: BacktestScore, policies: list[str]) -> Iterator[tuple[str, bool]]:
    def clear(found: Estimate) -> bool:
        return found.sign != 0

    for test in (test for test in score.tests if test.policy in policies):
        name = "Sharpe" if test.measure == "sharpe" else "Return"
        yield f"{name}, the paper's t-test", clear(test.paired)
        yield f"{name}, clustered", clear(test.clustered)
        if test.measure == "sharpe":
            yield "Sharpe, pooled and clustered", clear(test.pooled)
    yield from (("CAPM alpha", clear(one.alpha)) for one in score.capm if one.policy in policies)
    for split in (split for split in score.timing if split.policy in policies):
        yield "Timing alpha", clear(split.timing_alpha)
        yield "Its ex-ante part", clear(split.ex_ante)
    yield "Any verdict of ahead", any(test.verdict == "ahead" for test in score.tests)
    yield "Any verdict of behind", any(test.verdict == "behind" for test in score.tests)
    yield "Any policy picked by StepM", bool(score.snooping.superior)
    yield "Any timing verdict", any(split.verdict in ("favourable", "adverse") for split in score.timing)


def newer_alarms(
    score: BacktestScore, comparison: BacktestComparison, policies: list[str]
) -> Iterator[tuple[str, bool]]:
    sure = [one for one in score.sharpe_confidence if one.policy in policies]
    yield from (("Probabilistic Sharpe ratio of 95%", (one.probabilistic or 0) >= 0.95) for one in sure)
    yield "Any deflated Sharpe ratio of 95%", any((one.deflated or 0) >= 0.95 for one in sure)
    for pair in (pair for pair in comparison.pairs if pair.second != "buy-and-hold"):
        yield from ((f"`compare`: {GAPS[gap.measure]}", gap.difference.sign != 0) for gap in pair.gaps)
    verdicts = {gap.verdict for pair in comparison.pairs for gap in pair.gaps}
    yield "`compare`: any verdict", bool(verdicts & {"ahead", "behind"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=400)
    markets = parser.parse_args().markets
    rates: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for place, (design, (stocks, years, window_years, reversal)) in enumerate(DESIGNS.items()):
        rules, counted = (PLANTED, ["fade 1 day"]) if reversal else (RULES, list(RULES))
        for market in range(markets // 3 if reversal else markets):
            prices = walks(market * len(DESIGNS) + place, stocks, years, reversal)
            evidence = backtest(prices, rules, window_years, **FREE)
            evidence = replace(evidence, settings=replace(evidence.settings, selector="random"))  # No tests by symbol.
            score, comparison = score_evidence(evidence, SETTINGS), compare_evidence({"run": evidence}, SETTINGS)
            for test, raised in (*alarms(score, counted), *newer_alarms(score, comparison, counted)):
                rates[test][design].append(raised)
    print(f"| Test | {' | '.join(DESIGNS)} |\n|{'---|' * (len(DESIGNS) + 1)}")
    for test, by_design in rates.items():
        print(f"| {test} | {' | '.join(f'{np.mean(by_design[design]):.1%}' for design in DESIGNS)} |")


if __name__ == "__main__":
    main()
