"""What a file's name says: its symbol, its date, or that it is in a known format."""

import re
from collections.abc import Sequence
from pathlib import PurePath

_LEAN = re.compile(r"(\d{8})_(.+)_minute_trade\.csv")
_DAY = r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])(?!\d)"
_LENGTH = r"[-_ ](\d+)[-_ ]?(m|min|minutes?|h|hours?|d|w)(?:-futures)?(?![a-z\d])"
_NOT_THE_SYMBOL = re.compile(
    rf"(?i){_DAY}|(?<!\d)(19|20)\d\d[-_](0[1-9]|1[0-2])(?!\d)|{_LENGTH}|-YFin-data"
    r"|(\.(csv|tsv|txt|parquet|pq|feather|jsonl?|ndjson|xls[xm]|zip|gz))+$"
)
_DATE_FOLDERS = re.compile(r"(?i)/(?:year=)?(?:19|20)\d\d(?:/(?:month=|day=)?\d\d?){0,2}(?=/)")
_FREQTRADE = re.compile(
    r"\w+_\w+-\d+[smhdw](?:-(futures|mark|index|premiumIndex|funding_rate))?\.(?:json(?:\.gz)?|feather|parquet)"
)


def is_lean(name: str) -> bool:
    """Whether it is a day of QuantConnect Lean's minute trade bars."""
    return bool(_LEAN.fullmatch(PurePath(name).name))


def freqtrade_kind(name: str) -> str | None:
    """What a file of freqtrade's candles holds: "prices", or else another series, such as "funding_rate"."""
    if not (found := _FREQTRADE.fullmatch(PurePath(name).name)):
        return None
    return "prices" if found[1] in (None, "futures") else found[1]


def bar_length_in(name: str) -> str:
    """The length of bar that a file's name states, such as "5m", or ""."""
    found = re.search(_LENGTH, PurePath(name).name.lower())
    return found[1] + found[2][0] if found else ""


def known_columns(name: str) -> tuple[str, ...]:
    if freqtrade_kind(name):
        return ("timestamp", "open", "high", "low", "close", "volume")
    return ("time", "open", "high", "low", "close", "volume") if is_lean(name) else ()


def date_in(name: str) -> str:
    """The last date in a path, or ""."""
    found = re.findall(_DAY, name)
    return "-".join(found[-1]) if found else ""


def symbols_in(names: Sequence[str]) -> list[str]:
    """A symbol for each file: the parts of its path that tell it from the others, without dates and endings."""
    paths = [_parts(name) for name in names]
    shared = set.intersection(*map(set, paths))
    return ["/".join(dict.fromkeys(part for part in parts if part not in shared)) or parts[-1] for parts in paths]


def _parts(name: str) -> list[str]:
    *folders, file = PurePath(name).parts
    if lean := _LEAN.fullmatch(file):
        return [lean[2].upper()]
    for folder in folders:
        if partition := re.fullmatch(r"(?i)(?:symbol|ticker|code)=(.+)", folder):
            return [partition[1]]
    path = _DATE_FOLDERS.sub("", "/".join(["", *folders, ""]))
    parts = [folder for folder in path.split("/") if folder not in date_in(file).split("-")] + [file]
    return [part for part in (_NOT_THE_SYMBOL.sub("", part).strip("-_. /") for part in parts) if part] or [file]
