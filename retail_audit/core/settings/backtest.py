"""What a user chooses for a daily backtest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import Day, Settings, changed_fields, parse_day, same_as, setting, spelled
from retail_audit.core.settings.intraday import RunSettings

SelectorName = Literal["fixed", "random", "momentum", "low-volatility", "fincon"]
ConventionsName = Literal["standard", "finsaber"]
_MOST_PHASES = 20
_SPAN = re.compile(r"(\d{1,4})\s*(y|years?|m|months?|d|days?)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Conventions(Settings):
    """The ways in which two backtests of one strategy on the same prices can differ.

    Attributes:
        calendar_bars: Weekends and holidays repeat the bar before them, so an order can fill at an earlier open.
        warm_up_inside: Indicators start from nothing on the window's first day.
        drop_unaffordable: An order that cash no longer covers is dropped whole, not cut to size.
        package_rules: The rules size their orders, and the crosses go short, as in the FINSABER package.
        package_ratios: Sharpe, Sortino and the rest are worked out as in that package.
        levels_of_the_day: What a policy sees, and the shares and fees, owe nothing to later splits and dividends.
        rate_on_invested: Ratios and CAPM subtract the risk-free rate only on the share that was invested.
        jumps_both_ways: A window with what may be a split is run too, and a verdict must hold with it and without.
    """

    calendar_bars: bool = False
    warm_up_inside: bool = False
    drop_unaffordable: bool = False
    package_rules: bool = False
    package_ratios: bool = False
    levels_of_the_day: bool = False
    rate_on_invested: bool = False
    jumps_both_ways: bool = False


CONVENTIONS: dict[ConventionsName, Conventions] = {
    "standard": Conventions(levels_of_the_day=True, rate_on_invested=True, jumps_both_ways=True),
    "finsaber": Conventions(
        calendar_bars=True, warm_up_inside=True, drop_unaffordable=True, package_rules=True, package_ratios=True
    ),
}
EARLIER_STANDARD = Conventions()  # Runs that were stored under it keep it.
EARLIER_WARNING = (
    "This run keeps an earlier release's conventions, which can give a wrong verdict: price levels reveal later "
    "splits, fees are charged on adjusted prices, idle cash is charged the risk-free rate, and windows with a crash "
    "may be left out. For a corrected run, repeat its command with another --out."
)
LEAK_WARNING = (
    "The finsaber conventions leak the future: an order placed after Friday's close fills at Friday's open. "
    "They also understate volatility. Use them only to reproduce that paper."
)


def parse_symbols(name: str, given: Any) -> tuple[str, ...]:
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, list | tuple | set) or not all(isinstance(one, str) for one in names):
        raise InputError(f"{name} is {given!r}. Give names as text, such as AAPL,MSFT.")
    if not (symbols := tuple(dict.fromkeys(one.strip() for one in names if one.strip()))):
        raise InputError(f"{name} is empty. Give names such as AAPL,MSFT, or leave it out.")
    return symbols


class Phase(NamedTuple):
    """A named part of the period, with both of its dates included."""

    name: str
    start: str
    end: str

    @classmethod
    def read(cls, text: str) -> Self:
        name, _, dates = (part.strip() for part in text.rpartition("="))
        first, dots, last = dates.partition("..")
        if not (name and dots):
            raise InputError(f"phases has {text!r}. Give a name and two dates, as rally=2023-02-01..2023-05-04.")
        phase = cls(name, *(parse_day(f"A date of the phase {name!r}", day.strip()) for day in (first, last)))
        if phase.start >= phase.end:
            raise InputError(f"The phase {name!r} runs from {phase.start} to {phase.end}. Give a start before the end.")
        return phase


def _phases(name: str, given: Any) -> tuple[str, ...]:
    texts = given.split(",") if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not 0 < len(texts) <= _MOST_PHASES:
        raise InputError(f"{name} is {given!r}. Give from 1 to {_MOST_PHASES}, each as rally=2023-02-01..2023-05-04.")
    phases = [Phase.read(str(text)) for text in texts]
    if len({phase.name for phase in phases}) < len(phases):
        raise InputError(f"{name} is {given!r}. Give each phase a name of its own.")
    return tuple("{}={}..{}".format(*phase) for phase in phases)


def _span(name: str, given: Any) -> str:
    """A span in its short form, as "2y". Only the history may be empty."""
    found = _SPAN.fullmatch(str(given).strip())
    if not found or not (int(found[1]) or name == "history"):
        raise InputError(f"{name} is {given!r}. Give years, months or days, as 2y, 6m or 90d.")
    return f"{int(found[1])}{found[2][0].lower()}"


@dataclass(frozen=True, kw_only=True)
class BacktestSettings(Settings):
    """The stocks, the dates and the terms of trade. `symbols` is a list, or text with commas."""

    symbols: str | Sequence[str] | None = setting(
        None,
        parse=parse_symbols,
        help="The stocks to trade, as AAPL,MSFT. With a selector, those that it chooses from.",
    )
    selector: SelectorName | None = setting(
        None, help="How each window's stocks are chosen.", unset="fixed if symbols are given, otherwise random"
    )
    top: int = setting(5, min=1, help="How many stocks a selector takes.")
    start: Day | None = setting(None, help="The first day, as 2004-01-01.", unset="the first with a full history")
    end: Day | None = setting(None, help="The last day, which is included.", unset="the last in the data")
    window: str | None = setting(
        None, parse=_span, help="The length of each rolling window, as 2y, 6m or 90d.", unset="the whole period"
    )
    step: str | None = setting(
        None, parse=_span, help="The time from one window's start to the next.", unset="the window's length"
    )
    history: str = setting(
        "3y", parse=_span, help="The time before each window on which indicators warm up and models train."
    )
    conventions: ConventionsName = setting(
        "standard", help="The rules for fills and ratios. finsaber reproduces that paper, and leaks the future."
    )
    cash: float = setting(100_000.0, min=1, max=1e12, help="The cash that each stock starts each window with.")
    fee_per_share: float = setting(0.0049, help="The commission on each share traded.")
    min_fee: float = setting(0.99, help="The lowest commission on an order.")
    max_fee: float = setting(0.01, max=1, help="The highest commission on an order, as a fraction of its value.")
    slippage_bps: float = setting(0.0, max=5_000, help="How much worse than the open each fill is, in basis points.")
    haircut: float = setting(0.0, max=1, help="The fraction of its last close that a stock loses when it is delisted.")
    risk_free: float = setting(
        0.03,
        min=-0.1,
        max=0.5,
        help="The yearly risk-free rate, as a fraction. Ratios and CAPM subtract it from what is invested.",
    )
    shorts: bool = setting(False, help="Allow a policy to go short.")
    fractions: bool = setting(False, help="Allow a policy to hold part of a position.")
    blind: bool = setting(False, help="Hide the symbol, the dates, the price level and all documents.")
    index: str | None = setting(
        None, help="The symbol that stands for the market.", unset="^GSPC or SPY, otherwise the stocks' average"
    )
    keep_jumps: bool = setting(False, help="Treat moves that look like unadjusted splits as real.")
    seed: int = setting(0, help="The seed for every random choice.")
    repeat: int = same_as(RunSettings, "repeat")
    as_traded: bool = setting(
        False,
        help="The closes are the prices quoted at the time, unlike Yahoo's. Policies then see those levels, and "
        "shares are counted at them.",
    )
    fee_bps: float | None = setting(
        None, max=5_000, help="A commission in basis points of each order's value, in place of that on each share."
    )
    phases: str | Sequence[str] | None = setting(
        None,
        parse=_phases,
        help="Parts of the period to score apart, as rally=2023-02-01..2023-05-04, with commas between them. "
        "They change no decision, so a finished run takes new ones.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selector is None:
            object.__setattr__(self, "selector", "fixed" if self.symbols else "random")
        if self.selector == "fixed" and not self.symbols:
            raise InputError("The fixed selector needs --symbols, as in --symbols AAPL,MSFT.")
        if self.selector == "fixed" and self.top != BacktestSettings.top:
            raise InputError("--top is how many stocks a selector takes. Add a --selector, or leave it out.")
        if self.start and self.end and str(self.start) >= str(self.end):
            raise InputError(f"--start is {self.start} and --end is {self.end}. Give a start before the end.")
        if self.step and not self.window:
            raise InputError("--step is the span between rolling windows, so it needs --window.")
        per_share = [name for name in changed_fields(self) if name in ("fee_per_share", "min_fee", "max_fee")]
        if self.fee_bps is not None and per_share:
            raise InputError(f"--fee-bps takes the place of --{spelled(per_share[0])}. Give one of them.")
        if self.phases and self.conventions == "finsaber":
            raise InputError("Phases are scored as in FinHEAR's tasks, which need the standard conventions.")
        if self.as_traded and self.conventions == "finsaber":
            raise InputError("The finsaber conventions use adjusted prices throughout. Leave out --as-traded.")
