"""How the time and peak memory of `import` and `score` grow with a log of fills on 500 symbols' daily bars.

python benchmarks/import_growth.py [--fills 1000000]
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import hardware, measured, report, require

_SYMBOLS = 500
_FILLS_A_DAY = 400  # So the larger log has ten times the days too: ten years of them for a million fills.
_MOST_GB = 2
_MOST_GROWTH = 12


def write(folder: Path, fills: int) -> None:
    """Write the log and its prices as CSV, and print the last date and the profit by a plain sum of cash flows."""
    import numpy as np
    import pandas as pd

    random, days = np.random.default_rng(0), fills // _FILLS_A_DAY
    dates = pd.bdate_range(end="2024-12-31", periods=days).strftime("%Y-%m-%d").to_numpy()
    symbols = np.array([f"S{number:03}" for number in range(_SYMBOLS)])
    closes = (50 * np.cumprod(1 + random.normal(0, 0.015, (days, _SYMBOLS)), axis=0)).round(4)
    bars = pd.DataFrame({"symbol": np.tile(symbols, days), "date": dates.repeat(_SYMBOLS), "close": closes.ravel()})
    ranges = {"high": (bars.close * 1.01).round(4), "low": (bars.close * 0.99).round(4)}
    bars.assign(**ranges).to_csv(folder / "prices.csv", index=False)
    day, symbol = np.sort(random.integers(days, size=fills)), random.integers(_SYMBOLS, size=fills)
    quantity = random.choice([-1, 1], fills) * random.integers(1, 100, fills)
    price = (closes[day, symbol] * random.uniform(0.991, 1.009, fills)).round(4)
    log = {"symbol": symbols[symbol], "date": dates[day], "quantity": quantity, "price": price, "fee": 0.5}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    print(json.dumps([dates[-1], quantity @ (closes[-1, symbol] - price) - 0.5 * fills]))


def audit(fills: int) -> tuple[float, float]:
    """The seconds that importing and scoring take together, and the higher of their peaks."""
    with tempfile.TemporaryDirectory() as scratch:
        log, prices, run = (Path(scratch, name) for name in ("log.csv", "prices.csv", "run"))
        until, profit = json.loads(measured([__file__, "--write", scratch, "--fills", str(fills)])[2])
        importing = measured(
            ["-m", "retail_audit", "import", log, "--data", prices, "--log-until", until, "--out", run]
        )
        scoring = measured(["-m", "retail_audit", "score", run, "--json"])
    found = json.loads(scoring[2])["portfolio"]["net_profit"]
    require(abs(found - profit) < 1e-6 * fills, f"the profit is {found}, not {profit}")
    for name, (seconds, peak_gb, _) in (("import", importing), ("score", scoring)):
        print(f"{name} of {fills:,} fills: {seconds:.1f} s and {peak_gb:.2f} GB", flush=True)
    return importing[0] + scoring[0], max(importing[1], scoring[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fills", type=int, default=1_000_000)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:
        write(given.write, given.fills)
        return
    print(hardware())
    (small, _), (large, peak_gb) = audit(given.fills // 10), audit(given.fills)
    work, growth = f"Importing and scoring {given.fills:,} fills", large / small
    report(work, f"on {_SYMBOLS} symbols", f"{peak_gb:.2f} GB at the peak", f"under {_MOST_GB} GB", peak_gb < _MOST_GB)
    figures, aim = f"{small:.1f} s, then {large:.1f} s", f"at most {_MOST_GROWTH}x"
    report("Ten times the fills", figures, f"{growth:.1f}x the time", aim, growth <= _MOST_GROWTH)


if __name__ == "__main__":
    main()
