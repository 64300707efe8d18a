"""One view of a daily or an intraday observation, so that an agent is written once for both."""

import textwrap
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.daily import DailyObservation, Document
from retail_audit.core.policy import Observation
from retail_audit.core.text import count, encodable

PASSAGE_CHARS = 600


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene:
    """An observation as bars, which the templates know as `scene`.

    A bar is a day, or the minutes between two intraday decisions. The last one belongs to `step`.
    The first intraday bar is the day's first price alone, so that the first decision has a move to read.
    """

    opens: Floats
    highs: Floats
    lows: Floats
    closes: Floats
    step: int
    position: float
    seed: int
    unit: str
    daily: bool = False
    dates: Array | None = None
    symbol: str | None = None
    documents: tuple[Document, ...] = ()
    shorts: bool = False
    fractions: bool = False

    @classmethod
    def of(cls, obs: Observation) -> Self:
        common = {name: getattr(obs, name) for name in ("step", "position", "seed")}
        if isinstance(obs, DailyObservation):
            names = ("opens", "highs", "lows", "dates", "symbol", "documents", "shorts", "fractions")
            daily = {name: getattr(obs, name) for name in names}
            return cls(closes=obs.prices, unit="day", daily=True, **common, **daily)
        minutes, first = obs.prices.reshape(-1, obs.horizon), obs.prices[:1]
        closes = np.concatenate([first, minutes[:, -1]])
        opens = np.concatenate([first, closes[:-1]])
        highs = np.maximum(opens, np.concatenate([first, minutes.max(axis=1)]))
        lows = np.minimum(opens, np.concatenate([first, minutes.min(axis=1)]))
        return cls(opens=opens, highs=highs, lows=lows, closes=closes, unit=f"{obs.horizon}-minute interval", **common)

    @property
    def date(self) -> str | None:
        return None if self.dates is None else str(self.dates[-1])

    def back(self, bars: int) -> Self:
        """The scene as it stood so many bars ago."""
        end, step = len(self.closes) - bars, self.step - bars
        return replace(
            self,
            opens=self.opens[:end],
            highs=self.highs[:end],
            lows=self.lows[:end],
            closes=self.closes[:end],
            dates=None if self.dates is None else self.dates[:end],
            documents=tuple(document for document in self.documents if document.step <= step),
            step=step,
        )

    def change(self, bars: int) -> float | None:
        """The return over the last bars, or None if there are too few."""
        return float(self.closes[-1] / self.closes[-1 - bars] - 1) if bars < len(self.closes) else None

    def moves(self, bars: int) -> list[float]:
        """The return of each of the last bars, as far as there are any, oldest first."""
        closes = self.closes[-1 - bars :]
        return (closes[1:] / closes[:-1] - 1).tolist()

    def published(self, first_step: int, last_step: int) -> list[Document]:
        return [document for document in self.documents if first_step <= document.step <= last_step]

    def target(self, side: int, size: float = 1.0) -> float:
        """The nearest position that the run allows: flat for a short, and the whole for a part."""
        if side < 0 and not self.shorts:
            return 0
        return side * size if self.fractions and side else side

    def order(self, action: str) -> float:
        """The position after "buy", "sell" or "hold"."""
        return self.position if action == "hold" else self.target(1 if action == "buy" else -1)


def plain(text: str) -> str:
    """The text on one line, and fit for a prompt."""
    return " ".join(encodable(text).split())


def passages(text: str, chars: int = PASSAGE_CHARS) -> list[str]:
    return textwrap.wrap(plain(text), chars, break_on_hyphens=False)


def excerpts(documents: list[Document], most: int, now: int | None = None) -> list[str]:
    """The opening of each of the latest documents. Filings, news and market-wide ones take turns for the room.

    Given the step that it is `now`, each says how old it is.
    """
    taken, turns = Counter[int](), {}
    for at in reversed(range(len(documents))):
        group = 2 if documents[at].market_wide else int(documents[at].kind == "news")
        turns[at] = taken[group], group
        taken[group] += 1
    lines = []
    for document in (documents[at] for at in sorted(sorted(turns, key=turns.__getitem__)[:most])):
        text = plain(document.text[: 4 * PASSAGE_CHARS])
        cut = text if len(text) <= PASSAGE_CHARS else text[:PASSAGE_CHARS] + " [...]"
        age = "" if now is None else f"{count(now - document.step, 'day')} ago: "
        lines.append(age + labelled(document, cut))
    return lines


def labelled(document: Document, text: str) -> str:
    labels = ["market-wide"] if document.market_wide else []
    if document.kind != "news":
        labels.append(plain(document.kind))
    label = ", ".join(labels)
    return f"({label}) {text}" if label else text
