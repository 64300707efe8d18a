"""How a user's tables and bars are to be read."""

from dataclasses import dataclass
from typing import Literal, get_args

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import Settings, parse_day, setting

LogKind = Literal["positions", "holdings", "trades", "words"]
EpisodeSpan = Literal["day", "week", "month"]
LOG_KINDS = get_args(LogKind)
EPISODES = get_args(EpisodeSpan)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class TableSettings(Settings):
    """How a table is written. Whatever is left as None is inferred."""

    columns: str | None = setting(
        None,
        help="Which column is which, as close=Last,symbol=Name. For a file with no header, list them all in order, "
        "as timestamp,open,high,low,close.",
        unset="inferred",
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = setting(
        None, help="The order of day, month and year in a date such as 03/04/24.", unset="inferred"
    )
    decimal: Literal["point", "comma"] | None = setting(None, help="The decimal mark.", unset="inferred")
    separator: str | None = setting(None, help="The character between cells, or tab or space.", unset="inferred")
    encoding: str | None = setting(None, help="A text file's encoding, such as utf-8 or gbk.", unset="inferred")

    def __post_init__(self) -> None:
        super().__post_init__()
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
        if self.columns is not None and "=" in self.columns and "=" not in self.columns.split(",")[0]:
            raise InputError(
                f"columns is {self.columns!r}. Give pairs, as in close=Last,symbol=Name, "
                "or every column in order, as in timestamp,open,high,low,close."
            )


@dataclass(frozen=True, kw_only=True)
class BarSettings(TableSettings):
    """How bars become stock-days. The fields of `TableSettings` say how their files are written."""

    calendar: str | None = setting(
        None,
        help="The exchange, by its exchange_calendars name (XNYS, XSHG, 24/7), or its hours, as "
        '"09:30-11:30,13:00-15:00 Asia/Shanghai".',
        unset="XNYS, unless the bars show another",
    )
    stamps: Literal["start", "end"] | None = setting(
        None, help="Whether a bar's timestamp marks its start or its end.", unset="inferred"
    )
    timezone: str | None = setting(
        None, help="The time zone of timestamps that have none.", unset="the exchange's, or UTC if only that fits"
    )
    min_coverage: float = setting(
        0.9, max=1, applies_to={"intraday"}, help="Drop a stock-day that has less than this fraction of its bars."
    )


@dataclass(frozen=True, kw_only=True)
class LogSettings(TableSettings):
    """What a log's rows mean. The fields of `TableSettings` say how its files are written."""

    kind: LogKind | None = setting(
        None,
        help="Whether a row gives a symbol's new position (positions), one of all that is held at that time "
        "(holdings), a quantity bought or sold (trades), or buy, sell or hold (words).",
        unset="inferred",
    )
    stamps: Literal["decision", "bar"] | None = setting(
        None,
        help="Whether a timestamp is that of the decision, or of the bar that was seen before it.",
        unset="bar if they fall on the starts of bars, which can never credit a return already seen",
    )
    timezone: str | None = setting(None, help="The time zone of timestamps that have none.", unset="the exchange's")
    until: str | None = setting(
        None,
        parse=parse_day,
        help="The last date on which the agent ran, as 2024-03-01.",
        unset="the time of its last record",
    )
    agent: str | None = setting(None, help="The agent to import, if the log holds several.")
    units: Literal["quantity", "value", "weight"] | None = setting(
        None,
        help="Whether a position is a number of shares, their value, or a share of the account.",
        unset="inferred",
    )
    none_open: bool = setting(
        False, help="No trade was still open at the end, so its closed round trips are all of it."
    )
