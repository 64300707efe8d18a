"""Observes the product through its public surface alone, and records what it sees.

`python tests/contracts/release.py` made the fixtures from release 1. Never record them again to make a test pass.
"""

import copy
import dataclasses
import inspect
import json
import os
import random
import runpy
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path

import click
import pandas as pd
from click.testing import CliRunner

import retail_audit as ra
from retail_audit.cli.main import main

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SNAPSHOT = FIXTURES / "release-1"
UNFINISHED = FIXTURES / "unfinished-v1"
PYTHON = "{}.{}".format(*sys.version_info)

# The stored runs hold a hash of this text, so not one character of it may change.
DECIDERS = """
import json, os, zlib
from retail_audit import Decision, MarketDecision, Order

def asked(*question):
    with open("asked.txt", "a+") as log:
        log.seek(0)
        if len(log.readlines()) == int(os.environ.get("CONTRACT_STOP_AFTER", -1)):
            how = os.environ.get("CONTRACT_STOP_BY")
            if how == "waiting":
                os.write(1, b"waiting\\n")
                os.read(0, 1)
            else:
                raise KeyboardInterrupt if how == "interrupt" else RuntimeError("told to stop")
        log.write(" ".join(map(str, question)) + "\\n")

def above(obs, margin=0.0):
    return int(obs.prices[-1] > obs.prices[-3] + margin)

class Agent:
    def __init__(self):
        self.calls = 0

    def decide(self, obs):
        asked(obs.step, obs.seed)
        self.calls += 1
        return Decision(int(obs.prices[-1] > obs.prices[-2]), memo=f"call {self.calls} from {obs.position}")

class Trader:
    def __init__(self):
        self.calls = 0

    def decide(self, obs):
        asked(obs.stage, obs.round, obs.seed)
        self.calls += 1
        return MarketDecision([Order(("buy", "sell")[obs.seed % 2], 1, 14)], plans=f"call {self.calls}")

def ask(prompt, seed, temperature, max_tokens):
    mark = zlib.crc32(prompt.encode())
    asked(mark, seed)
    return f"Note {mark}.\\nACTION: {mark % 2}"

def bid(prompt, seed, temperature):
    mark = zlib.crc32(prompt.encode())
    asked(mark, seed)
    order = {"side": ("buy", "sell")[seed % 2], "quantity": 1, "price": 13 + seed % 3}
    notes = dict.fromkeys(("thoughts", "plans", "insights", "reflection"), f"Note {mark}.")
    return json.dumps({**notes, "forecasts": {"price_this_round": 14}, "orders": [order]})

def plain(prompt):
    return f"ACTION: {len(prompt) % 2}"
"""


def furnish(folder):
    """The inputs of every run here. Prices come from files, since simulated ones differ in their last bit by CPU."""
    (folder / "deciders.py").write_text(DECIDERS, newline="\n")
    shutil.copy(FIXTURES / "panel-v1.parquet", folder / "panel.parquet")
    shutil.copy(UNFINISHED / "daily.csv", folder / "daily.csv")
    return folder


