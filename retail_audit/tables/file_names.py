"""What a file's name says: its symbol, its date, or that it is in a known format."""

import re
from collections.abc import Sequence
from pathlib import PurePath

_LEAN = re.compile(r"(\d{8})_(.+)_minute_trade\.csv")
_DAY = r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])(?!\d)"
_NOT_THE_SYMBOL = re.compile(
    rf"(?i){_DAY}|(?<!\d)(19|20)\d\d[-_](0[1-9]|1[0-2])(?!\d)|[-_ ]\d+[-_ ]?(m|min|minutes?)(?![a-z\d])"
    r"|(\.(csv|tsv|txt|parquet|pq|jsonl?|ndjson|xls[xm]|zip|gz))+$"
)


def is_lean(name: str) -> bool:
    """Whether it is a day of QuantConnect Lean's minute trade bars."""
    return bool(_LEAN.fullmatch(PurePath(name).name))


def known_columns(name: str) -> tuple[str, ...]:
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
    parts = [folder for folder in folders if not re.fullmatch(r"(19|20)\d\d", folder)] + [file]
    return [part for part in (_NOT_THE_SYMBOL.sub("", part).strip("-_. /") for part in parts) if part] or [file]
