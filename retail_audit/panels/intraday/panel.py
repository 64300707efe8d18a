"""A panel: anonymised stock-days on one minute grid."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

import numpy as np

from retail_audit.core.arrays import Array, Floats, Ints, keeps_all
from retail_audit.core.errors import InputError
from retail_audit.core.seeds import derive_seed
from retail_audit.core.text import count

# Prices that cannot change, under the digests of their panel's keys and of the whole panel.
_sealed: WeakValueDictionary[tuple[str, str], Floats] = WeakValueDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    """Stock-days sorted by date and symbol, which are kept for scoring and never shown to a policy.

    Attributes:
        dates: Each stock-day's date.
        symbols: Each stock-day's symbol.
        prices: The close of each bar, as (stock-days, bars), scaled so that the first is 100.
        bar_minutes: The length of a bar.
        session_minutes: The trading minutes in a full session.
        dropped: How many stock-days were left out, by reason.
        notes: What was inferred, ignored or filled in on the way.
        warnings: Signs that the bars were misread. A score repeats them.
        draws: In a run's sample, the place at which each stock-day was drawn.
        was_saved: It was read from a saved panel, so its notes were given when that was built.
    """

    dates: Array
    symbols: Array
    prices: Floats
    bar_minutes: int
    session_minutes: int
    dropped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    draws: Ints | None = None
    was_saved: bool = False

    def __len__(self) -> int:
        return len(self.dates)

    def __str__(self) -> str:
        dates = np.unique(self.dates)
        lines = [
            f"Kept {count(len(self), 'stock-day')}: {count(len(set(self.symbols)), 'symbol')} on "
            f"{count(len(dates), 'date')}, {dates[0]} to {dates[-1]}, {self.session_minutes} minutes each."
        ]
        lines += [f"Dropped {count(number, 'stock-day')}: {reason}." for reason, number in self.dropped.items()]
        return "\n".join([*lines, *self.notes, *(f"Warning: {warning}" for warning in self.warnings)])


def take(panel: Panel, rows: Array) -> Panel:
    """Some rows, by mask or by number. Taking all of them copies nothing."""
    if keeps_all(rows, len(panel)):
        return panel
    draws = None if panel.draws is None else panel.draws[rows]
    return replace(panel, draws=draws, dates=panel.dates[rows], symbols=panel.symbols[rows], prices=panel.prices[rows])


def steps_in(panel: Panel, horizon: int) -> int:
    """The number of decisions in a day."""
    if horizon % panel.bar_minutes:
        raise InputError(
            f"The bars are {panel.bar_minutes} minutes long, which does not divide a horizon of {horizon}. "
            f"Use --horizon {panel.bar_minutes} or a multiple of it."
        )
    steps = panel.session_minutes // horizon - 1
    if steps < 2:
        raise InputError(
            f"A horizon of {horizon} leaves fewer than two decisions in {panel.session_minutes} minutes. "
            f"Use --horizon {panel.session_minutes // 3} or less."
        )
    return steps


def minute_prices(panel: Panel, rows: int | slice | Array = slice(None)) -> Floats:
    """A price for every minute. A coarser bar's close stands until the next, and the first also stands for minute 1."""
    if panel.bar_minutes == 1:
        return panel.prices[rows]
    minutes = np.arange(1, panel.prices.shape[1] * panel.bar_minutes + 1)
    return panel.prices[rows][..., np.maximum(minutes // panel.bar_minutes - 1, 0)]


def labels(panel: Panel, horizon: int) -> Floats:
    """The simple return that follows each decision, as (stock-days, steps)."""
    return returns_between(panel.prices[:, closing_bars(panel, horizon)])


def closing_bars(panel: Panel, horizon: int) -> slice:
    """The bar at which each decision is made, and the one at which the last label ends."""
    steps, bars = steps_in(panel, horizon), horizon // panel.bar_minutes
    return slice(bars - 1, (steps + 1) * bars, bars)


def returns_between(closes: Floats) -> Floats:
    return closes[:, 1:] / closes[:, :-1] - 1


def _spread_over_dates(panel: Panel, seed: int) -> Ints:
    """A seeded order of the rows in which every date has a turn before any has another.

    The dates go in a new order each round, so that a row's place says nothing of which others share its date.
    """
    lots = np.random.default_rng(derive_seed(seed, "sample")).random(len(panel))
    _, date_index, sizes = np.unique(panel.dates, return_inverse=True, return_counts=True)
    turn = np.empty(len(panel), dtype=np.int64)
    turn[np.lexsort((lots, date_index))] = np.arange(len(panel)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.lexsort((np.random.default_rng(derive_seed(seed, "dates")).random(len(panel)), turn))


def sample(panel: Panel, stock_days: int, seed: int) -> Panel:
    """A seeded sample. With the same seed, a larger one contains every smaller one."""
    draws = np.empty(len(panel), dtype=np.int64)
    draws[_spread_over_dates(panel, seed)] = np.arange(len(panel))
    return take(replace(panel, draws=draws), draws < stock_days)


def panel_hash(panel: Panel, prices: Iterable[Floats] | None = None) -> str:
    """A digest of the stock-days themselves, wherever they were read from.

    Blocks of rows may be given as `prices`, in place of the panel's own.
    """
    digest = _keys_digest(panel)
    for (keys, whole), sealed in list(_sealed.items()):
        if prices is None and sealed is panel.prices and keys == digest.hexdigest():
            return whole
    for block in [panel.prices] if prices is None else prices:
        digest.update(np.ascontiguousarray(block, dtype="<f8").data)
    return digest.hexdigest()


def seal(panel: Panel, digest: str) -> Panel:
    """The panel with read-only prices, so that its `digest` need not be computed again. Nobody else may hold them."""
    prices = np.asarray(panel.prices.data.toreadonly())
    _sealed[_keys_digest(panel).hexdigest(), digest] = prices
    return replace(panel, prices=prices)


def _keys_digest(panel: Panel) -> "hashlib._Hash":
    dates, date_index = np.unique(panel.dates, return_inverse=True)
    spelled = dates.astype(str).astype(object)[date_index]
    keys = [spelled.tolist(), panel.symbols.tolist(), panel.bar_minutes, panel.session_minutes]
    return hashlib.sha256(json.dumps(keys).encode())
