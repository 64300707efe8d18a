"""What a user's own code can rely on: the types of results, and results that print wherever they end up."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import retail_audit as ra

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
USER = """
from typing import assert_type

import pandas as pd

import retail_audit as ra
from retail_audit.core.files import BacktestPath, IntradayPath, MarketPath

def typed(frame: pd.DataFrame, audit: IntradayPath, backtest: BacktestPath, market: MarketPath) -> None:
    assert_type(ra.score(frame).ex_ante.estimate, float | None)
    assert_type(ra.score(audit, report="page.html"), ra.Score)
    assert_type(ra.score(backtest), ra.BacktestScore)
    assert_type(ra.score(market, reference=[14.0]), ra.MarketScore)
    ra.score(frame).ex_ante.estimat  # attr-defined
    ra.score(audit).verdict == "advrse"  # comparison-overlap
    ra.score(audit, reprot="page.html")  # call-overload

result = ra.score("run")
print(result.name, result.summary, result.to_dict())
if isinstance(result, ra.Score):
    print(result.verdict == "adverse")
result.verdcit  # union-attr
ra.study("study.toml", "out").warnigns  # union-attr
ra.scroe  # attr-defined
"""


def test_mypy_accepts_correct_use_and_rejects_each_misspelling(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    (tmp_path / "pandas.pyi").write_text("class DataFrame: ...\n")  # Other packages are left unread, for speed.
    flags = ["--strict", "--no-site-packages", "--follow-imports=silent", "--config-file=", "--cache-dir"]
    found = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, os.devnull, "user.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(Path(ra.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    errors = set(re.findall(r"(?m)^user.py:(\d+): error: .* \[([a-z-]+)\]$", found.stdout))
    expected = {(str(at), line.split("# ")[1]) for at, line in enumerate(USER.splitlines(), 1) if "# " in line}
    assert errors == expected, found.stdout + found.stderr


def test_a_pickled_result_prints_in_a_process_that_imported_nothing():
    runs = [FIXTURES / name for name in ("run-v1", "backtest-v1/run", "market-v1")]
    results = [*map(ra.score, runs), ra.compare([runs[0], runs[0]])]
    assert list(map(type, results)) == [ra.Score, ra.BacktestScore, ra.MarketScore, ra.Comparison]
    code = "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(list(map(str, pickle.load(sys.stdin.buffer)))))"
    found = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(results), capture_output=True, check=True)
    assert pickle.loads(found.stdout) == list(map(str, results))
    assert "Verdict: " in str(results[0])


@pytest.mark.parametrize("name", ["settings", "table"])
@pytest.mark.parametrize("run", ["run-v1", "backtest-v1/run", "market-v1"])
def test_a_dict_in_place_of_settings_is_refused(run, name):
    with pytest.raises(ra.InputError, match=f"{name} is a dict"):
        ra.score(FIXTURES / run, **{name: {"seed": 1}})
    with pytest.raises(ra.InputError, match=f"{name} is a dict"):
        ra.compare([FIXTURES / run] * 2, **{name: {}})


@pytest.mark.parametrize(
    ("command", "run", "flags", "said"),
    [
        ("score", "backtest-v1/run", "--full", "--full is only for the intraday audit, not for a backtest"),
        ("score", "backtest-v1/run", "--encoding utf-8", "--encoding is only for the intraday audit or a market run"),
        ("score", "market-v1", "--cost-bps 0", "--cost-bps is only for the intraday audit"),
        ("score", "market-v1", "--encoding utf-8", "--encoding says how a table is written. Add --reference"),
        ("show", "run-v1", "--policy llm", "--policy is only for a backtest"),
    ],
)
def test_an_option_of_another_study_is_refused(cli, command, run, flags, said):
    assert said in cli(command, FIXTURES / run, *flags.split(), status=2).stderr
