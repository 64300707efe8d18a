"""The words for an episode. An audit speaks of days and dates, but an imported log may be scored by week or month."""

from dataclasses import dataclass

from retail_audit.core.settings.data import EpisodeSpan


@dataclass(frozen=True)
class EpisodeWords:
    """The nouns that sentences are built from. Each is named for what it is when episodes are days."""

    day: EpisodeSpan = "day"

    @property
    def date(self) -> str:
        """What intervals cluster by."""
        return "date" if self.day == "day" else self.day

    @property
    def stock_day(self) -> str:
        return f"stock-{self.day}"

    @property
    def definition(self) -> str:
        """The sentence that goes with a report's first use of `stock_day`."""
        when = "on one trading day" if self.day == "day" else f"in one {self.day}"
        return f"A {self.stock_day} is one stock {when}, and a basis point (bps) is 0.01%."

    def fill(self, template: str) -> str:
        """One of our own templates, with {day}, {date} and {stock_day} filled in."""
        return template.format(day=self.day, date=self.date, stock_day=self.stock_day)
