"""The `retail-audit knowledge` command."""

from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import suggest_next
from retail_audit.cli.options import PATH
from retail_audit.core.settings.fields import from_flags


@click.command()
@click.argument("folder", type=PATH)
@options.model(required=True)
@click.option("--out", type=PATH, required=True, metavar="FILE.json", help="The knowledge base to write.")
@click.option("--style", help="The investing style of every entry.  [default: the name of its file's subfolder]")
@options.settings(api.ModelSettings, "backtest", without=("input", "reply"))
@options.settings(api.BackendSettings)
def knowledge(folder: Path, out: Path, style: str | None, **flags: Any) -> None:
    """Build FinHEAR's knowledge base from a folder of documents.

    FOLDER holds txt, Markdown, HTML and PDF files. Repeat the command to resume a build that stopped.
    """
    model, backend = from_flags(api.ModelSettings, flags), from_flags(api.BackendSettings, flags)
    api.build_knowledge(folder, out, model=model, style=style, backend=backend, progress=True)
    suggest_next("backtest --policy finhear --arg knowledge={} ...", out)
