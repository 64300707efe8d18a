"""The `retail-audit market` command."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import note
from retail_audit.cli.flags import group
from retail_audit.core.arguments import parse_arguments
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.settings.market import MARKET_REPLIES, MarketSettings


class _Numbers(click.ParamType[Any]):
    name = "n,n,..."

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return tuple(map(self._kind, value.split(","))) if isinstance(value, str) else value
        except ValueError:
            what = "whole numbers" if self._kind is int else "numbers"
            self.fail(f"{value!r} is not a list of {what}. Put commas between them, as in 1,2.", param, ctx)


_DESIGN: dict[str, tuple[Any, str]] = {
    "markets": (int, "Repeat the market this often. Intervals need at least two. It may be raised later."),
    "seed": (int, "Fixes the dividends and every random choice."),
    "rounds": (int, "The rounds that count."),
    "practice-rounds": (int, "Rounds before those."),
    "cash": (float, "Each trader's cash at the start."),
    "shares": (int, "Each trader's shares at the start."),
    "interest": (float, "What cash earns in a round."),
    "dividends": (_Numbers(float), "What a share may pay in a round, each equally likely."),
    "redemption": (float, "What a share pays at the end.  [default: mean dividend / interest]"),
    "opening-price": (float, "The price before round 1.  [default: the fundamental value]"),
    "band": (float, "How far an order may be from the last price."),
    "max-orders": (int, "The most bids, and the most asks, from a trader in a round."),
    "round-down": (bool, "Round each price down to a whole number."),
    "horizons": (_Numbers(int), "How many rounds ahead traders forecast."),
    "forecast-caps": (_Numbers(float), "The highest forecast at each horizon, as a multiple of the price."),
    "forecast-tolerance": (float, "How near a forecast must be to earn the reward."),
    "forecast-reward": (float, "What each such forecast pays."),
    "reply": (MARKET_REPLIES, "Hold models to the reply's schema, or only ask for JSON."),
    "note-length": (int, "Allow a model this many characters for each note. Small models need it."),
    "max-tokens": (int, "The limit on each reply.  [default: 1024]"),
    "temperature": (float, "0 is greedy.  [default: 1, where there is one]"),
    **{flag: options.MODEL_FLAGS[flag] for flag in ("revision", "dtype", "options")},
}
_BACKEND = {
    **{flag: rest for flag, rest in options.BACKEND_FLAGS.items() if flag != "allow-failures"},
    "batch-size": (int, "Traders of one type asked at once.  [default: all of a model's]"),
}


@click.command()
@click.option(
    "--traders",
    multiple=True,
    required=True,
    metavar="NAME=COUNT...",
    help="fundamental, zero-intelligence, trend-chaser or noise; hf:NAME, vllm:NAME, openai:NAME or anthropic:NAME; "
    "or file.py:name, module:name, an entry point, cmd:COMMAND or a URL.",
)
@click.argument("more", nargs=-1, metavar="--traders NAME=COUNT...")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The run's folder.")
@group(MarketSettings, _DESIGN)
@options.args
@group(api.BackendSettings, _BACKEND)
@click.option("--accept-code-change", is_flag=True, help="Resume although a trader's file was edited.")
def market(traders: tuple[str, ...], more: tuple[str, ...], out: Path, **flags: Any) -> None:
    """Let agents trade with each other in a call auction. Repeat the command to resume."""
    from retail_audit.market.run.traders import parse_traders

    with redirect_stdout(sys.stderr):
        api.run_market(
            parse_traders([*traders, *more]),
            out,
            settings=from_flags(MarketSettings, flags),
            args=parse_arguments(flags["pairs"]),
            backend=from_flags(api.BackendSettings, flags),
            accept_code_change=flags["accept_code_change"],
            progress=True,
        )
    note(f"Done. Next: retail-audit score {shlex.quote(str(out))}")
