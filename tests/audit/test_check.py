"""`check` finds each planted fault, names it rightly, and raises no false alarm."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from agent_helpers import command, decide, serving

import retail_audit as ra
from retail_audit.policies.catalogue import INTRADAY_RULES

SHORT = ra.RunSettings(horizon=30)
HEAD = "import asyncio, random, time\nimport numpy as np\nfrom retail_audit import Decision\n"

SOUND = {
    "seeded": "def p(obs): return np.random.default_rng(obs.seed).integers(2)",
    "seeds the shared generator": "def p(obs): random.seed(obs.seed); return random.random() < 0.5",
    "draws only to wait": "def p(obs): time.sleep(random.random() * 0); return obs.prices[-1] > 100",
    "cache and counter": """
cache, calls = {}, [0]
def p(obs):
    calls[0] += 1
    return Decision(cache.setdefault(obs.prices[-1], obs.prices[-1] > 100), memo=f"{calls} {time.time()}")""",
    "generator seeded at step 1": """
class p:
    def decide(self, obs):
        if obs.step == 1: self.dice = np.random.default_rng(obs.seed)
        return self.dice.random() < 0.5""",
    "state that must be replayed": """
class p:
    def __init__(self): self.client, self.n = object(), 0
    async def decide(self, obs):
        self.n += obs.prices[-1] > 100
        return self.n % 2""",
    "batch with rounding": """
class p:
    def decide(self, obs): return Decision(obs.seed % 2, probability=0.5)
    def decide_batch(self, many): return [Decision(obs.seed % 2, probability=0.5 + 1e-7) for obs in many]""",
    "some failures": "def p(obs): return None if obs.step == 3 else obs.seed % 2",
}
FIXED = "class p:\n def __init__(self): self.dice = {}\n def decide(self, obs): return self.dice.random() < 0.5"
FAULTY = [
    ("answer", "def p(obs): return -1 if obs.prices[-1] < 100 else 1"),
    ("answer", "def p(obs): int(obs.prices[-1] > 100)"),
    ("error", "def p(obs): return 1 / float(obs.prices.std()) > 5"),
    ("error", "def p(obs): obs.prices[0] = 1"),
    ("error", "class p:\n def __init__(self): raise OSError\n def decide(self, obs): return 1"),
    ("state", "seen = []\ndef p(obs): seen.append(obs.prices[-1]); return seen[-1] > np.mean(seen)"),
    ("state", "def p(obs, seen=[]): seen.append(1); return len(seen) % 7 < 3"),
    ("state", "last = 100\ndef p(obs):\n global last\n up, last = obs.prices[-1] > last, obs.prices[-1]\n return up"),
    (
        "state",
        "class p:\n seen = []\n def decide(self, obs): self.seen.append(1); return len(self.seen) % 7 < 3",
    ),
    ("state", "n = [0]\ndef p(obs): n[0] += 1; return n[0] % 2"),
    ("seed", "def p(obs): return random.random() < 0.5"),
    ("seed", "def p(obs): return Decision(1, probability=np.random.rand())"),
    ("seed", "def p(obs): return np.random.default_rng().integers(2)"),
    ("seed", "dice = random.Random(0)\ndef p(obs): return dice.random() < 0.5"),
    ("seed", FIXED.format("random.Random(0)")),
    ("seed", FIXED.format("np.random.RandomState(0)")),
    ("batch", "def p(obs): return obs.seed % 2\np.decide_batch = lambda many: [obs.seed % 2 for obs in many][::-1]"),
    (
        "batch",
        "class p:\n def decide_batch(self, many): return (x := np.array([o.prices[-1] for o in many])) >= x.mean()",
    ),
    (
        "resume",
        """
class p:
    def __init__(self): self.n = 0
    def get_state(self): return None
    def set_state(self, state): pass
    def decide(self, obs): self.n += 1; return self.n % 5 < 2""",
    ),
    (
        "batch resume",
        """
seen = []
async def p(obs):
    if obs.step == 1: seen.clear()
    seen.append(obs.prices[-1])
    return seen[-1] > np.mean(seen)""",
    ),
    (
        "answer error state seed batch",
        """
