"""Names the biases that remain in a run's data and design."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from retail_audit.backtest.run.archive import BacktestIdentity
from retail_audit.backtest.run.policies import Contender
from retail_audit.backtest.run.sample import USUAL_PRICE, Sample
from retail_audit.backtest.run.schedule import AS_A_SPLIT, Schedule
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.daily.inputs import named
from retail_audit.panels.daily.market import DailyMarket

_REAL_DAYS = CONVENTIONS["standard"]
_PRICE_INDICES = ("^GSPC", "^SPX")
_FEW_STOPS = 0.01  # Of the stocks, in a year. Some 4% of the S&P 500 leave it in each.
_MANY_MISSING = 0.05
_FEE_THAT_MATTERS = 0.0005  # As a share of an order.
_some = partial(named, most=8, width=20)


def gaps_in_prices(market: DailyMarket, identity: BacktestIdentity, sample: Sample) -> Iterator[str]:
    """What the price files lack, and the user could still supply."""
    traded = {one.symbol for one in identity.selections}
    if raw := traded & market.unadjusted:
        yield (
            f"There is no adjusted close for {_some(raw)}, so dividends and small splits may be missing. "
            "If the file has one, name it with --columns adj_close=NAME."
        )
    if closes_only := traded & market.no_opens:
        yield (
            f"There are no opens for {_some(closes_only)}, so orders fill at the next close. "
            "If the file has them, name them with --columns open=NAME."
        )
    if identity.settings.haircut and (
        paid := {one.symbol for one in identity.selections if one.delisted} & market.paid_out
    ):
        yield f"The prices of {_some(paid)} include any delisting return, and --haircut is charged on top of it."
    if not identity.conventions.levels_of_the_day or identity.settings.fee_bps is not None:
        return
    cheap = set()
    for one in identity.selections:
        if one.symbol in market.closes and sample.traded_closes(one) is None:
            closes = market.traded_closes(one.symbol, sample.window(one, _REAL_DAYS).dates, stated=True)
            if identity.settings.fee_per_share / np.median(closes) > _FEE_THAT_MATTERS:
                cheap.add(one.symbol)
    if cheap:
        yield (
            f"Fees are counted as though a share cost {USUAL_PRICE:g}, and the closes of {_some(cheap)} are far lower. "
            "If those were the prices at the time, and not adjusted for later splits as Yahoo's are, then "
            "real fees were far higher: pass --as-traded, or set --fee-bps."
        )


def remaining_biases(
    market: DailyMarket, identity: BacktestIdentity, schedule: Schedule, sample: Sample, contenders: Sequence[Contender]
) -> list[str]:
    settings = identity.settings
    if market.simulated:
        found = ["The market is simulated, so the results show the machinery and say nothing of real stocks."]
    else:
        found = [
            *_survivorship(market, settings, schedule),
            *_levels(market, identity, sample),
            *_prices(market, settings, schedule, sample),
        ]
    return [
        *found,
        *_knowledge(market, settings, schedule, sample, contenders),
        *_training(schedule, sample, contenders),
        *_trading(market, identity),
    ]


def _training(schedule: Schedule, sample: Sample, contenders: Sequence[Contender]) -> Iterator[str]:
    held = [len(sample.history(one)) for one in schedule.selections]
    for contender in contenders:
        if (strategy := contender.strategy) and (
            short := sum(strategy.history_needed() <= bars < strategy.history_wanted() for bars in held)
        ):
            yield (
                f"The training period of {one_line(contender.entry.label)} is cut short in "
                f"{count(short, 'stock-window')}, whose history holds fewer than {strategy.history_wanted():,} bars."
            )


def _levels(market: DailyMarket, identity: BacktestIdentity, sample: Sample) -> Iterator[str]:
    if not identity.conventions.levels_of_the_day:
        if {one.symbol for one in identity.selections} - market.unadjusted:
            yield "Adjusted price levels reflect later splits and dividends. Share counts and fees rest on them."
    elif unknown := {one.symbol for one in identity.selections if sample.traded_closes(one) is None}:
        fix = (
            " If the file's closes are as they were quoted, pass --as-traded." if unknown & market.closes.keys() else ""
        )
        yield (
            f"The prices at which {_some(unknown)} traded are not known, so policies see them scaled to start at 100, "
            f"and fees are counted as though a share cost {USUAL_PRICE:g}.{fix}"
        )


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
    jumped, patchy, young = set(), set(), 0
    apart = {(one["symbol"], one["start"]) for one in schedule.doubted}
    for one in schedule.selections:
        dates, days = sample.window(one, _REAL_DAYS).dates, sample.days(one, _REAL_DAYS)
        has_jump = one.symbol in market.jumps and np.isin(market.jumps[one.symbol], dates[1:]).any()
        if has_jump and (one.symbol, one.start) not in apart and one.symbol not in market.true_returns:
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
    if settings.index in _PRICE_INDICES and traded - market.unadjusted:
        yield f"{settings.index} leaves out dividends and the stocks' prices include them, which flatters CAPM alpha."


def _knowledge(
    market: DailyMarket, settings: BacktestSettings, schedule: Schedule, sample: Sample, contenders: Sequence[Contender]
) -> Iterator[str]:
    readers = [one for one in contenders if one.entry.asks_model or (one.decider and not one.decider.subject.rule)]
    if readers and not settings.blind and not market.simulated:
        yield (
            "Look-ahead: a model, or a policy's author, may remember this period. "
            "Test that with retail-audit recall, or make a second run with --blind and give both to compare."
        )
    learners = [one.entry.label for one in contenders if one.strategy and one.strategy.embeds and not one.entry.stepped]
    if learners and not settings.blind and market.documents is not None:
        histories = ((one, sample.history(one).dates) for one in schedule.selections)
        if bare := sum(len(dates) > 0 and not sample.documents_of(one, dates, 0) for one, dates in histories):
            yield (
                f"In {count(bare, 'stock-window')} the history has no documents to learn from, so "
                f"{_some(set(learners))} read prices alone."
            )
    if any(one.decider for one in readers):
        yield "Plug-ins are shown only the past, but are not sandboxed, and could look up the rest."
    if readers and not settings.blind and market.documents is not None and sample.documents is None:
        yield "None of the documents is about these stocks and dates, so the policies read nothing."


def _trading(market: DailyMarket, identity: BacktestIdentity) -> Iterator[str]:
    settings, conventions = identity.settings, identity.conventions
    delisted = sum(one.delisted and one.symbol not in market.paid_out for one in identity.selections)
    if delisted and not settings.haircut:
        yield (
            f"Delisting: in {count(delisted, 'stock-window')} the prices stop, and any shares are sold at the last "
            "close. Holders of a failed company get less: see --haircut."
        )
    yield "Orders fill in full at the open, whatever the volume" + (
        "." if settings.slippage_bps else ", and with no slippage."
    )
    if settings.risk_free > 0 and conventions.rate_on_invested:
        yield "Cash earns nothing, which lowers the return of a policy that is often flat, but not its ratios or alpha."
    elif settings.risk_free > 0:
        yield f"Cash earns nothing while the ratios subtract {settings.risk_free:.1%}, which counts against being flat."
    if settings.shorts or conventions.package_rules:
        yield "Shorts pay no borrowing fee, and shares to borrow are always there."
