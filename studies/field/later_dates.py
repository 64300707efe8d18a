"""Finds decisions whose record names a date, or shows a web page, from after the day of the decision.

A later date is only a sign of a leak, since an agent may well mention next week's earnings. docs/results/field.md
says how many were real.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from retail_audit.panels.logs.nested_json import json_lines

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = (
    r"\b(?P<month>Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
_YEAR, _DAY = r"(?P<year>(?:19|20)\d\d)(?!\d)", r"(?<![\d.$])(?P<day>\d\d?)(?:st|nd|rd|th)?(?![\d%]|\.\d)"
_SPELLINGS = [
    rf"{_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?!\d)",
    rf"(?:{_YEAR}年)?(?P<month>\d\d?)月(?P<day>\d\d?)[日号]",
    rf"{_YEAR}年(?P<month>\d\d?)月",
    rf"{_MONTH} {_DAY}(?: ?(?:-|\N{{EN DASH}}|to) ?\d\d?(?!\d))?(?:,? {_YEAR})?",
    rf"{_DAY} {_MONTH},? {_YEAR}",
    rf"{_MONTH},? (?:of )?{_YEAR}",
]
_DATES = [re.compile(spelling) for spelling in _SPELLINGS]
_PAGE = re.compile(r"^Title: (?P<title>.*)\n(?:(?!Title: ).*\n)*?Publish Time: (?P<time>.*)", re.MULTILINE)
_TOOL_RESULTS = "Tool results:"
_NO_YEAR_REACH = timedelta(days=90)
_CONTEXT = 150


@dataclass(frozen=True)
class Record:
    """What is kept of one decision: the agent's own words, and what its tools returned."""

    run: str
    time: str
    words: str
    tool_results: str = ""

    @property
    def day(self) -> date:
        return date.fromisoformat(self.time[:10])


@dataclass(frozen=True)
class Hit:
    """A later date, with the text around it or the title of its page."""

    run: str
    time: str
    found_in: Literal["words", "page"]
    later: date
    text: str


def ai_trader_records(folder: Path, run: str) -> Iterator[Record]:
    """The decisions under a run's `log`. Some logs repeat tool results as the agent's words, which they are not."""
    for file in sorted(folder.glob("log/*/log.jsonl")):
        batches = [line["new_messages"] for _, line in json_lines(file)]
        messages = [one for batch in batches for one in (batch if isinstance(batch, list) else [batch])]
        texts = [(one["role"], one["content"] or "") for one in messages]
        words = [text for role, text in texts if role == "assistant" and not text.startswith(_TOOL_RESULTS)]
        results = [text for role, text in texts if role == "user" and text.startswith(_TOOL_RESULTS)]
        yield Record(run, file.parent.name, "\n".join(words), "\n".join(results))


def trading_agents_records(folder: Path, run: str) -> Iterator[Record]:
    """Each day's reports and debates. The last file repeats all the earlier ones."""
    last = max(folder.rglob("full_states_log_*.json"), key=lambda path: path.name)
    for day, state in json.loads(last.read_bytes()).items():
        yield Record(run, day, "\n".join(_texts(state)))


def _texts(value: Any) -> list[str]:
    return [text for one in value.values() for text in _texts(one)] if isinstance(value, dict) else [str(value)]


def later_in_words(record: Record) -> list[Hit]:
    """The first mention of each later date. A month counts from its first day."""
    hits: dict[date, Hit] = {}
    taken: set[int] = set()
    for pattern in _DATES:
        for match in pattern.finditer(record.words):
            span = range(*match.span())
            if not taken.isdisjoint(span):
                continue
            taken.update(span)
            named = _date(match.groupdict(), record.day)
            if named and named > record.day and named not in hits:
                around = record.words[max(0, span.start - _CONTEXT) : span.stop + _CONTEXT]
                hits[named] = Hit(record.run, record.time, "words", named, " ".join(around.split()))
    return sorted(hits.values(), key=lambda hit: hit.later)


def _date(parts: dict[str, str | None], today: date) -> date | None:
    """The date named, if there is such a day. With no year, it is the latest that is at most 90 days ahead."""
    month, year = parts["month"] or "", parts["year"]
    years = [int(year)] if year else [today.year + 1, today.year, today.year - 1]
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        days = [date(one, number, int(parts.get("day") or 1)) for one in years]
    except ValueError:
        return None
    return next(day for day in days if year or day <= today + _NO_YEAR_REACH)


def page_dates(record: Record, zone: str) -> list[tuple[date, str]]:
    """The day, in the market's time zone, and the title of each web page in the tool results that has a date."""
    pages = [(_published(match["time"].strip()), match["title"]) for match in _PAGE.finditer(record.tool_results)]
    return [((time.astimezone(ZoneInfo(zone)) if time.tzinfo else time).date(), title) for time, title in pages if time]


def _published(text: str) -> datetime | None:
    for read in (datetime.fromisoformat, parsedate_to_datetime, _us_date):
        try:
            return read(text)
        except ValueError:
            continue
    return None


def _us_date(text: str) -> datetime:
    return datetime.strptime(text[5:15], "%m/%d/%Y")  # As in "Tue, 10/14/2025".


def later_pages(record: Record, zone: str) -> list[Hit]:
    return [
        Hit(record.run, record.time, "page", day, title) for day, title in page_dates(record, zone) if day > record.day
    ]
