"""`cmd:` agents: what they are told, and what becomes of a run when they misbehave."""

import json
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from agent_helpers import actions, asked, command, expected_actions, generate, holds
from helpers import SMALL, by_cell, journal

import retail_audit as ra
from retail_audit.core.policy import MOST_REPLY_BYTES

ONCE = "if len(open('asked').readlines()) == 14: "
# The agent and a child of its own hold a lock, which the system frees only when both have gone.
HOLD = """
import fcntl
signal.signal(signal.SIGTERM, signal.SIG_IGN)
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
subprocess.Popen(["sleep", "300"], pass_fds=[lock.fileno()])
"""


def all_gone():
    """Waits for the lock, which takes no time unless a process was left behind."""
    waiting = "import fcntl; fcntl.flock(open('lock'), fcntl.LOCK_EX)"
    return subprocess.run([sys.executable, "-S", "-c", waiting], timeout=60).returncode == 0


@pytest.mark.parametrize("width", [1, 4])
def test_each_stock_day_has_its_own_state(cli, width):
    generate(cli, command(), "--batch-size", width)
    assert actions("run") == expected_actions()
    assert len(set(expected_actions())) == 2


def test_it_is_told_what_a_python_policy_sees_and_nothing_else(cli):
    seen = []

    def spy(obs):
        seen.append(obs)
        return ra.Decision(obs.seed % 2, memo=f"step {obs.step}")

    ra.generate(SMALL, "spy", policy=spy, settings=ra.RunSettings(state="account", memory=2))
    same = "reply.update(action=request['observation']['seed'] % 2, memo=f'step {step}')"
    start = "json.dump([sys.argv, dict(os.environ), os.getcwd()], open('started', 'w'))"
    flags = ["--state", "account", "--memory", 2, "--arg", "risk=0.5", "--out", "the-run-folder"]
    generate(cli, command(same, start), *flags)
    for request, obs in zip(asked(), seen, strict=True):
        assert request.keys() == {"protocol", "id", "observation", "state", "args"}
        assert (request["protocol"], request["args"]) == (1, {"risk": 0.5})
        assert request["observation"] == {
            **{field.name: getattr(obs, field.name) for field in fields(obs)},
            "prices": list(obs.prices),
            "memory": list(obs.memory),
            "trades": [{"step": step, "action": action, "price": price} for step, action, price in obs.trades],
            "account": dict(zip(("cash", "value", "profit"), obs.account, strict=True)),
        }
    assert [request["id"] for request in asked()] == list(range(1, 31))
    assert not any(text in Path("started").read_text() for text in ("the-run-folder", SMALL))


@pytest.mark.parametrize(
    ("trouble", "flags", "status", "phrase"),
    [
        ("1 / 0", [], 1, "ZeroDivisionError"),
        ("sys.exit(0)", [], 1, "exited with status 0 at step 4"),
        ("os.kill(os.getpid(), 9)", [], 1, "killed by signal 9"),
        ("subprocess.Popen(['sleep', '300']); os._exit(3)", [], 1, "exited with status 3"),
        ("time.sleep(300)", ["--timeout", 2], 1, "no answer within 2 seconds at step 4"),
        ("reply = {'id': request['id'], 'error': 'out of credit'}", [], 1, "error at step 4: out of credit"),
        ("reply['action'] = 'buy'", [], 2, "the action 'buy' at step 4"),
        ("reply['probability'] = float('nan')", [], 2, "the probability nan"),
        ("reply['state'] = [float('inf')]", [], 2, "NaN or an infinity"),
        ("reply['state'] = json.loads('[' * 200 + ']' * 200)", [], 2, "levels of nesting"),
        ("reply['protocol'] = 2", [], 2, "speaks protocol 2"),
        ("reply['id'] -= 1", [], 2, "the id 13, which awaits none"),
        ("del reply['id']", [], 2, 'no "id"'),
        ("[sys.stdout.write('x' * 65536) for _ in iter(int, 1)]", [], 2, "a line over the limit of 4 MiB"),
        ("[print('x' * 999) for _ in iter(int, 1)]", [], 2, "not a reply at step 4, over the limit"),
    ],
)
def test_trouble_stops_the_run_unscored_and_a_resume_asks_nothing_twice(cli, trouble, flags, status, phrase):
    agent = command(ONCE + trouble)
    errors = generate(cli, agent, *flags, status=status)
    assert phrase in errors
    assert "holds 13 of 30" in errors
    generate(cli, agent)
    assert actions("run") == expected_actions()
    assert len(asked()) == 31


def test_noise_on_either_stream_changes_nothing(cli):
    noise = (
        "print(line, '', json.dumps({'level': 'info', 'id': 7}), '[' * 9999, '{' * 9999, sep='\\n');"
        "sys.stderr.write('x' * 300_000); sys.stdout.buffer.write(b'\\xff\\xfe\\n'); sys.stdout.write('\\ufeff')"
    )
    errors = generate(cli, command(noise, first="print('\\x1b[2JWelcome'); sys.stdout.reconfigure(newline='\\r\\n')"))
    assert errors.count("Ignoring output") == 1
    assert "\\x1b[2JWelcome" in errors
    assert actions("run") == expected_actions()


def test_replies_may_come_out_of_order(cli):
    """The second request is held until the third has been answered."""
    swap = """if request['id'] == 2:
        held = reply
        continue
    if request['id'] == 3:
        print(json.dumps(reply))
        reply = held"""
    generate(cli, command(swap), "--batch-size", 3)
    assert actions("run") == expected_actions()


