"""The `retail-audit backtest` command."""

from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import say, suggest_next
from retail_audit.cli.options import OWN_POLICY
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.fields import from_flags
from retail_audit.policies.catalogue import names


@click.command()
@click.option(
    "--data",
    multiple=True,
    help="Daily prices: a file, folder or glob of bars, yahoo:AAPL,MSFT or sim:years=12,stocks=40. May be repeated.  "
    "[default: the simulated market]",
)
@options.members
@options.documents
@click.option(
    "--policy",
    multiple=True,
    help=f"A policy to test. Your own is {OWN_POLICY}. Built in: {', '.join(names('backtest'))}. "
    "The word rules stands for the FINSABER paper's seven. May be repeated.  [default: rules, or llm with a --model]",
)
@options.model()
@options.args
@options.out_unless_dry_run
@options.settings(api.BacktestSettings, "backtest")
@options.settings(api.BarSettings, "backtest")
@options.settings(api.ModelSettings, "backtest")
@options.settings(api.BackendSettings, "backtest")
@options.cluster
@options.accept_code_change
@options.dry_run
def backtest(data: tuple[str, ...], policy: tuple[str, ...], out: Path | None, **flags: Any) -> None:
    """Backtest policies on years of daily prices.

    Repeat the command to resume a run that stopped.
    """
    job: dict[str, Any] = {
        "policy": policy or None,
        "model": options.model_settings(flags),
        "args": parse_arguments(flags["pairs"]),
        "settings": from_flags(api.BacktestSettings, flags),
        "members": flags["members"],
        "documents": flags["documents"],
        "bars": from_flags(api.BarSettings, flags),
        "backend": from_flags(api.BackendSettings, flags),
    }
    if flags["dry_run"]:
        say(str(api.dry_run_backtest(data or None, **job)))
        return
    out = options.required_out(out)
    how = {name: flags[name] for name in ("cluster", "accept_code_change")}
    api.run_backtest(data or None, out, **job, **how, progress=True)
    suggest_next("score {} --report report.html", out)
