"""Matches a log's times and symbols to its prices, and joins them into steps.

A label starts at or after the decision that earns it, never before.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from retail_audit.audit.log_import.fills import trade_at_bar_starts
from retail_audit.audit.log_import.price_grid import PriceGrid
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import LOG_KINDS
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs import ai_trader
from retail_audit.panels.logs.log import Activity, Log
from retail_audit.panels.logs.prices import Quotes

_MARKET = re.compile(r"^(sh|sz|bj)\.?(?=\d)|\.(sh|ss|sz|bj|xshg|xshe|us)$")
_PAIR_MARKS = re.compile(
    r"(?<=/[a-z]{3}):\w+$|(?<=/[a-z]{4}):\w+$|[/_-]"
)  # What parts a pair's two names, and the currency that a future settles in.
_CASH = ("CASH", "$CASH", "USD")
_DOLLARS = ("usdt", "usd", "usdc")
_LONGEST_GAP = pd.Timedelta(days=12)  # Longer than any exchange's holidays.
_PERIODS = {"day": "D", "week": "W", "month": "M"}


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    episode: str
    stamps: str | None
    until: str | None


@dataclass(frozen=True, eq=False)
class Joined:
    """A log's steps.

    `table` has `date` (the episode's first day), `symbol`, `step`, `time`, `action`, `return`, `memo` and `failure`.
    `activity` is the log's, with the symbols and times of the prices. If the log has none, it is that of its signs.
    """

    table: pd.DataFrame
    steps: int
    activity: Activity
    warnings: tuple[str, ...]


def join(log: Log, quotes: Quotes, grid: PriceGrid, how: JoinOptions) -> Joined:
    """Join a log to prices. Each price starts a step, which takes the position then held and runs to the next."""
    warnings: list[str] = []
    records, activity = _aligned(log, quotes, grid, how.stamps, warnings)
    prices = quotes.frame.assign(jump=grid.suspected_splits)[quotes.frame.symbol.isin(records.symbol)]
    prices = prices.astype({"time": "datetime64[us]"})
    steps = _steps(prices, how.episode, quotes.exchange.never_shuts and not quotes.daily)
    scheduled = steps.groupby("date").step.transform("max")

    # The last record earns the first label that starts at or after it.
    starts = prices.time[prices.time >= records.time.max()]
    last = starts.min() if len(starts) else prices.time.max()
    covered = steps.next_day <= pd.Timestamp(how.until) if how.until else steps.time <= last
    table = _with_positions(steps.assign(scheduled=scheduled)[covered], records)
    if table.empty:
        raise InputError(
            f"The log runs from {records.time.min()} to {records.time.max()}, and the prices from {prices.time.min()} "
            f"to {prices.time.max()}, which leaves no step to score. Check the dates, --episode and --log-until."
        )
    if (gaps := table.next_day - table.day > _LONGEST_GAP).any():
        first = table[gaps].iloc[0]
        gap = f"{one_line(first.symbol)} from {first.day.date()} to {first.next_day.date()}"
        if gaps.all():
            raise InputError(f"Every step spans a long gap in the prices, such as {gap}. Give fuller prices.")
        warnings.append(f"Left out {count(int(gaps.sum()), 'step')} across a long gap in the prices, such as {gap}.")
        table = table[~gaps]
    _refuse_splits(table)
    warnings += _doubts(records, prices, table)
    if not how.until and (steps.time > last).any():
        warnings += _open_ended(log, records)
    if log.kind == "trades" and quotes.splits is not None:
        warnings += _split_while_held(quotes.splits, table)
    columns = ["date", "symbol", "step", "time", "action", "return", "memo", "failure"]
    ordered = table.sort_values(columns[:3], ignore_index=True)[columns]
    return Joined(ordered, int(table.scheduled.max()), activity, tuple(warnings))


def _aligned(
    log: Log, quotes: Quotes, grid: PriceGrid, stamps: str | None, warnings: list[str]
) -> tuple[pd.DataFrame, Activity]:
    """The records and the activity of the symbols that have prices, in time order. Adds to `warnings`."""
    records, own = log.records, quotes.at_decisions
    if own and log.kind != ai_trader.KIND:
        raise InputError("AI-Trader's prices are read at each bar's open, which suits only its own logs. Give bars.")
    if own and records.dated.any() != quotes.daily:
        raise InputError("One of the log and the prices is daily, and the other is not. Give the prices it ran on.")
    if quotes.doubt and not records.dated.all():
        raise InputError(
            f"{quotes.doubt}, so the hour of its closes is in doubt. Pass their --calendar, as in --calendar XNYS."
        )
    spelt = _spellings(log, quotes, warnings)

    def matched(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(symbol=rows.symbol.map(spelt)).dropna(subset="symbol")
        if log.kind not in LOG_KINDS and not own:  # A table's dates are at the close already.
            rows = rows.assign(
                time=np.where(rows.dated, quotes.exchange.closing_times(rows.time.to_numpy()), rows.time)
            )
        return rows.astype({"time": "datetime64[us]", "symbol": "str"}).sort_values("time", kind="stable")

    activity = log.activity or Activity(unit="sign", rows=records.rename(columns={"action": "amount"}), sized=False)
    activity = _without_cash(activity, spelt)
    if unpriced := sorted(set(activity.rows.symbol[activity.rows.amount.abs() > 0].unique()) - spelt.keys()):
        doubt = (
            f"The account leaves out {count(len(unpriced), 'symbol')} with no prices: {one_line(', '.join(unpriced))}."
        )
        activity = replace(activity, doubts=(*activity.doubts, doubt))
    records, rows = matched(records), matched(activity.rows)
    has_price = rows.price > 0 if activity.unit == "fills" else pd.Series(False, rows.index)
    if quotes.spans is not None and (stamps or log.kind != ai_trader.KIND) and stamps != "decision":
        ends = _bar_ends(records, quotes.spans)
        if not stamps and _on_bar_starts(records, quotes.spans, ends):
            stamps = "decision" if has_price.any() and trade_at_bar_starts(rows, grid) else "bar"
            if stamps == "bar":
                warnings.append(
                    "The log's times fall on the starts of bars, so each was taken to follow that bar's close, as a "
                    "backtester's do. If they are the decisions' own times, pass --log-stamps decision."
                )
        if stamps == "bar":  # A fill with a price needs no such rule.
            records = records.assign(time=ends.fillna(records.time)).sort_values("time", kind="stable")
            moved = _bar_ends(rows, quotes.spans).mask(has_price).fillna(rows.time)
            rows = rows.assign(time=moved).sort_values("time", kind="stable")
    activity = replace(activity, rows=rows.reset_index(drop=True), last_record=records.time.max())
    return records.reset_index(drop=True), activity


def _without_cash(activity: Activity, priced: Collection[str]) -> Activity:
    """Take a row for cash out of a log's holdings. Among values, it completes the account's opening value."""
    rows = activity.rows
    names = [name for name in rows.symbol.unique() if name.upper() in _CASH and name not in priced]
    if not names or activity.unit == "fills":
        return activity
    opening = activity.opening_value
    if opening is None and activity.unit == "value":
        opening = float(rows.amount[rows.time == rows.time.min()].sum())
    return replace(activity, rows=rows[~rows.symbol.isin(names)], opening_value=opening)


def _bar_ends(records: pd.DataFrame, spans: pd.DataFrame) -> pd.Series:
    """The end of the bar that each record's time is in, if it has a time of day and is in one."""
    bars = pd.merge_asof(records[["time"]], spans.sort_values("start"), left_on="time", right_on="start")
    ends = bars.end.set_axis(records.index)
    return ends.where(~records.dated & (records.time < ends))


def _on_bar_starts(records: pd.DataFrame, spans: pd.DataFrame, ends: pd.Series) -> bool:
    """Whether nearly all times are those of bars, as a backtester's are."""
    on_start = int((ends.notna() & records.time.isin(spans.start)).sum())
    return on_start > 0 and on_start >= 0.9 * ends.notna().sum()


def _spellings(log: Log, quotes: Quotes, warnings: list[str]) -> dict[str, str]:
    """The prices' name for each symbol that has prices. It may differ in case, zeros, exchange code or pair marks."""
    ours, theirs = set(log.records.symbol.unique()), set(quotes.frame.symbol.unique())
    spellings: dict[str, list[str]] = {}
    for symbol in theirs:
        spellings.setdefault(_bare(symbol), []).append(symbol)
    respelled = {}
    for one in sorted(ours - theirs):
        found = spellings.get(_bare(one), [])
        if not found and ":" in one:  # A future's file is named for the currency that it settles in, too.
            found = spellings.get(_bare(one.replace(":", "_")), [])
        if not found and quotes.exchange.never_shuts:  # A coin's own name stands for its pair with the dollar.
            found = [symbol for dollar in _DOLLARS for symbol in spellings.get(_bare(one) + dollar, [])]
        if not found and len(ours) == 1 and _is_unnamed(one, log):
            found = list(theirs)
        if len(found) == 1:
            respelled[one] = found[0]
    uses = pd.Series([*ours & theirs, *respelled.values()], dtype="str").value_counts()
    respelled = {one: other for one, other in respelled.items() if uses[other] == 1}
    if respelled:
        listed = one_line(", ".join(f"{one} as {other}" for one, other in respelled.items()))
        warnings.append(f"Matched {count(len(respelled), 'symbol')} to another spelling in the prices: {listed}.")
    unpriced = sorted(ours - theirs - respelled.keys())
    if len(unpriced) == len(ours):
        logged, priced = (one_line(", ".join(sorted(symbols)[:3])) for symbols in (ours, theirs))
        raise InputError(f"No symbol in the log ({logged}, ...) has prices ({priced}, ...). Spell them the same way.")
    if unpriced:
        warnings.append(f"Left out {count(len(unpriced), 'symbol')} with no prices: {one_line(', '.join(unpriced))}.")
    return {one: one for one in ours & theirs} | respelled


def _is_unnamed(symbol: str, log: Log) -> bool:
    """Whether a log has only its file's name or a column's number for a symbol, and fill prices to check a match."""
    has_prices = log.activity and log.activity.unit == "fills" and (log.activity.rows.price > 0).all()
    return bool(has_prices) and symbol.casefold() in ("0", log.name.partition(".")[0].casefold())


def _bare(symbol: str) -> str:
    return _PAIR_MARKS.sub("", _MARKET.sub("", symbol.casefold())).lstrip("0")


def _steps(prices: pd.DataFrame, episode: str, never_shuts: bool) -> pd.DataFrame:
    """Each price's step, numbered on the times that any symbol has. A day's episode leaves out the night, if any."""
    following = prices.groupby("symbol")[["price", "day"]].shift(-1)
    days = prices.day
    if never_shuts and episode == "day":  # The step from one day's last close is the next day's first.
        days = days.mask(following.day - days == pd.Timedelta(days=1), following.day)
    steps = prices[["time", "day"]].assign(
        symbol=prices.symbol.astype("str"),
        date=days.dt.to_period(_PERIODS[episode]).dt.start_time,
        next_day=following.day,
        jump=prices.jump.shift(-1, fill_value=False),
        **{"return": following.price / prices.price - 1},
    )
    steps = steps[steps.next_day == days if episode == "day" else steps.next_day.notna()]
    return steps.assign(step=steps.groupby("date").time.rank(method="dense").astype("int64"))


def _with_positions(steps: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """The steps from each symbol's first record on. A memo goes with the first step that follows it."""
    steps = steps.sort_values("time", kind="stable")
    held = records[["symbol", "time", "action", "failure"]].assign(known=True)
    table = pd.merge_asof(steps, held, on="time", by="symbol")
    written = records[records.memo != ""][["symbol", "time", "memo"]]
    starts = steps[["symbol", "time"]].assign(row=np.arange(len(steps)))
    placed = pd.merge_asof(written, starts, on="time", by="symbol", direction="forward").dropna(subset="row")
    memos = placed.groupby(placed.row.astype("int64")).memo.agg(lambda texts: "\n".join(dict.fromkeys(texts)))
    table = table.assign(memo=memos, failure=table.failure.where(table.action.isna()))
    return table[table.known.notna()].astype({"memo": "str", "failure": "str"})


def _refuse_splits(table: pd.DataFrame) -> None:
    leaps = table[table.jump]
    if len(leaps):
        first = leaps.iloc[0]
        others = f" There are {len(leaps) - 1:,} more." if len(leaps) > 1 else ""
        raise InputError(
            f"{one_line(first.symbol)} moves by {first['return']:+.0%} from {first.day.date()} to "
            f"{first.next_day.date()}, which looks like a split or a change of unit, and would be scored as a "
            f"return.{others} Give adjusted closes, all in one unit, or pass --keep-jumps if the moves are real."
        )


def _changes(records: pd.DataFrame) -> pd.DataFrame:
    valid = records.dropna(subset="action")
    return valid[valid.action != valid.groupby("symbol").action.shift(fill_value=0)]


def _doubts(records: pd.DataFrame, prices: pd.DataFrame, table: pd.DataFrame) -> Iterator[str]:
    """Warnings about the parts of the log that no label reflects."""
    early, late = records.time < prices.day.min(), records.time > prices.time.max()
    for side, outside in (("before", early), ("after", late)):
        if outside.mean() > 0.05:
            yield f"{outside.mean():.0%} of the log's records come {side} the prices, and have no label."
    made = int(_changes(records).time.between(prices.day.min(), table.time.max()).sum())
    if (unseen := made - len(_changes(table))) > max(0.1 * made, 1):
        yield (
            f"{unseen:,} of {made:,} changes of position were undone before the next step, so the long/flat figures "
            "miss them."
        )


def _open_ended(log: Log, records: pd.DataFrame) -> Iterator[str]:
    only_changes = log.kind == "trades" or len(_changes(records)) >= len(records) - records.symbol.nunique()
    if only_changes and (held := int(records.groupby("symbol").action.last().eq(1).sum())):
        yield (
            f"The audit ends at the last trade, with {count(held, 'position')} open. That can flatter an agent "
            "which sits on its losses. If it ran for longer, pass --log-until DATE."
        )


def _split_while_held(splits: pd.DataFrame, table: pd.DataFrame) -> Iterator[str]:
    held = table[table.action == 1].merge(splits[["symbol", "day"]].rename(columns={"day": "next_day"}))
    if len(held):
        first = held.iloc[0]
        yield (
            f"{one_line(first.symbol)} split on {first.next_day.date()} while it was held. Unless the log has the "
            "new shares as a trade, its later long/flat positions are wrong."
        )