class p:
    seen = []
    def decide(self, obs):
        self.seen.append(obs.step)
        if obs.step == 2: return "buy"
        if obs.step == 3: raise KeyError(obs.seed)
        return random.random() < 0.5 if obs.step == 4 else obs.step > 5 or len(self.seen) % 5 < 2
    def decide_batch(self, many): return [0] * len(many)""",
    ),
]


def kinds(found):
    return " ".join(fault.kind for fault in found.faults)


@pytest.fixture(params=["file", "in memory"])
def planted(request, tmp_path):
    """A file can be run afresh for each pass, and a callable cannot."""

    def plant(source):
        (tmp_path / "p.py").write_text(HEAD + source)
        exec(HEAD + source, names := {})
        return f"{tmp_path}/p.py:p" if request.param == "file" else names["p"]

    return plant


@pytest.mark.parametrize("name", list(INTRADAY_RULES))
def test_the_built_ins_pass(name):
    assert ra.check(name, settings=SHORT).faults == ()


@pytest.mark.parametrize("name", SOUND)
def test_sound_code_passes(planted, name):
    assert ra.check(planted(SOUND[name]), settings=SHORT).faults == ()


@pytest.mark.parametrize(("expected", "source"), FAULTY, ids=[f"{at}-{pair[0]}" for at, pair in enumerate(FAULTY)])
def test_a_planted_fault_is_found_and_no_other(planted, expected, source):
    found = ra.check(planted(source), settings=SHORT)
    assert kinds(found) == expected, str(found)
    assert not found


HIDDEN = "seen.append(request['observation']['prices'][-1]); reply['action'] = int(seen[-1] > sum(seen) / len(seen))"


@pytest.mark.parametrize(
    ("expected", "each"),
    [
        ("", "pass"),
        ("state", HIDDEN),
        ("resume", "seen = [] if step == 1 else seen; " + HIDDEN),
        ("seed", "reply['action'] = os.urandom(1)[0] % 2"),
        ("answer error", "reply['action'] = 7 if step == 2 else 1 // (step != 3 or request['id'] > 5)"),
        ("error", "time.sleep(300 * (step == 3))"),
    ],
)
def test_commands(cli, expected, each):
    backend = ra.BackendSettings(timeout=2) if "sleep" in each else None
    found = ra.check(command(each, first="seen = []"), settings=replace(SHORT, stock_days=3), backend=backend)
    assert kinds(found) == expected, str(found)


def test_urls():
    last, day, dice = [100], [], random.Random(1)

    def carries(request, handler):
        last.append(request["observation"]["prices"][-1])
        return {"action": last[-1] > last[-2]}

    def forgets_its_state(request, handler):
        day[:] = [] if request["observation"]["step"] == 1 else [*day, 1]
        return {"action": len(day) % 5 < 2}

    agents = {
        "": lambda request, handler: decide(request),
        "state": carries,
        "batch resume": forgets_its_state,
        "seed": lambda request, handler: {"action": dice.random() < 0.5},
        "answer": lambda request, handler: (404, "", {}),
    }
    for expected, respond in agents.items():
        with serving(respond) as server:
            found = ra.check(server.url, settings=replace(SHORT, stock_days=3))
        assert kinds(found).removesuffix(" batch") == expected, str(found)
        assert found.decisions == len(server.requests)
    assert kinds(ra.check(server.url)) == "error"


def test_the_command_and_its_json(cli):
    Path("p.py").write_text(
        "def p(obs, bad):\n    print('thinking')\n    return bad if obs.step > 36 else obs.seed % 2"
    )
    good = json.loads(cli("check", "p.py:p", "--arg", "bad=1", "--json").stdout)
    assert (good["passed"], good["faults"], good["stock_days"], good["steps"]) == (True, [], 6, 38)
    assert good["decisions_per_second"] > 0
    bad = json.loads(cli("check", "p.py:p", "--arg", "bad=2", "--json", status=2).stdout)
    assert (bad["passed"], [fault["kind"] for fault in bad["faults"]]) == (False, ["answer"])
    text = cli("check", "p.py:p", "--arg", 'bad="\\u001b[2J"', "--stock-days", 2, status=2).stdout
    assert all(phrase in text for phrase in ("1 fault in", "at step 37", "Speed: "))
    assert "\x1b" not in text
    assert "give 2 to" in cli("check", "trend", "--stock-days", 1, status=2).stderr
    assert "no such policy file" in cli("check", "none.py:p", status=2).stderr


def test_notes_and_no_trace_left(planted, caplog):
    before = random.getstate()
    assert "never switched" in ra.check("always-long").notes[0]
    assert "6 of 72 decisions failed" in ra.check(planted(SOUND["some failures"]), settings=SHORT).notes[0]
    assert "changes cache, calls" in ra.check(planted(SOUND["cache and counter"]), settings=SHORT).notes[0]
    assert "get_state" in ra.check(planted(SOUND["state that must be replayed"]), settings=SHORT).notes[0]
    assert "Replaying" not in caplog.text
    assert random.getstate() == before


def test_the_batch_form_is_what_is_checked_since_it_is_what_runs():
    class Smoothing:
        level = 100.0

        def decide(self, obs):
            return obs.prices[-1] > 100

        def decide_batch(self, many):
            answers = [obs.prices[-1] > self.level for obs in many]
            self.level = many[0].prices[-1]
            return answers

    assert "state" in {fault.kind for fault in ra.check(Smoothing, settings=SHORT).faults}


def test_a_server_that_raises_is_checked_to_the_end():
    def respond(request, handler):
        step = request["observation"]["step"]
        return (
            handler.send_error(500) if step == 5 else {"action": "buy" if step == 9 else 1, "error": "", "failure": ""}
        )

    with serving() as server:
        server.respond = respond
        assert [fault.kind for fault in ra.check(server.url, settings=SHORT).faults] == ["error", "answer"]


@pytest.mark.parametrize(("name", "record"), [("settings", "RunSettings"), ("backend", "BackendSettings")])
def test_a_dict_in_place_of_a_settings_record_is_refused(name, record):
    with pytest.raises(ra.InputError, match=f"{name} is a dict. Give a retail_audit.{record}"):
        ra.check("trend", **{name: {"seed": 1}})
