"""Generation's time, and its memory beyond the prices, as a run grows tenfold."""

import argparse
import json
import resource
import sys
import tempfile

from harness import measured, report, require, timed

import retail_audit as ra

STOCKS = 100


def with_a_memo(obs: ra.Observation) -> ra.Decision:
    return ra.Decision(int(obs.prices[-1] > 100), memo=f"At step {obs.step}, " + "the price has moved. " * 10)


def child(kind: str, stock_days: int) -> None:
    """Prints the run's seconds, and the peak before it in GB."""
    panel = ra.build_panel(f"sim:dates={stock_days // STOCKS},stocks={STOCKS}")
    policy = "trend" if kind == "rule" else with_a_memo
    with tempfile.TemporaryDirectory() as folder:
        ra.generate("sim:dates=2", f"{folder}/imports", policy=policy)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        seconds, run = timed(lambda: ra.generate(panel, f"{folder}/run", policy=policy))
        with (run / "decisions.jsonl").open("rb") as journal:
            require(sum(1 for _ in journal) == 38 * len(panel), "the run lacks decisions")
    print(json.dumps([seconds, before]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-days", type=int, default=20_000, help="for a plug-in; a rule gets ten times as many")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        return child(given.child, given.stock_days)
    for kind, most in (("rule", 10 * given.stock_days), ("plug-in with a memo", given.stock_days)):
        times, figures = [], []
        for size in (most // 10, most):
            _, peak, output = measured([__file__, "--child", kind, "--stock-days", str(size)])
            seconds, before = json.loads(output)
            times.append(seconds)
            figures.append(f"{size:,} stock-days: {seconds:.2f} s, {1000 * (peak - before):.0f} MB beyond the panel")
        ratio = times[1] / times[0]
        report(f"Generating with a {kind}", "; ".join(figures), f"{ratio:.1f}x the time", "at most 12x", ratio <= 12)


if __name__ == "__main__":
    main()
