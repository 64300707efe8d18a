"""docs/reference/commands.md says what the command line's help says."""

import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "docs" / "generate_commands.py"


def test_the_command_reference_is_current():
    script = runpy.run_path(str(SCRIPT))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run `make docs` to rewrite it."
