"""Files past a stated limit are refused before they are read in full."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import bars

import retail_audit as ra
from retail_audit.tables.formats import archives, xlsx

MIB = 1 << 20


@pytest.mark.parametrize(
    ("filler", "phrase"), [(b"0", "line 2 is over 16 MiB long"), (b"A,2024-03-04 09:30,1\n", "over 200 times its size")]
)
def test_a_gzip_bomb_is_refused_long_before_its_end(cli, filler, phrase):
    # It would unpack to 4 GiB, and reading to its end would find it damaged.
    member = gzip.compress(filler * (4 * MIB // len(filler)))
    Path("t.csv.gz").write_bytes(gzip.compress(b"symbol,timestamp,close\n") + member * 1024 + b"damage")
    assert phrase in cli("panel", "--data", "t.csv.gz", status=2).stderr


@pytest.mark.parametrize("member", ["t.csv", "xl/workbook.xml"])
def test_a_zip_or_workbook_is_refused_on_its_stated_size(cli, member):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr(member, "short")
        archive.infolist()[0].file_size = 1000 * MIB
    assert "over 200 times its size" in cli("score", "t.zip", status=2).stderr


def test_nested_archives_share_one_limit_and_a_depth(cli, monkeypatch):
    content = bars().to_csv().encode()
    Path("deep.gz").write_bytes(gzip.compress(gzip.compress(gzip.compress(gzip.compress(content)))))
    assert "nested over 3 deep" in cli("panel", "--data", "deep.gz", status=2).stderr
    with zipfile.ZipFile("many.zip", "w") as archive:
        for number in range(9):
            archive.writestr(f"{number}.csv.gz", gzip.compress(content))
    monkeypatch.setattr(archives, "MOST_BYTES", 5 * len(content))
    assert "the limit for one file" in cli("panel", "--data", "many.zip", status=2).stderr


def test_a_parquet_file_is_refused_on_its_stated_size(cli):
    pd.DataFrame({"close": np.zeros(20_000_000, dtype=np.int8)}).to_parquet("t.parquet")
    assert "over 200 times its size" in cli("panel", "--data", "t.parquet", status=2).stderr


def test_a_plain_file_with_an_endless_line_or_header(cli):
    Path("line.csv").write_bytes(b"a\nb\n" + b"x" * (16 * MIB + 1))
    assert "line 3 is over 16 MiB long" in cli("score", "line.csv", status=2).stderr
    Path("wide.csv").write_text("date,symbol" + ",x" * 1_000_000 + "\n")
    assert "over 20,000 columns" in cli("score", "wide.csv", status=2).stderr


def test_stray_cells_count_towards_a_workbooks_limit(cli, monkeypatch):
    book = openpyxl.Workbook()
    for row in range(1, 9):
        book.active.cell(row, 16_384, 1)
    book.save("t.xlsx")
    monkeypatch.setattr(xlsx, "MOST_CELLS", 100_000)
    assert "spans over 100,000 cells" in cli("score", "t.xlsx", status=2).stderr


def test_a_line_of_several_megabytes_is_read(tmp_path):
    frame = bars().assign(note="")
    frame.loc[5, "note"] = "a long, quoted remark " * 200_000
    frame.to_csv(tmp_path / "t.csv.gz")
    np.testing.assert_array_equal(ra.build_panel(tmp_path / "t.csv.gz").prices, ra.build_panel(frame).prices)
