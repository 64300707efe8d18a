"""The command that tests whether a model knows the outcome."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import say, suggest_next
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.fields import from_flags


@click.command()
@click.option("--data", multiple=True, required=True, help="Daily prices, as for backtest. May be repeated.")
@options.model()
@click.option(
    "--policy",
    help=f"A daily policy of your own, which is {options.OWN_POLICY}, or a built-in one that asks the --model.  "
    "[default: llm]",
)
@options.args
@options.out
@options.settings(api.RecallSettings)
@options.settings(api.BarSettings, "backtest")
@options.settings(api.ModelSettings, "backtest")
@options.settings(api.BackendSettings, "backtest")
@options.execution
@options.dry_run
def recall(data: tuple[str, ...], policy: str | None, out: Path, **flags: Any) -> None:
    """Test whether a model or a policy knows what prices did next.

    Repeat the command to resume a run that stopped.
    """
    records = {"settings": api.RecallSettings, "bars": api.BarSettings, "backend": api.BackendSettings}
    job: dict[str, Any] = {name: from_flags(record, flags) for name, record in records.items()}
    job |= {"policy": policy, "model": options.model_settings(flags), "args": parse_arguments(flags["pairs"])}
    if flags["dry_run"]:
        say(str(api.dry_run_recall(data, **job)))
        return
    how = options.execution_arguments(flags)
    with redirect_stdout(sys.stderr):  # What a policy prints is not part of the result.
        api.run_recall(data, out, **job, **how, progress=True)
    suggest_next("score {} --report report.html", out)