def cli(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def manifest(run):
    return json.loads(Path(run, "manifest.json").read_text())


def decisions(run):
    """The journal's lines in a fixed order, without those that only set an episode aside."""
    records = map(json.loads, Path(run, "decisions.jsonl").read_text().splitlines())
    return sorted(json.dumps(record, sort_keys=True) for record in records if "error" not in record)


def take_questions():
    """What the deciders have answered since this was last called."""
    log = Path("asked.txt")
    questions = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(questions)


@cache
def recorded(part):
    return json.loads((SNAPSHOT / f"{part}.json").read_text())


# Commands


def commands(command=main, name="retail-audit"):
    found = {name: command}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            found |= commands(command.get_command(context, word), f"{name} {word}")
    return found


def takes(parameter):
    """The kind of value, judged by what is done with some. A path is text."""
    if isinstance(parameter.type, click.Choice):
        return "choice"
    for kind, name in ((click.types.IntParamType, "whole number"), (click.types.FloatParamType, "number")):
        if isinstance(parameter.type, kind):
            return name
    trials = {"text": "word", "json": '{"a": 1}', "numbers": "1.5,2", "whole numbers": "1,2"}
    for name, text in trials.items():
        with suppress(click.UsageError, ra.InputError):
            parameter.type.convert(text, parameter, None)
            return name
    return "unknown"


def describe_command(command):
    """Each spelling of each flag, and each argument by its place."""
    # A command remembers the help flags of its first context, so a copy is asked.
    given = copy.copy(command).make_context("command", [], resilient_parsing=True).params
    found, place = {}, 0
    for parameter in command.params:
        default = given.get(parameter.name)
        facts = {"required": parameter.required, "nargs": parameter.nargs, "multiple": parameter.multiple}
        if getattr(parameter, "is_flag", False):
            facts |= {"takes": "nothing", "default": default is True}
        else:
            is_value = isinstance(default, str | int | float | tuple | list | Path) and default not in ((), [])
            facts |= {"takes": takes(parameter), "default": plain(default) if is_value else None}
        if facts["takes"] == "choice":
            facts["choices"] = dict.fromkeys(map(str, parameter.type.choices), True)
        if isinstance(parameter, click.Argument):
            place += 1
            found[f"argument {place}"] = facts
        else:
            found |= dict.fromkeys((*parameter.opts, *parameter.secondary_opts), facts)
    return found


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    return str(value) if isinstance(value, Path) else "<object>"


# Names

TRIALS = (-1, -0.05, 0, 0.0005, 0.5, 1, 1.5, 2, 100, 5_001, 10_001, 10**10, 10**13, float("nan"), "word")
COMPANIONS = {"ModelSettings": {"name": "openai:any"}, "BackendSettings": {"input_price": 1, "output_price": 1}}
SETTINGS = [name for name in ra.__all__ if name.endswith("Settings")]


def refused_values(name):
    """For each numeric setting, those of the trial values that it refuses."""
    record, found = getattr(ra, name), {}

    def refuses(field, value):
        try:
            record(**{**COMPANIONS.get(name, {}), field: value})
        except ra.InputError:
            return True
        return False

    for field in dataclasses.fields(record):
        with suppress(TypeError, AttributeError):
            refused = [value for value in TRIALS if refuses(field.name, value)]
            if "word" in refused and len(refused) < len(TRIALS):
                found[field.name] = " ".join(map(str, refused))
    return found


def parameters(function):
    """Each as [name, kind], and then its default if it has one."""
    found = []
    for one in inspect.signature(function).parameters.values():
        default = [] if one.default is one.empty else [plain(one.default)]
        found.append([one.name, one.kind.name.lower(), *default])
    return found


def describe_name(name):
    thing = getattr(ra, name)
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    if issubclass(thing, BaseException):
        bases = [base.__name__ for base in thing.__mro__[1:] if base.__module__ == "builtins"]
        bases += [other for other in ra.__all__ if getattr(ra, other) in thing.__mro__[1:]]
        return {"bases": dict.fromkeys(bases, True)}
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    members = {member: getattr(thing, member) for member in dir(thing) if member[0] != "_" and member not in fields}
    methods = {member: {"parameters": parameters(value)} for member, value in members.items() if callable(value)}
    attributes = [*fields, *(member for member in members if member not in methods)]
    return {"parameters": parameters(thing), "attributes": dict.fromkeys(attributes, True), "methods": methods}


def attributes(value, path="result", found=None):
    """The public attributes of a result, and of the product's own objects within it, by the way to reach them."""
    found = {} if found is None else found
    if type(value).__module__.startswith("retail_audit"):
        names = [name for name in dir(value) if name[0] != "_"]
        found[path] = " ".join(sorted({*names, *found.get(path, "").split()}))
        for name in names:
            attributes(getattr(value, name), f"{path}.{name}", found)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            attributes(item, f"{path}[]", found)
    return found


def study_file(text):
    Path("study.toml").write_text(text)
    return "study.toml"


GRID = 'data = "panel.parquet"\n[[grid]]\npolicy = ["trend", "contrarian"]\n'
BACKTESTS = 'study = "backtest"\ndata = "daily.csv"\nsymbols = "AAA"\nstart = "2020-06-01"\n'
BACKTESTS += 'policy = ["buy-and-hold"]\n[[run]]\nname = "one"\n'
RESULTS = {
    "build_panel": lambda: ra.build_panel("panel.parquet"),
    "check": lambda: ra.check("deciders.py:above"),
    "compare": lambda: ra.compare([fresh("intraday-rule"), fresh("intraday-plug-in")]),
    "dry_run": lambda: ra.dry_run("panel.parquet", model="deciders.py:ask"),
    "dry_run_study": lambda: ra.dry_run_study(study_file(GRID)),
    "score-intraday": lambda: ra.score(fresh("intraday-rule"), placebo=fresh("intraday-placebo")),
    "score-backtest": lambda: ra.score(fresh("backtest-rules")),
    "score-market": lambda: ra.score(fresh("market-rules")),
    "study-intraday": lambda: ra.study(study_file(GRID), "study-intraday"),
    "study-backtest": lambda: ra.study(study_file(BACKTESTS), "study-backtest"),
}

# Runs

INTRADAY = "generate --data panel.parquet"
BACKTEST = "backtest --data daily.csv --history 2m"
JUNE = {"symbols": "AAA,BBB", "start": "2020-06-01", "end": "2020-06-12", "history": "2m"}
SHORT_BACKTEST = f"{BACKTEST} --symbols AAA,BBB --start 2020-06-01 --end 2020-06-12"
SHORT_MARKET = "market --rounds 3 --practice-rounds 1 --markets 2"


def from_python(name):
    return runpy.run_path("deciders.py", run_name="deciders")[name]


RUNS = {
    "intraday-rule": f"{INTRADAY} --policy trend",
    "intraday-placebo": f"{INTRADAY} --policy trend --placebo",
    "intraday-simulated": "generate --data sim:dates=20,stocks=3,minutes=60 --policy momentum",
    "intraday-settings": f"{INTRADAY} --policy random --horizon 5 --stock-days 3 --seed 3 --repeat 2 "
    "--after 2001-01-01",
    "intraday-shard": f"{INTRADAY} --policy trend --shard 2/3",
    "intraday-plug-in": f"{INTRADAY} --policy deciders.py:above --arg margin=0.01",
    "intraday-class": f"{INTRADAY} --policy deciders.py:Agent --memory 2 --state account",
    "intraday-model": f"{INTRADAY} --model deciders.py:ask --memory 1 --state ledger --summary --consistency "
    "--price-list minutes --max-tokens 50 --temperature 0.5",
    "intraday-function": lambda out: ra.generate("panel.parquet", out, model=from_python("plain")),
    "backtest-rules": f"{BACKTEST} --symbols AAA,BBB --start 2020-03-01 --window 2m",
    "backtest-settings": f"{BACKTEST} --policy sma-cross,momentum --arg fast=3 --arg slow=8 --selector low-volatility "
    "--top 2 --start 2020-03-01 --end 2020-05-31 --window 2m --step 1m --cash 5000 --fee-per-share 0.01 --min-fee 2 "
    "--max-fee 0.02 --slippage-bps 5 --haircut 0.3 --risk-free 0.01 --shorts --fractions --blind --index SPY "
    "--keep-jumps --seed 4",
    "backtest-finsaber": f"{BACKTEST} --symbols AAA --start 2020-03-01 --policy bollinger --conventions finsaber",
    "backtest-plug-in": f"{SHORT_BACKTEST} --policy deciders.py:above --arg margin=0.01",
    "backtest-model": f"{SHORT_BACKTEST} --policy llm,llm-cot --model deciders.py:ask --max-tokens 50",
    "backtest-mixed": f"{SHORT_BACKTEST} --policy bollinger --policy deciders.py:Agent --policy llm "
    "--model deciders.py:ask",
    "backtest-function": lambda out: ra.run_backtest(
        "daily.csv", out, model=from_python("plain"), settings=ra.BacktestSettings(**JUNE)
    ),
    "market-rules": "market --traders trend-chaser=2 fundamental=1 noise=2 zero-intelligence=1 --rounds 12 --markets 3",
    "market-settings": "market --traders noise=4 --markets 2 --seed 5 --rounds 6 --practice-rounds 0 --cash 80 "
    "--shares 3 --interest 0.1 --dividends 1,2,3 --redemption 15 --opening-price 17 --band 0.3 --max-orders 2 "
    "--round-down --horizons 0,1 --forecast-caps 2,3 --forecast-tolerance 1 --forecast-reward 2",
    "market-plug-in": f"{SHORT_MARKET} --traders deciders.py:Trader=2 noise=2",
    "market-model": f"{SHORT_MARKET} --traders py:deciders.py:bid=2 noise=2 --note-length 40 --temperature 0.5",
    "market-mixed": f"{SHORT_MARKET} --traders py:deciders.py:bid=2 deciders.py:Trader=2 noise=2",
    "market-function": lambda out: ra.run_market(
        {from_python("Trader"): 2, "noise": 1}, out, settings=ra.MarketSettings(rounds=2)
    ),
}
# Each with the number of answers after which it was stopped.
STOPPED = {
    "intraday-class": 13,
    "intraday-model": 15,
    "backtest-mixed": 25,
    "market-mixed": 13,
}


def fresh(name):
    """Makes the run in the working folder, unless it is there."""
    if not Path(name).exists():
        RUNS[name](name) if callable(RUNS[name]) else cli(f"{RUNS[name]} --out {name}")
    return name


def describe_run(name):
    found = {"manifest": figures(manifest(fresh(name))), "columns": list(ra.export(name).columns)}
    # Simulated prices are known by bits that depend on the CPU, and a callable by its Python's bytecode.
    if name != "intraday-simulated":
        found["identity_hash"] = manifest(name)["identity_hash"]
    if callable(RUNS[name]):
        found["python"] = PYTHON
    return found


# Scores

STORED = {
    "granite-run": FIXTURES.parents[1] / "examples" / "granite-run",
    **{name: FIXTURES / name for name in ("run-v1", "import-v1", "market-v1", "shard-v1")},
    **{name: FIXTURES / name / "run" for name in ("backtest-v1", "latent-v1")},
    **{f"agents-v1-{name}": FIXTURES / "agents-v1" / name for name in ("daily", "finagent", "finhear", "finmem")},
}
SCORES = [
    *(f"score {name}" for name in STORED),
    "score intraday-rule --placebo intraday-placebo",
    "score intraday-simulated --full",
    "score intraday-simulated --interval bootstrap --seed 2 --cost-bps 1 --effect-bps 5",
    "score backtest-rules",
    "score backtest-settings",
    "score backtest-finsaber",
    "score market-rules",
    "score market-settings --interval bootstrap",
    "compare intraday-rule intraday-plug-in intraday-placebo run-v1",
]
ANYTHING, TEXT = "<anything>", "<text>"
PROSE = {"summary", "reason", "reasons", "label", "description", "warning", "note"}
NAMES = {"name", "policy", "classification", "verdict", "method", "format", "first", "second"}
UNSTABLE = {"warnings", "notes", "biases", "created", "packages", "version", "rejections"}
TRAINED = {"overlap": {"gbdt", "gru", "all"}, "counterparty": {"prices", "prices_and_actions"}}


def printed(command):
    for word in command.split():
        if word in RUNS:
            fresh(word)
        elif word in STORED and not Path(word).exists():
            shutil.copytree(STORED[word], word)
    return json.loads(cli(f"{command} --json"))


def figures(value, key=None, parent=None, trained=False):
    """What must stay the same in some JSON. Of prose, hashes and trained figures, that is only their keys."""
    trained = trained or key in TRAINED.get(parent, ())
    if key in UNSTABLE:
        return ANYTHING
    if isinstance(value, dict):
        return {name: figures(item, name, key, trained) for name, item in value.items()}
    if trained:
        return ANYTHING
    if isinstance(value, list):
        return [figures(item, key, parent) for item in value]
    if isinstance(value, str):
        is_prose = key in PROSE or parent in PROSE or (" " in value and key not in NAMES)
        return TEXT if is_prose or key.endswith("_hash") else value
    return float(f"{value:.9g}") if isinstance(value, float) else value


def differences(old, new, path=""):
    """Where `new` breaks a promise of `old`. It may have more keys, and more optional parameters."""
    if old == ANYTHING or (old == TEXT and isinstance(new, str)):
        return []
    if path.endswith("/required") and new is False:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}/{key} is gone" for key in old if key not in new]
        return gone + [one for key in old if key in new for one in differences(old[key], new[key], f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list):
        if path.endswith("/parameters") and all(len(one) == 3 or "var_" in one[1] for one in new[len(old) :]):
            new = new[: len(old)]
        if len(old) == len(new):
            pairs = enumerate(zip(old, new, strict=True))
            return [one for at, pair in pairs for one in differences(*pair, f"{path}/{at}")]
    elif type(old) in (int, float) and type(new) in (int, float):
        if abs(old - new) <= (1e-6 * abs(old) + 1e-9 if isinstance(old, float) else 0):
            return []
    elif type(old) is type(new) and old == new:
        return []
    return [f"{path} was {old!r}, and is {new!r}"]


# Recording


def daily_bars():
    draws, rows = random.Random(0), []
    for symbol in ("AAA", "BBB", "CCC", "SPY"):
        close = 50
        for date in pd.bdate_range("2020-01-01", "2020-06-30"):
            first = round(close * draws.gauss(1, 0.01), 2)
            close = round(first * draws.gauss(1, 0.015), 2)
            high, low = round(max(first, close) * 1.005, 2), round(min(first, close) * 0.995, 2)
            rows.append((symbol, date, first, high, low, close, close, 1000))
    return pd.DataFrame(rows, columns=["symbol", "date", "open", "high", "low", "close", "adj_close", "volume"])


def write(part, entries):
    """One line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
    (SNAPSHOT / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record():
    SNAPSHOT.mkdir()
    UNFINISHED.mkdir()
    daily_bars().to_csv(UNFINISHED / "daily.csv", index=False)
    write("commands", {name: describe_command(command) for name, command in commands().items()})
    write("names", {name: describe_name(name) for name in ra.__all__})
    write("ranges", {name: refused_values(name) for name in SETTINGS})
    with tempfile.TemporaryDirectory() as folder, chdir(furnish(Path(folder))):
        write("runs", {name: describe_run(name) for name in RUNS})
        write("scores", {command: figures(printed(command)) for command in SCORES})
        write("results", {name: attributes(result()) for name, result in RESULTS.items()})
        answered = {}
        for name, answers in STOPPED.items():
            take_questions()
            os.environ["CONTRACT_STOP_AFTER"] = str(answers)
            cli(f"{RUNS[name]} --out stopped/{name}", status=1)
            answered[name] = take_questions()
            shutil.copytree(Path("stopped", name), UNFINISHED / name, ignore=shutil.ignore_patterns(".*"))
        write("answered", answered)


if __name__ == "__main__":
    record()
