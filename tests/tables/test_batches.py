"""However a file falls into batches, and wherever they are kept, it gives the same panel and the same errors."""

import gzip
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import bars, rule_table

import retail_audit as ra
from retail_audit.panels.bars.read import COLUMNS
from retail_audit.panels.intraday.panel import panel_hash
from retail_audit.tables import batches
from retail_audit.tables.formats import archives
from retail_audit.tables.read import read_table

DATES = ("2024-03-04", "2024-03-05", "2024-03-14")
FRAME = bars(("AAA", "BBB"), DATES, (("09:30", "15:30"),), every=30)
PLANTED = FRAME.close.to_numpy().reshape(6, 13)
LINES = FRAME.to_csv(index=False).splitlines()  # 79, with the header.
SETTINGS = ra.BarSettings(calendar="XNYS")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome(data):
    try:
        panel = ra.build_panel(data, bars=SETTINGS)
    except ra.InputError as error:
        return str(error), str(error)
    return panel, (panel_hash(panel), str(panel))


def in_any_batches(data):
    """The panel or the error, which must be the same when small batches go to a temporary file."""
    whole, summary = outcome(data)
    for rows in (3, 20):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(batches, "ROWS", rows)
            patch.setattr(batches, "HELD_BYTES", 1)
            assert outcome(data)[1] == summary
    return whole


def saved(lines, name="t.csv", end="\n", encoding="utf-8"):
    content = (end.join(lines) + end).encode(encoding)
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def as_csv(frame, **options):
    return saved(frame.to_csv(index=False, **options).splitlines())


def as_parquet(frame):
    frame.to_parquet("t.parquet", row_group_size=25)
    return "t.parquet"


def one_file_a_symbol_and_day():
    for (symbol, date), part in FRAME.groupby(["symbol", FRAME.timestamp.dt.date]):
        times = part.timestamp.dt.strftime("%H:%M")
        part.assign(timestamp=times).drop(columns="symbol").to_csv(f"{symbol}_{date}.csv", index=False)
    return "."


def two_kinds_of_file():
    FRAME[FRAME.symbol == "AAA"].to_csv("a.csv", index=False)
    FRAME[FRAME.symbol == "BBB"].to_parquet("b.parquet")
    return "."


def side_by_side():
    wide = FRAME.assign(open=1.5).pivot(index="timestamp", columns="symbol", values=["close", "open"])
    wide.rename_axis(columns=["Price", "Ticker"]).to_csv("t.csv")
    return "t.csv"


def as_decimals():
    table = pa.Table.from_pandas(FRAME).replace_schema_metadata()
    pq.write_table(table.set_column(2, "close", table["close"].cast(pa.decimal128(12, 4))), "t.parquet")
    return "t.parquet"


WAYS = {
    "a data frame": lambda: FRAME.sample(frac=1, random_state=0),
    "parquet by time": lambda: as_parquet(FRAME.sort_values("timestamp").set_index("timestamp")),
    "parquet with categories and a zone": lambda: as_parquet(
        FRAME.assign(symbol=FRAME.symbol.astype("category"), timestamp=FRAME.timestamp.dt.tz_localize("US/Eastern"))
    ),
    "parquet with dates and times": lambda: as_parquet(
        FRAME.assign(date=FRAME.timestamp.dt.date, time=FRAME.timestamp.dt.time).drop(columns="timestamp")
    ),
    "parquet with decimals": as_decimals,
    "gzip with a title and a total": lambda: saved(["Prices", *LINES, "", "Total,78"], "t.csv.gz", "\r\n"),
    "utf-16": lambda: saved(LINES, end="\r\n", encoding="utf-16"),
    "files joined end to end": lambda: saved([*LINES[:30], "", "\ufeff" + LINES[0], *LINES[30:], LINES[5]]),
    "cells of several lines": lambda: as_csv(FRAME.assign(note='a "long"\n\nremark,\n' * 9)),
    "a stray quote": lambda: saved([LINES[0] + ",size,note", *(line + ',5" x,"a\nb"' for line in LINES[1:])]),
    "a late date settles the order": lambda: as_csv(FRAME, date_format="%d/%m/%Y %H:%M"),
    "decimal commas": lambda: as_csv(FRAME, sep=";", decimal=","),
    "dates in the names": one_file_a_symbol_and_day,
    "two kinds of file": two_kinds_of_file,
    "symbols side by side": side_by_side,
}


@pytest.mark.parametrize("way", WAYS)
def test_the_planted_prices_come_back(way):
    panel = in_any_batches(WAYS[way]())
    np.testing.assert_allclose(panel.prices, 100 * PLANTED / PLANTED[:, :1], rtol=1e-12)
    assert panel.symbols.tolist() == ["AAA", "BBB"] * 3
    assert panel.dates.astype(str).tolist() == np.repeat(DATES, 2).tolist()


def test_the_last_row_can_settle_the_decimal_mark_or_the_encoding_of_all():
    frame = FRAME.assign(close=[*(f"1.{100 + row}" for row in range(77)), "1.177,5"])
    assert read_table(Path(as_csv(frame, sep=";")), COLUMNS).numbers("close")[0] == 1100
    assert in_any_batches("t.csv").prices[-1, -1] == pytest.approx(100 * 1177.5 / 1165)
    lines = [LINES[0] + ",name", *(line + ",x" for line in LINES[1:-1]), LINES[-1] + ",Nestlé"]
    assert "Read the text as Windows-1252." in str(in_any_batches(saved(lines, encoding="cp1252")))


