"""What a client and a worker say to each other."""

import hashlib
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

from retail_audit.core.errors import AuditError
from retail_audit.core.seeds import digest
from retail_audit.models.budget import Tokens
from retail_audit.runner.task import PortableEpisode


@dataclass(frozen=True)
class Instruction:
    """A client's answer to a report. It also says that all of that report is archived.

    Attributes:
        episodes: The answer to a report's `wanted`. It is empty if there is nothing for this worker now.
        calls: The replies inside unfinished decisions, by key, if the worker may lack some.
        stop: Start nothing more.
        granted: The tickets of the tries that the spending cap now has room for.
    """

    episodes: list[PortableEpisode] | None = None
    calls: dict[str, dict[str, Any]] | None = None
    stop: bool = False
    granted: list[Hashable] = field(default_factory=list)


@dataclass
class Report:
    """What a worker has done since its last report.

    Attributes:
        decisions: Lines for the journal.
        calls: The same, for the replies inside unfinished decisions.
        holds: The tries that are waiting for room under the spending cap, by ticket, with their estimates.
        settled: What finished tries used, as `Till.settle` takes it.
        notes: What it logged, with each message's level.
        wanted: How many more episodes it is waiting for.
        started: False while the worker is busy with someone else's work.
        ended: The job is over, with its `result` or its `error`.
    """

    decisions: list[bytes] = field(default_factory=list)
    calls: list[bytes] = field(default_factory=list)
    holds: dict[Hashable, Tokens] = field(default_factory=dict)
    settled: dict[Hashable, Tokens | None] = field(default_factory=dict)
    notes: list[tuple[int, str]] = field(default_factory=list)
    wanted: int = 0
    started: bool = False
    ended: bool = False
    result: Any = None
    error: AuditError | None = None


@cache
def release() -> str:
    """This process's retail-audit, down to its source. A client asks this first, so its name and place must stay."""
    root = Path(str(files("retail_audit")))
    sources = {
        path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for pattern in ("*.py", "*.jinja")
        for path in root.rglob(pattern)
    }
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"retail-audit {metadata.version('retail-audit')} (source {digest(sources)[:8]}) on Python {python}"