def test_a_failure_is_counted_and_the_state_outlasts_it(cli):
    generate(cli, command("reply = {'id': request['id'], 'action': None, 'failure': 'unsure'} if step == 2 else reply"))
    assert ra.score("run").failures == {"unsure": 6}
    assert [request["state"] for request in asked()[1::5]] == [request["state"] for request in asked()[2::5]]
    assert None not in [request["state"] for request in asked()[2::5]]


@pytest.mark.parametrize(("extra", "status"), [(0, 0), (1, 2)])
def test_the_line_limit_is_exact(cli, extra, status):
    pad = f"reply['x'] = ''; reply['x'] = 'x' * ({MOST_REPLY_BYTES + extra} - len(json.dumps(reply)))"
    generate(cli, command(ONCE + pad), status=status)
    assert len(journal("run")) == (13 if extra else 30)


def test_an_agent_that_never_reads_times_out(cli):
    big = json.dumps("x " * 50_000)
    errors = generate(cli, command(first="time.sleep(300)"), "--timeout", 0.2, "--arg", f"big={big}", status=1)
    assert "no answer within 0.2 seconds" in errors


def test_nothing_is_left_running_after_a_whole_run(cli):
    generate(cli, command(first=HOLD, last="open('farewell', 'w')"))
    assert Path("farewell").exists()
    assert all_gone()


@pytest.mark.parametrize(("sent", "kept"), [(signal.SIGTERM, 14), (signal.SIGKILL, 13)])
def test_nothing_is_left_running_after_a_signal(cli, sent, kept):
    """After SIGTERM the answer under way is still awaited. After SIGKILL the agent hangs, deaf to its input's end."""
    agent = command(ONCE + f"os.kill(os.getppid(), {int(sent)}); time.sleep({0 if kept == 14 else 300})", first=HOLD)
    words = ["generate", "--data", SMALL, "--out", "run", "--policy", agent]
    assert subprocess.run([sys.executable, "-m", "retail_audit", *words], capture_output=True, timeout=120).returncode
    assert all_gone()
    assert len(journal("run")) >= kept
    generate(cli, agent)
    assert actions("run") == expected_actions()
    assert len(asked()) == 30 + (kept == 13)


def test_a_finished_run_and_a_dry_run_start_nothing(cli):
    agent = command(first="open('starts', 'a').write('.')")
    for flags in (["--dry-run"], [], []):
        generate(cli, agent, *flags)
    assert Path("starts").read_text() == "."


@pytest.mark.parametrize(
    "flags", ["--api-key {}", "--token={}", "{}", "-p{}", "DB_PASSWORD={}", "postgres://me:{}@db/x", "'a --secret {}'"]
)
def test_a_key_in_the_command_reaches_no_archive_or_message(cli, flags):
    agent = command(ONCE + "print(sys.argv); sys.exit(str(sys.argv))", flags=flags.format("hunter2"))
    said = generate(cli, agent, status=1) + cli("score", "run").output
    assert "agent.py" in said
    assert "hunter2" not in said
    assert not holds("run", "hunter2")


def test_a_key_is_struck_from_memos_refused_in_state_and_may_change(cli, monkeypatch):
    monkeypatch.setenv("BROKER_API_KEY", "inherited-secret")
    each = "reply['memo'] = sys.argv[-1] + ' ' + os.environ['BROKER_API_KEY']\n    " + ONCE
    each += "reply['state'] = sys.argv[-1]"
    assert "a state with a key" in generate(cli, command(each, flags="--api-key hunter2"), status=2)
    generate(cli, command(each, flags="--api-key rotated"))
    assert {record["memo"] for record in by_cell("run")} == {"[key] [key]"}


def test_another_command_or_an_edited_script_is_another_run(cli):
    generate(cli, command(flags="--window 5 --style bold"))
    assert " -S agent.py --window 5 --style ... [" in ra.score("run").name
    for flags in ("--window 6 --style bold", "--window 5 --style meek"):
        assert "holds a different run" in generate(cli, command(flags=flags), status=2)
    assert "code has changed" in generate(cli, command(first="# edit", flags="--window 5 --style bold"), status=2)


@pytest.mark.parametrize(
    ("policy", "phrase"),
    [
        ("cmd:", "needs a command"),
        ("cmd:no-such-program --key hunter2", 'no program "no-such-program"'),
        ("cmd:agent.py", "interpreter first"),
        ("cmd:./plain", "Cannot start"),
        ("cmd:sh 'hunter2", "Check its quotes"),
        ("cmd:'sh agent.sh hunter2'", "Check its quotes"),
        ("cmd:KEY=hunter2 sh", "setting KEY"),
        ("cmd:sh | tee log", "without a shell"),
        ("node agent.js --key hunter2", "cmd:COMMAND"),
    ],
)
def test_a_bad_command(cli, policy, phrase):
    command()
    Path("plain").write_text("not a program")
    Path("plain").chmod(0o755)
    errors = generate(cli, policy, status=2)
    assert phrase in errors
    assert "hunter2" not in errors
    assert not Path("run/manifest.json").exists()


def test_an_argument_that_is_merely_named_like_a_key_is_part_of_the_identity(cli):
    generate(cli, command(flags="--signal-key momentum_20"))
    assert "holds a different run" in generate(cli, command(flags="--signal-key reversal_60"), status=2)
