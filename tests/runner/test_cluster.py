"""Runs on a real Dask cluster equal those of one process, whoever dies on the way."""

import json
import os
import shutil
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from pathlib import Path

import pytest
from cluster_helpers import Dask, Processes, is_gone, lines, until
from helpers import SMALL, by_cell, journal
from mock_service import HANG, Service, error

import retail_audit as ra
from retail_audit.runner.cluster.connection import divide_hardware

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they send POSIX signals")

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = "sim:dates=4,stocks=3,minutes=60"
KEY = "sk-only-the-workers-have-this-0123"
# Its memo is a chain of random links, which shows any splice. While `gate` exists, it waits at step 3.
AGENT = """
import os, time, uuid
from retail_audit import Decision

class Agent:
    def __init__(self, folder, die=False):
        self.folder, self.die, self.chain, self.best = folder, die, "", 0.0

    def decide(self, obs):
        with open(f"{self.folder}/asked", "a") as asked:
            print(os.getpid(), file=asked)
        if self.die and obs.step == 3:
            os.kill(os.getpid(), 9)
        while obs.step == 3 and os.path.exists(f"{self.folder}/gate"):
            time.sleep(0.02)
        self.chain += uuid.uuid4().hex[:4]
        self.best = max(self.best, float(obs.prices[-1]))
        return Decision(int(obs.prices[-1] >= self.best) ^ obs.seed % 2, memo=self.chain)
"""


@pytest.fixture(scope="module")
def shared_dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("workers"))
    yield started
    started.close()


@pytest.fixture
def dask(shared_dask, cli):
    shared_dask.keep(2, variables={"OPENAI_API_KEY": KEY})
    return shared_dask


@pytest.fixture
def processes(tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("processes"))
    yield started
    started.close()


@pytest.fixture
def agent(cli, tmp_path):
    """The command, whose run in one process is in `whole`. The gate is shut."""
    Path("agent.py").write_text(AGENT)
    command = ["generate", "--data", DATA, "--policy", "agent.py:Agent", "--arg", f"folder={tmp_path}"]
    cli(*command, "--out", "whole")
    Path("asked").unlink()
    Path("gate").touch()
    yield [*command, "--out", "run"]
    (tmp_path / "gate").unlink(missing_ok=True)


def assert_whole_and_unspliced():
    def decided(run):
        return [(one["episode"], one["step"], one["action"], one["return"]) for one in by_cell(run)]

    assert decided("run") == decided("whole")
    for _, records in groupby(by_cell("run"), key=lambda record: record["episode"]):
        chains = [record["memo"] for record in records]
        assert chains == [chains[-1][: 4 * step] for step in range(1, 6)]


def manifest(run):
    return {**json.loads(Path(run, "manifest.json").read_text()), "created": None}


def archived(decisions):
    until(lambda: len(lines("run/decisions.jsonl")) >= decisions)


def test_a_worker_and_then_the_client_are_killed(cli, dask, agent, processes):
    client = processes.command(*agent, "--cluster", dask.address)
    archived(4)  # Two steps from each worker, long before either's day ends.
    until(lambda: len(lines("asked")) == 6)
    dask.workers[0].kill()
    dask.workers[0].wait()
    assert any("Lost the worker" in line for line in client.stderr)
    dask.keep(2, variables={"OPENAI_API_KEY": KEY})
    until(lambda: len(lines("asked")) == 7)  # The newcomer has taken that day up at its third step.
    client.kill()
    client.wait()
    before = journal("run")
    Path("gate").unlink()
    cli(*agent, "--cluster", dask.address)
    assert journal("run")[:4] == before
    assert_whole_and_unspliced()
    assert 60 + 3 <= len(lines("asked")) <= 60 + 3 + 4  # The calls that were cut short, and at most their days' rest.
    assert manifest("run") == manifest("whole")


def test_workers_stop_when_the_client_is_killed(dask, service, processes):
    service.behave = lambda call: threading.Event().wait(0.05) or None
    hosted = ["--model", "openai:mock", "--base-url", service.url, "--batch-size", 1]
    client = processes.command("generate", "--data", "sim:dates=9", *hosted, "--cluster", dask.address, "--out", "run")
    archived(6)
    client.kill()
    ra.generate(SMALL, "next", policy="trend", cluster=dask.address)  # So a worker has given up the first run.
    until(lambda: (calls := len(service.calls)) and not threading.Event().wait(0.5) and calls == len(service.calls))
    assert len(service.calls) - len(journal("run")) < 2 * 25  # Each may get a second ahead.


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_a_local_cluster_resumably(cli, agent, processes, number):
    client = processes.command(*agent, "--cluster", "local:1")
    until(lambda: len(lines("asked")) == 3)
    archived(2)
    os.killpg(client.pid, number)
    if number != signal.SIGKILL:
        assert any("Waiting for the decisions under way" in line for line in client.stderr)
        Path("gate").unlink()
        errors = client.communicate(timeout=120)[1]
        assert (client.returncode, "Traceback" in errors) == (1, False)
        assert len(journal("run")) == len(lines("asked"))
    until(lambda: is_gone(int(lines("asked")[0])))
    Path("gate").unlink(missing_ok=True)
    cli(*agent)
    assert_whole_and_unspliced()


