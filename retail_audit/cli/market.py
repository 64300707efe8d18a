"""The `retail-audit market` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import say, suggest_next
from retail_audit.cli.options import OWN_POLICY
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.fields import from_flags
from retail_audit.models.registry import model_forms
from retail_audit.policies.catalogue import names


@click.command()
@click.option(
    "--traders",
    multiple=True,
    required=True,
    metavar="NAME=COUNT...",
    help=f"Each kind of trader, and how many of it. Built in: {', '.join(names('market'))}. "
    f"Your own is {OWN_POLICY}. A model is {model_forms()}. Put py: before a function that stands for a model.",
)
@click.argument("more", nargs=-1, metavar="--traders NAME=COUNT...")
@options.out_unless_dry_run
@options.settings(api.MarketSettings, "market")
@options.args
@options.settings(api.BackendSettings, "market", unset={"batch_size": "all of a model's traders"})
@options.cluster
@options.accept_code_change
@options.dry_run
def market(traders: tuple[str, ...], more: tuple[str, ...], out: Path | None, **flags: Any) -> None:
    """Let agents trade with each other in a call auction.

    Repeat the command to resume a run that stopped.
    """
    from retail_audit.market.run.traders import parse_traders

    counts = parse_traders([*traders, *more])
    job: dict[str, Any] = {
        "settings": from_flags(api.MarketSettings, flags),
        "args": parse_arguments(flags["pairs"]),
        "backend": from_flags(api.BackendSettings, flags),
    }
    if flags["dry_run"]:
        say(str(api.dry_run_market(counts, **job)))
        return
    out = options.required_out(out)
    how = {name: flags[name] for name in ("cluster", "accept_code_change")}
    with redirect_stdout(sys.stderr):  # What a trader prints is not part of the result.
        api.run_market(counts, out, **job, **how, progress=True)
    suggest_next("score {}", out)
