"""What the page shows of a run, in terms that fit every kind."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from retail_audit.audit.phrases.results import PhrasesFields
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.model import TOKEN_LIMIT
from retail_audit.policies.intraday.llm import explain_own_calls
from retail_audit.reports.tables import Unit

Explain = Callable[[Path], Iterable[Iterable[str]]]
PRICE = Unit("price", decimals=2, signed=False)
CHANGE = Unit("fraction", "%", 100, decimals=2)
_TICKS = 7


@dataclass(frozen=True)
class Column:
    """A column of the list of episodes. Its kind says how it is filtered. Only a number has a `unit`."""

    key: str
    label: str
    kind: Literal["choice", "date", "number"] = "number"
    unit: Unit | None = None
    help: str = ""


SYMBOL = Column("symbol", "Symbol", "choice")
DATE = Column("date", "Date", "date")
FAILURES = Column("failures", "Failures", help="The decisions that gave no valid answer.")


@dataclass(frozen=True)
class Shelf:
    """A list of episodes of one kind, which several runs may share. `result` is the key of its main column."""

    noun: str
    columns: Sequence[Column]
    result: str
    step: str = "Decision"


class Said(NamedTuple):
    """A memo or a reply. The search reads these."""

    label: str
    text: str


class Grid(NamedTuple):
    """A table of text. Each of the `links` is the place of the episode that its row leads to, in the same run."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    links: Sequence[Sequence[str]] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Moment:
    """One decision.

    Attributes:
        title: When it was made.
        action: What was decided, in a word or two.
        x: Its place along the chart. It stands for the story's `span`.
        side: 1, 0 or -1, which colours the action. None if the decision failed.
        level: What the lane under the chart shows for it, such as the position that followed.
        probability: Its probability of long.
        outcome: What followed it.
        facts: Further figures, by name.
        grid: Holdings or orders.
    """

    title: str
    action: str
    x: float = 0
    side: int | None = 0
    level: float | None = None
    probability: float | None = None
    outcome: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    grid: Grid | None = None
    said: Sequence[Said] = ()


@dataclass(frozen=True, kw_only=True)
class Plot:
    """An episode's chart.

    Attributes:
        lines: Values at x = 0, 1, 2 and so on, by name. The first is the main one.
        ticks: Labels along x.
        span: The length along x for which a decision stands.
        lane: The name of the moments' `level`. None leaves the lane out.
        shaded: Whether that level is a position, by which to shade the chart.
        trades: The x, the price and the sign of each trade.
    """

    lines: Mapping[str, Floats]
    ticks: Sequence[tuple[int, str]]
    span: float = 1
    lane: str | None = "Position"
    shaded: bool = True
    trades: Sequence[tuple[float, float, int]] = ()


@dataclass(frozen=True, kw_only=True)
class Story:
    """One episode in full.

    Attributes:
        side_by_side: Its moments are answers to versions of one question, and do not follow each other.
        explain: Rebuilds each moment's prompts and replies as the lines that `show` prints, and saves any charts in
            the folder that it is given. None if no model was asked.
    """

    title: str
    moments: Sequence[Moment]
    plot: Plot | None = None
    notes: Sequence[str] = ()
    side_by_side: bool = False
    explain: Explain | None = None


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """The episodes that one condition has on one shelf.

    Attributes:
        condition: What sets them apart from the run's others, such as a backtest's policy.
        cells: Each column's values, by its key. NaN is an undefined number.
        places: What each is an episode of, such as a symbol and a date. Links are made of these.
        axis: Episodes of one place can be laid over each other if this is the same.
        sizes: How many decisions each has.
        stories: Is given the rows that may be wanted, and gives a function from each of those to its story.
        merit: What makes an episode the best or the worst. None takes the shelf's result.
    """

    shelf: Shelf
    cells: Mapping[str, Sequence[Any] | Array]
    places: Sequence[Sequence[str]]
    sizes: Sequence[int] | Array
    stories: Callable[[Sequence[int]], Callable[[int], Story]]
    condition: str = ""
    axis: Hashable = None
    merit: Floats | None = None

    @classmethod
    def of_rows(cls, shelf: Shelf, rows: Sequence[Mapping[str, Any]], **others: Any) -> "Episodes":
        return cls(shelf=shelf, cells={one.key: [row[one.key] for row in rows] for one in shelf.columns}, **others)


class Verdict(Protocol):
    """What the page takes from any study's score."""

    @property
    def summary(self) -> Sequence[str]: ...
    @property
    def warnings(self) -> Sequence[str]: ...


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One run. `score` gives its study's score, and `phrases` tries some phrases, or else the commonest."""

    subject: str
    groups: Sequence[Episodes]
    score: Callable[[], Verdict]
    phrases: Callable[[Sequence[str]], PhrasesFields] | None = None


def ticks_of(labels: Sequence[str] | Array) -> list[tuple[int, str]]:
    """A few evenly spaced labels, out of one for each x. An empty one is left out."""
    every = max(1, -(-len(labels) // _TICKS))
    return [(x, str(labels[x])) for x in range(0, len(labels), every) if labels[x]]


def time_labels(times: Array) -> list[str]:
    """Times as "2024-03-01 09:30", or as dates alone if no two fall on one day at different hours."""
    days = times.astype("datetime64[D]")
    if len(np.unique(times)) == len(np.unique(days)):
        return days.astype(str).tolist()
    return [text.replace("T", " ") for text in times.astype("datetime64[m]").astype(str).tolist()]


def side_of(position: float | None) -> int | None:
    return None if position is None else int(np.sign(position))


def position_text(position: float | None) -> str:
    """A position as "Long", "Flat" or "Short 40%". None is a failed decision."""
    if position is None:
        return "Failed"
    side = "Long" if position > 0 else "Short" if position < 0 else "Flat"
    size = abs(position)
    return side if size in (0, 1) else f"{side} {size:.{0 if size >= 0.1 else 1}%}"


def own_calls(records: Sequence[Mapping[str, Any]]) -> Explain | None:
    """Explains the decisions of a user's policy, if it called a model through the gateway."""
    if not any(record.get("calls") for record in records):
        return None
    return lambda _: (explain_own_calls(record.get("calls", ())) for record in records)


def said_in(record: Mapping[str, Any]) -> list[Said]:
    """An archived decision's failure, its memo, and what came back from each of its calls."""
    said = [Said("Why it failed", record.get("failure") or ""), Said("Memo", record.get("memo") or "")]
    for call in record.get("calls") or ():
        whose = f" of {call['role']}" if call.get("role") else ""
        cut = ", up to the token limit" if call.get("stop_reason") == TOKEN_LIMIT else ""
        said += [
            Said(f"Reasoning{whose}", call.get("reasoning") or ""),
            Said(f"Reply{whose}{cut}", call.get("text") or ""),
        ]
    return [one for one in said if one.text]