def test_a_policy_that_always_kills_its_worker(agent, processes):
    client = processes.command(*agent, "--arg", "die=true", "--cluster", "local:1")
    errors = client.communicate(timeout=300)[1]
    assert (client.returncode, "workers in a row died" in errors, "Traceback" in errors) == (1, True, False)
    assert 3 <= len(set(lines("asked"))) <= 7  # The count starts again if either earlier step gets through.
    assert all(is_gone(int(pid)) for pid in lines("asked"))


def test_a_command_on_local_workers(cli, processes):
    Path("agent.py").write_text(
        "import json, os, sys\nassert 'site-packages' not in os.environ.get('PYTHONPATH', '')\nfor line in sys.stdin:\n"
        "    asked = json.loads(line)\n"
        "    print(json.dumps({'id': asked['id'], 'action': asked['observation']['seed'] % 2}))"
    )
    command = ["generate", "--data", DATA, "--policy", f"cmd:{sys.executable} agent.py"]
    client = processes.command(*command, "--cluster", "local:2", "--out", "run")
    cli(*command, "--out", "whole")
    errors = client.communicate(timeout=300)[1]
    assert client.returncode == 0, errors
    assert by_cell("run") == by_cell("whole")


class Batched:
    def decide_batch(self, observations):
        assert len({obs.step for obs in observations}) == 1
        assert not any(obs.prices.flags.writeable for obs in observations)
        return [int(obs.prices[-1] > 100) for obs in observations]


async def awaited(obs):
    return obs.seed % 2


@pytest.mark.parametrize(
    "job",
    [
        {"policy": "random", "shard": "2/2"},
        {"policy": f"{EXAMPLES}/trailing_stop.py:TrailingStop"},
        {"policy": Batched},
        {"policy": awaited},
        {"model": lambda prompt: f"Seen {len(prompt)}.\nACTION: {len(prompt) % 2}"},
    ],
)
def test_each_kind_of_policy_resumes_on_a_cluster(dask, job):
    settings = ra.RunSettings(memory=2, state="account")
    whole = ra.generate(DATA, "whole", **job, settings=settings)
    shutil.copytree(whole, "run")
    Path("run/decisions.jsonl").write_text("".join(line + "\n" for line in lines("whole/decisions.jsonl")[:13]))
    ra.generate(DATA, "run", **job, settings=settings, cluster=dask.address)
    assert (by_cell("run"), manifest("run")) == (by_cell(whole), manifest(whole))


def test_code_prices_and_a_template_travel(dask, monkeypatch):
    Path("mine/tools").mkdir(parents=True)
    Path("mine/model.py").write_text("from tools.words import reply\ndef model(prompt): return reply(prompt)")
    Path("mine/tools/words.py").write_text("def reply(prompt): return f'{prompt}\\nACTION: {len(prompt) % 2}'")
    Path("mine/prompt.jinja").write_text("Mine: {{ prices }}")
    ra.build_panel(DATA, "mine/panel.parquet")
    model = ra.ModelSettings(name="mine/model.py:model", template="mine/prompt.jinja")
    ra.generate("mine/panel.parquet", "whole", model=model)
    # Workers here could open the client's files by their full paths, so those go as soon as it has read them.
    monkeypatch.setattr("retail_audit.audit.run.generate.rehearse_template", lambda plan: shutil.rmtree("mine"))
    ra.generate("mine/panel.parquet", "run", model=model, cluster=dask.address)
    assert not Path("mine").exists()
    assert by_cell("run") == by_cell("whole")


@pytest.mark.usefixtures("no_figure_files")
def test_a_study_on_a_hosted_model_repeats_no_call_and_archives_no_key(cli, dask, service):
    Path("study.toml").write_text(
        f'data = "{SMALL}"\n[[grid]]\nmodel = "openai:mock"\nbase_url = "{service.url}"\nmemory = 1\nbatch_size = 2\n'
        '[[grid]]\npolicy = "trend"'
    )
    service.behave = lambda call: error(402) if call.number > 21 else None
    assert "out of credit" in cli("study", "study.toml", "--out", "spread", "--cluster", dask.address, status=1).stderr
    service.behave = lambda call: None
    found = cli("study", "study.toml", "--out", "spread", "--cluster", dask.address, "--json").stdout
    assert len(service.answered) == 60
    assert {call.headers["authorization"] for call in service.calls} == {f"Bearer {KEY}"}
    assert not any(KEY.encode() in path.read_bytes() for path in Path("spread").rglob("*") if path.is_file())
    assert found == cli("study", "study.toml", "--out", "whole", "--json").stdout


