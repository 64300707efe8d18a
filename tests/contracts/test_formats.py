"""What a release stored, every later one opens. Never regenerate these fixtures."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, ScriptedModel, journal, literal_scores, stand_in

import retail_audit as ra
from retail_audit.audit.run.identity import FORMAT
from retail_audit.core.seeds import digest


def test_a_version_1_run_scores_and_shows():
    run = FIXTURES / "run-v1"
    table = ra.export(run).assign(return_bps=lambda t: t["return"] * 1e4, action=lambda t: t.action.astype(float))
    found = ra.score(run)
    assert (found.decisions, found.failed_decisions) == (len(journal(run)), 0)
    assert found.ex_ante.estimate == pytest.approx(literal_scores(table, found.steps).ex_ante.mean())
    assert ra.show(run).count("Prices so far") == 3 * found.steps


def test_a_version_1_run_resumes(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    original = journal(run)
    (run / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in original[:-1]))
    replies = {call["prompt_hash"]: call["text"] for call in original[-1]["calls"]}
    model = ScriptedModel(lambda request: replies[request.prompt_hash()])
    stand_in(monkeypatch, lambda *settings: model, pinned=True)
    settings = ra.ModelSettings(name="hf:ibm-granite/granite-4.0-350m", reply="forced", summary=True, max_tokens=24)
    ra.generate(FIXTURES / "panel-v1.parquet", run, model=settings, settings=ra.RunSettings(memory=1))
    assert [record["memo"] for record in journal(run)] == [record["memo"] for record in original]


def test_the_shipped_run_scores_as_a_plain_reading_of_its_lines_does(cli):
    run = FIXTURES.parents[1] / "examples" / "granite-run"
    table = pd.DataFrame(journal(run)).assign(return_bps=lambda rows: rows["return"] * 1e4)
    found = json.loads(cli("score", run, "--json").stdout)
    assert found["ex_ante"]["estimate"] == pytest.approx(literal_scores(table, found["steps"]).ex_ante.mean())
    assert (found["decisions"], found["switching_stock_days"] > 10) == (len(table), True)
    assert cli("show", run).stdout.count("Prices so far") == found["steps"]


def test_a_version_1_import_scores_and_shows():
    run = FIXTURES / "import-v1"
    table = pd.read_parquet(run / "decisions.parquet")
    truth = literal_scores(table.assign(return_bps=table["return"] * 1e4, action=table.action.astype(float)), 5)
    found = ra.score(run)
    assert (found.episode, found.failures) == ("week", {"empty action": 2})
    assert found.ex_ante.estimate == pytest.approx(truth.ex_ante.mean())
    assert "| reason" in ra.show(run)


def test_a_hosted_run_keeps_its_bill_its_dropped_defaults_and_its_replaced_decisions(tmp_path, hosted, service):
    run = shutil.copytree(FIXTURES / "hosted-v1", tmp_path / "run")
    warnings = " ".join(ra.score(run).warnings)
    assert "refused our seed" in warnings and "asked again for 1 failed decision and 1 later one" in warnings
    (run / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in journal(run)[:-1]))
    with pytest.raises(ra.RunStopped, match="1600 is spent"):  # 8 calls of 200 tokens, of which the journal has 5.
        hosted(
            "openai",
            data="sim:dates=2,stocks=1,minutes=40",
            backend={"input_price": 1e6, "output_price": 0, "max_cost": 1},
        )


def test_a_version_1_panel_opens():
    panel = ra.build_panel(FIXTURES / "panel-v1.parquet")
    assert (panel.prices.shape, str(panel.dates[0]), panel.symbols[1]) == ((6, 60), "2001-01-01", "SIM002")
    np.testing.assert_array_equal(panel.prices[:, 0], 100)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    manifest = json.loads((run / "manifest.json").read_text())
    (run / "manifest.json").write_text(json.dumps({**manifest, "format_version": 99}))
    with pytest.raises(ra.InputError, match="Upgrade"):
        ra.score(run)


def test_markets_that_a_cluster_wrote_side_by_side_equal_those_of_one_process(tmp_path):
    stored = FIXTURES / "market-v2"
    assert [record["market"] for record in journal(stored)] != sorted(record["market"] for record in journal(stored))
    traders, settings = {"noise": 2, "trend-chaser": 2}, ra.MarketSettings(rounds=3, practice_rounds=0, markets=2)
    fresh = ra.run_market(traders, tmp_path / "fresh", settings=settings)
    assert ra.export(stored).equals(ra.export(fresh))
    assert ra.score(stored).markets == ra.score(fresh).markets

    run = shutil.copytree(stored, tmp_path / "run")
    (run / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in journal(stored)[:-9]))
    assert ra.export(ra.run_market(traders, run, settings=settings)).equals(ra.export(fresh))


def test_a_run_that_was_stored_with_a_key_in_its_options_still_opens(tmp_path):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["model"]["options"] = {"user": "sk-" + "Ab1" * 12}
    (run / "manifest.json").write_text(json.dumps({**manifest, "identity_hash": digest(FORMAT.hashed(manifest))}))
    assert ra.score(run).ex_ante == ra.score(FIXTURES / "run-v1").ex_ante
