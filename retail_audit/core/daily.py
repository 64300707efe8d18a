"""Daily bars and documents, and what a policy sees of them in a backtest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.policy import Decision, Observation

_DECIMALS = 8  # Hides the last-digit differences between one price level and another.


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    """A published text.

    Attributes:
        kind: "news", or what its file calls it, such as "10-K", "10-Q" or "macro".
        text: Its title and its body.
        published: Its date, or its date and time on the exchange's clock.
        market_wide: Whether it names no stock, and so reaches every one.
        step: The first decision that could read it, which is `obs.step` if it is new. Those of 0 and below
            count back through the closes of the history.
    """

    kind: str
    text: str
    published: str
    market_wide: bool = False
    step: int = 0


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class DailyObservation(Observation):
    """All that a policy may know at one close. Its order is filled at the next open.

    Each array is a read-only copy, with a bar for every day from the start of the training history to today.
    `prices` are the closes, adjusted for the splits and dividends so far. `horizon` is 1, and `steps` is what the
    window schedules, whether or not the stock lasts that long.
    `position` is the last valid target, and `account` is on a scale that starts at 100.

    Attributes:
        opens: Adjusted, as are `highs` and `lows`.
        volumes: Scaled so that the first known is a million, or 1 in a blind run. NaN where unknown.
        dates: As datetime64[D]. None in a blind run.
        symbol: None in a blind run.
        documents: All published since the history began, oldest first. A blind run has none.
        shorts: Whether the run allows a target below 0.
        fractions: Whether it allows part of a position.
        scaled: Whether prices start at 100, as they do in a blind run, and wherever the close as traded is unknown.
    """

    opens: Floats
    highs: Floats
    lows: Floats
    volumes: Floats
    dates: Array | None = None
    symbol: str | None = None
    documents: tuple[Document, ...] = ()
    shorts: bool = False
    fractions: bool = False
    scaled: bool = False


@dataclass(frozen=True, slots=True)
class ForecastDecision(Decision):
    """A built-in policy's decision, with its own forecast of the next close: "up" or "down"."""

    direction: str | None = None


def allowed_positions(shorts: bool, fractions: bool) -> list[float]:
    """The positions that a model chooses among, highest first. Fractions go in tenths."""
    tenths = range(10, -11 if shorts else -1, -1 if fractions else -10)
    return [tenth / 10 if tenth % 10 else tenth // 10 for tenth in tenths]


@dataclass(frozen=True, eq=False)
class DailyBars:
    """One stock's daily bars, in order of date and with none repeated.

    Prices are adjusted, finite and positive. An unknown volume is NaN.
    """

    dates: Array  # datetime64[D]
    opens: Floats
    highs: Floats
    lows: Floats
    closes: Floats
    volumes: Floats

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __add__(self, later: Self) -> Self:
        return type(self)(*(np.concatenate([vars(self)[name], values]) for name, values in vars(later).items()))

    def between(self, first: np.datetime64, last: np.datetime64) -> Self:
        """The bars from one date to another, with both included."""
        return self[self.dates.searchsorted(first) : self.dates.searchsorted(last, side="right")]

    def rebased(self, close: float, volume: float) -> Self:
        """The bars scaled to start at this close, and at this volume on the first day that has any."""
        traded = self.volumes[self.volumes > 0]
        scales = dict.fromkeys(("opens", "highs", "lows", "closes"), close / self.closes[0])
        scales["volumes"] = volume / traded[0] if len(traded) else 1
        return replace(self, **{name: (vars(self)[name] * scale).round(_DECIMALS) for name, scale in scales.items()})
