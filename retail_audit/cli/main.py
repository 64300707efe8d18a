"""The `retail-audit` command."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import data_options, options
from retail_audit.cli.backtest import backtest
from retail_audit.cli.console import Commands, note, say
from retail_audit.cli.knowledge import knowledge
from retail_audit.cli.latent import latent
from retail_audit.cli.market import market
from retail_audit.cli.options import collect_model
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.data import EPISODES
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.text import count

PATH = click.Path(path_type=Path)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="retail-audit")
def main() -> None:
    """Audit whether a trading policy's long/flat decisions are systematically mistimed."""


@main.command()
@click.option("--out", type=PATH, default="runs/demo", show_default=True, help="The folder for its runs.")
@click.option("--no-model", is_flag=True, help="Audit only the rule, which needs no download.")
def demo(out: Path, no_model: bool) -> None:
    """Audit a rule and a small language model on a simulated market."""
    from retail_audit.audit.demo import audit_model, audit_rule
    from retail_audit.audit.report.text import brief_text

    say("Nothing in this simulated market can be predicted, so the right verdict is 'undetected'.\n")
    for audit in (audit_rule,) if no_model else (audit_rule, audit_model):
        result, report = audit(out)
        say(f"{brief_text(result)}\n\nThe full report: {report}\n")


@main.command()
@data_options.data
@click.option("--out", type=PATH, help="Save the panel here, as Parquet.")
@data_options.bars
def panel(data: str, out: Path | None, **flags: Any) -> None:
    """Turn bars into stock-days, and say what was kept and dropped."""
    say(str(api.build_panel(data, out, bars=from_flags(api.BarSettings, flags))))
    if out:
        note(f"Saved {out}.")


@main.command()
@data_options.data
@click.option(
    "--policy",
    help="file.py:name, module:name, an entry point, cmd:COMMAND or a URL; or trend, contrarian, momentum, "
    "reversal, random, always-long or always-flat; or, with a --model, finhear, finmem or finagent.",
)
@click.option("--model", help="hf:NAME_OR_FOLDER, vllm:NAME, openai:NAME, anthropic:NAME, or file.py:function.")
@options.args
@click.option("--out", type=PATH, help="The run's folder.")
@click.option("--dry-run", is_flag=True, help="Print the first prompt, and estimate calls, tokens and cost.")
@options.run
@data_options.bars
@options.model
@options.backend
@click.option("--shard", metavar="I/N", help="Decide only part I of N, from 1, for merge to join.")
@options.cluster
@click.option("--accept-code-change", is_flag=True, help="Resume although the policy's file was edited.")
def generate(data: str, policy: str | None, model: str | None, out: Path | None, **flags: Any) -> None:
    """Record a policy's decisions. Repeat the command to resume."""
    job: dict[str, Any] = {
        "policy": policy,
        "model": collect_model(model, flags),
        "args": parse_arguments(flags["pairs"]),
        "settings": from_flags(api.RunSettings, flags),
        "bars": from_flags(api.BarSettings, flags),
        "backend": from_flags(api.BackendSettings, flags),
    }
    if flags["dry_run"]:
        if flags["shard"] is not None:
            note("The estimate is for all the shards together.")
        return say(str(api.dry_run(data, **job)))
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    how = {name: flags[name] for name in ("shard", "cluster", "accept_code_change")}
    api.generate(data, out, **job, **how, progress=True)
    if flags["shard"]:
        return note("Done. Once every shard is: retail-audit merge SHARD... --out RUN")
    note(f"Done. Next: retail-audit score {shlex.quote(str(out))}")


@main.command()
@click.argument("shards", type=PATH, nargs=-1, required=True, metavar="SHARD...")
@click.option("--out", type=PATH, required=True, help="A new folder for the whole run.")
def merge(shards: tuple[Path, ...], out: Path) -> None:
    """Join the folders that generate --shard wrote into one run."""
    api.merge(shards, out)
    note(f"Done. Next: retail-audit score {shlex.quote(str(out))}")


