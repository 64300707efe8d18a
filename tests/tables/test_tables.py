"""The table reader gives back what was written, however it was saved, or says why it cannot."""

import csv
import gzip
import io
import json
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import rule_table
from hypothesis import given, settings
from hypothesis import strategies as st

import retail_audit as ra
from retail_audit.core.settings.data import TableSettings
from retail_audit.panels.bars.read import COLUMNS
from retail_audit.tables.read import read_table

WANTED = {**COLUMNS, "memo": ()}
EPOCH = datetime(1970, 1, 1)
TIME_STYLES = {
    "iso": lambda t: f"{t:%Y-%m-%dT%H:%M:%S}",
    "slashes": lambda t: f"{t.year}/{t.month}/{t.day} {t.hour}:{t:%M}",
    "american": lambda t: f"{t.month}/{t.day}/{t.year} {t:%I:%M %p}",
    "british": lambda t: f"{t:%d/%m/%Y %H:%M}",
    "german": lambda t: f"{t:%d.%m.%Y %H:%M:%S}",
    "named": lambda t: f"{t:%d-%b-%y %H:%M}",
    "spelled": lambda t: f"{t:%A, %B %d, %Y %H:%M}",
    "chinese": lambda t: f"{t.year}年{t.month}月{t.day}日 {t:%H:%M}",
    "compact": lambda t: f"{t:%Y%m%d %H%M%S}",
    "digits": lambda t: f"{t:%Y%m%d%H%M}",
    "seconds": lambda t: str(int((t - EPOCH).total_seconds())),
    "nanoseconds": lambda t: f"{int((t - EPOCH).total_seconds())}000000000",
    "serial": lambda t: f"{(t - datetime(1899, 12, 30)) / timedelta(days=1):.8f}",
}
NUMBER_STYLES = {
    "plain": lambda x: f"{x:.2f}",
    "exponent": lambda x: f"{x:.10E}",
    "thousands": lambda x: f"{x:,.2f}",
    "dollars": lambda x: f"${x:,.2f}",
    "comma": lambda x: f"{x:.2f}".replace(".", ","),
    "german": lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")),
    "french": lambda x: f"{x:,.2f}".translate(str.maketrans(",.", "\u00a0,")),
    "swiss": lambda x: f"{x:,.2f}".replace(",", "'"),
}
HEADERS = [
    ("symbol", "timestamp", "close", "memo"),
    (" Ticker ", "Date Time", "Close Price", "MEMO"),
    ("<TICKER>", "<DATETIME>", "<CLOSE>", "<MEMO>"),
    ("股票代码", "时间", "收盘价(元)", "memo"),
]
ROWS = st.lists(
    st.tuples(
        st.sampled_from(["000001", "NA", "NULL", "TRUE", "SUM", "BRK.B", "1E5", "T", "C"]),
        st.datetimes(datetime(1990, 1, 1), datetime(2040, 1, 1)).map(lambda t: t.replace(second=0, microsecond=0)),
        st.integers(1, 10**9).map(lambda cents: cents / 100),
        st.text(' ab1,;|"\t\n', max_size=8),
    ),
    max_size=8,
).map(lambda rows: [("AAA", datetime(2024, 3, 14, 9, 30), 1234.56, ""), *rows])  # The 14th settles the date order.


