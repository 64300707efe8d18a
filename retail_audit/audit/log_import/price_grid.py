"""A log's prices, indexed by symbol and step, with the market's return."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints, carry_forward, divide
from retail_audit.panels.logs.prices import Quotes

SPLIT_MOVE = 1.4  # A 3-for-2 split or more, give or take that night's move.
_SPLIT_FACTOR = 1.2  # Closes that part from their adjusted ones by this much in a night have split.


@dataclass(frozen=True, eq=False)
class PriceGrid:
    """Every bar, in order of symbol and time. A step is one of the `times` at which any symbol has a close.

    Attributes:
        codes: Each bar's place among the `symbols`.
        steps: Each bar's place among the `times`.
        suspected_splits: The bars that follow a move like a split's, unless the user has said that those are real.
    """

    bars: pd.DataFrame
    symbols: pd.Index
    times: Array
    codes: Ints
    steps: Ints
    suspected_splits: Bools

    @classmethod
    def of(cls, quotes: Quotes, keep_jumps: bool) -> "PriceGrid":
        codes, symbols = pd.factorize(quotes.frame.symbol)
        steps, times = pd.factorize(quotes.frame.time.to_numpy("datetime64[us]"), sort=True)
        return cls(quotes.frame, pd.Index(symbols, dtype="str"), times, codes, steps, quotes.jumps & (not keep_jumps))

    def column(self, name: str) -> Array:
        return np.asarray(self.bars[name].to_numpy())

    @cached_property
    def edges(self) -> Ints:
        """Where each symbol's bars start, and then where the last one's end."""
        return np.searchsorted(self.codes, np.arange(len(self.symbols) + 1))

    @cached_property
    def days(self) -> Array:
        """Each step's trading day."""
        days = np.empty(len(self.times), "datetime64[D]")
        days[self.steps] = self.column("day")
        return days

    def bar_at(self, codes: Ints, times: Array) -> Ints:
        """Each symbol's first bar that closes at or after a time. If it has none, the place after its last."""
        keys = self.codes * (len(self.times) + 1) + self.steps
        return np.searchsorted(keys, codes * (len(self.times) + 1) + np.searchsorted(self.times, times))

    def growth(self, values: Floats) -> Floats:
        """Each bar's value over that of its symbol's bar before, or 1 for its first."""
        growth = np.ones(len(values))
        growth[1:] = values[1:] / values[:-1]
        growth[self.edges[:-1]] = 1
        return growth

    @cached_property
    def returns(self) -> Floats:
        """Each bar's return. That of a suspected split is 0, so that it cannot spoil a beta or the market."""
        return np.where(self.suspected_splits, 0, self.growth(self.column("price")) - 1)

    @cached_property
    def split_ratios(self) -> Floats:
        """The new shares for each old one at each bar, as the closes and their adjusted ones show."""
        jumps = self.growth(self.column("price") / self.column("raw"))
        ratios = np.ones(len(jumps))
        for bar in np.flatnonzero(np.abs(np.log(jumps)) > np.log(_SPLIT_FACTOR)):
            larger = max(jumps[bar], 1 / jumps[bar])
            simple = float(Fraction(larger).limit_denominator(4))
            larger = simple if abs(simple / larger - 1) < 0.01 else larger
            ratios[bar] = larger if jumps[bar] > 1 else 1 / larger
        return ratios

    def market(self, members: Ints) -> Floats:
        """Each step's mean return over those of some symbols that are listed then."""
        size, is_member = len(self.times), np.isin(self.codes, members)
        arrivals, departures = self.steps[self.edges[members]] + 1, self.steps[self.edges[members + 1] - 1] + 1
        listed = np.cumsum(np.bincount(arrivals, minlength=size + 1) - np.bincount(departures, minlength=size + 1))
        return divide(np.bincount(self.steps, self.returns * is_member, size), listed[:size], fill=0)

    def table(self, values: Array, codes: Ints, span: slice, carried: bool = False) -> Floats:
        """Lay some symbols' values out as (steps, symbols). A step without a bar has 0, or the nearest value before."""
        table = np.full((len(codes), span.stop - span.start), np.nan if carried else 0.0)
        for row, code in zip(table, codes, strict=True):
            own = slice(*self.edges[code : code + 2])
            steps, inner = self.steps[own], values[own]
            first, last = np.searchsorted(steps, (span.start, span.stop))
            if carried:
                row[0] = inner[max(first - 1, 0)]
            row[steps[first:last] - span.start] = inner[first:last]
        return (carry_forward(table) if carried else table).T
