"""What release 1 offered, every later one offers. More may be added. Never regenerate these fixtures."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import release
from release import UNFINISHED, cli, decisions, differences, recorded, take_questions

import retail_audit as ra
from retail_audit.core.settings.backtest import CONVENTIONS, EARLIER_STANDARD

# Release 1 let this interval run on past what a trader can earn, which is 5 for each of its 4 or 31 forecasts.
BEYOND_RANGE = re.compile(r".*/measures/forecast_reward/high was [\d.]+, and is (20|155)\.0$")
# It compounded FinHEAR's log returns, which is right only for an account that is all in one stock or all in cash.
FROM_LOG_RETURNS = re.compile(r".*/tasks/(single_asset|portfolio)/\d+/(sharpe|max_drawdown|calmar) was ")


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return release.furnish(tmp_path_factory.mktemp("release"))


@pytest.fixture
def earlier_conventions(monkeypatch):
    """A new backtest corrects release 1's results. Under the conventions that its stored runs keep, nothing moves."""
    monkeypatch.setitem(CONVENTIONS, "standard", EARLIER_STANDARD)


@pytest.fixture
def workplace(shared_folder, earlier_conventions, monkeypatch):
    """Fresh runs are made once, and then only read."""
    monkeypatch.chdir(shared_folder)


@pytest.mark.parametrize("name", recorded("commands"))
def test_a_command_keeps_its_arguments_and_flags(name):
    old, new = recorded("commands")[name], release.describe_command(release.commands()[name])
    assert differences(old, new) == []
    added = [flag for flag in new if not any(new[flag] is new[known] for known in old)]
    assert [flag for flag in added if new[flag]["required"]] == []


@pytest.mark.parametrize("flag", ["-h", "--help", "--version", "score -h"])
def test_help_and_the_version_can_be_asked_for(flag):
    assert cli(flag)


@pytest.mark.parametrize("name", recorded("ranges"))
def test_settings_take_and_refuse_the_same_numbers(name):
    assert differences(recorded("ranges")[name], release.refused_values(name)) == []


@pytest.mark.parametrize("name", recorded("names"))
def test_a_public_name_keeps_its_parameters_and_members(name):
    assert name in ra.__all__
    assert differences(recorded("names")[name], release.describe_name(name)) == []


@pytest.mark.parametrize("name", recorded("results"))
def test_a_result_keeps_its_attributes(workplace, name):
    old, new = recorded("results")[name], release.attributes(release.RESULTS[name]())
    gone = [f"{path}.{one}" for path in old for one in old[path].split() if one not in new.get(path, "").split()]
    assert gone == []


@pytest.mark.parametrize("command", recorded("scores"))
def test_a_score_keeps_its_keys_and_figures(workplace, command):
    changes = differences(recorded("scores")[command], release.printed(command))
    assert [one for one in changes if not (BEYOND_RANGE.match(one) or FROM_LOG_RETURNS.match(one))] == []


def test_a_corrected_backtest_has_every_key_that_release_1_gave(tmp_path, monkeypatch):
    monkeypatch.chdir(release.furnish(tmp_path))
    changes = differences(recorded("scores")["score backtest-rules"], release.printed("score backtest-rules"))
    assert changes and [one for one in changes if one.endswith("is gone")] == []


@pytest.mark.parametrize("name", recorded("runs"))
def test_a_fresh_run_keeps_its_manifest_identity_and_exported_columns(workplace, name):
    old, manifest = recorded("runs")[name], release.manifest(release.fresh(name))
    assert differences(old["manifest"], manifest) == []
    assert [column for column in ra.export(name).columns if column in old["columns"]] == old["columns"]
    if "identity_hash" in old and old.get("python", release.PYTHON) == release.PYTHON:
        assert manifest["identity_hash"] == old["identity_hash"]


@pytest.mark.parametrize("name", release.STOPPED)
def test_a_run_that_release_1_left_unfinished_resumes_and_asks_nothing_twice(tmp_path, monkeypatch, name):
    monkeypatch.chdir(release.furnish(tmp_path))
    with monkeypatch.context() as earlier:
        earlier.setitem(CONVENTIONS, "standard", EARLIER_STANDARD)
        whole = release.fresh(name)
    questions = take_questions()
    shutil.copytree(UNFINISHED / name, "run")
    assert 0 < len(decisions("run")) < len(decisions(whole))
    cli(f"{release.RUNS[name]} --out run")
    assert decisions("run") == decisions(whole)
    assert sorted(recorded("answered")[name] + take_questions()) == questions
    assert release.manifest("run")["status"] == "complete"
    assert not Path("run/pending-calls.jsonl").exists()


def test_a_stored_run_holds_replies_that_no_decision_has_used():
    run = UNFINISHED / "intraday-model"
    used = sum(line.count('"prompt_hash"') for line in decisions(run))
    assert len((run / "pending-calls.jsonl").read_text().splitlines()) > used


def test_an_earlier_run_goes_on_with_its_own_prices_if_its_file_is_now_read_otherwise(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(release.furnish(tmp_path))
    command = f"{release.RUNS['backtest-mixed']} --out"
    for name in ("same", "other"):
        shutil.copytree(UNFINISHED / "backtest-mixed", name)
    cli(f"{command} same")
    pd.read_csv("daily.csv").assign(adj_close=lambda rows: rows.close * (1 + rows.index / 999)).to_csv("daily.csv")
    cli(f"{command} other")
    assert decisions("other") == decisions("same") and "its own copy of the prices" in caplog.text
