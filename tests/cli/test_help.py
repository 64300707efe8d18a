"""`--help` answers at once, and explains every command and flag."""

import subprocess
import sys

import click
import pytest

from retail_audit.cli.main import main
from retail_audit.models.registry import model_forms
from retail_audit.policies.catalogue import names

# In a process of its own, since this one has imported everything.
ASK = """
import sys
from retail_audit.cli.main import main
for command in sys.argv[1:]:
    assert main([*command.split(), "--help"], "retail-audit", standalone_mode=False) == 0
    if heavy := {"numpy", "pandas", "torch", "matplotlib"} & sys.modules.keys():
        sys.exit(f"retail-audit {command} --help imports {heavy}")
"""


def walk(command, name=""):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, f"{name} {word}")


COMMANDS = dict(walk(main))


def test_no_commands_help_imports_a_heavy_package():
    commands = list(COMMANDS)
    assert {"", " generate", " score"} <= set(commands)
    asked = subprocess.run([sys.executable, "-c", ASK, *commands], capture_output=True, text=True)
    assert (asked.returncode, asked.stderr) == (0, "")
    assert all(f"Usage: retail-audit{command} [OPTIONS]" in asked.stdout for command in commands)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_has_help(name):
    command = COMMANDS[name]
    first = command.help.partition("\n")[0]
    assert first[0].isupper()
    assert first.endswith(".")
    assert [flag.name for flag in command.params if isinstance(flag, click.Option) and not flag.help] == []


@pytest.mark.parametrize(("name", "study"), [("generate", "intraday"), ("backtest", "backtest"), ("market", "market")])
def test_the_help_lists_every_back_end_and_built_in_policy(name, study):
    text = " ".join(flag.help for flag in main.commands[name].params if isinstance(flag, click.Option))
    assert model_forms() in text
    assert ", ".join(names(study)) in text
