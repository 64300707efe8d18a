"""The command that takes an agent through every study."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import note, say_result
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.settings.scorecard import PART_NAMES
from retail_audit.models.registry import model_forms


@click.command()
@click.option(
    "--policy",
    multiple=True,
    help=f"The agent: {options.OWN_POLICY}, or a built-in policy. May be repeated.",
)
@click.option("--model", "models", multiple=True, help=f"The language model: {model_forms()}. May be repeated.")
@click.option("--name", "label", help="What to call the agent.  [default: the name of its policy or model]")
@options.args
@click.option("--data", help="Intraday prices, as for generate.  [default: simulated]")
@click.option("--daily", multiple=True, help="Daily prices, as for backtest. May be repeated.  [default: simulated]")
@click.option("--out", type=options.PATH, required=True, help="The scorecard's folder. Several agents may share one.")
@click.option(
    "--skip",
    multiple=True,
    help=f"The parts to leave out, with commas between them: {', '.join(PART_NAMES)}. May be repeated.",
)
@options.settings(api.ScorecardSettings, without=("skip",))
@options.settings(api.BarSettings)
@options.settings(api.ModelSettings, without=("template", "latent"))
@options.settings(api.BackendSettings)
@options.execution
@options.dry_run
@options.as_json
def scorecard(policy: tuple[str, ...], models: tuple[str, ...], out: Path, as_json: bool, **flags: Any) -> None:
    """Take an agent through every study, and answer seven questions about it.

    Repeat the command to resume. Agents with the same --out are shown side by side.
    """
    asked = [options.model_settings({**flags, "name": name}) for name in models or [None]]
    job: dict[str, Any] = {
        "policy": policy,
        "model": [one for one in asked if one],
        "args": parse_arguments(flags["pairs"]),
        "data": flags["data"],
        "daily": flags["daily"] or None,
        "settings": from_flags(api.ScorecardSettings, {**flags, "skip": ",".join(flags["skip"]) or None}),
        "bars": from_flags(api.BarSettings, flags),
        "backend": from_flags(api.BackendSettings, flags),
    }
    how = options.execution_arguments(flags)
    with redirect_stdout(sys.stderr):  # What a policy prints is not part of the result.
        result = (
            api.dry_run_scorecard(**job)
            if flags["dry_run"]
            else api.run_scorecard(out, name=flags["label"], **job, **how, progress=True)
        )
    say_result(result, as_json)
    if not flags["dry_run"]:
        note(f"The answers, with their evidence: {out / 'scorecard.html'}")
