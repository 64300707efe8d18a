"""How a user's bars are to be read."""

from dataclasses import dataclass

from retail_audit.core.checks import check_choice, check_number, check_texts

STAMPS = ("start", "end")


@dataclass(frozen=True, kw_only=True)
class BarSettings:
    """How bars become stock-days.

    Attributes:
        calendar: An exchange_calendars name, such as XNYS or XSHG.
        stamps: Whether a bar's time is its "start" or its "end". None infers it.
        timezone: The zone of times written without one. None means the exchange's own.
        min_coverage: The share of its bars that a stock-day must have.
    """

    calendar: str = "XNYS"
    stamps: str | None = None
    timezone: str | None = None
    min_coverage: float = 0.9

    def __post_init__(self) -> None:
        if self.stamps is not None:
            check_choice(self, "stamps", STAMPS)
        check_texts(self, "calendar", "timezone")
        check_number(self, "min_coverage", 0, 1)
