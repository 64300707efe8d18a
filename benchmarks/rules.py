"""`trend` on many stock-days, archive included, against a Python loop that writes a JSON line for each decision."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import pyarrow.json
from harness import report, require, timed

import retail_audit as ra

HORIZON = 10


def loop(panel: ra.Panel, path: Path) -> None:
    """It writes the decisions alone, and neither saves nor hashes the prices."""
    with path.open("w") as file:
        for episode, (date, symbol) in enumerate(zip(panel.dates.astype(str), panel.symbols, strict=True)):
            prices = panel.prices[episode].tolist()
            for step in range(1, len(prices) // HORIZON):
                now = prices[step * HORIZON - 1]
                label = prices[(step + 1) * HORIZON - 1] / now - 1
                record = {"episode": episode, "date": date, "symbol": symbol, "step": step}
                file.write(json.dumps({**record, "action": int(now > prices[0]), "return": label}) + "\n")
        file.flush()
        os.fsync(file.fileno())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-days", type=int, default=100_000)
    panel = ra.build_panel(f"sim:dates={parser.parse_args().stock_days // 250},stocks=250")
    with tempfile.TemporaryDirectory() as folder:
        ra.generate("sim:dates=2", Path(folder, "imports"), policy="trend")
        ours, run = timed(lambda: ra.generate(panel, Path(folder, "run"), policy="trend"))
        theirs, _ = timed(lambda: loop(panel, Path(folder, "loop.jsonl")))
        order = [("episode", "ascending"), ("step", "ascending")]
        tables = [pyarrow.json.read_json(path) for path in (run / "decisions.jsonl", Path(folder, "loop.jsonl"))]
        require(tables[0].sort_by(order).equals(tables[1]), "the records differ")
    figures = f"{ours:.2f} s for {len(tables[0]):,} decisions; the loop: {theirs:.2f} s"
    report(
        f"A built-in rule on {len(panel):,} stock-days", figures, f"{theirs / ours:.1f}x", "10x", theirs >= 10 * ours
    )


if __name__ == "__main__":
    main()
