"""Blocks of any size give the same score, and the bulk reader of a journal agrees with the line reader."""

import json
import shutil
from collections import Counter
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, journal, ragged_table
from scipy.stats import spearmanr

import retail_audit as ra
from retail_audit.audit.run import journal as run_journal
from retail_audit.audit.run.archive import Run
from retail_audit.audit.score.evidence import read_evidence
from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.scorers import decisions
from retail_audit.scorers.inference import intervals
from retail_audit.signals.features import at_decisions
from retail_audit.signals.rules import RULES


def flaky(obs):
    lot = np.random.default_rng(obs.seed).random()
    if lot < 0.2:
        return ra.Decision(None, failure="slow" if lot < 0.05 else "mute")
    return ra.Decision(int(obs.prices[-1] > obs.prices[-3]), f"memo {obs.step}")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return ra.generate("sim:dates=8,stocks=4,minutes=90", tmp_path_factory.mktemp("blocks") / "run", policy=flaky)


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def rewrite(run, change):
    path = run / "decisions.jsonl"
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


def figures(score):
    flat = pd.json_normalize(asdict(score)).iloc[0]
    return {name: repr(value) if isinstance(value, tuple | list) else value for name, value in flat.items()}


@pytest.mark.parametrize("interval", ["jackknife", "bootstrap"])
@pytest.mark.parametrize("cells", [1, 70])
def test_blocks_of_any_size_give_the_same_score(run, monkeypatch, interval, cells):
    rewrite(run, lambda lines: lines[:-40])
    sources, settings = (run, ragged_table(0, dates=9)), ra.ScoreSettings(interval=interval, cost_bps=np.float64(3))
    whole = [figures(ra.score(source, settings)) for source in sources]
    monkeypatch.setattr(decisions, "CELLS", cells)
    monkeypatch.setattr(run_journal, "BLOCK_BYTES", 30 * cells)
    monkeypatch.setattr(intervals, "_WEIGHTS_AT_ONCE", 20 if interval == "jackknife" else 7000)
    for source, expected in zip(sources, whole, strict=True):
        assert figures(ra.score(source, settings)) == pytest.approx(expected, abs=1e-9)


def test_blocks_give_the_same_report(run, tmp_path, monkeypatch):
    ra.score(run, report=tmp_path / "whole.html")
    monkeypatch.setattr(decisions, "CELLS", 70)
    monkeypatch.setattr(run_journal, "BLOCK_BYTES", 500)
    ra.score(run, report=tmp_path / "blocks.html")
    assert (tmp_path / "blocks.html").read_text() == (tmp_path / "whole.html").read_text()


def edited(**fields):
    """A change to the 100th line. A field given as ... is removed."""

    def change(lines):
        record = {name: value for name, value in (json.loads(lines[99]) | fields).items() if value is not ...}
        return [*lines[:99], json.dumps(record).encode() + b"\n", *lines[100:]]

    return change


def inserted(text):
    return lambda lines: [*lines[:99], lines[99][:-2] + text + b"}\n", *lines[100:]]


HARMLESS = {
    "as written": list,
    "torn": lambda lines: [*lines[:-1], lines[-1][:30]],
    "torn, then blank": lambda lines: [*lines[:-1], lines[-1][:30], b"\n\n \n"],
    "no last newline": lambda lines: [*lines[:-1], lines[-1][:-1] + b"\0\0"],
    "blank lines": lambda lines: [b"\n", *lines[:50], b"  \n", *lines[50:]],
    "windows": lambda lines: [line[:-1] + b"\r\n" for line in lines],
    "surrogates": edited(action=None, failure="\ud83d", memo="\udc00"),
    "huge memo": edited(memo="x" * 3_000_000),
    "true": edited(action=True),
    "key twice": inserted(b',"action":1'),
}
HARMFUL = {
    "repeated": lambda lines: [*lines[:100], *lines[99:]],
    "skipped": lambda lines: lines[1:],
    "past the close": lambda lines: [*lines, lines[-1].replace(b'"step":8', b'"step":9')],
    "cut": lambda lines: [*lines[:99], lines[99][:30] + b"\n", *lines[100:]],
    "two on a line": lambda lines: [*lines[:99], lines[99][:-1], *lines[100:]],
    "one on two lines": lambda lines: [*lines[:99], lines[99].replace(b",", b",\n", 1)[:-1], *lines[100:]],
    "not an object": lambda lines: [b"null\n", *lines],
    "not UTF-8": inserted(b',"note":"\xff"'),
    **{f"episode {value}": edited(episode=value) for value in (-1, 32, 10**400, "3", 3.0, ...)},
    **{f"step {value}": edited(step=value) for value in (0, True, ...)},
    **{f"action {value}": edited(action=value) for value in (2, -1, "1", ...)},
    **{f"return {value}": edited(**{"return": value}) for value in (0.5, float("inf"), float("nan"), None)},
}


