"""The `retail-audit study` command."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import say, say_json, say_result
from retail_audit.cli.options import PATH


@click.command()
@click.argument("file", type=PATH, metavar="FILE.toml")
@click.option("--data", multiple=True, help="Prices to use in place of the file's. May be repeated for a backtest.")
@options.members
@options.documents
@click.option("--out", type=PATH, help="The study's folder.  [default: runs/FILE]")
@options.cluster
@options.accept_code_change
@click.option("--dry-run", is_flag=True, help="Run nothing. List the runs, and estimate the calls, tokens and cost.")
@options.as_json
def study(file: Path, out: Path | None, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Run a grid of conditions, or several backtests, and compare them.

    Repeat the command to resume a study that stopped.
    """
    sources: dict[str, Any] = {name: flags[name] or None for name in ("data", "members", "documents")}
    if dry_run:
        with redirect_stdout(sys.stderr):  # What a policy prints is not part of the result.
            preview = api.dry_run_study(file, **sources)
        if as_json:
            say_json(asdict(preview))
        else:
            say(str(preview))
        return
    how = {name: flags[name] for name in ("cluster", "accept_code_change")}
    with redirect_stdout(sys.stderr):
        result = api.study(file, out or Path("runs", file.stem), **sources, **how, progress=True)
    say_result(result, as_json)
