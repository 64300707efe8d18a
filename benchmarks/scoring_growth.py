"""How the time and peak memory of `retail-audit score` grow with a run. At full size this needs 9 GB of disk.

python benchmarks/scoring_growth.py [--stock-days 1000000]
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import hardware, measured, report, require

_STOCKS = 500  # The larger run has ten times the dates, which is the harder way to grow.
_MOST_GB = 4
_MOST_GROWTH = 12
_SIMULATE = Path(__file__).with_name("simulated_decisions.py")


def score(name: str, source: Path, truth: dict[str, float], *flags: str | Path) -> tuple[float, float]:
    seconds, peak_gb, output = measured(["-m", "retail_audit", "score", source, "--json", *flags])
    found = json.loads(output)
    for key, value in truth.items():
        require(abs(found[key]["estimate"] - value) < 1e-6, f"{key} of {name} is not {value}")
    print(f"{name}: {found['decisions']:,} decisions in {seconds:.1f} s and {peak_gb:.2f} GB", flush=True)
    return seconds, peak_gb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-days", type=int, default=1_000_000)
    dates = max(parser.parse_args().stock_days // _STOCKS // 10, 2) * 10
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:

        def simulated(name: str, dates: int, minutes: int) -> tuple[Path, dict[str, float]]:
            path, market = Path(scratch, name), f"sim:dates={dates},stocks={_STOCKS},minutes={minutes}"
            return path, json.loads(measured([_SIMULATE, market, path])[2])

        small, _ = score("a tenth of the run", *simulated("tenth", dates // 10, 390))
        run = simulated("run", dates, 390)
        large, peak_gb = score("the run", *run)
        peaks = {
            "a run of 390 minutes": peak_gb,
            "the same, with --report": score("with --report", *run, "--report", Path(scratch, "report.html"))[1],
            "a Parquet table of 23 steps": score("the table", *simulated("table.parquet", dates, 240))[1],
        }
    size, growth = f"{dates * _STOCKS:,} stock-days", large / small
    for name, peak in peaks.items():
        report(f"Scoring {size}", name, f"{peak:.2f} GB at the peak", f"under {_MOST_GB} GB", peak < _MOST_GB)
    figures, aim = f"{small:.1f} s, then {large:.1f} s", f"at most {_MOST_GROWTH}x"
    report("Scoring ten times the stock-days", figures, f"{growth:.1f}x the time", aim, growth <= _MOST_GROWTH)


if __name__ == "__main__":
    main()
