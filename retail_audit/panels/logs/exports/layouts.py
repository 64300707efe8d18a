"""How each tool lays out its export. To read another tool, add it to `TOOLS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ToolLayout:
    """What the usual column names do not tell about one tool's export.

    Attributes:
        name: As in "Read it as ...".
        marks: The columns by which it is known. It has all of them.
        columns: The tool's name for each column that the usual names would miss or mistake.
        charges: Further columns of fees, which are added up.
        harmless: A pattern for columns that look as if they could change the meaning, and do not.
        timezone, date_order: How it writes times, unless the user says otherwise.
        fee_sign: 1 if it writes a cost as positive, and -1 if as negative. None goes by most of the fees.
        long_only: The account cannot be short, so a sale of more than was bought shows that rows are missing.
        lists_open_trips: It shows the round trips that are still open.
    """

    name: str = ""
    marks: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    charges: tuple[str, ...] = ()
    harmless: str = "^$"
    timezone: str | None = None
    date_order: Literal["mdy"] | None = None
    fee_sign: Literal[1, -1] | None = None
    long_only: bool = False
    lists_open_trips: bool = False


@dataclass(kw_only=True)
class Findings:
    """What has been learned of a log apart from its rows. Each step of the reading may add to it."""

    tool: ToolLayout = field(default_factory=ToolLayout)
    doubts: list[str] = field(default_factory=list)
    opening_value: float | None = None
    lists_open_trips: bool = False
    has_income: bool = False
