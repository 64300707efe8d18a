"""What a user chooses for a recall test."""

from collections.abc import Sequence
from dataclasses import dataclass

from retail_audit.core.errors import InputError
from retail_audit.core.settings.backtest import BacktestSettings, parse_symbols
from retail_audit.core.settings.fields import Day, Settings, same_as, setting


@dataclass(frozen=True, kw_only=True)
class RecallSettings(Settings):
    """Which points are drawn, and what is shown of each. A point is one stock on one date."""

    points: int = setting(600, min=50, limit=20_000, help="How many pairs of a stock and a date to ask about.")
    cutoff: Day | None = setting(
        None, help="The last day that the model may know of, as 2023-12-31. Half of the points are drawn on each side."
    )
    horizon_days: int = setting(1, min=1, max=260, help="The trading days over which each outcome is measured.")
    history_days: int = setting(250, min=2, max=5_000, help="The daily bars that are shown, up to each point's own.")
    symbols: str | Sequence[str] | None = setting(
        None,
        parse=parse_symbols,
        help="The stocks to ask about, as AAPL,MSFT.",
        unset="one at random for every 60 points, and at least five",
    )
    start: Day | None = same_as(BacktestSettings, "start")
    end: Day | None = same_as(BacktestSettings, "end")
    shorts: bool = same_as(BacktestSettings, "shorts")
    fractions: bool = same_as(BacktestSettings, "fractions")
    keep_jumps: bool = same_as(BacktestSettings, "keep_jumps")
    seed: int = same_as(BacktestSettings, "seed")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start and self.end and str(self.start) >= str(self.end):
            raise InputError(f"--start is {self.start} and --end is {self.end}. Give a start before the end.")
