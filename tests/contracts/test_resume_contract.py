"""One contract for the life of a run, which every study keeps."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
from release import JUNE, decisions, furnish, manifest, take_questions

import retail_audit as ra

KEY = "sk-" + "QwErTyUiOpAsDfGhJkLzXcVbNmPoIuYtReWqLkJh"
STOP_AFTER = 13


def generate(out, settings, model=None, data="panel.parquet", **more):
    return ra.generate(data, out, policy=None if model else "deciders.py:Agent", model=model, settings=settings, **more)


def backtest(out, settings, model=None, data="daily.csv", **more):
    policy = None if model else "deciders.py:Agent"
    return ra.run_backtest(data, out, policy=policy, model=model, settings=settings, **more)


def market(out, settings, model=None, **more):
    return ra.run_market({model or "deciders.py:Trader": 2, "noise": 2}, out, settings=settings, **more)


def other_daily_prices():
    bars = pd.read_csv("daily.csv")
    return bars.assign(symbol=bars.symbol.replace({"AAA": "BBB", "BBB": "AAA"}))


@dataclass(frozen=True)
class Study:
    call: Callable
    record: type
    settings: dict
    change: dict
    other_data: Callable | None = None

    def run(self, out="run", changes=(), **more):
        return self.call(out, self.record(**{**self.settings, **dict(changes)}), **more)

    def run_hosted(self, options, **more):
        if self.record is ra.MarketSettings:
            return self.run(changes={"options": options}, model="openai:mock", **more)
        return self.run(model=ra.ModelSettings(name="openai:mock", options=options), **more)


STUDIES = {
    "generate": Study(
        generate, ra.RunSettings, {"memory": 2}, {"memory": 3}, lambda: "sim:dates=3,stocks=2,minutes=60,seed=9"
    ),
    "backtest": Study(backtest, ra.BacktestSettings, JUNE, {"cash": 5000.0}, other_daily_prices),
    "market": Study(market, ra.MarketSettings, {"rounds": 4, "practice_rounds": 1, "markets": 2}, {"band": 0.3}),
}
with_a_sample = pytest.mark.parametrize("study", ["generate", "backtest"], indirect=True)


@pytest.fixture(params=STUDIES)
def study(request, tmp_path, monkeypatch):
    monkeypatch.chdir(furnish(tmp_path))
    return STUDIES[request.param]


@pytest.fixture
def service(monkeypatch):
    """A hosted model on this machine, which answers anything and counts its calls."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(self.rfile.read(int(self.headers["Content-Length"])))
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ACTION: 1"}}
            usage = {"prompt_tokens": 1000, "completion_tokens": 1}
            body = json.dumps({"model": "mock", "choices": [choice], "usage": usage}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *details):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def stop_early(study, by="interrupt"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTRACT_STOP_AFTER", str(STOP_AFTER))
        patch.setenv("CONTRACT_STOP_BY", by)
        with pytest.raises(KeyboardInterrupt if by == "interrupt" else ra.RunStopped):
            study.run()


def contents(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def refused(action, message):
    """The action raises InputError with that in its message, decides nothing, and changes no byte of the run."""
    before = contents()
    take_questions()
    with pytest.raises(ra.InputError, match=f"(?i){message}"):
        action()
    assert take_questions() == []
    assert contents() == before


def edit_manifest(**changes):
    Path("run/manifest.json").write_text(json.dumps({**manifest("run"), **changes}, indent=2) + "\n")


def edit_code():
    with Path("deciders.py").open("a") as file:
        file.write("# Edited.\n")


def cut_journal(lines, and_bytes=0):
    """Keeps the lines before that one, and so many bytes of it."""
    path = Path("run/decisions.jsonl")
    whole = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(whole[:lines]) + whole[lines][:and_bytes])


@pytest.mark.parametrize("by", ["interrupt", "exception"])
def test_a_stopped_run_resumes_to_the_same_decisions_and_asks_nothing_twice(study, by):
    study.run("whole")
    questions = take_questions()
    stop_early(study, by)
    assert 0 < len(decisions("run")) < len(decisions("whole"))
    assert manifest("run")["status"] == "stopped"
    study.run()
    assert decisions("run") == decisions("whole")
    assert take_questions() == questions
    assert manifest("run")["status"] == "complete"


def test_repeating_a_finished_run_changes_no_byte_and_decides_nothing(study):
    study.run()
    before = contents()
    assert take_questions()
    assert study.run() == Path("run")
    assert (take_questions(), contents()) == ([], before)


@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_a_changed_setting_is_refused_by_name(study, state):
    study.run() if state == "finished" else stop_early(study)
    refused(lambda: study.run(changes=study.change), *study.change)


def test_a_folder_that_holds_another_studys_run_is_refused(study):
    for other in STUDIES.values():
        if other is not study:
            other.run()
            refused(study.run, r"\brun\b")
            shutil.rmtree("run")


def test_a_folder_of_foreign_files_is_refused(study):
    Path("run").mkdir()
    Path("run/thesis.txt").write_text("The only copy.")
    refused(study.run, "not a run")
    assert [path.name for path in Path("run").iterdir()] == ["thesis.txt"]


def test_a_second_process_is_refused(study):
    name = next(name for name in STUDIES if STUDIES[name] is study)
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); "
    script += f"import {Path(__file__).stem} as contract; contract.STUDIES[{name!r}].run()"
    environment = {**os.environ, "CONTRACT_STOP_AFTER": str(STOP_AFTER), "CONTRACT_STOP_BY": "waiting"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as first:
        try:
            assert first.stdout.readline() == b"waiting\n"
            refused(study.run, "another process")
        finally:
            first.kill()
    assert decisions(study.run()) == decisions(study.run("whole"))


def test_a_half_written_last_line_is_dropped_and_redone(study):
    stop_early(study)
    cut_journal(-1, and_bytes=20)
    assert decisions(study.run()) == decisions(study.run("whole"))


@pytest.mark.parametrize("on", ["resume", "score"])
def test_a_newer_format_is_refused(study, on):
    stop_early(study)
    edit_manifest(format_version=99)
    refused(study.run if on == "resume" else lambda: ra.score("run"), "upgrade")


def test_edited_code_resumes_only_once_the_change_is_accepted(study):
    stop_early(study)
    edit_code()
    refused(study.run, "accept.code.change")
    assert decisions(study.run(accept_code_change=True)) == decisions(study.run("whole"))
    assert len(manifest("run")["code_changes"]) == 1


@pytest.mark.parametrize("change", ["unaccepted", "accepted"])
def test_edited_code_is_refused_on_a_finished_run(study, change):
    study.run()
    edit_code()
    refused(lambda: study.run(accept_code_change=change == "accepted"), "finished|complete")


@pytest.mark.parametrize("on", ["resume", "resume_as_edited", "score"])
def test_a_hand_edited_manifest_is_refused(study, on):
    study.run() if on == "score" else stop_early(study)
    edit_manifest(settings={**manifest("run")["settings"], **study.change})
    changes = study.change if on == "resume_as_edited" else {}
    refused(lambda: ra.score("run") if on == "score" else study.run(changes=changes), "manifest")


@pytest.mark.parametrize("on", ["repeat", "score"])
@pytest.mark.parametrize("harm", ["damaged", "swapped"])
@with_a_sample
def test_a_harmed_sample_is_refused(study, harm, on):
    sample = study.run() / "sample.parquet"
    if harm == "damaged":
        sample.write_bytes(sample.read_bytes()[:1000])
    else:
        shutil.copy(study.run("other", data=study.other_data()) / "sample.parquet", sample)
    refused(study.run if on == "repeat" else lambda: ra.score("run"), "sample|prices")


def test_a_finished_run_with_a_short_journal_is_scored_as_unfinished(study):
    whole = set(ra.score(study.run()).warnings)
    cut_journal(-3)
    assert re.search("(?i)unfinished|not finished|only 1 of 2", " ".join(set(ra.score("run").warnings) - whole))


def test_a_finished_run_with_a_short_journal_is_refused_or_made_whole_on_repeat(study):
    whole = decisions(study.run())
    cut_journal(-3)
    try:
        study.run()
    except ra.InputError:
        refused(study.run, r"decisions\.jsonl|journal")
    else:
        assert decisions("run") == whole


def test_a_dict_is_refused_as_settings(study):
    refused(lambda: study.call("run", dict(study.settings)), study.record.__name__)


@pytest.mark.parametrize("place", ["named", "unnamed", "nested"])
def test_a_key_in_a_models_options_is_refused_and_never_written(study, service, place):
    options = {"named": {"api_key": KEY}, "unnamed": {"user": KEY}, "nested": {"metadata": {"tags": [KEY]}}}[place]
    with pytest.raises(ra.InputError, match=r"(?i)key|secret") as refusal, suppress(ra.RunStopped):
        study.run_hosted(options, backend=ra.BackendSettings(base_url=service.url, retries=0))
    assert KEY not in str(refusal.value)
    assert [path for path, content in contents(".").items() if KEY.encode() in content] == []
    assert service.calls == []