def test_workers_share_one_cap_with_earlier_commands_and_their_wasted_tries_count(dask, service):
    def generate(out, cluster, cap):
        backend = ra.BackendSettings(base_url=service.url, input_price=100, output_price=0, max_cost=cap, batch_size=3)
        return ra.generate(SMALL, out, model="openai:mock", backend=backend, cluster=cluster)

    def tokens():
        return sum(len(call.prompt) // 3 for call in service.calls)

    service.behave = lambda call: call.says("Well,", "error") if call.number in (2, 9) else None
    for cluster, cap in ((dask.address, 0.15), (None, 0.25), (dask.address, 0.25), (dask.address, 0.4)):
        with pytest.raises(ra.RunStopped, match=f"--max-cost of {cap}"):
            generate("run", cluster, cap)
        assert cap - 0.04 < tokens() / 1e4 <= cap
    generate("run", dask.address, None)
    assert json.loads(Path("run/bill.jsonl").read_text())["tokens"] == [tokens(), 7 * 32, 0]
    assert [one["memo"] for one in by_cell("run")] == [one["memo"] for one in by_cell(generate("whole", None, None))]


def test_workers_use_the_client_s_server_and_stop_retrying_when_it_stops(cli, service, processes, tmp_path):
    service.behave = lambda call: error(429, retry_after="100")
    cluster, workers_own = Dask(tmp_path), Service()
    with closing(cluster), closing(workers_own):
        cluster.keep(1, variables={"OPENAI_BASE_URL": workers_own.url})
        command = ["generate", "--data", SMALL, "--model", "openai:mock", "--cluster", cluster.address, "--out", "run"]
        client = processes.command(*command, variables={"OPENAI_BASE_URL": service.url})
        until(lambda: service.calls or workers_own.calls)
        client.send_signal(signal.SIGINT)
        client.communicate(timeout=80)
        assert (client.returncode, len(service.calls), len(workers_own.calls)) == (1, 1, 0)


def test_a_worker_refuses_to_run_a_helper_that_was_edited_after_it_imported_it(cli, tmp_path):
    Path("lib").mkdir()
    Path("lib/helper.py").write_text("ACTION = 1")
    Path("rule.py").write_text(
        f"import sys\ndef rule(obs):\n    sys.path.append({str(tmp_path / 'lib')!r})\n"
        "    import helper\n    return helper.ACTION"
    )
    with closing(Dask(tmp_path)) as cluster:
        cluster.keep(1)
        ra.generate(SMALL, "first", policy="rule.py:rule", cluster=cluster.address)
        Path("lib/helper.py").write_text("ACTION = 0")
        with pytest.raises(ra.InputError, match=r"helper\.py has changed .* Restart the workers"):
            ra.generate(SMALL, "second", policy="rule.py:rule", cluster=cluster.address)


def test_a_dead_worker_s_note_is_not_asked_for_again(dask, service):
    service.behave = lambda call: HANG if call.number == 2 else None
    job = {"model": "openai:mock", "backend": ra.BackendSettings(base_url=service.url, batch_size=1)}
    with ThreadPoolExecutor() as pool:
        settings = ra.RunSettings(memory=1, stock_days=1)
        run = pool.submit(ra.generate, SMALL, "run", **job, settings=settings, cluster=dask.address)
        until(lambda: len(service.calls) == 2 and lines("run/pending-calls.jsonl"))
        for worker in dask.workers:
            worker.kill()
            worker.wait()
        dask.keep(1, variables={"OPENAI_API_KEY": KEY})
        assert len(journal(run.result(120))) == 5
    assert Counter(Counter(call.prompt for call in service.calls).values()) == {1: 9, 2: 1}


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [("1 / 0", 1, "ZeroDivisionError: division by zero (rule.py line 1)"), ("7", 2, "Return 1 for long")],
)
def test_errors_keep_their_status(cli, dask, body, status, message):
    Path("rule.py").write_text(f"def rule(obs): return {body}")
    command = ["generate", "--data", SMALL, "--policy", "rule.py:rule", "--cluster", dask.address, "--out", "run"]
    errors = cli(*command, status=status).stderr
    assert message in errors
    assert "That was on the worker tcp://127.0.0.1:" in errors


