"""The commands that make an intraday run or prepare for one: demo, panel, generate, merge, check and import."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import note, say, say_result, suggest_next
from retail_audit.cli.options import OWN_POLICY, PATH
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.data import EPISODES
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.settings.model import GATEWAY_SETTINGS, POLICY_PACING
from retail_audit.policies.catalogue import names


@click.command()
@click.option("--out", type=PATH, default="runs/demo", show_default=True, help="The folder for its runs and reports.")
@click.option("--no-model", is_flag=True, help="Audit only the rule, which needs no download.")
def demo(out: Path, no_model: bool) -> None:
    """Audit a rule and a small language model on a simulated market."""
    from retail_audit.audit.demo import audit_model, audit_rule
    from retail_audit.audit.report.text import brief_text

    say("Nothing in this simulated market can be predicted, so the right verdict is 'undetected'.\n")
    for audit in (audit_rule,) if no_model else (audit_rule, audit_model):
        result, report = audit(out)
        say(f"{brief_text(result)}\n\nThe full report: {report}\n")


@click.command()
@options.data
@click.option("--out", type=PATH, help="Save the panel to this Parquet file.")
@options.settings(api.BarSettings, "intraday")
def panel(data: str, out: Path | None, **flags: Any) -> None:
    """Turn price bars into stock-days, and say what was kept and dropped.

    A stock-day is one stock's prices on one day, and a panel is a set of them.
    """
    say(str(api.build_panel(data, out, bars=from_flags(api.BarSettings, flags))))
    if out:
        note(f"Saved {out}.")


@click.command()
@options.data
@click.option(
    "--policy",
    help=f"The policy to audit. Your own is {OWN_POLICY}. Built in: {', '.join(names('intraday'))}. "
    "The published agents among these also need a --model.",
)
@options.model()
@options.args
@click.option("--out", type=PATH, help="The run's folder.  [required]")
@click.option("--name", "title", help="What reports and compare call the run.  [default: its policy or model]")
@options.dry_run
@options.settings(api.RunSettings, "intraday")
@options.settings(api.BarSettings, "intraday")
@options.settings(api.ModelSettings, "intraday")
@options.settings(api.BackendSettings, "intraday")
@click.option("--shard", metavar="I/N", help="Run only part I of N, counting from 1. Join the parts with merge.")
@options.execution
def generate(data: str, policy: str | None, out: Path | None, shard: str | None, **flags: Any) -> None:
    """Record a policy's or a model's decisions on intraday prices.

    Repeat the command to resume a run that stopped.
    """
    job: dict[str, Any] = {
        "policy": policy,
        "model": options.model_settings(flags),
        "args": parse_arguments(flags["pairs"]),
        "settings": from_flags(api.RunSettings, flags),
        "bars": from_flags(api.BarSettings, flags),
        "backend": from_flags(api.BackendSettings, flags),
    }
    if flags["dry_run"]:
        if shard is not None:
            note("The estimate is for all the shards together.")
        say(str(api.dry_run(data, **job)))
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    how = options.execution_arguments(flags)
    api.generate(data, out, **job, **how, shard=shard, name=flags["title"], progress=True)
    if shard:
        note("Done. Once every shard is: retail-audit merge SHARD... --out RUN")
    else:
        suggest_next("score {}", out)


@click.command()
@click.argument("shards", type=PATH, nargs=-1, required=True, metavar="SHARD...")
@click.option("--out", type=PATH, required=True, help="A new folder for the whole run.")
def merge(shards: tuple[Path, ...], out: Path) -> None:
    """Join the folders that generate --shard wrote into one run."""
    api.merge(shards, out)
    suggest_next("score {}", out)


@click.command()
@click.argument("policy")
@click.option(
    "--study",
    type=click.Choice(["intraday", "backtest", "market"]),
    help="What the policy was written for.  [default: by the flags or its observation's annotation, or else intraday]",
)
@options.args
@options.settings(
    api.RunSettings, "intraday", without=("repeat", "placebo", "after", "until_clear"), unset={"stock_days": "6"}
)
@options.settings(api.BacktestSettings, only=("history", "shorts", "fractions", "blind"))
@options.settings(api.MarketSettings, only=("rounds", "practice_rounds"))
@options.settings(api.BackendSettings, only=(*POLICY_PACING, *GATEWAY_SETTINGS))
@options.as_json
def check(policy: str, pairs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Try a policy on simulated stock-days, stock-windows or markets, and report every fault.

    POLICY is named as for generate --policy. It may also be a daily policy or a market trader. The exit status is 2 if
    a fault is found.
    """
    kinds: tuple[Any, ...] = api.RunSettings, api.BacktestSettings, api.MarketSettings
    records = [from_flags(kind, flags) for kind in kinds]
    given = [record for record in records if record != type(record)(seed=flags["seed"])]
    if len(given) > 1:
        raise click.UsageError("These flags belong to different studies. Give those of one.")
    job: dict[str, Any] = {"settings": (given or records)[0], "backend": from_flags(api.BackendSettings, flags)}
    with redirect_stdout(sys.stderr):  # What a policy prints is not part of the result.
        found = api.check(policy, args=parse_arguments(pairs), study=flags["study"], **job)
    say_result(found, as_json)
    if not found.passed:
        sys.exit(2)


@click.command("import")
@click.argument("log", type=PATH)
@click.option("--data", required=True, help="The prices: minute, hourly or daily bars, or AI-Trader's own files.")
@options.out
@click.option(
    "--episode",
    type=click.Choice(EPISODES),
    help="The period within which timing is judged.  [default: day, or week without times of day]",
)
@click.option("--horizon", type=int, help="Minutes between steps.  [default: every bar]")
@click.option("--keep-jumps", is_flag=True, help="Treat overnight moves that are as large as a split as real.")
@click.option(
    "--cash", type=float, help="The account's value at the start.  [default: the log's, or the most it ever held]"
)
@click.option("--index", help="The symbol in the prices that stands for the market.  [default: the mean of them all]")
@options.settings(api.LogSettings, only=("agent",))
@options.settings(api.LogSettings, without=("agent",), prefix="log")
@options.settings(api.BarSettings, without=("min_coverage",))
def import_log(log: Path, data: str, out: Path, **flags: Any) -> None:
    """Join a log of positions or trades to prices, as a run that can be scored.

    LOG is a table, AI-Trader's position.jsonl, or TradingAgents' results folder.
    """
    how = {name: flags[name] for name in ("episode", "horizon", "keep_jumps", "cash", "index")}
    settings, bars = (
        from_flags(api.LogSettings, {**flags, "log_agent": flags["agent"]}, "log_"),
        from_flags(api.BarSettings, flags),
    )
    api.import_log(log, data, out, **how, settings=settings, bars=bars)
    suggest_next("score {}", out)
