"""A seeded daily market, with members and documents, in which nothing is predictable unless an effect is planted."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import exchange_calendars
import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.fields import Settings, setting
from retail_audit.panels.bars.exchange import NEW_YORK
from retail_audit.panels.daily.adjustments import jump_dates
from retail_audit.panels.daily.market import DOCUMENT_COLUMNS, DailyMarket
from retail_audit.panels.daily.members import spells_frame
from retail_audit.panels.daily.trading_days import DAY
from retail_audit.panels.intraday.simulate import parse_options

INDEX = "^SIM"
_LAST_YEAR, _MOST_YEARS, _YEAR = 2023, 50, 252
_MOST_BARS = 20_000_000
_ONE_IN = 7  # Unless told, one stock in seven is delisted, and one in seven is listed late.
_OVERNIGHT = 0.2  # The share of a day's variance.
_LARGEST_MOVE = 0.25  # Of a night or a session, so that none looks like a split.

_NEWS_CHANCE = 0.1  # For each stock and day.
_MACRO_EVERY, _QUARTER = 21, 63  # Trading days.
_FILINGS = ("Sales rose and costs held steady.", "Sales fell and costs rose.", "Sales and costs changed little.")
_TEXTS = {
    "news": (
        "The company wins a large order.",
        "The company opens a second factory.",
        "An analyst raises her estimate of the company's profit.",
        "An analyst cuts his estimate of the company's profit.",
        "The company recalls a product.",
        "The company loses a customer to a rival.",
        "The company names a new head of finance.",
        "The company moves its head office.",
    ),
    "10-Q": _FILINGS,
    "10-K": _FILINGS,
    "macro": (
        "The central bank holds its rate.",
        "The central bank raises its rate.",
        "The central bank cuts its rate.",
        "Consumer prices rise faster than expected.",
        "Consumer prices rise more slowly than expected.",
    ),
}
_TITLES = {"news": "news", "10-Q": "quarterly report", "10-K": "annual report", "macro": "economic news"}


@dataclass(frozen=True, kw_only=True)
class SimulatedDailyMarket(Settings):
    """The options of `sim:`."""

    years: int = setting(12, min=1)
    dates: int | None = setting(None, min=2)
    stocks: int = setting(40, min=1, max=10_000)
    seed: int = 0
    drift: float = setting(0.08, min=-0.5, max=0.5)
    delistings: int = 0
    listings: int = 0
    momentum: float = setting(0.0, max=0.9)
    reversal: float = setting(0.0, max=0.9)

    def __post_init__(self) -> None:
        super().__post_init__()
        length = self.dates or self.years * 250
        if self.momentum and self.reversal:
            raise InputError("sim: momentum and reversal would cancel. Plant one of them.")
        if length > _MOST_YEARS * 250:
            raise InputError(f"sim: reaches back {_MOST_YEARS} years at most, or 12,500 dates. Ask for fewer.")
        if length * self.stocks > _MOST_BARS:
            raise InputError(f"sim: asks for over {_MOST_BARS:,} bars. Lower years or stocks.")
        if max(self.delistings, self.listings) >= self.stocks:
            raise InputError(f"sim: has {self.stocks} stocks. Give fewer delistings and listings than that.")


def parse_market(spec: str) -> SimulatedDailyMarket:
    given = parse_options(spec, SimulatedDailyMarket)
    if "years" in given and "dates" in given:
        raise InputError(f"{spec} sets both years and dates. Keep one.")
    some = given.get("stocks", SimulatedDailyMarket.stocks) // _ONE_IN
    return SimulatedDailyMarket(**{"delistings": some, "listings": some, **given})


def simulate(options: SimulatedDailyMarket) -> DailyMarket:
    sessions = _sessions(options.dates // 245 + 2 if options.dates else options.years + 1)
    first = len(sessions) - options.dates if options.dates else sessions.searchsorted(_new_year(options.years))
    days = sessions[first:].copy()
    factor = _shocks(_random(options, "market"), len(days), 0.16)
    lives = _lives(options, len(days))
    bars = {symbol: _stock(options, symbol, days, factor)[life] for symbol, life in lives.items()}
    planted = "momentum" if options.momentum else "reversal" if options.reversal else None
    note = f" with planted {planted}." if planted else ": no return can be predicted from earlier prices or documents."
    return DailyMarket(
        bars={**bars, INDEX: _bars(_random(options, INDEX), days, factor, options)},
        days=days,
        covers=np.array([sessions[first - 1] + DAY, _new_year(0)]),
        members=_members(options, days, lives),
        documents=_documents(bars, days, options.seed),
        closes={symbol: one.closes for symbol, one in bars.items()},
        traded_from=dict.fromkeys(bars, days[0]),
        jumps={symbol: jumps for symbol, one in bars.items() if len(jumps := jump_dates(one))},
        simulated=True,
        notes=(f"Simulated market{note}",),
    )


def _new_year(years_back: int) -> np.datetime64:
    return np.datetime64(f"{_LAST_YEAR + 1 - years_back}-01-01")


@lru_cache(maxsize=8)
def _sessions(years: int) -> Array:
    calendar = exchange_calendars.get_calendar(NEW_YORK, start=str(_new_year(years)), end=f"{_LAST_YEAR}-12-31")
    return np.asarray(calendar.sessions.to_numpy().astype("datetime64[D]"))


def _random(options: SimulatedDailyMarket, name: str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(options.seed, "daily market", name))


def _shocks(random: np.random.Generator, length: int, volatility: float) -> Floats:
    """A night's and a session's return for each day, with fat tails, and calm and stormy months."""
    noise = random.standard_t(5, (length, 2)) * np.sqrt(3 / 5)
    weights = 0.97 ** np.arange(120)
    mood = np.convolve(random.standard_normal(length + 119), weights / np.linalg.norm(weights), mode="valid")
    level = np.exp(0.3 * mood - 0.3**2)  # Mean square 1.
    return np.asarray(noise * level[:, None] * np.sqrt([_OVERNIGHT, 1 - _OVERNIGHT]) * volatility / np.sqrt(_YEAR))


def _stock(options: SimulatedDailyMarket, symbol: str, days: Array, factor: Floats) -> DailyBars:
    random = _random(options, symbol)
    beta, volatility = random.uniform(0.6, 1.4), random.uniform(0.12, 0.35)
    return _bars(random, days, beta * factor + _shocks(random, len(days), volatility), options)


def _bars(random: np.random.Generator, days: Array, shocks: Floats, options: SimulatedDailyMarket) -> DailyBars:
    if slope := options.momentum - options.reversal:
        # It is planted in the session, since an order placed at a close misses the night that follows.
        returns = [0.0]
        for shock in shocks.sum(axis=1)[:-1].tolist():
            returns.append(shock + slope * returns[-1])
        shocks = shocks + np.outer(returns, [0, slope])
    # Simple returns, cut off alike on both sides, keep the price a martingale and above zero.
    moves = shocks.clip(-_LARGEST_MOVE, _LARGEST_MOVE) + options.drift / _YEAR / 2
    opens, closes = (random.uniform(20, 200) * np.cumprod(1 + moves)).reshape(-1, 2).T
    reach = np.exp(0.006 * np.abs(random.standard_normal((2, len(days)))))
    prices = opens, np.maximum(opens, closes) * reach[0], np.minimum(opens, closes) / reach[1], closes
    volumes = np.round(random.lognormal(14, 0.4, len(days)))
    # Rounding hides last-digit differences between CPUs, so a run can resume on another machine.
    opens, highs, lows, closes = (np.maximum(np.round(one, 6), 1e-6) for one in prices)
    return DailyBars(days.copy(), opens, highs, lows, closes, volumes)


def _lives(options: SimulatedDailyMarket, length: int) -> dict[str, slice]:
    """The days on which each stock is listed, drawn apart from its prices. The lowest numbers last throughout."""
    random, stocks = _random(options, "lives"), options.stocks
    starts = (length * random.uniform(0.1, 0.5, stocks)).astype(int)
    ends = np.maximum((length * random.uniform(0.3, 0.95, stocks)).astype(int), 1)
    first_delisted = stocks - options.delistings
    first_late = max(first_delisted - options.listings, 1)
    lives = {}
    for stock in range(stocks):
        end = int(ends[stock]) if stock >= first_delisted else length
        start = int(starts[stock]) * end // length if first_late <= stock < first_late + options.listings else 0
        lives[f"SIM{stock + 1:0{max(3, len(str(stocks)))}}"] = slice(start, end)
    return lives


def _members(options: SimulatedDailyMarket, days: Array, lives: dict[str, slice]) -> pd.DataFrame:
    """A stock is a member while it is listed, but that every fifth joins late or leaves early."""
    random, ends = _random(options, "members"), np.append(days, np.datetime64("NaT", "D"))
    spells = np.array([(life.start, life.stop) for life in lives.values()])
    for turn, spell in enumerate(spells[4::5]):
        midway = spell[0] + int((spell[1] - spell[0]) * random.uniform(0.3, 0.7))
        spell[turn % 2] = max(midway, spell[0] + turn % 2)
    return spells_frame(list(lives), days[spells[:, 0]], ends[spells[:, 1]])


def _documents(stocks: Mapping[str, DailyBars], days: Array, seed: int) -> pd.DataFrame:
    """Made-up news and filings. Each has a date and no time, so it is visible from the next session."""
    random = np.random.default_rng(derive_seed(seed, "daily market", "documents"))
    drawn = [("", "macro", days[::_MACRO_EVERY])]
    for symbol, bars in stocks.items():
        filed = bars.dates[random.integers(_QUARTER) :: _QUARTER]
        annual = np.arange(len(filed)) % 4 == 0
        news = bars.dates[random.random(len(bars)) < _NEWS_CHANCE]
        drawn += [(symbol, "news", news), (symbol, "10-K", filed[annual]), (symbol, "10-Q", filed[~annual])]
    rows = [
        (symbol, kind, f"Made-up {_TITLES[kind]}: {_TEXTS[kind][pick]}")
        for symbol, kind, dates in drawn
        for pick in random.integers(len(_TEXTS[kind]), size=len(dates)).tolist()
    ]
    published = np.concatenate([dates for _, _, dates in drawn])
    visible = np.append(days, days[-1] + 1)[days.searchsorted(published, side="right")]
    items = pd.DataFrame(rows, columns=DOCUMENT_COLUMNS[:3])
    items = items.assign(published=published.astype(str), visible=visible.astype("datetime64[s]"))
    return items[published < days[-1]].sort_values("visible", kind="stable", ignore_index=True)