def test_an_installed_policy_must_be_the_client_s(dask):
    Path("house_rule.py").write_text("def rule(obs): return 1")
    job = {"policy": "house_rule:rule", "cluster": dask.address}
    with pytest.raises(ra.InputError, match="No module named 'house_rule'"):
        ra.generate(SMALL, "run", **job)
    (dask.folder / "house_rule.py").write_text("def rule(obs): return 0")
    with pytest.raises(ra.InputError, match="is not the client's"):
        ra.generate(SMALL, "run", **job)
    assert not Path("run/manifest.json").exists()


def test_another_release_is_refused_and_a_dead_scheduler_stops_the_run(tmp_path):
    shutil.copytree(Path(ra.__file__).parent, tmp_path / "other" / "retail_audit")
    with (tmp_path / "other/retail_audit/signals/rules.py").open("a") as rules:
        rules.write("RULES['trend'] = RULES['contrarian']\n")
    (tmp_path / "old/retail_audit").mkdir(parents=True)
    (tmp_path / "old/retail_audit/__init__.py").touch()
    other = Dask(tmp_path)
    try:
        for package, message in [("other", "has retail-audit .* and this machine has"), ("old", "lacks retail-audit")]:
            other.add_worker(package=tmp_path / package)
            with pytest.raises(ra.InputError, match=message):
                ra.generate(SMALL, tmp_path / "run", policy="trend", cluster=other.address)
            other.workers[-1].kill()
        with ThreadPoolExecutor() as pool:
            run = pool.submit(ra.generate, SMALL, tmp_path / "run", policy="trend", cluster=other.address)
            until((tmp_path / "run/decisions.jsonl").exists)
            other.scheduler.kill()
            with pytest.raises(ra.RunStopped, match="Lost the scheduler"):
                run.result(120)
    finally:
        other.close()


@pytest.mark.parametrize("address", ["", "local", "local:0", "local:two", "inproc://a/1/1", "tcp://127.0.0.1", ":8786"])
def test_a_bad_address(cli, address):
    command = ["generate", "--data", SMALL, "--policy", "trend", "--out", "run"]
    assert "Give a Dask scheduler's address" in cli(*command, "--cluster", address, status=2).stderr
    assert not Path("run").exists()


def test_what_cannot_run_on_a_cluster(tmp_path):
    lock = threading.Lock()
    with pytest.raises(ra.InputError, match="cannot be sent to workers"):
        ra.generate(SMALL, tmp_path / "run", policy=lambda obs: int(lock.locked()), cluster="local:1")
    assert not (tmp_path / "run").exists()


def test_threads_and_gpus_are_divided():
    def shares(workers, gpus, **given):
        found = divide_hardware(workers, 8, list(gpus), given)
        return [(share["OMP_NUM_THREADS"], share.get("CUDA_VISIBLE_DEVICES")) for share in found]

    assert shares(2, "01357") == [("4", "0,1"), ("4", "3,5")]
    assert shares(3, "45") == [("2", "4"), ("2", "5"), ("2", "4")]
    assert shares(9, "") == [("1", None)] * 9
    assert shares(1, "", OMP_NUM_THREADS="3") == [("3", None)]


# It remembers its rounds, and kills its process once, in the middle of a market.
TRADER = """
import os
from retail_audit import Order

class Trader:
    def __init__(self, fuse):
        self.fuse, self.seen = fuse, 0

    def decide(self, obs):
        self.seen += 1
        if self.seen == 4 and os.path.exists(self.fuse):
            os.remove(self.fuse)
            os.kill(os.getpid(), 9)
        return [Order(("buy", "sell")[obs.seed % 2], 1 + self.seen % 2, round(obs.price))]
"""


def test_markets_on_workers_equal_those_of_one_process_though_a_worker_dies(dask, service, tmp_path):
    def run(out, markets=4, **more):
        traders = {"trader.py:Trader": 2, "noise": 3, "openai:mock": 2}
        settings = ra.MarketSettings(rounds=5, practice_rounds=1, markets=markets, reply="free")
        backend = ra.BackendSettings(base_url=service.url)
        return ra.run_market(traders, out, settings=settings, args={"fuse": str(fuse)}, backend=backend, **more)

    Path("trader.py").write_text(TRADER)
    fuse, service.behave = tmp_path / "fuse", lambda call: call.says('{"orders": [], "reflection": "Hm."}')
    whole = run("whole", markets=5)
    fuse.touch()
    run("run", cluster=dask.address)
    assert not fuse.exists()
    assert (manifest("run")["market_version"], manifest("whole")["market_version"]) == (2, 1)
    run("run", markets=5)  # One more, in this process.
    assert ra.export("run").equals(ra.export(whole))
    assert ra.score("run").markets == ra.score(whole).markets
    assert manifest("run")["usage"] == manifest("whole")["usage"]
