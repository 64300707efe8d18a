"""Headers that set several symbols' bars side by side, in one row of names."""

import re
from collections.abc import Sequence

from retail_audit.tables.cells import Reading
from retail_audit.tables.column_names import TIME, name_key

_PAIR = re.compile(r"\(\s*'([^']*)',\s*'([^']*)'\s*\)")
_SYMBOL = re.compile(r"(?!\d\d?$)\^?[A-Z\d]{1,12}(?:[-./=_:& ][A-Z\d]{1,6}){0,2}|(?:sh|sz|bj)\.?\d{6}")
_ALSO_SYMBOLS = {"C", "H", "L", "O", "T", "V", "DAY", "DT", "LOW", "OPEN", "SYM", "TS"}  # Such as Citigroup and Lowe's.
_INDEX = ("", "unnamed0", "index", "ticker", "symbols")  # What pandas writes above an index.


def side_by_side(header: Sequence[str], reading: Reading) -> tuple[list[str], list[str]] | None:
    """Each column's name and symbol, if the header gives both. The columns that all symbols share have none."""
    if not reading.is_bars:
        return None
    names = [name.strip() for name in header]
    return _from_pairs(names, reading) or _from_symbols(names, reading)


def _from_pairs(names: list[str], reading: Reading) -> tuple[list[str], list[str]] | None:
    """Names such as ('Close', 'AAPL'), which pandas makes of yfinance's two levels, either way up."""
    pairs = [_PAIR.fullmatch(name) for name in names]
    if not any(pairs):
        return None
    levels = [[pair[level] if pair else "" for pair in pairs] for level in (1, 2)]
    fields, symbols = sorted(levels, key=lambda level: -len(reading.matcher.match(level)))
    chosen = set(map(name_key, reading.matcher.chosen.values()))
    columns = [
        (name if name_key(name) in chosen else field or symbol or name, symbol if field else "")
        for name, field, symbol in zip(names, fields, symbols, strict=True)
    ]
    return [name for name, _ in columns], [symbol for _, symbol in columns]


def _from_symbols(names: list[str], reading: Reading) -> tuple[list[str], list[str]] | None:
    """A time, and then a column of closes under each symbol."""
    matcher = reading.matcher
    first = 0
    while first < min(len(names), 3) and (name_key(names[first]) in _INDEX or _is_time(names[first], first, reading)):
        first += 1
    symbols = [name for name in names[first:] if name]
    if not (first and symbols and all(map(_SYMBOL.fullmatch, symbols))) or matcher.chosen.keys() - TIME.keys():
        return None
    if first > 1 and name_key(names[0]) in ("ticker", "symbols"):
        return None
    fields = [name for name in symbols if matcher.match([name])]
    has_range = {"high", "low"} <= matcher.match(fields).keys() and 2 * len(fields) > len(symbols)
    if has_range or len(fields) == len(symbols) or not _ALSO_SYMBOLS.issuperset(fields):
        return None
    shared = ["" if name_key(name) in _INDEX else name for name in names[:first]]
    return shared + ["close" if name else "" for name in names[first:]], [""] * first + names[first:]


def _is_time(name: str, place: int, reading: Reading) -> bool:
    return bool(reading.matcher.match([name]).keys() & TIME.keys()) and not (place and name in _ALSO_SYMBOLS)
