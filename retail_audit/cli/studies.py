"""The commands that run the other studies, and study files: backtest, market and study."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import say, say_json, say_result, suggest_next
from retail_audit.cli.options import OWN_POLICY, PATH
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.fields import changed_fields, from_flags, refuse_unused, spelled
from retail_audit.models.registry import model_forms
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
@options.out
@options.settings(api.BacktestSettings, "backtest")
@options.settings(api.BarSettings, "backtest")
@options.settings(api.ModelSettings, "backtest")
@options.settings(api.BackendSettings, "backtest")
@options.execution
@options.dry_run
def backtest(data: tuple[str, ...], policy: tuple[str, ...], out: Path, **flags: Any) -> None:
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
    how = options.execution_arguments(flags)
    api.run_backtest(data or None, out, **job, **how, progress=True)
    suggest_next("score {} --report report.html", out)


@click.command()
@click.option(
    "--traders",
    multiple=True,
    metavar="NAME=COUNT...",
    help=f"Each kind of trader, and how many of it. Built in: {', '.join(names('market'))}. "
    f"Your own is {OWN_POLICY}. A model is {model_forms()}. Put py: before a function that stands for a model, and "
    "long-flat: before a policy that answers long or flat.",
)
@click.option(
    "--recorded",
    multiple=True,
    metavar="ORDERS...",
    help="Read an experiment's tables of orders, forecasts and sessions: files, a folder or a glob.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Read only the recorded markets of this model or treatment, or with this name. May be repeated.",
)
@click.argument("more", nargs=-1, metavar="(--traders NAME=COUNT... | --recorded ORDERS...)")
@options.out
@options.settings(api.MarketSettings, "market")
@options.args
@options.settings(api.BackendSettings, "market", unset={"batch_size": "all of a model's traders"})
@options.execution
@options.dry_run
@options.settings(api.TableSettings)
def market(traders: tuple[str, ...], recorded: tuple[str, ...], more: tuple[str, ...], out: Path, **flags: Any) -> None:
    """Let agents trade with each other in a call auction, or read the record of one.

    Repeat the command to resume a run that stopped.
    """
    from retail_audit.market.run.traders import parse_traders

    if bool(traders) == bool(recorded):
        raise click.UsageError("Give either --traders NAME=COUNT to hold a market, or --recorded ORDERS to read one.")
    table, how = from_flags(api.TableSettings, flags), options.execution_arguments(flags)
    if recorded:
        refuse_unused(from_flags(api.BackendSettings, flags), "A recorded market", ())
        if idle := [name for name in ("pairs", *how, "dry_run") if flags[name]]:
            flag = "arg" if idle[0] == "pairs" else spelled(idle[0])
            raise api.InputError(f"A recorded market has no use for --{flag}. Leave it out.")
        design = from_flags(api.MarketSettings, flags)
        api.import_market([*recorded, *more], out, only=flags["only"], settings=design, table=table)
        suggest_next("score {}", out)
        return
    if idle := ["only"] if flags["only"] else changed_fields(table):
        raise api.InputError(f"--{spelled(idle[0])} is only for --recorded. Leave it out.")
    counts = parse_traders([*traders, *more])
    job: dict[str, Any] = {
        "settings": from_flags(api.MarketSettings, flags),
        "args": parse_arguments(flags["pairs"]),
        "backend": from_flags(api.BackendSettings, flags),
    }
    if flags["dry_run"]:
        say(str(api.dry_run_market(counts, **job)))
        return
    with redirect_stdout(sys.stderr):  # What a trader prints is not part of the result.
        api.run_market(counts, out, **job, **how, progress=True)
    suggest_next("score {}", out)


@click.command()
@click.argument("file", type=PATH, metavar="FILE.toml")
@click.option("--data", multiple=True, help="Prices to use in place of the file's. May be repeated for a backtest.")
@options.members
@options.documents
@click.option("--out", type=PATH, help="The study's folder.  [default: runs/FILE]")
@options.execution
@click.option("--dry-run", is_flag=True, help="Run nothing. List the runs, and estimate the calls, tokens and cost.")
@options.as_json
def study(file: Path, out: Path | None, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Run a grid of conditions, or several backtests or markets, and compare them.

    Repeat the command to resume a study that stopped.
    """
    sources: dict[str, Any] = {name: flags[name] or None for name in ("data", "members", "documents")}
    if dry_run:
        with redirect_stdout(sys.stderr):  # What a policy prints is not part of the result.
            preview = api.dry_run_study(file, **sources)
        if as_json:
            say_json(asdict(preview))
        else:
            say(str(preview))
        return
    how = options.execution_arguments(flags)
    with redirect_stdout(sys.stderr):
        result = api.study(file, out or Path("runs", file.stem), **sources, **how, progress=True)
    say_result(result, as_json)
