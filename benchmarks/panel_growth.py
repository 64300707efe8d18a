"""Time and peak memory of `retail-audit panel`, at a tenth of 100 million bars and at all of them.

It writes simulated minute bars to a temporary folder, and checks each panel against the prices that it planted.

    python benchmarks/panel_growth.py [--bars 100000000] [--layout parquet-by-symbol]
"""

import argparse
import gzip
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import hardware, measured, report, require

if TYPE_CHECKING:
    import numpy as np

MINUTES = 390
MOST_GB, MOST_GROWTH = 4, 12
LAYOUTS = {
    "parquet-by-symbol": "bars.parquet",
    "parquet-by-time": "bars.parquet",
    "files-by-symbol": "bars",
    "files-by-time": "bars",
    "csv": "bars.csv",
    "gzip": "bars.csv.gz",
}


def sessions(days: int) -> "np.ndarray":
    """New York's first full sessions from 2015 on."""
    import exchange_calendars

    calendar = exchange_calendars.get_calendar("XNYS", start="2015-01-01", end="2024-12-31")
    return calendar.sessions.difference(calendar.early_closes).to_numpy("datetime64[D]")[:days]


def planted(day: "np.ndarray", stock: "np.ndarray") -> "np.ndarray":
    """Each stock-day's closes, in cents, from a hash of its numbers, so that any order of writing gives the same."""
    import numpy as np

    mixed = ((day * 100_003 + stock)[:, None] * MINUTES + np.arange(MINUTES)).astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    moves = (mixed >> np.uint64(40)).astype(np.int64) % 11 - 5
    return (5_000 + (stock * 37 + day * 11) % 20_000)[:, None] + moves.cumsum(axis=1)


def symbol(stock: int) -> str:
    return f"S{stock:05}"


def tables(stocks: int, days: int, by_time: bool) -> Iterator[tuple[str, Any]]:
    """The bars of each symbol, or of each day, with a name for their file."""
    import numpy as np
    import pyarrow as pa

    dates, symbols = sessions(days), pa.array(map(symbol, range(stocks)))
    for part in range(days if by_time else stocks):
        day, stock = np.broadcast_arrays(*((part, np.arange(stocks)) if by_time else (np.arange(days), part)))
        times = dates[day][:, None] + np.timedelta64(570, "m") + np.arange(MINUTES).astype("timedelta64[m]")
        cents, times, stock = (
            (cells.T if by_time else cells).ravel()
            for cells in np.broadcast_arrays(planted(day, stock), times, stock[:, None])
        )
        prices = {"open": cents + cents % 3 - 1, "high": cents + 2, "low": cents - 2, "close": cents}
        columns = {"symbol": symbols.take(stock), "timestamp": times.astype("datetime64[s]")}
        columns |= {name: values / 100 for name, values in prices.items()} | {"volume": cents * 7 % 9_000 + 100}
        yield str(dates[part]) if by_time else symbol(part), pa.table(columns)


def write(path: Path, layout: str, stocks: int, days: int) -> None:
    import pyarrow.csv
    import pyarrow.parquet as pq

    parts = tables(stocks, days, layout.endswith("time"))
    if layout.startswith("files"):
        path.mkdir()
        for name, table in parts:
            pq.write_table(table, path / f"{name}.parquet")
    elif layout.startswith("parquet"):
        first = next(parts)[1]
        with pq.ParquetWriter(path, first.schema) as writer:
            writer.write_table(first)
            for _, table in parts:
                writer.write_table(table)
    else:
        with gzip.open(path, "wb", compresslevel=1) if layout == "gzip" else path.open("wb") as file:
            file.write(b"symbol,timestamp,open,high,low,close,volume\n")
            for _, table in parts:
                pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))


def check(path: Path, stocks: int, days: int) -> None:
    import numpy as np

    import retail_audit as ra

    panel = ra.build_panel(path)
    require(np.array_equal(panel.dates, np.repeat(sessions(days), stocks)), "the panel has other dates")
    require(panel.symbols.tolist() == [*map(symbol, range(stocks))] * days, "the panel has other symbols")
    for day in range(days):
        cents = planted(np.full(stocks, day), np.arange(stocks))
        found = panel.prices[day * stocks : (day + 1) * stocks]
        require(np.allclose(found, 100 * cents / cents[:, :1], rtol=1e-12, atol=0), "the panel has other prices")


def build(layout: str, stocks: int, days: int) -> tuple[float, float]:
    """Seconds and GB. Writing and checking are children too, so that this process stays small."""
    with tempfile.TemporaryDirectory() as folder:
        bars, panel = Path(folder, LAYOUTS[layout]), Path(folder, "panel.parquet")
        measured([__file__, "write", bars, layout, str(stocks), str(days)])
        seconds, peak, _ = measured(["-m", "retail_audit", "panel", "--data", bars, "--out", panel])
        measured([__file__, "check", panel, str(stocks), str(days)])
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bars", type=int, default=100_000_000, help="at least this many, at the larger size")
    parser.add_argument("--layout", choices=LAYOUTS, default="parquet-by-symbol")
    options = parser.parse_args()
    days = 250
    stocks = -(-options.bars // (10 * days * MINUTES))
    (small, small_peak), (large, peak) = (build(options.layout, stocks * times, days) for times in (1, 10))
    bars = 10 * stocks * days * MINUTES
    print(hardware())
    report(
        f"A panel from {bars:,} bars ({options.layout})",
        f"{small_peak:.2f} GB for a tenth of them; the panel itself is {bars * 8 / 1e9:.2f} GB",
        f"{peak:.2f} GB at the peak",
        f"under {MOST_GB} GB for 100 million",
        peak < MOST_GB,
    )
    report(
        "Ten times the bars",
        f"{small:.1f} s for {bars // 10:,}, and {large:.1f} s for {bars:,}",
        f"{large / small:.1f} times the time",
        f"at most {MOST_GROWTH}",
        large / small <= MOST_GROWTH,
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, layout, stocks, days]:
            write(Path(path), layout, int(stocks), int(days))
        case ["check", path, stocks, days]:
            check(Path(path), int(stocks), int(days))
        case _:
            main()
