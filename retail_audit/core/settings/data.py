"""How a user's tables and bars are to be read."""

import datetime
from dataclasses import dataclass

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import check_choice, check_number, check_texts

STAMPS = ("start", "end")
DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMALS = ("point", "comma")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
LOG_KINDS = ("positions", "holdings", "trades", "words")
LOG_STAMPS = ("decision", "bar")
EPISODES = ("day", "week", "month")


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    """How a table is written. Whatever is left as None is inferred.

    Attributes:
        columns: Which column is which, as "close=Last,symbol=Name"; or, for a file with no header,
            its columns in order, as "timestamp,open,high,low,close".
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/24.
        decimal: The decimal mark, "point" or "comma".
        separator: The character between a text file's cells, or "tab" or "space".
        encoding: A text file's encoding, by any name that Python knows.
    """

    columns: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_texts(self, "columns", "separator", "encoding")
        for name, choices in (("date_order", DATE_ORDERS), ("decimal", DECIMALS)):
            if getattr(self, name) is not None:
                check_choice(self, name, choices)
        if self.separator is not None:
            mark = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise InputError(f"separator is {self.separator!r}. Give one punctuation mark, or tab or space.")
            object.__setattr__(self, "separator", mark)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f"encoding is {self.encoding!r}. Give one such as utf-8, gbk or cp1252.") from None
        if self.columns is not None and len({"=" in part for part in self.columns.split(",")}) > 1:
            raise InputError(
                f"columns is {self.columns!r}. Give pairs, as in close=Last,symbol=Name, "
                "or every column in order, as in timestamp,open,high,low,close."
            )


@dataclass(frozen=True, kw_only=True)
class BarSettings(TableSettings):
    """How bars become stock-days. The fields of `TableSettings` say how their files are written.

    Attributes:
        calendar: An exchange_calendars name, such as XNYS, XSHG or 24/7; or hours, as in
            "09:30-11:30,13:00-15:00 Asia/Shanghai". None is XNYS, unless the bars show another.
        stamps: Whether a bar's time is its "start" or its "end". None infers it.
        timezone: The zone of times written without one. None is the exchange's own, or UTC if only that fits.
        min_coverage: The share of its bars that a stock-day must have.
    """

    calendar: str | None = None
    stamps: str | None = None
    timezone: str | None = None
    min_coverage: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stamps is not None:
            check_choice(self, "stamps", STAMPS)
        check_texts(self, "calendar", "timezone")
        check_number(self, "min_coverage", 0, 1)


@dataclass(frozen=True, kw_only=True)
class LogSettings(TableSettings):
    """What a log's rows mean. The fields of `TableSettings` say how its files are written.

    Attributes:
        kind: A row gives a symbol's new position ("positions"), one of all that is held at its time ("holdings"),
            a quantity bought or sold ("trades"), or buy, sell or hold ("words"). None infers it.
        stamps: A time is that of the "decision", or names the "bar" that was seen before it. None takes the
            second if the times fall on the starts of bars, since that can never credit a return already seen.
        timezone: The zone of times written without one. None is the exchange's.
        until: The last date on which the agent ran, as 2024-03-01. None is the time of the last record.
    """

    kind: str | None = None
    stamps: str | None = None
    timezone: str | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind is not None:
            check_choice(self, "kind", LOG_KINDS)
        if self.stamps is not None:
            check_choice(self, "stamps", LOG_STAMPS)
        check_texts(self, "timezone")
        if self.until is not None:
            try:
                object.__setattr__(self, "until", datetime.date.fromisoformat(str(self.until)).isoformat())
            except ValueError:
                raise InputError(f"until is {self.until!r}. Give a date, as in 2024-03-01.") from None
