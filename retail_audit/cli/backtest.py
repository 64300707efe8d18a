"""The `retail-audit backtest` command."""

import shlex
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import data_options, options
from retail_audit.cli.console import note
from retail_audit.cli.flags import group
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.backtest import CONVENTIONS, SELECTORS
from retail_audit.core.settings.fields import from_flags

_SETTINGS: dict[str, tuple[Any, str]] = {
    "symbols": (str, "The stocks, as AAPL,MSFT. With a --selector, those that it may choose from."),
    "selector": (SELECTORS, "How each window's stocks are chosen.  [default: fixed with --symbols, else random]"),
    "top": (int, "How many stocks a selector takes."),
    "start": (str, "The first day, as 2004-01-01.  [default: after a full history]"),
    "end": (str, "The last day, which is included.  [default: the data's]"),
    "window": (str, "The span of each rolling window, as 2y, 6m or 90d.  [default: the whole period]"),
    "step": (str, "The span from one window's start to the next.  [default: --window]"),
    "history": (str, "The span before each window for warming up and training."),
    "conventions": (tuple(CONVENTIONS), "finsaber reproduces that paper, and leaks the future."),
    "cash": (float, "What each stock's account starts each window with."),
    "fee-per-share": (float, "The commission."),
    "min-fee": (float, "The least that an order pays."),
    "max-fee": (float, "The most, as a fraction of its value."),
    "slippage-bps": (float, "How much worse than the open each fill is."),
    "haircut": (float, "The fraction of its last close that a delisted stock loses."),
    "risk-free": (float, "The yearly rate, as a fraction."),
    "shorts": (bool, "Allow a policy to go short."),
    "fractions": (bool, "Allow a policy to hold part of a position."),
    "blind": (bool, "Hide the symbol, the dates, the price level and all documents."),
    "index": (str, "The symbol that stands for the market.  [default: ^GSPC or SPY, else the stocks' average]"),
    "keep-jumps": (bool, "Take moves that look like unadjusted splits as real."),
    "seed": (int, "Fixes every random choice."),
}
_MODEL_FLAGS = ("input", "reply", "max-tokens", "temperature", "revision", "dtype", "options")


@click.command()
@click.option(
    "--data",
    multiple=True,
    help="A file, folder or glob of daily bars, yahoo:AAPL,MSFT or sim:years=12,stocks=40. May be repeated.  "
    "[default: the simulated market]",
)
@data_options.point_in_time
@click.option(
    "--policy",
    multiple=True,
    help="buy-and-hold, sma-cross, wma-cross, atr-band, bollinger, trend-following, turn-of-month, or rules for all "
    "seven; arima or xgboost; a2c, ppo, sac or td3; llm or llm-cot; finhear, finmem or finagent; recent-momentum or "
    "mean-reversion; or your own, as for generate. May be repeated.  "
    "[default: rules, or llm with a --model]",
)
@click.option("--model", help="hf:NAME_OR_FOLDER, vllm:NAME, openai:NAME, anthropic:NAME, or file.py:function.")
@options.args
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The run's folder.")
@group(api.BacktestSettings, _SETTINGS)
@data_options.prices
@group(api.ModelSettings, {flag: options.MODEL_FLAGS[flag] for flag in _MODEL_FLAGS})
@options.backend
@options.cluster
@click.option("--accept-code-change", is_flag=True, help="Resume although a policy's file was edited.")
def backtest(data: tuple[str, ...], policy: tuple[str, ...], model: str | None, out: Path, **flags: Any) -> None:
    """Take policies through years of daily bars. Repeat the command to resume."""
    api.run_backtest(
        data or None,
        out,
        policy=policy or None,
        model=options.collect_model(model, flags),
        args=parse_arguments(flags["pairs"]),
        settings=from_flags(api.BacktestSettings, flags),
        bars=from_flags(api.BarSettings, flags),
        backend=from_flags(api.BackendSettings, flags),
        progress=True,
        **{name: flags[name] for name in ("members", "documents", "cluster", "accept_code_change")},
    )
    note(f"Done. Next: retail-audit score {shlex.quote(str(out))} --report report.html")
