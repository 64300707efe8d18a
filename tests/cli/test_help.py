"""`--help` answers at once."""

import subprocess
import sys

from retail_audit.cli.main import main

# In a process of its own, since this one has imported everything.
ASK = """
import sys
from retail_audit.cli.main import main
for command in sys.argv[1:]:
    assert main([*command.split(), "--help"], "retail-audit", standalone_mode=False) == 0
    if heavy := {"pandas", "torch", "matplotlib"} & sys.modules.keys():
        sys.exit(f"retail-audit {command} --help imports {heavy}")
"""


def names(command, name=""):
    yield name
    for word, inner in getattr(command, "commands", {}).items():
        yield from names(inner, f"{name} {word}")


def test_no_commands_help_imports_a_heavy_package():
    commands = list(names(main))
    assert {"", " generate", " score"} <= set(commands)
    asked = subprocess.run([sys.executable, "-c", ASK, *commands], capture_output=True, text=True)
    assert (asked.returncode, asked.stderr) == (0, "")
    assert all(f"Usage: retail-audit{command} [OPTIONS]" in asked.stdout for command in commands)
