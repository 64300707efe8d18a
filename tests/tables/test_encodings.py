"""Text in the usual encodings is read without a flag, and whatever was inferred is said."""

import json

import pytest

import retail_audit as ra
from retail_audit.core.settings.data import TableSettings
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.bars.read import COLUMNS
from retail_audit.panels.logs.load import load_log
from retail_audit.tables.read import read_table

WESTERN = ["é", "Nestlé", "Société Générale", "Größe", "créé", "posição", "€", "it’s", "a – b"]
CHINESE = ["买", "买入", "万科A", "*ST康美", "浦发银行", "陶喆𠮷"]
UNICODE = ["AAPL", "é", "浦发银行 😀"]
# The codec, what precedes the text, the name in the note, and words to write in it.
ENCODINGS = [
    ("utf-8", "", None, UNICODE),
    ("utf-8", "\ufeff", None, UNICODE),
    ("utf-16-le", "", "UTF-16LE", UNICODE),
    ("utf-16-be", "", "UTF-16BE", UNICODE),
    ("utf-16-le", "\ufeff", "UTF-16", UNICODE),
    ("utf-16-be", "\ufeff", "UTF-16", UNICODE),
    ("utf-32-le", "\ufeff", "UTF-32", UNICODE),
    ("utf-32-be", "\ufeff", "UTF-32", UNICODE),
    ("gb18030", "", "GB18030", CHINESE),
    ("cp1252", "", "Windows-1252", WESTERN),
]
SHAPES = {
    "one row": lambda word: [word],
    "one odd row": lambda word: [*["AAPL"] * 50, word, *["AAPL"] * 50],
    "every row": lambda word: [word] * 200,
    "far past the head": lambda word: [*["AAPL"] * 12_000, word],
}


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        (tmp_path / "t.csv").write_bytes(content)
        return read_table(tmp_path / "t.csv", COLUMNS, TableSettings(**flags))

    return read


def table_of(symbols):
    return "symbol,time,close\r\n" + "".join(f"{symbol},2024-03-04 09:30,101.25\r\n" for symbol in symbols)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("codec", "mark", "named", "words"), ENCODINGS)
def test_the_text_comes_back_and_a_note_names_the_flag(read, shape, codec, mark, named, words):
    note = f"Read the text as {named}. If that is wrong, save it as UTF-8, or pass --encoding."
    for symbols in map(SHAPES[shape], words):
        table = read((mark + table_of(symbols)).encode(codec))
        assert table.texts("symbol").tolist() == symbols
        assert table.notes == ([note] if named else [])


@pytest.mark.parametrize("remark", ["\x1b[0m", '<meta charset="gbk">', "# coding: cp1252"])
def test_nothing_that_utf8_text_says_changes_its_encoding(read, remark):
    assert read(table_of([remark, "é"]).encode()).texts("symbol").tolist() == [remark, "é"]


@pytest.mark.parametrize(("word", "codec"), [("Сбер", "cp1251"), ("トヨタ", "shift_jis"), ("삼성전자", "euc_kr")])
def test_another_encoding_needs_the_flag_and_is_never_misread_in_silence(read, word, codec):
    content = table_of([word]).encode(codec)
    try:
        said = read(content).notes[0]
    except ra.InputError as error:
        said = str(error)
    assert "pass --encoding" in said
    table = read(content, encoding=codec)
    assert (table.texts("symbol").tolist(), table.notes) == ([word], [])


@pytest.mark.parametrize(("first", "named"), [("utf-8", "UTF-8"), ("gb18030", "GB18030")])
def test_files_in_two_encodings_joined_end_to_end_are_refused(read, first, named):
    with pytest.raises(ra.InputError, match=f"line 4 is not {named} text.*--encoding"):
        read(table_of(["浦发银行"]).encode(first) + table_of(["Nestlé"]).encode("cp1252"))


def test_a_logs_note_names_the_logs_own_flag(tmp_path):
    (tmp_path / "log.csv").write_bytes("symbol,date,side\nAAA,2024-03-04,买入\n".encode("gb18030"))
    log = load_log(tmp_path / "log.csv", Exchange(None), ra.LogSettings())
    assert log.records.action.tolist() == [1]
    assert "Read the text as GB18030. If that is wrong, save it as UTF-8, or pass --log-encoding." in log.notes


@pytest.mark.parametrize(("codec", "mark", "named", "words"), ENCODINGS)
def test_an_agents_own_json_is_recognised_in_each(tmp_path, caplog, codec, mark, named, words):
    record = {"date": "2024-03-04", "this_action": None, "positions": {words[-1]: 5, "CASH": 1}}
    (tmp_path / "position.jsonl").write_bytes((mark + json.dumps(record, ensure_ascii=False) + "\n").encode(codec))
    log = load_log(tmp_path / "position.jsonl", Exchange(None), ra.LogSettings())
    assert (log.kind, log.records.symbol.tolist()) == ("AI-Trader", words[-1:])
    assert (f"Read the text as {named}." in caplog.text) == bool(named)
