"""Names the biases that remain in a run's data and design."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from retail_audit.backtest.run.policies import Contender
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import AS_A_SPLIT, Schedule
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings
from retail_audit.core.text import count
from retail_audit.panels.daily.inputs import named
from retail_audit.panels.daily.market import DailyMarket

_REAL_DAYS = CONVENTIONS["standard"]
_PRICE_INDICES = ("^GSPC", "^SPX")
_FEW_STOPS = 0.01  # Of the stocks, in a year. Some 4% of the S&P 500 leave it in each.
_MANY_MISSING = 0.05
_some = partial(named, most=8, width=20)


def remaining_biases(
    market: DailyMarket, settings: BacktestSettings, schedule: Schedule, sample: Sample, contenders: Sequence[Contender]
) -> list[str]:
    if market.simulated:
        found = ["The market is simulated, so the results show the machinery and say nothing of real stocks."]
    else:
        found = [*_survivorship(market, settings, schedule), *_prices(market, settings, schedule, sample)]
    return [*found, *_knowledge(market, settings, sample, contenders), *_trading(settings, schedule)]


def _survivorship(market: DailyMarket, settings: BacktestSettings, schedule: Schedule) -> Iterator[str]:
    if settings.symbols:
        yield "Selection: the list of stocks was drawn up today, when it is known which of them did well."
    if settings.selector == "fixed":
        return
    if market.members is None:
        yield "Survivorship: there is no membership list, so the selector chose among whatever the data holds."
    elif missing := sum(row["without_prices"] for row in schedule.coverage):
        members, reused = (sum(row[key] for row in schedule.coverage) for key in ("members", "reused_tickers"))
        later = f" In {count(reused, 'case')} the ticker's prices are a later company's." if reused else ""
        yield (
            f"Survivorship: {missing / members:.0%} of the members at a window's start had no prices, and could not "
            f"be chosen. Such stocks are often those that later failed or were bought.{later}"
        )
    last = schedule.windows[-1].end
    stopped = sum(bars.dates[-1] < min(last, market.days[-1]) - 7 for bars in market.bars.values())
    years = (last - schedule.windows[0].start).astype(int) / 365
    if stopped < _FEW_STOPS * years * len(market.bars):
        yield (
            f"Survivorship: the prices of only {stopped} of {count(len(market.bars), 'symbol')} stop by {last}, "
            "so the data seems to hold mostly survivors."
        )


def _prices(market: DailyMarket, settings: BacktestSettings, schedule: Schedule, sample: Sample) -> Iterator[str]:
    traded = {one.symbol for one in schedule.selections}
    if (spells := market.members) is not None:
        stopped = [one for one in schedule.selections if one.delisted]
        ends = {one.symbol: sample.window(one, _REAL_DAYS).dates[-1] + 30 for one in stopped}
        if cut := [s for s, day in ends.items() if ((spells.symbol == s) & ~(spells.end <= day)).any()]:
            yield f"The prices of {_some(cut)} stop while still in the index: a gap in the data, booked as a delisting."
    if raw := traded & market.unadjusted:
        yield f"There is no adjusted close for {_some(raw)}, so dividends and small splits may be missing."
    if traded - raw:
        yield "Adjusted price levels reflect later splits and dividends. Share counts and fees rest on those levels."
    if closes_only := traded & market.no_opens:
        yield f"There are no opens for {_some(closes_only)}, so orders fill at the next close."
    jumped, patchy, young = set(), set(), 0
    for one in schedule.selections:
        dates, days = sample.window(one, _REAL_DAYS).dates, sample.days(one, _REAL_DAYS)
        if one.symbol in market.jumps and np.isin(market.jumps[one.symbol], dates[1:]).any():
            jumped.add(one.symbol)
        if len(dates) < (1 - _MANY_MISSING) * (days <= dates[-1]).sum():
            patchy.add(one.symbol)
        young += bool(market.bars[one.symbol].dates[0] > np.datetime64(one.since) + 7)
    if doubted := {one["symbol"] for one in schedule.skipped if AS_A_SPLIT in one["reason"]}:
        yield (
            f"Windows of {_some(doubted)} are left out for a move that looks like a split. If it was a real crash, "
            "a loser was dropped with hindsight: see --keep-jumps."
        )
    if jumped:
        yield f"Moves as large as a split were taken as real in {_some(jumped)}. Check them."
    if patchy:
        yield f"Over 5% of a window's days have no bar for {_some(patchy)}. Positions stand through such gaps."
    if young:
        yield f"In {count(young, 'stock-window')} the prices begin too late for the full {settings.history} of history."
    if settings.index in _PRICE_INDICES and traded - raw:
        yield f"{settings.index} leaves out dividends and the stocks' prices include them, which flatters CAPM alpha."


def _knowledge(
    market: DailyMarket, settings: BacktestSettings, sample: Sample, contenders: Sequence[Contender]
) -> Iterator[str]:
    readers = [one for one in contenders if one.entry.asks_model or (one.decider and not one.decider.subject.rule)]
    if readers and not settings.blind and not market.simulated:
        yield "Look-ahead: a model, or a policy's author, may remember this period. Compare with a --blind run."
    if any(one.decider for one in readers):
        yield "Plug-ins are shown only the past, but are not sandboxed, and could look up the rest."
    if readers and not settings.blind and market.documents is not None and sample.documents is None:
        yield "None of the documents is about these stocks and dates, so the policies read nothing."


def _trading(settings: BacktestSettings, schedule: Schedule) -> Iterator[str]:
    if (delisted := sum(one.delisted for one in schedule.selections)) and not settings.haircut:
        yield (
            f"Delisting: in {count(delisted, 'stock-window')} the prices stop, and any shares are sold at the last "
            "close. Holders of a failed company get less: see --haircut."
        )
    yield "Orders fill in full at the open, whatever the volume" + (
        "." if settings.slippage_bps else ", and with no slippage."
    )
    if settings.risk_free > 0:
        yield f"Cash earns nothing while the ratios subtract {settings.risk_free:.1%}, which counts against being flat."
    if settings.shorts or CONVENTIONS[settings.conventions].package_rules:
        yield "Shorts pay no borrowing fee, and shares to borrow are always there."