def test_drops_repeats_and_gaps_are_counted_over_all_batches():
    shut = bars(dates=["2024-03-09"], hours=(("09:30", "15:30"),), every=30)
    early = FRAME.iloc[[0, 65]].assign(timestamp=lambda rows: rows.timestamp - pd.Timedelta(hours=1))
    frame = pd.concat([FRAME.drop([13, 30, 31, 32, 45, 70]), shut, early, FRAME.iloc[[1, 77]]])
    panel = in_any_batches(as_parquet(frame.sample(frac=1, random_state=0)))
    assert list(panel.dropped.items()) == [
        ("XNYS was shut that day", 1),
        ("no price in the first bar", 1),
        ("under 90% of bars priced", 1),
    ]
    assert "Ignored 15 bars outside regular hours." in panel.notes
    assert "Ignored 2 bars repeating another exactly." in panel.notes
    assert "Filled 2 missing bars with the price before." in panel.notes


@pytest.mark.parametrize(
    ("changes", "phrases"),
    [
        ({50: "AAA,2024-03-06 09:30:00,n/a", 70: "AAA,2024-03-06 10:00:00,?"}, ['line 50: close is "n/a"', "1 more"]),
        ({40: "AAA,soon,1", 60: "BBB,soon,1", 61: "BBB,later,1"}, ['line 40: timestamp is "soon"', "2 more"]),
        ({9: "", 20: ",,", 30: LINES[0], 66: ",2024-03-06 09:30:00,1"}, ["line 66: symbol is empty"]),
        ({30: "", 31: "AAA,2024-03-06 09:30:00,1e99"}, ['line 31: close is "1e99", which is no price']),
        ({77: "AAA,2024-03-04 09:30:00,7"}, ["line 77: AAA at 2024-03-04T09:30 closes at 7.0, but t.csv line 2"]),
        ({3: "BBB,2024-03-14 15:30:00,7", 70: "BBB,2024-03-04 09:30:00,7"}, ["line 79: BBB", "but t.csv line 3"]),
        ({64: "AAA,2024-03-06 09:30:00Z,1"}, ["line 64", "differs in having a UTC offset"]),
        ({55: "AAA,2024-03-06 09:30:00"}, ["line 55 has 2 cells"]),
        ({44: '"AAA,2024-03-06 09:30:00,1'}, ["line 44 is not valid CSV"]),
        ({58: "AAA,2024-03-06 09:30:00,1\0"}, ["line 58 holds a NUL byte"]),
        ({1: "\xef\xbb\xbf" + LINES[0], 62: "\xe9,2024-03-06 09:30:00,1"}, ["line 62 is not UTF-8"]),
    ],
)
def test_an_error_names_its_line(changes, phrases):
    lines = [changes.get(number, line) for number, line in enumerate(LINES, 1)]
    message = in_any_batches(saved(lines, end="\r\n", encoding="latin-1"))
    assert message.startswith("t.csv line")
    assert all(phrase in message for phrase in phrases), message


def test_an_error_names_its_file_and_row():
    frame = FRAME.copy()
    frame.loc[[20, 70], "close"] = np.inf
    frame.loc[14] = None
    for symbol in ("AAA", "BBB"):
        frame[FRAME.symbol == symbol].to_parquet(f"{symbol}.parquet", row_group_size=5)
    assert in_any_batches(".").startswith('BBB.parquet row 8: close is "inf"')


def test_a_decisions_table_is_scored_alike(monkeypatch):
    table = rule_table("sim:dates=4,stocks=3,minutes=60")
    table["action"] = table.action.astype("Int8").mask(table.index == 50)
    expected = ra.score(table).to_dict()
    monkeypatch.setattr(batches, "ROWS", 7)
    monkeypatch.setattr(batches, "HELD_BYTES", 1)
    for path in (as_parquet(table), as_csv(table)):
        found = ra.score(path).to_dict()
        assert (found["timing_alpha"], found["failed_decisions"]) == (expected["timing_alpha"], 1)


def test_an_index_that_parquet_stores_by_its_ends(monkeypatch):
    monkeypatch.setattr(batches, "ROWS", 2)
    frame = pd.DataFrame({"close": [1.0] * 5}, index=pd.RangeIndex(10, 60, 10, name="volume"))
    assert read_table(Path(as_parquet(frame)), COLUMNS).numbers("volume").tolist() == [10, 20, 30, 40, 50]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once():
    os.mkfifo("pipe.csv")
    threading.Thread(target=saved, args=(LINES, "pipe.csv"), daemon=True).start()
    assert panel_hash(outcome("pipe.csv")[0]) == panel_hash(outcome(FRAME)[0])


def test_nowhere_to_spill_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(batches, "HELD_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    for data in (saved(LINES), saved(LINES, "t.csv.gz"), as_parquet(FRAME)):
        assert "set TMPDIR" in outcome(data)[0]


def test_formats_that_are_held_whole_have_a_lower_limit(monkeypatch):
    monkeypatch.setattr(archives, "MOST_HELD_BYTES", 1000)
    FRAME.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    FRAME.to_excel("t.xlsx")
    assert all("the limit for JSON and xlsx" in outcome(name)[0] for name in ("t.jsonl", "t.xlsx"))
    assert len(outcome(saved(LINES))[0]) == 6