def read(content, name="t.csv", **flags):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name), WANTED, TableSettings(**flags))


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.fixture(autouse=True, scope="module")
def scratch(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tables"))
        yield


@settings(max_examples=120)
@given(rows=ROWS, data=st.data())
def test_any_way_of_saving_reads_back_the_same(rows, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    time, number = TIME_STYLES[pick(*TIME_STYLES)], NUMBER_STYLES[pick(*NUMBER_STYLES)]
    order, padding = data.draw(st.permutations(range(4))), pick([], [""])
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=pick(*",;\t|"),
        lineterminator=pick("\n", "\r\n"),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    )
    writer.writerows(pick([], [["Prices, by date"], []], [["# Exported: 2024-05-01"]]))
    for cells in [pick(*HEADERS), *((symbol, time(t), number(close), memo) for symbol, t, close, memo in rows)]:
        writer.writerows([[*(cells[place] for place in order), *padding], *pick([], [], [[]], [[""] * 4])])
    writer.writerows(pick([], [["Source: a vendor"]], [["Total", "", "12.5", ""]]))
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-32")
    pack = pick(bytes, gzip.compress, lambda content: zipped({"t.csv": content}))

    table = read(pack(text.getvalue().encode(encoding)))
    symbols, times, closes, memos = map(list, zip(*rows, strict=True))
    assert table.labels("symbol").tolist() == symbols
    assert table.timestamps().written.tolist() == times
    assert table.numbers("close").tolist() == closes
    assert table.texts("memo").tolist() == [memo.strip() for memo in memos]


@settings(max_examples=100)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(data):
    frame = pd.DataFrame({"symbol": ["A", "B"], "timestamp": ["2024-03-04 09:30", "2024-03-04 09:31"], "close": 1.5})
    text = frame.to_csv(index=False).encode()
    lines = frame.to_json(orient="records", lines=True).encode()
    forms = [text, text, lines, gzip.compress(text, mtime=0), frame.to_parquet(), text.decode().encode("utf-16")]
    content = bytearray(data.draw(st.sampled_from(forms)))
    start = data.draw(st.integers(0, len(content)))
    content[start : start + data.draw(st.integers(0, 30))] = data.draw(
        st.binary(max_size=4) | st.text(',"\n-:.9e {[', max_size=6).map(str.encode)
    )
    try:
        table = read(bytes(content))
        table.require(["close"], "")
        assert len(table.timestamps().written) == len(table.numbers("close")) > 0
    except ra.InputError as error:
        assert "t.csv" in str(error)


@given(days=st.lists(st.dates(datetime(1990, 1, 1).date(), datetime(2040, 1, 1).date()), min_size=1, max_size=4))
def test_day_and_month_are_never_guessed(days):
    for order, style in (("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y")):
        text = "date,close\n" + "".join(f"{day:{style}},1\n" for day in days)
        assert read(text, date_order=order).dates("date").tolist() == days
        if all(day.day <= 12 for day in days) and any(day.day != day.month for day in days):
            with pytest.raises(ra.InputError, match=r"day first or month first.*--date-order dmy or mdy"):
                read(text).dates("date")
        else:
            assert read(text).dates("date").tolist() == days


@pytest.mark.parametrize(
    ("date", "time"),
    [
        ("2024-03-14", "09:31"),
        ("20240314", "93100"),
        ("2024/03/14", "0931"),
        ("3/14/24", "9:31:00 AM"),
        ("2024-03-14 00:00:00", "0.396527778"),
        ("45365", "34260000"),
        ("2024-03-14", "20240314093100000"),
        ("2024-03-14", "上午9:31"),
    ],
)
def test_split_dates_and_times(date, time):
    assert read(f"Date,Time,Close\n{date},{time},1\n").timestamps().written.tolist() == [datetime(2024, 3, 14, 9, 31)]


@pytest.mark.parametrize(
    "zone", ["13:31Z", "09:31-04:00", "19:01 +0530", "21:31 GMT+8", "09:31 EDT", "09:31 US/Eastern"]
)
def test_ways_to_write_a_zone(zone):
    assert read(f"time,close\n20240314 {zone},1\n").timestamps().utc.tolist() == [datetime(2024, 3, 14, 13, 31)]


@pytest.mark.parametrize(
    ("cells", "phrase"),
    [
        (["2024-02-30"], "not a time"),
        (["2024-03-14 25:00"], "not a time"),
        (["2024-03-14 13:00 PM"], "not a time"),
        (["2024-03-14 09:30 CST"], "not a time"),
        (["2024"], "not a time"),
        (["14/03/24"], "day first or year first"),
        (["13/03/2024", "03/14/2024"], "could be"),
        (["2024-04-03", "14/03/2024"], "unlike the other rows"),
    ],
)
def test_times_that_cannot_be_trusted(cells, phrase):
    with pytest.raises(ra.InputError, match=phrase):
        read("timestamp;close\n" + "".join(f"{cell};1\n" for cell in cells)).timestamps()


def test_a_mark_that_could_be_for_thousands_needs_other_numbers_or_a_flag():
    text = "date;close\n2024-03-14;999\n2024-03-15;1.001\n"
    for doubtful in (text, text.replace(".", ",")):
        with pytest.raises(ra.InputError, match=r"line 3.*--decimal point or --decimal comma"):
            read(doubtful).numbers("close")
    assert read(text, decimal="comma").numbers("close").tolist() == [999, 1001]
    assert read(text, decimal="point").numbers("close").tolist() == [999, 1.001]
    assert read("date;open;close\n2024-03-14;998,5;999\n2024-03-15;1;1.001\n").numbers("close").tolist() == [999, 1001]
    with pytest.raises(ra.InputError, match='line 4: close is "2,5"'):
        read("date;close\n2024-03-14;1.5\n2024-03-15;1.25\n2024-03-16;2,5\n").numbers("close")


def test_flags_override_each_guess():
    text = "Имя~close~Цена\nСбер~1~2,5\n".encode("cp1251")
    table = read(text, encoding="cp1251", separator="~", columns="symbol=имя, close=Цена", decimal="comma")
    assert (table.labels("symbol").tolist(), table.numbers("close").tolist()) == (["Сбер"], [2.5])


@pytest.mark.parametrize(
    ("content", "flags", "phrase"),
    [
        ("20240314 093100;1,5;2\n", {}, "no header.*--columns"),
        ("20240314;1\n", {"columns": "date,open,close"}, "names 3 columns"),
        ("date,Last\n20240314,1\n", {"columns": "close=Lats"}, 'Did you mean "Last"'),
        ("date,Last\n20240314,1\n", {"columns": "clsoe=Last"}, 'Did you mean "close"'),
        ("symbol,close,memo\nA,1,a\nA,2\n", {}, "line 3 has 2 cells"),
        ("symbol,date,close\nA,2024-03-14,1\nA,2024-03-1", {}, "line 3 has 2 cells"),
        ('symbol,close,memo\nA,1,"open\nA,2,b\nA,3,c\n', {}, "line 2.*quotes"),
        ("symbol,close\nété,1\nforêt,2\nnaïve,3\n".encode() + b"\xff,4\n", {}, "line 5 is not UTF-8"),
        (gzip.compress(b"symbol,close\nA,1\n")[:-9], {}, "cut short"),
        (zipped({"a.pdf": "", "b.png": ""}), {}, "holds no table"),
        (zipped({"xl/workbook.xml": "<"}), {}, "damaged workbook"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "Save it as xlsx"),
        ("<html><body>Too many requests</body></html>", {}, "does not look like a table"),
    ],
)
def test_refusals_name_their_cause(content, flags, phrase):
    with pytest.raises(ra.InputError, match=phrase):
        read(content, **flags)


def test_a_fault_is_placed_in_its_own_file_and_line():
    good = "symbol,close,memo\nA,1,\n"
    table = read(
        zipped({"a.csv": good, "b.csv": f'Title\n\n{good}\n,,\nA,2,"x\ny"\nA,oops,3\n', "README.txt": "Hello"})
    )
    with pytest.raises(ra.InputError, match=r'^t.csv/b.csv line 9: close is "oops"'):
        table.numbers("close")


def test_a_last_row_is_not_taken_for_a_total_because_of_its_ticker_or_memo():
    assert len(read("symbol,date,close,memo\nA,20240314,1,\nSUM,20240314,2,\n").frame) == 2
    assert len(read("memo,date,open,close\na,20240314,1,1\nMean reversion,20240315,,2\n").frame) == 2


def test_numbered_column_names_are_a_header():
    table = read('date,1. open,4. close,5d,20d,code\n2024-03-14,1,2,3,4,="000001"\n')
    assert (table.labels("symbol").tolist(), table.numbers("close").tolist()) == (["000001"], [2])


def test_the_decimal_flag_leaves_stored_numbers_alone():
    frame = pd.DataFrame({"open": ["1,5", "2,5"], "close": [1.234, 2]})
    frame.to_excel("t.xlsx")
    frame.to_json("t.jsonl", orient="records", lines=True)
    for name in ("t.xlsx", "t.jsonl"):
        table = read_table(Path(name), WANTED, TableSettings(decimal="comma"))
        assert (table.numbers("open").tolist(), table.numbers("close").tolist()) == ([1.5, 2.5], [1.234, 2])


def test_a_second_table_does_not_displace_the_first():
    with pytest.raises(ra.InputError, match="line 4 has 3 cells"):
        read("date,close\n2024-03-14,1\n2024-03-15,2\ndate,open,close\n2024-03-16,1,2\n")


def test_a_workbook_with_a_cover_sheet_a_title_and_codes_stored_as_numbers():
    book = openpyxl.Workbook()
    book.active.append(["About these prices"])
    sheet = book.create_sheet()
    for row in (["Report"], [], [None, "Code", "Date", "Time", "Close"]):
        sheet.append(row)
    sheet.append([None, 1, datetime(2024, 3, 14), datetime(2024, 3, 14, 9, 31).time(), 1.234])
    sheet.append([None, "NA", datetime(2024, 3, 15), "09:32", "#N/A"])
    sheet.append([None, "Total", None, None, 1.234])
    sheet["B4"].number_format = "000000"
    book.save("t.xlsx")
    table = read_table(Path("t.xlsx"), WANTED)
    assert table.labels("symbol").tolist() == ["000001", "NA"]
    assert table.timestamps().written.tolist() == [datetime(2024, 3, 14, 9, 31), datetime(2024, 3, 15, 9, 32)]
    with pytest.raises(ra.InputError, match='row 5: close is "#N/A"'):
        table.numbers("close")


@pytest.fixture(scope="module")
def decisions():
    table = rule_table("sim:dates=12,stocks=3,minutes=60")
    table["symbol"] = table.symbol.map({"SIM001": "000001", "SIM002": "NA", "SIM003": "Nestlé"})
    table["return"] = (table.pop("return_bps") / 1e4).round(6)
    table.loc[7, "action"] = np.nan
    return table


def dated(table, style):
    return table.assign(date=pd.to_datetime(table.date).dt.strftime(style))


def one_file_a_symbol(table, path):
    path.mkdir()
    for symbol, part in table.groupby("symbol"):
        part.drop(columns="symbol").to_csv(path / f"{symbol}.csv", index=False)


SAVERS = {
    "german.csv": lambda t, p: dated(t, "%d.%m.%Y").to_csv(p, sep=";", decimal=",", encoding="cp1252", index=False),
    "american.csv": lambda t, p: dated(t, "%m/%d/%y").to_csv(p, lineterminator="\r\n", encoding="utf-8-sig"),
    "unicode.txt": lambda t, p: t.rename(columns=str.upper).to_csv(p, sep="\t", encoding="utf-16", index=False),
    "chinese.csv": lambda t, p: t.set_axis(["日期", "代码", "步", "动作", "收益率"], axis=1).to_csv(p, encoding="gbk"),
    "words.csv": lambda t, p: t.assign(action=t.action.map({1: "Long", 0: "FLAT"})).to_csv(p, na_rep="NA"),
    "percent.csv": lambda t, p: t.assign(**{"return": t["return"].map("{:.4%}".format)}).to_csv(p),
    "shuffled.csv.gz": lambda t, p: pd.concat([t, t[:9]]).sample(frac=1, random_state=0).to_csv(p),
    "twice.csv": lambda t, p: p.write_text(t[:50].to_csv() + t[50:].to_csv(), encoding="utf-8"),
    "t.zip": lambda t, p: t.to_csv(p),
    "t.xlsx": lambda t, p: t.assign(date=pd.to_datetime(t.date), action=t.action.astype("boolean")).to_excel(p),
    "t.parquet": lambda t, p: t.set_index(["date", "symbol"]).to_parquet(p),
    "t.jsonl": lambda t, p: t.to_json(p, orient="records", lines=True),
    "t.json": lambda t, p: t.to_json(p, orient="records"),
    "folder": one_file_a_symbol,
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_saved_decisions_table_gives_the_same_scores(cli, decisions, name):
    SAVERS[name](decisions, Path(name))
    scores, expected = json.loads(cli("score", name, "--json").stdout), ra.score(decisions).to_dict()
    for key in ("timing_alpha", "ex_ante", "switch_timing"):
        for part in ("estimate", "low", "high"):
            assert scores[key][part] == pytest.approx(expected[key][part], rel=1e-9)
    for key in ("stock_days", "failed_decisions", "provenance"):
        assert scores[key] == expected[key]


def test_score_names_no_flag_that_it_lacks(cli, decisions):
    dated(decisions[decisions.date < "2001-01-12"], "%d/%m/%Y").to_csv("t.csv")
    message = cli("score", "t.csv", status=2).stderr
    assert "day first or month first. Write dates year first" in message
    for flag in (word.rstrip(".") for word in message.split() if word.startswith("--")):
        assert flag in cli("score", "--help").stdout


def test_returns_headed_as_percent_are_not_taken_as_fractions(decisions):
    with pytest.raises(ra.InputError, match='no "return" column'):
        ra.score(decisions.rename(columns={"return": "Return (%)"}))
