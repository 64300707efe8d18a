"""What a user chooses for a daily backtest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import (
    check_choice,
    check_date,
    check_number,
    check_switches,
    check_texts,
    check_whole,
)

SELECTORS = ("fixed", "random", "momentum", "low-volatility", "fincon")
_SPAN = re.compile(r"(\d{1,4})\s*(y|years?|m|months?|d|days?)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """The ways in which two backtests of one strategy on the same prices can differ.

    Attributes:
        calendar_bars: Weekends and holidays repeat the bar before them, so an order can fill at an earlier open.
        warm_up_inside: Indicators start from nothing on the window's first day.
        drop_unaffordable: An order that cash no longer covers is dropped whole, not cut to size.
        package_rules: The rules size their orders, and the crosses go short, as in the FINSABER package.
        package_ratios: Sharpe, Sortino and the rest are worked out as in that package.
    """

    calendar_bars: bool = False
    warm_up_inside: bool = False
    drop_unaffordable: bool = False
    package_rules: bool = False
    package_ratios: bool = False


CONVENTIONS = {
    "standard": Conventions(),
    "finsaber": Conventions(
        calendar_bars=True, warm_up_inside=True, drop_unaffordable=True, package_rules=True, package_ratios=True
    ),
}
LEAK_WARNING = (
    "The finsaber conventions leak the future: an order placed after Friday's close fills at Friday's open. "
    "They also understate volatility. Use them only to reproduce that paper."
)


@dataclass(frozen=True, kw_only=True)
class BacktestSettings:
    """The stocks, the dates and the terms of trade. A span is written as "2y", "6m" or "90d".

    Attributes:
        symbols: The stocks to trade, or those that a selector may choose from. A list, or text with commas.
        selector: How each window's stocks are chosen. None is "fixed" with `symbols`, and otherwise "random".
        top: How many stocks a selector takes.
        start: The first day. None leaves a full `history` before it.
        end: The last day, which is included. None is the last in the data.
        window: The span of each rolling window. None makes one window of the whole period.
        step: The span from one window's start to the next. None is `window`.
        history: The span before each window on which indicators warm up and models train.
        conventions: "standard", or "finsaber" to reproduce that paper.
        cash: What each stock's account starts each window with.
        fee_per_share: The commission.
        min_fee: The least that an order pays.
        max_fee: The most that it pays, as a fraction of its value.
        slippage_bps: How much worse than the open each fill is.
        haircut: The fraction of its last close that a stock loses when its prices stop.
        risk_free: The yearly rate that ratios and CAPM subtract. Cash earns nothing.
        shorts: Allow a policy to go short.
        fractions: Allow it to hold part of a position.
        blind: Hide the symbol, the dates, the price level and all documents.
        index: The symbol that stands for the market. None takes a well-known one, or else the stocks' average.
        keep_jumps: Take moves that look like unadjusted splits as real.
        seed: Fixes every random choice.
    """

    symbols: str | Sequence[str] | None = None
    selector: str | None = None
    top: int = 5
    start: str | date | None = None
    end: str | date | None = None
    window: str | None = None
    step: str | None = None
    history: str = "3y"
    conventions: str = "standard"
    cash: float = 100_000.0
    fee_per_share: float = 0.0049
    min_fee: float = 0.99
    max_fee: float = 0.01
    slippage_bps: float = 0.0
    haircut: float = 0.0
    risk_free: float = 0.03
    shorts: bool = False
    fractions: bool = False
    blind: bool = False
    index: str | None = None
    keep_jumps: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_stocks()
        self._check_dates()
        check_choice(self, "conventions", tuple(CONVENTIONS))
        check_number(self, "cash", 1, 1e12)
        check_number(self, "fee_per_share", 0)
        check_number(self, "min_fee", 0)
        check_number(self, "max_fee", 0, 1)
        check_number(self, "slippage_bps", 0, 5_000)
        check_number(self, "haircut", 0, 1)
        check_number(self, "risk_free", -0.1, 0.5)
        check_switches(self, "shorts", "fractions", "blind", "keep_jumps")
        check_texts(self, "index")
        check_whole(self, "seed", 0)

    def _check_stocks(self) -> None:
        if (given := self.symbols) is not None:
            names = given.split(",") if isinstance(given, str) else given
            if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
                raise InputError(f"symbols is {given!r}. Give names as text, such as AAPL,MSFT.")
            if not (symbols := tuple(dict.fromkeys(name.strip() for name in names if name.strip()))):
                raise InputError("symbols is empty. Give names such as AAPL,MSFT, or leave it out.")
            object.__setattr__(self, "symbols", symbols)
        if self.selector is None:
            object.__setattr__(self, "selector", "fixed" if self.symbols else "random")
        check_choice(self, "selector", SELECTORS)
        check_whole(self, "top", 1)
        if self.selector == "fixed" and not self.symbols:
            raise InputError("The fixed selector needs --symbols, as in --symbols AAPL,MSFT.")
        if self.selector == "fixed" and self.top != BacktestSettings.top:
            raise InputError("--top is how many stocks a selector takes. Add a --selector, or leave it out.")

    def _check_dates(self) -> None:
        check_date(self, "start")
        check_date(self, "end")
        if self.start and self.end and str(self.start) >= str(self.end):
            raise InputError(f"--start is {self.start} and --end is {self.end}. Give a start before the end.")
        for name in ("window", "step", "history"):
            if (value := getattr(self, name)) is not None or name == "history":
                found = _SPAN.fullmatch(str(value).strip())
                if not found or not (int(found[1]) or name == "history"):
                    raise InputError(f"{name} is {value!r}. Give years, months or days, as 2y, 6m or 90d.")
                object.__setattr__(self, name, f"{int(found[1])}{found[2][0].lower()}")
        if self.step and not self.window:
            raise InputError("--step is the span between rolling windows, so it needs --window.")
