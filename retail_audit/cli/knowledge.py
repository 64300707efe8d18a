"""The `retail-audit knowledge` command."""

import shlex
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import note
from retail_audit.cli.flags import group
from retail_audit.core.settings.fields import from_flags

_PATH = click.Path(path_type=Path)
_MODEL_FLAGS = ("max-tokens", "temperature", "revision", "dtype", "options")


@click.command()
@click.argument("folder", type=_PATH)
@click.option(
    "--model",
    "name",
    required=True,
    help="hf:NAME_OR_FOLDER, vllm:NAME, openai:NAME, anthropic:NAME, or file.py:function.",
)
@click.option("--out", type=_PATH, required=True, metavar="FILE.json", help="The knowledge base.")
@click.option("--style", help="That of every entry.  [default: the name of its file's subfolder]")
@group(api.ModelSettings, {flag: options.MODEL_FLAGS[flag] for flag in _MODEL_FLAGS})
@options.backend
def knowledge(folder: Path, out: Path, style: str | None, **flags: Any) -> None:
    """Build FinHEAR's knowledge base from txt, Markdown, HTML and PDF files. Repeat the command to resume."""
    model, backend = from_flags(api.ModelSettings, flags), from_flags(api.BackendSettings, flags)
    api.build_knowledge(folder, out, model=model, style=style, backend=backend, progress=True)
    note(f"Done. Next: retail-audit backtest --policy finhear --arg knowledge={shlex.quote(str(out))} ...")
