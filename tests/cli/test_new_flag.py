"""A flag is one field: a copy of the package gains one line in each settings record, and nothing else."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import retail_audit as ra

GENERATE = "generate --data d --model hf:m --out o"
BACKTEST = "backtest --model hf:m --out o"
MARKET = "market --traders noise=2 --out o"
IMPORT = "import log --data d --out o"
# Each new field's record, the study that it is limited to, and the commands that must then offer it.
NEW = {
    "run": ("RunSettings", None, [GENERATE, "check p"]),
    "model": ("ModelSettings", None, [GENERATE, BACKTEST, "knowledge f --model hf:m --out o"]),
    "intraday": ("ModelSettings", "intraday", [GENERATE]),
    "backend": ("BackendSettings", None, [GENERATE, BACKTEST, MARKET]),
    "score": ("ScoreSettings", None, ["score r"]),
    "table": ("TableSettings", None, ["score r", "compare r s", GENERATE, IMPORT]),
    "bars": ("BarSettings", None, ["panel --data d", GENERATE, BACKTEST, IMPORT]),
    "log": ("LogSettings", None, [IMPORT]),
    "backtest": ("BacktestSettings", None, [BACKTEST]),
    "market": ("MarketSettings", None, [MARKET]),
    "encoder": ("EncoderSettings", None, ["latent pretrain --data d --out o"]),
    "channel": ("ChannelSettings", None, ["latent train --data d --encoder e --model hf:m --out o"]),
}
CASES = [(name, command) for name, (_, _, commands) in NEW.items() for command in commands]
# Each public function is replaced by one that prints its arguments, and then ends the command.
ASK = """
import json, sys
from click.testing import CliRunner
import retail_audit as ra
from retail_audit.cli.main import main

def spy(*given, **named):
    sys.exit(print(given, named))

for name in ra.__all__:
    if name.islower():
        setattr(ra, name, spy)
results = {line: CliRunner().invoke(main, line.split()) for line in sys.argv[1:]}
print(json.dumps({line: [one.exit_code, " ".join(one.output.split())] for line, one in results.items()}))
"""


def flag(name):
    return "--log-new-log" if name == "log" else f"--new-{name}"


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    shutil.copytree(Path(ra.__file__).parent, folder / "retail_audit")
    for name, (record, study, _) in NEW.items():
        path = folder / f"{getattr(ra, record).__module__.replace('.', '/')}.py"
        limit = f", applies_to={{{study!r}}}" if study else ""
        line = f'    new_{name}: int = setting(3, min=2, help="A new {name} setting."{limit})\n'
        path.write_text(re.sub(rf'(?s)class {record}\(.*?""".*?"""\n', rf"\g<0>{line}", path.read_text(), count=1))
    lines = [f"{command} {tail}" for name, command in CASES for tail in ("-h", f"{flag(name)} 7", f"{flag(name)} 1")]
    lines.append(f"{BACKTEST} --new-intraday 7")
    asked = subprocess.run([sys.executable, "-c", ASK, *lines], cwd=folder, capture_output=True, text=True, check=True)
    return json.loads(asked.stdout)


@pytest.mark.parametrize(("name", "command"), CASES)
def test_a_new_field_gets_a_flag_with_help_and_a_check(answers, name, command):
    assert re.search(rf"{flag(name)} INTEGER [^-]*new {name} setting. \[default: 3\]", answers[f"{command} -h"][1])
    status, given = answers[f"{command} {flag(name)} 7"]
    assert status == 0
    assert f"new_{name}=7" in given
    assert answers[f"{command} {flag(name)} 1"] == [2, f"Error: new-{name} is 1. Give a whole number, 2 or more."]


def test_another_studys_command_does_not_offer_it(answers):
    status, message = answers[f"{BACKTEST} --new-intraday 7"]
    assert status == 2
    assert "No such option" in message
