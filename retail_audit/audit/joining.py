"""Joins a log to prices. A label starts at or after the decision that earns it, never before."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs import ai_trader
from retail_audit.panels.logs.log import Log
from retail_audit.panels.quotes import Quotes, closing_times

_SPLIT = 1.4  # A 3-for-2 split or more, give or take that night's move.
_PERIODS = {"day": "D", "week": "W", "month": "M"}


@dataclass(frozen=True, kw_only=True)
class Joining:
    episode: str
    until: str | None
    keep_jumps: bool


@dataclass(frozen=True, eq=False)
class Joined:
    """`table` has `date` (the episode's first day), `symbol`, `step`, `time`, `action`, `return`, `memo`, `failure`."""

    table: pd.DataFrame
    steps: int
    warnings: tuple[str, ...]


def join(log: Log, quotes: Quotes, how: Joining) -> Joined:
    """Each price starts a step, which takes the position then held and runs to the symbol's next price."""
    records, warnings = _timed(log, quotes), list[str]()
    prices = quotes.frame[quotes.frame.symbol.isin(records.symbol)].astype({"time": "datetime64[us]"})
    if prices.empty:
        ours, theirs = (one_line(", ".join(frame.symbol.unique()[:3])) for frame in (records, quotes.frame))
        raise InputError(f"No symbol in the log ({ours}, ...) has prices ({theirs}, ...). Spell them the same way.")
    if unpriced := sorted(set(records.symbol.unique()) - set(prices.symbol.unique())):
        warnings.append(f"Left out {count(len(unpriced), 'symbol')} with no prices: {one_line(', '.join(unpriced))}.")
    steps = _steps(prices, how.episode)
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
    if not (how.keep_jumps or quotes.adjusted):
        _refuse_splits(table)
    for side, outside in (("before", records.time < prices.day.min()), ("after", records.time > prices.time.max())):
        if outside.mean() > 0.05:
            warnings.append(f"{outside.mean():.0%} of the log's records come {side} the prices, and have no label.")
    held = records.groupby("symbol").action.last().eq(1).sum()
    if log.kind == "trades" and held and not how.until and (steps.time > last).any():
        warnings.append(
            f"The audit ends at the last trade, with {count(int(held), 'position')} open. That can flatter an agent "
            "which sits on its losses. If it ran for longer, pass --log-until DATE."
        )
    columns = ["date", "symbol", "step", "time", "action", "return", "memo", "failure"]
    ordered = table.sort_values(columns[:3], ignore_index=True)[columns]
    return Joined(ordered, int(table.scheduled.max()), tuple(warnings))


def _timed(log: Log, quotes: Quotes) -> pd.DataFrame:
    """The records, in time order. One with only a date may have used that day's close, and so takes effect then."""
    records = log.records
    if quotes.at_decisions and log.kind != ai_trader.KIND:
        raise InputError(
            f"{ai_trader.KIND}'s prices are read at each bar's open, which suits only its own logs. Give bars."
        )
    if quotes.at_decisions and records.dated.any() != quotes.daily:
        raise InputError(
            "One of the log and the prices is daily, and the other is not. Give the prices that it ran on."
        )
    if quotes.doubt and not records.dated.all():
        raise InputError(f"{quotes.doubt}, so the hour of its closes is in doubt. Pass their --calendar.")
    if records.dated.any() and not quotes.at_decisions:
        closes = closing_times(quotes.exchange, records.time.to_numpy())
        records = records.assign(time=np.where(records.dated, closes, records.time))
    return records.astype({"time": "datetime64[us]", "symbol": "str"}).sort_values("time", kind="stable")


def _steps(prices: pd.DataFrame, episode: str) -> pd.DataFrame:
    """Steps are numbered on the times that any symbol has. A day's episode leaves out the night."""
    following = prices.groupby("symbol")[["price", "day"]].shift(-1)
    steps = prices.assign(
        symbol=prices.symbol.astype("str"),
        date=prices.day.dt.to_period(_PERIODS[episode]).dt.start_time,
        next_day=following.day,
        **{"return": following.price / prices.price - 1},
    )
    steps = steps[steps.next_day == steps.day if episode == "day" else steps.next_day.notna()]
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
    leaps = table[(table.next_day != table.day) & (np.abs(np.log1p(table["return"])) > np.log(_SPLIT))]
    if len(leaps):
        first = leaps.iloc[0]
        others = f" There are {len(leaps) - 1:,} more." if len(leaps) > 1 else ""
        raise InputError(
            f"{one_line(first.symbol)} moves by {first['return']:+.0%} from {first.day.date()} to "
            f"{first.next_day.date()}, which looks like a split and would be scored as a return.{others} "
            "Give adjusted closes, or pass --keep-jumps if the moves are real."
        )