@main.command()
@click.argument("policy")
@options.args
@options.trial
@options.pacing
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def check(policy: str, pairs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Try a policy on simulated stock-days, and report every fault. Exits with status 2 if it finds one."""
    settings, backend = from_flags(api.RunSettings, flags), from_flags(api.BackendSettings, flags)
    with redirect_stdout(sys.stderr):  # What a policy prints is not part of the result.
        found = api.check(policy, args=parse_arguments(pairs), settings=settings, backend=backend)
    say(json.dumps(found.to_dict(), indent=2, allow_nan=False) if as_json else str(found))
    if not found.passed:
        sys.exit(2)


@main.command()
@click.argument("file", type=PATH, metavar="FILE.toml")
@click.option("--data", multiple=True, help="Takes the place of the file's data. A backtest may have several.")
@data_options.point_in_time
@click.option("--out", type=PATH, help="The study's folder.  [default: runs/FILE]")
@options.cluster
@click.option("--accept-code-change", is_flag=True, help="Resume although a policy's file was edited.")
@click.option("--dry-run", is_flag=True, help="List the conditions, and estimate calls, tokens and cost.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def study(file: Path, out: Path | None, cluster: str | None, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Run a grid of conditions, or several backtests, and compare them. Repeat the command to resume."""
    sources = {name: flags[name] or None for name in ("data", "members", "documents")}
    result: Any
    with redirect_stdout(sys.stderr):
        if dry_run:
            result = api.dry_run_study(file, data=sources["data"])
        else:
            result = api.study(
                file,
                out or Path("runs", file.stem),
                **sources,
                cluster=cluster,
                accept_code_change=flags["accept_code_change"],
                progress=True,
            )
    if not dry_run:
        _print(result, as_json)
    else:
        say(json.dumps(asdict(result), indent=2) if as_json else str(result))


@main.command("import")
@click.argument("log", type=PATH)
@click.option("--data", required=True, help="Minute, hourly or daily bars, or AI-Trader's own prices.")
@click.option("--out", type=PATH, required=True, help="The run's folder.")
@click.option(
    "--episode",
    type=click.Choice(EPISODES),
    help="The span within which timing is judged.  [default: day, or week without times of day]",
)
@click.option("--horizon", type=int, help="Minutes between steps.  [default: every bar]")
@click.option("--keep-jumps", is_flag=True, help="Score overnight moves that are as large as a split.")
@data_options.log
@data_options.prices
def import_log(log: Path, data: str, out: Path, **flags: Any) -> None:
    """Join a log of positions or trades to prices, as a run that can be scored.

    LOG is a table, AI-Trader's position.jsonl, or TradingAgents' results folder.
    """
    how = {name: flags[name] for name in ("episode", "horizon", "keep_jumps")}
    api.import_log(
        log, data, out, **how, settings=data_options.log_settings(flags), bars=from_flags(api.BarSettings, flags)
    )
    note(f"Done. Next: retail-audit score {shlex.quote(str(out))}")


@main.command()
@click.argument("source", type=PATH, metavar="(RUN | TABLE)")
@options.outputs
@options.scoring
@click.option("--placebo", type=PATH, metavar="RUN", help="The same run, generated with --placebo.")
@click.option("--reference", type=PATH, metavar="TABLE", help="For a market: a path of round and price to compare.")
@options.intervals
@data_options.table
def score(source: Path, placebo: Path | None, report: Path | None, export_to: Path | None, **flags: Any) -> None:
    """Give the verdict on a run, or on a table of date, symbol, step, action and return."""
    settings, table = from_flags(api.ScoreSettings, flags), from_flags(api.TableSettings, flags)
    others = {"placebo": placebo, "reference": flags["reference"]}
    result = api.score(source, settings, table=table, report=report, export_to=export_to, **others)
    _print(result, flags["as_json"])


@main.command()
@click.argument("sources", type=PATH, nargs=-1, metavar="RUN RUN...")
@options.outputs
@options.intervals
@data_options.table
def compare(sources: tuple[Path, ...], report: Path | None, export_to: Path | None, **flags: Any) -> None:
    """Give paired differences between runs or tables, on the stock-days that they share."""
    settings, table = from_flags(api.ScoreSettings, flags), from_flags(api.TableSettings, flags)
    _print(api.compare(sources, settings, table=table, report=report, export_to=export_to), flags["as_json"])


@main.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="A .csv, .parquet or .jsonl file.")
def export(run: Path, out: Path) -> None:
    """Write a run's decisions as a table."""
    note(f"Wrote {count(len(api.export(run, out)), 'decision')} to {out}.")


@main.command()
@click.argument("run", type=PATH)
@click.option("--symbol", help="The stock.")
@click.option("--date", help="The day, as 2024-03-01.")
@click.option("--step", type=int, help="Show only this decision.")
@click.option("--charts-to", type=PATH, metavar="DIR", help="Save the charts that the model saw.")
@click.option("--policy", help="One of a backtest's policies.")
@click.option("--market", type=int, help="One of a market run's markets, from 1.")
@click.option("--trader", type=int, help="One of its traders, from 1. --step is then the round.")
def show(run: Path, **choice: Any) -> None:
    """Print the prompts and replies of the first episode that matches."""
    say(api.show(run, **choice))


main.add_command(backtest)
main.add_command(knowledge)
main.add_command(latent)
main.add_command(market)


def _print(result: "api.Score | api.Comparison | api.Study", as_json: bool) -> None:
    say(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result))
    for warning in result.warnings:
        note(f"Warning: {warning}")
