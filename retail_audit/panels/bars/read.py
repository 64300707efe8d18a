"""Checks tables of bars, and joins them on one exchange's clock."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import BarSettings
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.bars.infer_timezone import exchange_times, infer_exchange
from retail_audit.tables.batches import end_to_end, renumbered, spans
from retail_audit.tables.column_names import ENDS, STARTS, SYMBOL, TIME, Vocabulary, name_key
from retail_audit.tables.file_names import bar_length_in, date_in, freqtrade_kind, is_lean, symbols_in
from retail_audit.tables.parse_dates import Timestamps
from retail_audit.tables.read import notes_on, with_column, with_symbols
from retail_audit.tables.table import InputTable

COLUMNS: Vocabulary = {
    **SYMBOL,
    **TIME,
    "close": (
        *(
            "close price",
            "closing price",
            "close/last",
            "last",
            "last price",
            "px last",
            "price close",
            "c",
            "收盘",
            "收盘价",
        ),
        *("unadjusted close", "adj close", "adjusted close", "price", "最新价", "最新", "价格"),
    ),
    "open": (
        "open price",
        "opening price",
        "opening",
        "px open",
        "open px",
        "price open",
        "first price",
        "o",
        "开盘",
        "开盘价",
    ),
    "high": ("high price", "px high", "price high", "h", "最高", "最高价"),
    "low": ("low price", "px low", "price low", "l", "最低", "最低价"),
    "volume": ("vol", "px volume", "v", "tick volume", "成交量"),
}
ADJUSTED = "adj_close"
# For daily bars. The last four columns, and the names that start with "prc" or "dly", are CRSP's.
WITH_ADJUSTED: Vocabulary = {
    **COLUMNS,
    "date": (*COLUMNS["date"], "dlycaldt"),
    "close": (*COLUMNS["close"], "prc", "dlyprc"),
    "open": (*COLUMNS["open"], "openprc", "dlyopen", "adj open", "adjusted open", "open adj"),
    "high": (*COLUMNS["high"], "askhi", "dlyhigh", "adj high", "adjusted high", "high adj"),
    "low": (*COLUMNS["low"], "bidlo", "dlylow", "adj low", "adjusted low", "low adj"),
    "volume": (*COLUMNS["volume"], "dlyvol"),
    ADJUSTED: ("adjusted close", "close adj", "adjusted", "adjusted price", "adj price", "后复权收盘价"),
    "permno": (),
    "ret": ("dlyret",),
    "cfacpr": ("dlycumfacpr",),
    "dlret": (),
}
VAST = 1e30  # Programs write the largest float where they have no value.
_NEEDED = (
    "Bars need a time and a close, and a symbol unless each has a file of its own. Or give a date, and then only "
    "a column of closes under each symbol, in capitals."
)


def read_bars(tables: Sequence[InputTable], settings: BarSettings) -> Bars:
    """Check and join tables that were read with `COLUMNS`, or with more names for them."""
    for table in tables:
        table.require(["close"], _NEEDED)
    _refuse_mixed_lengths(tables)
    tables = with_symbols(tables)
    symbols, symbol_index = _symbols(tables)
    # Each of `timed` has one row for each way in which its table writes a time, and so have the totals below.
    timed, codes, timestamps = zip(*map(_distinct_times, tables), strict=True)
    close = end_to_end([_closes(table) for table in tables])
    counts = [_totals(one, (1 for _ in spans(len(one))), np.int64) for one in codes]
    volumes = [_volumes(*one) for one in zip(tables, codes, strict=True)]
    if settings.calendar:
        exchange, notes = Exchange(settings.calendar, settings.timezone), list[str]()
    else:
        largest = max(range(len(tables)), key=lambda which: tables[which].size)
        exchange, notes = infer_exchange(tables[largest].name, timestamps[largest], volumes[largest], settings.timezone)
    weights = [volume if volume.any() else number for volume, number in zip(volumes, counts, strict=True)]
    local = [exchange_times(*one, exchange, settings.timezone) for one in zip(timed, timestamps, weights, strict=True)]
    single_prints = [_single_prints(*one) for one in zip(tables, codes, strict=True)]
    whole = np.concatenate([_whole_minutes(one) for one in local]).astype("datetime64[us]")
    times, places = np.unique(whole, return_inverse=True)
    return Bars(
        tables=tables,
        exchange=exchange,
        symbols=symbols,
        symbol_index=symbol_index,
        time_index=renumbered(codes, [table.size for table in timed], places),
        close=close,
        times=times,
        counts=np.bincount(places, np.concatenate(counts)).astype(np.int64),
        volume=np.bincount(places, np.concatenate(volumes)).astype(float),
        single_prints=np.bincount(places, np.concatenate(single_prints)).astype(np.int64),
        stamps=(settings.stamps, "as given") if settings.stamps else _stated_stamps(tables, timestamps),
        notes=(*notes, *notes_on(tables)),
    )


def _refuse_mixed_lengths(tables: Sequence[InputTable]) -> None:
    """Refuse files whose names give one symbol bars of two lengths, as a folder of freqtrade's often does."""
    names = [name for table in tables if not table.has("symbol") for name, _ in table.files if bar_length_in(name)]
    first: dict[str, str] = {}
    for name, symbol in zip(names, symbols_in(names) if names else [], strict=True):
        if bar_length_in(other := first.setdefault(symbol, name)) != bar_length_in(name):
            raise InputError(
                f"{other} and {name} hold bars of different lengths for one symbol. Name those of one length with a "
                f'glob, as in "*{bar_length_in(other)}*".'
            )


