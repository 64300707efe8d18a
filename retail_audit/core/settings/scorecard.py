"""What a user chooses for a scorecard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.settings.backtest import parse_symbols
from retail_audit.core.settings.fields import Day, Settings, same_as, setting
from retail_audit.core.settings.intraday import RunSettings, ShownState
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.recall import RecallSettings

# In the order in which they run. The probes come after both runs that they may read.
PartName = Literal["intraday", "backtest", "probes", "recall", "market"]
PART_NAMES: tuple[PartName, ...] = get_args(PartName)


def _parts(name: str, given: Any) -> tuple[str, ...]:
    names = [one.strip() for one in given.split(",")] if isinstance(given, str) else given
    if not isinstance(names, list | tuple):
        raise InputError(f"{name} is {given!r}. Give names, as in recall,market.")
    if unknown := [one for one in names if one not in PART_NAMES]:
        raise unknown_name("part", str(unknown[0]), PART_NAMES)
    if set(names) == set(PART_NAMES):
        raise InputError("--skip names every part. Leave one to run.")
    return tuple(names)


@dataclass(frozen=True, kw_only=True)
class ScorecardSettings(Settings):
    """How large each part of a scorecard is, and what the agent is shown."""

    skip: str | Sequence[str] | None = setting(
        None, parse=_parts, help=f"The parts to leave out, with commas between them: {', '.join(PART_NAMES)}."
    )
    seed: int = setting(0, help="The seed for the samples and for every other random choice.")
    stock_days: int = setting(120, min=1, help="How many stock-days (one stock on one day) the intraday audit draws.")
    horizon: int = same_as(RunSettings, "horizon")
    state: ShownState | None = setting(
        None,
        help="What the agent is shown of its own trading in the intraday audit, as for generate.",
        unset="position for a model, and account for your own policy",
    )
    memory: int | None = same_as(RunSettings, "memory")
    decisions: int = setting(100, min=10, limit=10_000, help="How many decisions each probe asks again.")
    points: int = same_as(RecallSettings, "points")
    cutoff: Day | None = same_as(RecallSettings, "cutoff")
    symbols: str | Sequence[str] | None = setting(
        None,
        parse=parse_symbols,
        help="The stocks for the backtest and the recall test, as AAPL,MSFT.",
        unset="drawn at random, three at a time in the backtest",
    )
    quarters: int = setting(8, min=1, max=400, help="How many of the data's last quarters the backtest covers.")
    markets: int | None = setting(
        None, min=1, limit=100_000, help="How many markets are played.", unset="3, or 8 for a long/flat policy"
    )
    traders: int = setting(20, min=4, max=10_000, help="How many traders each market has.")
    rounds: int = same_as(MarketSettings, "rounds")
    note_length: int | None = same_as(MarketSettings, "note_length")
