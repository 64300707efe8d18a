"""The daily rules against the finsaber package and vectorbt, on the same simulated bars.

The peers run in an environment of their own, which is made and removed here unless --peers names its Python.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import report, require, timed

import retail_audit as ra
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.score.evidence import read_evidence
from retail_audit.panels.daily.load import load_market
from retail_audit.scorers.daily.performance import performance

PEERS = ("finsaber==2.0.1", "vectorbt==1.2.2")
CROSS = {"fast": 10, "slow": 20}  # The package's defaults, which are not those behind the paper's Table 2.
LAST_YEAR = 2023


def write_bars(path: Path, stocks: int, years: int) -> list[str]:
    market = load_market(f"sim:years={years + 3},stocks={stocks},delistings=0,listings=0")
    names = ("date", "open", "high", "low", "close", "volume")
    symbols = [symbol for symbol in market.bars if symbol[0] != "^"]
    frames = [
        pd.DataFrame(dict(zip(names, vars(market.bars[s]).values(), strict=True))).assign(symbol=s) for s in symbols
    ]
    pd.concat(frames).assign(adj_close=lambda frame: frame.close).to_parquet(path, index=False)
    return symbols


def archived(folder: Path, policy: str, settings: ra.BacktestSettings) -> Path:
    out = tempfile.mkdtemp(dir=folder)
    return ra.run_backtest(folder / "bars.parquet", out, policy=policy, args=CROSS, settings=settings)


def ours(folder: Path, policy: str, settings: ra.BacktestSettings) -> dict[str, float]:
    """From the file, through the archive, to each stock-year's figures."""
    evidence = read_evidence(BacktestRun.open(archived(folder, policy, settings)))
    package = evidence.conventions.package_ratios
    return {
        f"{one.policy} {one.symbol} {one.start[:4]}": performance(
            one.equity, settings.risk_free, package_ratios=package, warm_up=one.warm_up
        ).cumulative_return
        for one in evidence.outcomes
    }


def theirs(python: Path, peer: str, folder: Path, first_year: int) -> tuple[float, dict[str, float]]:
    script = Path(__file__).with_name("backtest_peers.py")
    subprocess.run([python, "-I", script, peer, str(first_year), str(LAST_YEAR)], cwd=folder, check=True)
    return tuple(json.loads((folder / f"{peer}.json").read_text()))


def peers_python(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder / "peers"], check=True)
    subprocess.run([folder / "peers/bin/pip", "install", "--quiet", *PEERS], check=True)
    return folder / "peers/bin/python"


def gaps(found: dict[str, float], expected: dict[str, float]) -> np.ndarray:
    require(found.keys() == expected.keys(), "the two sides ran different stock-years")
    return np.array([abs(found[key] - expected[key]) for key in found])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, default=10)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--peers", type=Path, help="The Python of an environment that has both peers.")
    flags = parser.parse_args()
    logging.disable(logging.WARNING)
    first_year = LAST_YEAR - flags.years + 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python, symbols = (
            flags.peers or peers_python(folder),
            write_bars(folder / "bars.parquet", flags.stocks, flags.years),
        )
        terms = {"symbols": symbols, "start": f"{first_year}-01-01", "end": f"{LAST_YEAR}-12-31", "window": "1y"}

        settings = ra.BacktestSettings(conventions="finsaber", **terms)
        seconds, found = timed(lambda: ours(folder, "rules", settings), 3)
        scored, _ = timed(lambda: ra.score(archived(folder, "rules", settings)), 3)
        slow, expected = theirs(python, "finsaber", folder, first_year)
        apart = gaps(found, expected)
        require(np.mean(apart < 2e-5) > 0.99, f"only {np.mean(apart < 2e-5):.0%} of the returns agree with finsaber's")
        report(
            f"The seven rules under the finsaber conventions, {len(found):,} symbol-years",
            f"ours {1e3 * seconds / len(found):.2f} ms each, finsaber {1e3 * slow / len(found):.0f} ms; "
            f"{(apart < 2e-5).sum():,} returns agree within 0.002 points; the widest gap is {100 * apart.max():.3f}",
            f"{slow / seconds:.0f}x, or {slow / scored:.0f}x with all of score's tests on top",
            "50x",
            slow >= 50 * seconds,
        )

        free = ra.BacktestSettings(fee_per_share=0, min_fee=0, **terms)
        seconds, found = timed(lambda: ours(folder, "sma-cross", free), 3)
        other, expected = theirs(python, "vectorbt", folder, first_year)
        apart = gaps(found, expected)  # It sizes an order at the fill, and we at the close before.
        require(apart.max() < 0.03, f"a return is {100 * apart.max():.1f} points from vectorbt's")
        print(
            f"sma-cross under the standard conventions, {len(found):,} symbol-years\n  ours "
            f"{1e3 * seconds / len(found):.2f} ms each, vectorbt {1e3 * other / len(found):.2f} ms once compiled, with "
            f"no archive; returns differ by {100 * apart.mean():.2f} points on average"
        )


if __name__ == "__main__":
    main()
