"""The commands that read a run: score, compare, plan, show and export."""

from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import note, say, say_result
from retail_audit.cli.options import PATH
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.text import count

_report = click.option("--report", type=PATH, metavar="FILE.html", help="Write a report as one self-contained page.")
_export_to = click.option(
    "--export-to", type=PATH, metavar="DIR", help="Write figures (PNG, PDF) and tables (CSV, LaTeX) to this folder."
)


@click.command()
@click.argument("source", type=PATH, metavar="(RUN | TABLE)")
@options.as_json
@_report
@_export_to
@options.settings(api.ScoreSettings)
@click.option("--placebo", type=PATH, metavar="RUN", help="The same run generated with --placebo, to compare with.")
@click.option(
    "--reference", type=PATH, metavar="TABLE", help="For a market: a table of round and price to compare prices with."
)
@options.settings(api.TableSettings)
def score(source: Path, as_json: bool, **flags: Any) -> None:
    """Score a run or a table of decisions, and give the verdict.

    RUN is a folder that generate, import, backtest, market or recall wrote. TABLE has the columns date, symbol, step,
    action and return.
    """
    settings, table = from_flags(api.ScoreSettings, flags), from_flags(api.TableSettings, flags)
    paths = {name: flags[name] for name in ("placebo", "reference", "report", "export_to")}
    say_result(api.score(source, settings, table=table, **paths), as_json)


@click.command()
@click.argument("sources", type=PATH, nargs=-1, metavar="RUN RUN...")
@options.as_json
@_report
@_export_to
@options.settings(api.ScoreSettings, only=("interval", "seed", "sampled"))
@click.option("--policy", multiple=True, help="For backtests: compare only these, as llm,sma-cross. May be repeated.")
@options.settings(api.TableSettings)
def compare(sources: tuple[Path, ...], report: Path | None, export_to: Path | None, **flags: Any) -> None:
    """Compare runs or tables of one kind, on what they share.

    Backtests are compared policy by policy, so one is enough.
    """
    settings, table = from_flags(api.ScoreSettings, flags), from_flags(api.TableSettings, flags)
    policies = [name.strip() for names in flags["policy"] for name in names.split(",")]
    result = api.compare(sources, settings, table=table, report=report, export_to=export_to, policies=policies)
    say_result(result, flags["as_json"])


@click.command()
@click.argument("pilot", type=PATH)
@click.argument("other", type=PATH, required=False)
@options.as_json
@options.settings(api.PlanSettings)
@options.settings(api.TableSettings)
def plan(pilot: Path, other: Path | None, as_json: bool, **flags: Any) -> None:
    """Work out from a small run what it would take to detect an effect.

    PILOT is an intraday run or a table of decisions. With OTHER, a pilot of another condition on the same sample, the
    effect is the difference between the two.
    """
    settings, table = from_flags(api.PlanSettings, flags), from_flags(api.TableSettings, flags)
    say_result(api.plan(pilot, settings, versus=other, table=table), as_json)


@click.command()
@click.argument("run", type=PATH)
@click.option("--symbol", help="Show this stock.")
@click.option("--date", help="Show this day, as 2024-03-01.")
@click.option("--step", type=int, help="Show only this decision, counting from 1. In a market, it is the round.")
@click.option("--charts-to", type=PATH, metavar="DIR", help="Save the charts that the model saw in this folder.")
@click.option("--policy", help="For a backtest: show this policy.")
@click.option("--market", type=int, help="For a market run: show this market, counting from 1.")
@click.option("--trader", type=int, help="For a market run: show this trader, counting from 1.")
def show(run: Path, **choice: Any) -> None:
    """Print the prompts and replies of the first episode that matches."""
    say(api.show(run, **choice))


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="The file to write, ending in .csv, .parquet or .jsonl.")
def export(run: Path, out: Path) -> None:
    """Write a run's decisions as a table."""
    note(f"Wrote {count(len(api.export(run, out)), 'decision')} to {out}.")
