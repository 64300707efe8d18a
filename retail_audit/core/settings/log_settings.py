"""How an agent's log is to be read."""

import datetime
from dataclasses import dataclass

from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import check_choice, check_texts

LOG_KINDS = ("positions", "holdings", "trades", "words")
LOG_STAMPS = ("decision", "bar")
EPISODES = ("day", "week", "month")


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