def _symbols(tables: Sequence[InputTable]) -> tuple[Array, Array]:
    """The symbols in order, and each row's place among them."""
    written, codes = zip(*(table.distinct(["symbol"]) for table in tables), strict=True)
    places, symbols = pd.factorize(pd.concat([table.labels("symbol") for table in written]), sort=True)
    return symbols.to_numpy(dtype=object), renumbered(codes, [table.size for table in written], places)


def _distinct_times(table: InputTable) -> tuple[InputTable, Array, Timestamps]:
    """A table's distinct times, and each row's place among them. A time of day alone takes the file name's date."""
    if not (present := [column for column in TIME if table.has(column)]):
        table.timestamps()  # Refuses it.
    timed, codes = table.distinct(present)
    if len(present) == 1 and present != ["date"] and (dates := _dates_in_names(timed, present[0])):
        table.notes.append("Took dates from the file names.")
        timed, codes = with_column(table, "date", dates).distinct([*present, "date"])
    return timed, codes, timed.timestamps()


def _dates_in_names(table: InputTable, column: str) -> list[str] | None:
    dates = [date_in(name) for name, _ in table.files]
    if table.times_of_day(column) is None or not (all(dates) or ":" in table.texts(column).iloc[0]):
        return None
    if not all(dates):
        raise InputError(
            f"{table.files[dates.index('')][0]} has times of day and no dates. Add a date column, name it with "
            "--columns date=NAME, or put the date in the file's name, as in AAPL_2024-03-01.csv."
        )
    return dates


def _totals(codes: Array, batches: Iterable[Array | int], dtype: type) -> Array:
    """The sum for each code, added in the order of the rows, so that it does not depend on the batches."""
    totals: Array = np.zeros(codes.max() + 1, dtype)
    for rows, batch in zip(spans(len(codes)), batches, strict=False):
        np.add.at(totals, codes[rows], batch)
    return totals


def _volumes(table: InputTable, codes: Array) -> Floats:
    volumes = table.number_batches("volume") if table.has("volume") else ()
    return _totals(codes, (np.where((one >= 0) & (one < VAST), one, 0) for one in volumes), float)


def _single_prints(table: InputTable, codes: Array) -> Ints:
    highs, lows = (table.number_batches(column) if table.has(column) else () for column in ("high", "low"))
    return _totals(codes, ((high == low).astype(np.int64) for high, low in zip(highs, lows, strict=False)), np.int64)


def _closes(table: InputTable) -> Floats:
    close = table.numbers("close")
    table.refuse((close > VAST) | ((close > 0) & (close < 1 / VAST)), "close", ", which is no price. Fix the row.")
    return close


def _last_instants(times: Array) -> bool:
    """Whether timestamps fall just short of each bar's end, as in 09:30:59.999."""
    return all(np.all(part - part.astype("datetime64[m]") >= np.timedelta64(59, "s")) for part in (times[:1], times))


def _whole_minutes(times: Array) -> Array:
    return times.astype("datetime64[m]") + np.timedelta64(1, "m") if _last_instants(times) else times


def _stated_stamps(tables: Sequence[InputTable], timestamps: Sequence[Timestamps]) -> tuple[str, str] | None:
    def stated(table: InputTable, times: Timestamps) -> tuple[str, str] | None:
        if all(is_lean(name) for name, _ in table.files):
            return "start", "as Lean writes them"
        if all(freqtrade_kind(name) for name, _ in table.files):
            return "start", "as freqtrade writes them"
        if _last_instants(times.written):
            return "end", "times fall in a minute's last second"
        key = name_key(table.written_as.get("timestamp", ""))
        named = (stamps for stamps, names in (("start", STARTS), ("end", ENDS)) if key in map(name_key, names))
        return next(((stamps, "by the column's name") for stamps in named), None)

    claims = {stated(table, times) for table, times in zip(tables, timestamps, strict=True)}
    if {claim[0] for claim in claims if claim} == {"start", "end"}:
        raise InputError(
            f"{tables[0].name} and the other files differ in whether a timestamp marks a bar's start or its end. "
            "Write them one way."
        )
    return claims.pop() if len(claims) == 1 else None
