"""The commands that show what a policy did and said: view and phrases."""

from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import say_result
from retail_audit.cli.options import PATH
from retail_audit.core.settings.fields import from_flags

_phrase = click.option(
    "--phrase",
    multiple=True,
    metavar="WORDS",
    help="A phrase to look for in the memos. May be repeated.  [default: the 20 commonest]",
)


@click.command()
@click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...")
@click.option("--out", type=PATH, required=True, metavar="FILE.html", help="The page to write.")
@_phrase
@click.option(
    "--max-mb", type=float, default=15, show_default=True, help="The page's largest size. Larger runs are sampled."
)
def view(runs: tuple[Path, ...], out: Path, phrase: tuple[str, ...], max_mb: float) -> None:
    """Write one offline page on which to browse every episode and decision.

    RUN is a run of any kind, a table of decisions, or a study's folder. Several runs on one sample can be laid over
    each other.
    """
    api.view(runs, out, phrases=phrase, max_mb=max_mb)


@click.command()
@click.argument("source", type=PATH, metavar="(RUN | TABLE)")
@_phrase
@options.as_json
@options.settings(api.TableSettings)
def phrases(source: Path, phrase: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Set the phrases in a run's memos against its actions and its timing.

    RUN is an intraday run or an imported log. TABLE is a table of decisions with a memo column.
    """
    say_result(api.phrases(source, phrase, table=from_flags(api.TableSettings, flags)), as_json)
