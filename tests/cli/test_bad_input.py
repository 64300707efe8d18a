"""Bad input gets one message that names the place and the fix, exit status 2, and no traceback."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import SMALL, bars, journal, rule_table

HEADER = "date,symbol,step,action,return\n"
GOOD = HEADER + "2024-01-02,A,1,1,0.001\n2024-01-02,A,2,0,-0.002\n"


def refused(cli, arguments, *phrases):
    result = cli(*arguments, status=2)
    assert result.stdout == ""
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
    for phrase in phrases:
        assert phrase in result.stderr


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("", ["t.csv is empty"]),
        (HEADER, ["t.csv has no rows"]),
        (",,\n,,\n", ["t.csv has no rows"]),
        ("date,symbol,step,return\n2024-01-02,A,1,0.001\n", ['no "action" column']),
        (GOOD + "2024-01-02,A,3,2,0.001\n", ['t.csv line 4: action is "2"', "1 for long"]),
        (GOOD + "\n2024-01-02,A,3,hold,0.001\n", ['line 5: action is "hold"']),
        (GOOD + "2024-01-02,A,3,1,inf\n", ['line 4: return is "inf"', "finite"]),
        (GOOD + "2024-01-02,A,3,1,n/a\n", ['line 4: return is "n/a", not a number']),
        (GOOD + "2024-01-02,A,3,1,\n", ["line 4: return is empty"]),
        (GOOD + "2024-01-02,A,3,1,-1.5\n", ["line 4", "over 100%"]),
        (GOOD + "2024-01-02,A,3,1,1e308\n", ["line 4", "over 1,000%"]),
        (GOOD + "2024-01-02,A,1,0,0.001\n", ["line 4", "line 2", "conflicting duplicates"]),
        (GOOD + "2024-01-02,A,0,1,0.001\n", ['line 4: step is "0"', "1, 2, 3"]),
        (GOOD + "2024-01-02,A,930,1,0.001\n", ['line 4: step is "930"']),
        (GOOD + "03/04/2024,A,3,1,0.001\n", ['line 4: date is "03/04/2024"', "year first"]),
        (GOOD + "2024-01-02,,3,1,0.001\n", ["line 4: symbol is empty"]),
        (GOOD + "2024-01-02,A,3,1,0,001\n", ["line 4", "cells"]),
        (GOOD + '2024-01-02,"A,3,1,0.001\n', ["line 4", "quotes"]),
        (GOOD + '2024-01-02,"B\nC",1,1,0.001\n2024-01-02,A,3,2,0.001\n', ["line 6"]),
    ],
)
def test_bad_decisions(cli, text, phrases):
    Path("t.csv").write_text(text)
    refused(cli, ["score", "t.csv", "--json"], *phrases)


@pytest.mark.parametrize("volatility", [60, 200, 600])
def test_returns_in_the_wrong_unit(cli, volatility):
    table = rule_table(f"{SMALL},volatility_bps={volatility}")
    bps = table.pop("return_bps")
    for column, scale, phrase in (("return", 100, "percent"), ("return", 1, "bps"), ("return_bps", 1e4, "fractions")):
        table.assign(**{column: bps / scale}).to_csv("t.csv", index=False)
        refused(cli, ["score", "t.csv"], "t.csv", "looks like", phrase)
    table.assign(**{"return": bps / 1e4}).to_csv("t.csv", index=False)
    cli("score", "t.csv")


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda t: t.assign(return_bps=t.return_bps / 100), "Check the unit"),
        (lambda t: t.assign(return_bps=t.return_bps.where(t.date > t.date[0], t.return_bps / 100)), "same unit"),
        (lambda t: t.assign(step=t.groupby("symbol").cumcount() + 1), "lack step 1 or 2"),
        (lambda t: t.assign(step=t.step * 2), "lack step 1 or 2"),
        (lambda t: t.assign(symbol=t.symbol.where(t.step > 1, t.symbol.str.lower())), "taken as two stocks"),
    ],
)
def test_a_doubtful_table_gets_a_warning(cli, change, phrase):
    change(rule_table("sim:dates=3,stocks=4,minutes=60")).to_csv("t.csv", index=False)
    assert phrase in cli("score", "t.csv").stderr


def test_doubtful_bars_get_a_warning_that_reaches_the_score(cli):
    Path("bars").mkdir()
    Path("bars/more.pdf").touch()
    bars().to_csv("bars/new-york.csv")
    flags = ["--calendar", "XSHG", "--stamps", "start", "--policy", "trend", "--out", "run"]
    assert "Not read from bars: more.pdf" in cli("generate", "--data", "bars", *flags).stderr
    assert "lunch break of XSHG" in cli("score", "run").stderr


def with_cell(frame, column, value):
    frame = frame.astype(str)
    frame.loc[86, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "phrases"),
    [
        (bars().drop(columns="close"), ['bars.csv has no "close" column']),
        (bars().head(0), ["no rows"]),
        (with_cell(bars(), "close", "n/a"), ['bars.csv line 88: close is "n/a", not a number']),
        (with_cell(bars(), "close", "inf"), ["line 88", "finite"]),
        (with_cell(bars(), "close", "1.7e308"), ["line 88", "no price"]),
        (with_cell(bars(), "timestamp", "9999-12-31 09:30"), ["line 88", "not a time"]),
        (with_cell(bars(), "timestamp", "noon"), ['line 88: timestamp is "noon"']),
        (with_cell(bars(), "timestamp", "2024-03-04 10:56:00Z"), ["line 88", "UTC offset"]),
        (with_cell(bars(), "timestamp", "2024-03-04 09:31:00"), ["line 88", "line 3", "conflicting duplicates"]),
        (bars(dates=["2024-03-04", "2024-03-05"], hours=[("00:00", "00:00")]), ["daily bars"]),
        (pd.concat([bars("ABCDEFG", every=5), bars("Z")]), ["those of Z are shorter"]),
        (pd.concat([bars("ABC", hours=[("09:31", "16:00")]), bars("Z")]), ["those of Z seem to be timestamped"]),
        (bars(every=0.5), ["30 seconds apart"]),
        (bars(hours=[("09:15", "15:29")]), ["XBOM", "--calendar"]),
        (bars(hours=[("09:30", "11:00")]), ["No stock-day is usable", "--min-coverage"]),
        (bars(dates=["2024-03-03"]), ["shut"]),
    ],
)
def test_bad_bars(cli, frame, phrases):
    frame.to_csv("bars.csv", index=False)
    refused(cli, ["generate", "--data", "bars.csv", "--policy", "trend", "--out", "run"], *phrases)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--policy trend --data nowhere.csv", "nowhere.csv: no such file"),
        ("--policy trned", 'Did you mean "trend"?'),
        ("--policy none.py:f", "none.py: no such policy file"),
        ("--policy mine.py:polcy", 'Did you mean "policy"?'),
        ("--policy mine.py:NUMBER", "not a policy"),
        ("--policy mine.py:two", "cannot be called"),
        ("--policy broken.py:f", "SyntaxError"),
        ("--policy no_such_module:f", "ModuleNotFoundError"),
        ("--model granite", "needs a back end"),
        ("--model xx:granite", 'Unknown model back end "xx"'),
        ("--model hf:.", "no config.json"),
        ("", "either --policy or --model"),
        ("--policy trend --model hf:x", "either --policy or --model"),
        ("--policy trend --summary", "only to a --model"),
        ("--policy trend --calendar XNYZ", "Unknown calendar"),
        ("--policy trend --horizon 0", "horizon is 0"),
        ("--policy trend --horizon 30", "--horizon 20 or less"),
        ("--policy trend --data sim:date=3", 'Did you mean "dates"?'),
        ("--policy trend --data sim:dates=x", 'dates is "x"'),
        ("--policy trend --data sim:momentum=nan", "momentum is nan"),
        ("--policy trend --out .", "not a run"),
        ("--policy trend --out mine.py/run", "Cannot write"),
    ],
)
def test_bad_generate_flags(cli, flags, phrase):
    Path("mine.py").write_text("NUMBER = 1\ndef policy(obs): return 1\ndef two(a, b): return 1\n")
    Path("broken.py").write_text("def f(:\n")
    refused(cli, ["generate", "--data", SMALL, "--out", "run", *flags.split()], phrase)
    assert not Path("run").exists()


@pytest.mark.parametrize("value", ["2", "0.5", "'long'", "float('nan')", "obs.prices", "Decision(1, probability=3)"])
def test_an_invalid_answer_stops_the_run_and_keeps_what_was_done(cli, value):
    Path("mine.py").write_text(f"from retail_audit import Decision\ndef f(obs): return 1 if obs.step < 4 else {value}")
    refused(cli, ["generate", "--data", SMALL, "--policy", "mine.py:f", "--out", "run"], "mine.py:f", "at step 4")
    assert len(journal("run")) == 3


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("score nowhere", "nowhere: no such file"),
        ("score .", "not a run"),
        ("score run/sample.parquet", "holds no decisions"),
        ("export run --out t.xlsx", "End it in .csv"),
        ("export run --out run/decisions.jsonl", "part of a run"),
        ("export run --out bars.csv", "holds no decisions"),
        ("panel --data sim: --stamps end", "only to bars"),
        ("score run --report run/manifest.json", "ends in .html"),
        ("score run --placebo run", "generated with --placebo"),
        ("score run --cost-bps -1", "cost-bps is -1"),
        ("compare run", "two or more"),
        ("show run --symbol SIM01", 'Did you mean "SIM001"?'),
        ("show run --step 99", "has 5 decisions"),
        ("panel --data sim: --out run/manifest.json", "not a panel"),
        ("panel --data sim: --out run/sample.parquet", "part of a run"),
    ],
)
def test_bad_use_of_a_run(cli, command, phrase):
    bars().to_csv("bars.csv")
    cli("generate", "--data", SMALL, "--policy", "trend", "--out", "run")
    refused(cli, command.split(), phrase)
