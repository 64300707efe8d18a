"""The commands that read a run: score, compare, plan, probe, show and export."""

import sys
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import note, say, say_result, suggest_next
from retail_audit.cli.fail_on import failed_checks
from retail_audit.cli.options import PATH
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.text import count

_report = click.option("--report", type=PATH, metavar="FILE.html", help="Write a report as one self-contained page.")
_export_to = click.option(
    "--export-to", type=PATH, metavar="DIR", help="Write figures (PNG, PDF) and tables (CSV, LaTeX) to this folder."
)
_reference = click.option(
    "--reference",
    type=PATH,
    metavar="TABLE",
    help="For markets: a table of round and price to compare prices with.  [default: people's, in the paper's design]",
)


@click.command()
@click.argument("source", type=PATH, metavar="(RUN | TABLE)")
@options.as_json
@_report
@_export_to
@options.settings(api.ScoreSettings)
@click.option("--placebo", type=PATH, metavar="RUN", help="The same run generated with --placebo, to compare with.")
@_reference
@click.option(
    "--fail-on",
    multiple=True,
    metavar="WHAT",
    help="Exit with status 3 on this verdict, such as adverse. For a probe, give a test, or TEST=POINTS to allow "
    "shifts below that size. May be repeated.",
)
@options.settings(api.TableSettings)
def score(source: Path, as_json: bool, **flags: Any) -> None:
    """Score a run or a table of decisions, and give the verdict.

    RUN is a folder that another command wrote with --out. TABLE has the columns date, symbol, step, action and return.
    """
    settings, table = from_flags(api.ScoreSettings, flags), from_flags(api.TableSettings, flags)
    paths = {name: flags[name] for name in ("placebo", "reference", "report", "export_to")}
    result = api.score(source, settings, table=table, **paths, progress=True)
    failed = failed_checks(result, flags["fail_on"]) if flags["fail_on"] else []
    say_result(result, as_json)
    for check in failed:
        note(f"Failed: {check}")
    if failed:
        sys.exit(3)


@click.command()
@click.argument("sources", type=PATH, nargs=-1, metavar="RUN RUN...")
@options.as_json
@_report
@_export_to
@options.settings(api.ScoreSettings, only=("interval", "seed", "sampled"))
@click.option("--policy", multiple=True, help="For backtests: compare only these, as llm,sma-cross. May be repeated.")
@_reference
@options.settings(api.TableSettings)
def compare(sources: tuple[Path, ...], report: Path | None, export_to: Path | None, **flags: Any) -> None:
    """Compare runs or tables of one kind, on what they share.

    Backtests are compared policy by policy, so one is enough. So is a recorded market with several models.
    """
    settings, table = from_flags(api.ScoreSettings, flags), from_flags(api.TableSettings, flags)
    policies = [name.strip() for names in flags["policy"] for name in names.split(",")]
    paths = {"report": report, "export_to": export_to, "reference": flags["reference"]}
    result = api.compare(sources, settings, table=table, policies=policies, **paths)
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
@click.option(
    "--test",
    multiple=True,
    metavar="NAME...",
    help="A test: disposition, inertia, anchor, scale, wording, memory, last-move, mirror, no-news, other-news, "
    "false-news, or file.py:name for your own.  [default: all that fit the run]",
)
@click.argument("more", nargs=-1, metavar="[--test NAME...]")
@options.out
@options.settings(api.ProbeSettings)
@click.option("--policy", help="Which of a backtest's policies to probe, or where the run's policy is, if not here.")
@click.option("--model", help="Where the run's model function is, if not here.")
@options.settings(api.BackendSettings, "probe")
@options.cluster
@options.redo_failed
@options.dry_run
def probe(run: Path, test: tuple[str, ...], more: tuple[str, ...], out: Path, **flags: Any) -> None:
    """Ask a run's decisions again with one thing changed, to see what its policy reacts to.

    Repeat the command to resume a probe that stopped.
    """
    job: dict[str, Any] = {
        "tests": [*test, *more],
        "settings": from_flags(api.ProbeSettings, flags),
        "policy": flags["policy"],
        "model": flags["model"],
        "backend": from_flags(api.BackendSettings, flags),
    }
    if flags["dry_run"]:
        say(str(api.dry_run_probe(run, **job)))
        return
    api.probe(run, out, **job, cluster=flags["cluster"], redo_failed=flags["redo_failed"], progress=True)
    suggest_next("score {} --report report.html", out)


@click.command()
@click.argument("run", type=PATH)
@click.option("--symbol", help="Show this stock.")
@click.option("--date", help="Show this day, as 2024-03-01.")
@click.option(
    "--step",
    type=int,
    help="Show only this decision, from 1. In a market it is a round. In a probe, 1 is the pair that differs most.",
)
@click.option("--charts-to", type=PATH, metavar="DIR", help="Save the charts that the model saw in this folder.")
@click.option("--policy", help="For a backtest: show this policy.")
@click.option("--market", type=int, help="For a market run: show this market, counting from 1.")
@click.option("--trader", type=int, help="For a market run: show this trader, counting from 1.")
@click.option("--memos", is_flag=True, help="Give only each decision and its memo, without prompts or replies.")
def show(run: Path, **choice: Any) -> None:
    """Print the prompts and replies of the first episode that matches."""
    say(api.show(run, **choice))


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="The file to write, ending in .csv, .parquet or .jsonl.")
@click.option(
    "--by",
    type=click.Choice(["decision", "episode"]),
    default="decision",
    show_default=True,
    help="What a row is. An episode is a stock-day, a stock-window, a trader in a market, a probe's pair or a point.",
)
def export(run: Path, out: Path, by: Any) -> None:
    """Write a run's decisions as a table.

    RUN may be a study's folder. Each row then starts with its condition, and a column for each factor.
    """
    note(f"Wrote {count(len(api.export(run, out, by=by)), by)} to {out}.")