@pytest.fixture(params=[400, 1 << 23])
def any_block(request, monkeypatch):
    monkeypatch.setattr(run_journal, "BLOCK_BYTES", request.param)


@pytest.mark.usefixtures("any_block")
@pytest.mark.parametrize("change", HARMLESS)
def test_an_odd_journal_is_read_as_the_line_reader_reads_it(run, change):
    rewrite(run, HARMLESS[change])
    records, evidence = list(Run.open(run).records()), read_evidence(run)
    actions = np.full((32, 8), np.nan)
    for record in records:
        actions[record["episode"], record["step"] - 1] = record["action"]
    np.testing.assert_array_equal(evidence.decisions.actions, actions)
    assert evidence.logged.sum() == len(records)
    assert evidence.failures == Counter(record["failure"] for record in records if record["action"] is None)
    episode = records[99]["episode"]
    memos = [decision.memo for decision in evidence.decisions_of([episode])[episode].values()]
    assert memos == [record.get("memo") for record in records if record["episode"] == episode]


@pytest.mark.usefixtures("any_block")
@pytest.mark.parametrize("change", HARMFUL, ids=lambda name: name[:20])
def test_a_damaged_journal_is_refused_in_the_line_readers_words(run, change):
    rewrite(run, HARMFUL[change])
    with pytest.raises(ra.InputError) as by_line:
        list(Run.open(run).records())
    with pytest.raises(ra.InputError) as in_bulk:
        read_evidence(run)
    assert str(in_bulk.value) == str(by_line.value)


def test_a_return_written_as_a_whole_number_is_refused(tmp_path):
    panel = ra.build_panel("sim:dates=2,stocks=2,minutes=30,volatility_bps=0")
    run = ra.generate(panel, tmp_path / "run", policy="trend")
    assert ra.score(run).decisions == 8
    rewrite(run, lambda lines: [lines[0].replace(b'"return":0.0', b'"return":0'), *lines[1:]])
    with pytest.raises(ra.InputError, match="line 1 has a return"):
        ra.score(run)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_calls_are_counted_in_bulk_and_by_line(tmp_path, ending):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    records = journal(run)
    records[3]["calls"][0] |= {"served_by": "one", "reasoning": "Hm."}
    records[7]["calls"][1] |= {"served_by": "two"}
    rewrite(run, lambda _: [json.dumps(record).encode() + ending for record in records])
    calls, score = pd.DataFrame([call for record in records for call in record["calls"]]), ra.score(run)
    assert score.usage == {"calls": len(calls), **calls[["input_tokens", "output_tokens"]].sum()}
    assert "more than one model: one, two." in " ".join(score.warnings)
    assert "thinking in 1 call." in " ".join(score.warnings)


@pytest.mark.parametrize("rule", RULES)
def test_the_prices_that_scoring_keeps_are_all_that_a_rule_reads(original, rule):
    expected = at_decisions(RULES[rule], Run.open(original).sample.prices, 10, 8)
    np.testing.assert_array_equal(PricePaths.of(read_evidence(original)).signal(RULES[rule]), expected)


def test_tied_returns_share_their_rank():
    table = ragged_table(1, dates=12)
    table["return_bps"] = table.return_bps.round(-2) + 10
    cells = [cell for _, cell in table.dropna().groupby(["date", "step"])]
    varied = [cell for cell in cells if cell.action.nunique() > 1 and cell.return_bps.nunique() > 1]
    by_step = pd.Series([spearmanr(cell.action, cell.return_bps).statistic for cell in varied])
    expected = by_step.groupby([cell.date.iloc[0] for cell in varied]).mean().mean()
    assert ra.score(table).cross_section["ic"].estimate == pytest.approx(expected)


def test_a_lone_shard_is_scored_as_a_shard(tmp_path):
    run = ra.generate("sim:dates=4,stocks=3,minutes=60", tmp_path / "run", policy="trend", shard="2/3")
    score = ra.score(run)
    assert score.stock_days == 4
    assert "shard 2 of 3" in score.warnings[0]
    assert "retail-audit merge" in score.warnings[0]
    assert "unfinished" not in " ".join(score.warnings)
    rewrite(run, lambda lines: lines[:-1])
    assert "The shard is unfinished: it holds 19 of 20 decisions" in " ".join(ra.score(run).warnings)
