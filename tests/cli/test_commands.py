import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SMALL, bars, journal

import retail_audit as ra

EXAMPLES = Path(__file__).parents[2] / "examples"
MEASURES = ("timing_alpha", "timing_alpha_all", "ex_ante", "hindsight", "switch_timing")


def patchy(obs):
    return None if obs.seed % 7 == 0 else ra.Decision(obs.seed % 2, memo='=cmd(), "quoted"\nand \ud800 more')


def test_from_bars_to_a_verdict(cli):
    bars(["A", "B"], ["2024-03-04", "2024-03-05", "2024-07-03"]).to_csv("bars.csv", index=False)
    assert "Dropped 2 stock-days: short session" in cli("panel", "--data", "bars.csv", "--out", "p.parquet").stdout
    generated = cli("generate", "--data", "p.parquet", "--policy", "momentum", "--out", "run")
    assert generated.stdout == ""
    assert re.search(r"152/152 decisions, [\d,.]+/s, 0:00:00 left", generated.stderr)
    assert "already complete" in cli("generate", "--data", "bars.csv", "--policy", "momentum", "--out", "run").stderr

    found = json.loads(cli("score", "run", "--json").stdout)
    assert found == ra.score("run").to_dict()
    assert all(found[name].keys() >= {"estimate", "low", "high", "n", "dates"} for name in MEASURES)
    assert f"Verdict: {found['verdict']}" in cli("score", "run").stdout
    assert cli("show", "run", "--symbol", "B", "--date", "2024-03-05").stdout.count("\nStep ") == 38


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_an_exported_table_scores_like_its_run(cli, suffix):
    from_run = ra.score(ra.generate("sim:dates=4,stocks=3,minutes=120", "run", policy=patchy))
    cli("export", "run", "--out", f"t.{suffix}")
    from_table = ra.score(f"t.{suffix}")
    assert from_run.failed_decisions > 0
    for name in (*MEASURES, "exposure", "switches", "failures", "verdict"):
        assert getattr(from_table, name) == getattr(from_run, name)


def test_an_exported_memo_is_not_a_formula(cli):
    ra.export(ra.generate(SMALL, "run", policy=patchy), "t.csv")
    with Path("t.csv").open(newline="") as file:
        assert {row["memo"][:7] for row in csv.DictReader(file)} == {"", "'=cmd()"}


def test_the_position_starts_flat_and_carries_over_a_failure(tmp_path):
    def policy(obs):
        return ra.Decision([1, None, 0, None, 1][obs.step - 1], memo=str(obs.position))

    assert [record["memo"] for record in journal(ra.generate(SMALL, tmp_path, policy=policy))] == list("01100") * 6


@pytest.mark.parametrize("policy", ["breakout.py:decide", "trailing_stop.py:TrailingStop"])
def test_the_examples_run_and_switch(tmp_path, policy):
    found = ra.score(ra.generate("sim:dates=10,stocks=3", tmp_path, policy=f"{EXAMPLES}/{policy}"))
    assert (found.failed_decisions, found.decisions) == (0, 30 * 38)
    assert found.switches > 1


def test_the_demo_without_a_model(cli):
    assert "Verdict: undetected" in cli("demo", "--no-model").stdout
    assert "Timing alpha on the placebo" in Path("runs/demo/trend.html").read_text()


def test_the_demo_says_how_to_run_when_the_model_cannot_be_had(cli, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    result = cli("demo", status=2)
    assert "Verdict: undetected" in result.stdout
    assert "--no-model" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [(["--help"], "numpy pandas torch matplotlib"), (["score", "run"], "torch transformers lightgbm matplotlib")],
)
def test_heavy_packages_are_imported_only_when_needed(cli, arguments, heavy):
    ra.generate(SMALL, "run", policy="trend")
    command = [sys.executable, "-X", "importtime", "-m", "retail_audit", *arguments]
    imported = re.findall(
        r"\| +(\w+)$", subprocess.run(command, capture_output=True, text=True, check=True).stderr, re.M
    )
    assert "click" in imported
    assert not set(heavy.split()) & set(imported)


def test_every_public_name_exists():
    assert all(getattr(ra, name).__name__ == name for name in ra.__all__)


def test_an_unfinished_run_exports_with_its_scheduled_length(cli):
    path = ra.generate("sim:dates=4,stocks=3", "run", policy="momentum") / "decisions.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:120]))
    assert "unfinished" in cli("export", "run", "--out", "t.csv").stderr
    assert ra.score("t.csv").ex_ante == ra.score("run").ex_ante


def test_progress_counts_failures(cli):
    Path("mine.py").write_text("def f(obs): return 1 if obs.step > 1 else None")
    assert (
        "30/30 decisions (6 failed)" in cli("generate", "--data", SMALL, "--policy", "mine.py:f", "--out", "run").stderr
    )


def test_a_stock_day_keeps_its_seeds_in_a_larger_sample(cli):
    small, large = (
        ra.export(ra.generate(SMALL, f"run{size}", policy="random", settings=ra.RunSettings(stock_days=size)))
        for size in (3, 6)
    )
    assert len(small.merge(large, on=["date", "symbol", "step", "action"])) == len(small) == 15
