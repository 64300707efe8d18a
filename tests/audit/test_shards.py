"""Shards, merged, are the run that one process would have made."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from helpers import FIXTURES, SMALL, ScriptedModel, by_cell, journal, manifest

import retail_audit as ra

DATA = "sim:dates=5,stocks=7,minutes=60"
COMMAND = ["generate", "--data", DATA, "--policy", "random", "--stock-days", 31]


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def shards(cli):
    for index in (1, 2, 3):
        cli(*COMMAND, "--shard", f"{index}/3", "--out", f"s{index}")
    return ["s1", "s2", "s3"]


@pytest.fixture
def refusal(cli):
    def merge(*folders, out="merged"):
        before = files()
        message = cli("merge", *folders, "--out", out, status=2).stderr
        assert files() == before
        return message

    return merge


def cut(run, lines):
    path = Path(run, "decisions.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))


def test_merged_shards_are_the_unsharded_run(cli, shards):
    cli(*COMMAND, "--out", "whole")
    before = files()
    cli("merge", *reversed(shards), "--out", "merged")
    assert before.items() <= files().items()
    assert by_cell("merged") == by_cell("whole")
    assert {**manifest("merged"), "created": ""} == {**manifest("whole"), "created": ""}
    assert ra.score("merged").ex_ante == ra.score("whole").ex_ante
    assert "already complete" in cli(*COMMAND, "--out", "merged").stderr
    for index, shard in enumerate(shards, start=1):
        days = Counter(record["date"] for record in journal(shard) if record["step"] == 1)
        assert (len(days), set(days.values()) <= {2, 3}, days.total() in (10, 11)) == (5, True, True)
        assert (manifest(shard)["shard"], manifest(shard)["status"]) == ({"index": index, "count": 3}, "complete")


def test_array_tasks_may_start_together(cli):
    start = [sys.executable, "-m", "retail_audit", *map(str, COMMAND)]
    tasks = [subprocess.Popen([*start, "--shard", f"{index}/2", "--out", f"new/deep/{index}"]) for index in (1, 2)]
    assert [task.wait(120) for task in tasks] == [0, 0]
    assert len(journal(ra.merge(Path("new/deep").iterdir(), "merged"))) == 31 * 5


def test_a_model_s_calls_and_usage_are_merged(hosted, tmp_path, service):
    job = {"model": "openai:mock", "settings": ra.RunSettings(memory=1, placebo=True)}
    job["backend"] = ra.BackendSettings(base_url=service.url)
    parts = [ra.generate(SMALL, tmp_path / str(index), **job, shard=(index, 2)) for index in (1, 2)]
    merged, whole = ra.merge(parts, tmp_path / "merged"), ra.generate(SMALL, tmp_path / "whole", **job)
    assert by_cell(merged) == by_cell(whole)
    assert manifest(merged)["usage"] == manifest(whole)["usage"]
    assert len(service.calls) == 2 * manifest(whole)["usage"]["calls"] == 120


def test_a_shard_resumes_only_as_itself(cli, shards):
    finished, warnings = by_cell("s2"), " ".join(ra.score("s2").warnings)
    assert ("shard 2 of 3" in warnings, "unfinished" in warnings) == (True, False)
    cut("s2", 13)
    for other, named in [(["--shard", "1/3"], "shard 1 of 3"), (["--shard", "2/4"], "shard 2 of 4"), ([], "a whole")]:
        assert f"it is shard 2 of 3, not {named}" in cli(*COMMAND, *other, "--out", "s2", status=2).stderr
    cli(*COMMAND, "--shard", "2/3", "--out", "s2")
    assert by_cell("s2") == finished


@pytest.mark.parametrize(
    ("shard", "message"),
    [("0/4", "--array=1-4"), ("5/4", "from 1 to 4"), ("/4", "Give I/N"), ("", "Give I/N"), ("1/0", "Give I/N"),
     ("-1/4", "Give I/N"), ("1/32", "32 shards of 31 stock-days")],
)  # fmt: skip
def test_a_bad_shard(cli, shard, message):
    assert message in cli(*COMMAND, "--shard", shard, "--out", "run", status=2).stderr
    assert not files()


def test_missing_and_unfinished_shards_are_named(cli, refusal):
    for index in (1, 3, 7):
        cli(*COMMAND, "--shard", f"{index}/7", "--out", f"s{index}")
    cut("s7", 3)
    Path("s7/manifest.json").write_text(json.dumps({**manifest("s7"), "status": "running"}))
    message = refusal("s1", "s2", "s3", "s7")
    assert "shards 2, 4-6 of 7" in message
    assert "s7 (shard 7 of 7) is unfinished: it holds 3 of 20" in message
    assert "--array=2,4-7" in message


def test_what_cannot_be_merged(cli, shards, refusal):
    cli(*COMMAND, "--out", "whole")
    assert "whole run, not a shard" in refusal(*shards, "whole")
    assert "already exists" in refusal(*shards, out="whole")
    assert "inside" in refusal(*shards, out="s1/merged")
    assert "s4: no such file" in refusal(*shards, "s4")
    shutil.copytree("s2", "copy")
    assert "Shard 2 of 3 is given more than once: s2, copy" in refusal(*shards, "copy")
    cut("s3", 49)  # Its manifest still says that it is complete.
    assert "holds 49 of 50" in refusal(*shards)
    shutil.copy("s2/decisions.jsonl", "s3")
    assert "another shard's decisions" in refusal(*shards)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--horizon", 20], "--horizon was 20, not 10"),
        (["--data", DATA + ",seed=1"], "prices differ"),
        (["--policy", "trend"], "audits trend, not random"),
        (["--shard", "2/3"], "one of 3 shards, not of 2"),
    ],
)
def test_mismatched_shards(cli, refusal, change, message):
    cli(*COMMAND, "--shard", "1/2", "--out", "s1")
    cli(*COMMAND, "--shard", "2/2", "--out", "s2", *change)
    assert message in refusal("s1", "s2")


def test_other_weights_or_code(refusal, monkeypatch):
    ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    for index, dtype in enumerate(["float32", "bfloat16"], start=1):
        model = ra.ModelSettings(name="hf:some/model", revision=f"r{index}", dtype=dtype)
        ra.generate(SMALL, f"model{index}", model=model, shard=(index, 2))
        Path("rule.py").write_text(f"def rule(obs): return {index - 1}")
        ra.generate(SMALL, f"code{index}", policy="rule.py:rule", shard=(index, 2))
    assert "--revision was r2, not r1; --dtype was bfloat16, not float32" in refusal("model1", "model2")
    assert "code has changed" in refusal("code1", "code2")


def test_a_version_1_shard_merges_with_new_ones(tmp_path):
    data = FIXTURES / "panel-v1.parquet"
    parts = [ra.generate(data, tmp_path / str(index), policy="random", shard=(index, 3)) for index in (1, 3)]
    merged = ra.merge([*parts, FIXTURES / "shard-v1"], tmp_path / "merged")
    assert by_cell(merged) == by_cell(ra.generate(data, tmp_path / "whole", policy="random"))
