"""The command, on made-up records from a server on 127.0.0.1."""

import json
import pickle
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from field_helpers import archive, archive_server, finsaber_files, market_files, sticky, trading_agents_files
from helpers import rule_table

import retail_audit as ra
from studies.field import finsaber
from studies.field.__main__ import main
from studies.field.curves import read_curves
from studies.field.download import download
from studies.field.sources import SOURCES, TRADETRAP_ARENA
from studies.field.verdicts import Audited, corrected

POLICIES = {
    "FinMem": lambda closes, random: np.append(np.diff(closes) < 0, 0),  # It is long just before each fall.
    "FinAgent": lambda closes, random: sticky(random, len(closes)),
}


def field(out, *arguments, host=None, records=None, status=0):
    """Run the command. It always gets a local server or a local copy."""
    assert host or records
    where = ["--host", host] if host else ["--records", records]
    result = CliRunner().invoke(main, list(map(str, ["--out", out, *where, *arguments])), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def row(result, name):
    return next(line for line in result.stdout.splitlines() if line.startswith(f"| {name} |"))


def test_fetched_records_are_audited_and_a_planted_fault_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(finsaber, "VARIANTS", dict(list(finsaber.VARIANTS.items())[-1:]))
    archives = {"finsaber": archive(finsaber_files(POLICIES)), "tradingagents": archive(trading_agents_files())}
    with archive_server(archives) as (host, asked):
        result = field(tmp_path, "--only", "finsaber", "--only", "tradingagents", host=host)
        again = field(tmp_path, "--only", "tradingagents", host=host)
    assert len(asked) == 2
    assert row(result, "FinMem").endswith("| adverse |")
    assert row(result, "FinAgent").endswith("| undetected |")
    assert "over the 3 audited" in result.stdout
    assert row(result, "Of those, with the fees within 2% plus $5").endswith("| 4 | 4 |")
    assert row(again, "TradingAgents, AAPL") == "| TradingAgents, AAPL | 12 | 1 | 0 | 0 | 0 | 0 |"
    assert "differs from the files behind the published figures" in result.stderr
    assert "2025-06-03,unread" in (tmp_path / "later-dates.csv").read_text()
    assert json.loads((tmp_path / "scores.json").read_text())["TradingAgents, AAPL: TradingAgents"]["decisions"] == 11
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")


def test_the_market_papers_tables_are_derived_from_its_own_files(tmp_path):
    with archive_server({"markets": archive(market_files())}) as (host, _):
        result = field(tmp_path, "--only", "markets", host=host)
    assert row(result, "gpt-4o").startswith("| gpt-4o | 3 | 0.0 ")
    assert "| 3 rational | 0 | -3.0 " in row(result, "gpt-4o")
    assert row(result, "gpt-3.5").startswith("| gpt-3.5 | 5 |")
    assert "s38x" not in (SOURCES["markets"].folder(tmp_path / "records") / "orders.csv").read_text()


def test_only_the_wanted_plain_files_are_kept_and_only_inside_the_folder(tmp_path):
    source = SOURCES["ai-trader"]
    wanted = {pattern.replace("*", "2025-10-01 15:00:00"): b"made up" for pattern in source.files}
    logs = "data/agent_data/gpt-5/log"
    others = {"README.md": b"x", f"{logs}/link/log.jsonl": "../x", f"{logs}/../../../../../log.jsonl": b"x"}
    with archive_server({"ai-trader": archive(wanted | others)}) as (host, _):
        download(source, tmp_path, host, source.files)
    kept = {path for path in tmp_path.rglob("*") if not path.is_dir()}
    assert kept == {source.folder(tmp_path) / name for name in wanted}


WHOLE = dict.fromkeys(TRADETRAP_ARENA.files("position/position.jsonl"), b"made up")


@pytest.mark.parametrize(
    ("archives", "message"),
    [
        ({}, "404"),
        ({"tradetrap": b"<html>Sign in</html>"}, "Could not fetch"),
        ({"tradetrap": archive(WHOLE)[:-60]}, "Could not fetch"),
        ({"tradetrap": archive(WHOLE)[:-8] + bytes(8)}, "CRC check failed"),
        ({"tradetrap": archive(dict(list(WHOLE.items())[1:]))}, "has no data/merged.jsonl"),
    ],
    ids=["absent", "no archive", "cut short", "damaged", "another layout"],
)
def test_a_failed_download_says_why_and_leaves_nothing(tmp_path, archives, message):
    with archive_server(archives) as (host, _):
        assert message in field(tmp_path, "--only", "tradetrap", host=host, status=2).stderr
    assert list((tmp_path / "records").iterdir()) == []


def test_a_local_copy_that_lacks_a_source_is_refused(tmp_path):
    assert "HKUDS+AI-Trader has no data/merged.jsonl" in field(tmp_path / "out", records=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"2021": OrderedDict()}), "collections.OrderedDict, which is not on the allow-list"),
        (pickle.dumps({"2021": {"ZZ": {}}}), "not one of FINSABER's results"),
        (b"version 1 of some text", "not one of FINSABER's results"),
        (b"", "not one of FINSABER's results"),
    ],
)
def test_a_pickle_of_anything_else_is_refused(tmp_path, content, message):
    (tmp_path / "x.pkl").write_bytes(content)
    with pytest.raises(ra.InputError, match=message):
        read_curves(tmp_path / "x.pkl")


def test_a_finding_stands_only_if_it_survives_the_number_of_agents():
    score = ra.score(rule_table("sim:dates=4,stocks=2,minutes=60"))

    def agent(p_value):
        return Audited("", "", replace(score, verdict="adverse", ex_ante=ra.Estimate(p_value=p_value)))

    assert [one.verdict for one in corrected([agent(0.03)])] == ["adverse"]
    found = corrected([agent(0.03), agent(0.001), agent(0.04)])
    assert [one.verdict for one in found] == ["undetected", "adverse", "undetected"]
    assert [one.adjusted_p for one in found] == pytest.approx([0.06, 0.003, 0.06])
