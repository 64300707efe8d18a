"""The backtest's account: it trades one stock, deciding on a close and filling at the next open."""

import math
from typing import NamedTuple

import numpy as np

from retail_audit.core.arrays import BPS, Array, Floats, divide
from retail_audit.core.daily import DailyBars
from retail_audit.core.settings.backtest import BacktestSettings, Conventions


class Fill(NamedTuple):
    """One trade, in adjusted shares and prices. `day` is the bar's place in the window. A sale is negative."""

    day: int
    shares: float
    price: float
    fee: float


class StockAccount:
    """Cash and a position in one stock, with no borrowing.

    The position is kept in adjusted shares. Orders are for whole shares of the day, each of which is that day's
    `lots` adjusted ones, and fees are counted on those. Without `lots`, the two kinds of share are the same. Where the
    lots are only assumed, `whole_shares` is off, so that a made-up price rounds no order.

    A short takes its value out of cash, and is then worth that plus its profit.
    An order is a target, as a share of the account's value. Repeating the target trades nothing.
    The FINSABER package's rules have other kinds of `sizing`: "cash" takes the share of the cash held before the
    order, "top-up" spends what cash is left, and "rebalance" trades the whole shares that the target is off by.

    Attributes:
        target: The target in force, which is 0 while nothing is held.
        ruined_on: The day on whose close a short had lost everything. The account is worth 0 from then on.
        capped: The fills whose fee was cut to the highest allowed.
    """

    def __init__(
        self,
        bars: DailyBars,
        settings: BacktestSettings,
        conventions: Conventions,
        sizing: str = "target",
        lots: Floats | None = None,
        whole_shares: bool = True,
    ) -> None:
        self.cash, self.shares, self.target = settings.cash, 0.0, 0.0
        self.fills: list[Fill] = []
        self.ruined_on: int | None = None
        self.capped = 0
        self._bars = bars
        self._opens, self._closes = bars.opens.tolist(), bars.closes.tolist()
        self._lots = [1.0] * len(bars) if lots is None else lots.tolist()
        self._whole_shares = whole_shares
        self._terms = settings
        self._drops = conventions.drop_unaffordable
        self._sizing = sizing
        self._stake = 0.0  # What the open short was sold for.
        self._bases = [settings.cash]  # The account's value, less shares times price, after each fill.

    def value(self, day: int) -> float:
        """The account's value at the close of a day that no fill follows yet."""
        return 0.0 if self.ruined_on is not None else self._bases[-1] + self.shares * self._closes[day]

    def act(self, day: int, target: float | None) -> None:
        """Take the order made at one close, if there is one, and move on to the next close."""
        repeats = target == self.target and (self._sizing in ("target", "cash") or not target)
        if target is not None and not repeats and self.ruined_on is None:
            self._move_to(self._size(day, target), day + 1, target)
        if self.shares < 0 or self.cash < 0:
            self._check_solvent(day + 1)

    def delist(self) -> None:
        """Close out at the last close. A short is not paid the haircut, which stands for what a holder may lose."""
        if self.shares and self.ruined_on is None:
            price = self._closes[-1] * (1 - self._terms.haircut if self.shares > 0 else 1)
            self._fill(len(self._closes) - 1, -self.shares, price)
            self._check_solvent(len(self._closes) - 1)

    def equity(self) -> Floats:
        """The account's value at every close."""
        done, positions = self._positions()
        values = np.array(self._bases)[done] + positions
        if self.ruined_on is not None:
            values[self.ruined_on :] = 0
        return values

    def invested(self) -> Floats:
        """The share of the account's value that is in the stock at every close. A short's is negative."""
        return divide(self._positions()[1], self.equity(), fill=0)

    def _positions(self) -> tuple[Array, Floats]:
        """At every close, the number of fills so far, and the position's value."""
        done = np.searchsorted([fill.day for fill in self.fills], np.arange(len(self._closes)), side="right")
        return done, np.cumsum([0, *(fill.shares for fill in self.fills)])[done] * self._bars.closes

    def _check_solvent(self, day: int) -> None:
        if self.ruined_on is None and self.value(day) <= 0:
            self.ruined_on, self.target = day, 0.0

    def _size(self, day: int, target: float) -> float:
        """The position wanted at a close, in shares of the next day."""
        means = self.cash if self._sizing == "cash" else self.value(day)
        close, held = self._quoted(day + 1, self._closes[day]), self._held(day + 1)
        if target and self._sizing == "top-up":
            return held + self._affordable(self.cash, close)
        if target and self._sizing == "rebalance":
            return held + math.trunc(target * means / close - held)
        size = self._affordable(means, close) if abs(target) == 1 else self._rounded_down(abs(target) * means / close)
        return size if target > 0 else -size

    def _move_to(self, wanted: float, day: int, target: float) -> None:
        if self.shares and self.shares * wanted <= 0:
            self._fill(day, -self.shares, self._price(day, -self.shares))
        more = wanted - self._held(day)
        price = self._price(day, more)
        if more * wanted > 0 and (most := self._affordable(self.cash, self._quoted(day, price))) < abs(more):
            more = 0 if self._drops else math.copysign(most, more)
        if more:
            self._fill(day, more * self._lots[day], price)
        self.target = target if self.shares else 0.0

    def _held(self, day: int) -> float:
        """The position in that day's shares. Reinvested dividends leave a fraction, which waits for the last sale."""
        held = self.shares / self._lots[day]
        return round(held) if self._whole_shares else held

    def _rounded_down(self, shares: float) -> float:
        return math.floor(shares) if self._whole_shares else shares

    def _quoted(self, day: int, price: float) -> float:
        """An adjusted price as that of one of the day's shares, without the last digits that the adjustment left."""
        return price if self._lots[day] == 1 else float(f"{price * self._lots[day]:.11g}")

    def _price(self, day: int, shares: float) -> float:
        return self._opens[day] * (1 + math.copysign(self._terms.slippage_bps / BPS, shares))

    def _fill(self, day: int, shares: float, price: float) -> None:
        fee, value = self._fee(abs(shares) / self._lots[day], price * self._lots[day]), abs(shares) * price
        self.capped += self._terms.fee_bps is None and fee > 0 and math.isclose(fee, value * self._terms.max_fee)
        if self.shares < 0 < shares:
            released = self._stake * shares / -self.shares
            self._stake -= released
            self.cash += 2 * released - value
        elif shares < 0 and self.shares <= 0:
            self._stake += value
            self.cash -= value
        else:
            self.cash -= shares * price
        self.cash -= fee
        self.shares += shares
        self.fills.append(Fill(day, shares, price, fee))
        self._bases.append(self.cash + 2 * self._stake)

    def _fee(self, shares: float, price: float) -> float:
        terms = self._terms
        if terms.fee_bps is not None:
            return shares * price * terms.fee_bps / BPS
        return min(max(shares * terms.fee_per_share, terms.min_fee), shares * price * terms.max_fee)

    def _affordable(self, cash: float, price: float) -> float:
        """The most shares that `cash` covers, with their fee."""
        terms = self._terms
        if terms.fee_bps is None:
            uncapped = min(cash / (price + terms.fee_per_share), (cash - terms.min_fee) / price)
            most = max(uncapped, cash / (price * (1 + terms.max_fee)))
        else:
            most = cash / (price * (1 + terms.fee_bps / BPS))
        shares = max(self._rounded_down(most), 0)
        if self._whole_shares and shares > 0 and shares * price + self._fee(shares, price) > cash:
            return shares - 1  # Rounding let one too many through.
        return shares
