"""A run's progress, and its meter on standard error: a live bar in a terminal, and a line now and then in a log."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from retail_audit.core.model import Usage

_LOG_SECONDS = 15.0
_BAR_SECONDS = 0.1


class Progress(ABC):
    """How far a run has got, in decisions. It starts from the journal, and is told of each further record."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = self.failed = 0
        self.usage = Usage()
        self.dropped: dict[str, set[str]] = {}  # Our defaults that were refused, by the service's name for its model.

    @abstractmethod
    def add(self, record: Mapping[str, Any]) -> None: ...

    def add_calls(self, calls: Sequence[Mapping[str, Any]]) -> None:
        self.usage.add(calls)
        for call in calls:
            if "dropped" in call:
                self.dropped.setdefault(call.get("served_by", "The service"), set()).update(call["dropped"])

    def paid_usage(self) -> Usage:
        """The part of `usage` that a service charged for, in a run that has a hosted model."""
        return self.usage


class Meter:
    """Counts finished work. The rate and the time left rest on this process's work alone."""

    def __init__(self, done: int, total: int, visible: bool, unit: str = "decisions") -> None:
        self._unit = unit
        self.done = self._done_before = done
        self._total = total
        self._remark = ""
        self._visible = visible
        self._started = self._shown = time.monotonic()
        self._bar: Bar | None = None

    def __enter__(self) -> Self:
        if self._visible and sys.stderr.isatty():
            columns = BarColumn(bar_width=16), TextColumn("{task.description}")
            self._bar = Bar(*columns, console=Console(stderr=True), redirect_stdout=False)
            self._task = self._bar.add_task(self._status(), total=self._total, completed=self.done)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._visible:
            self._draw()
        if self._bar:
            self._bar.stop()

    def show(self, done: int, failed: int = 0, remark: str = "") -> None:
        self.done, self._remark = done, f"{failed:,} failed" if failed else remark
        if self._visible and time.monotonic() - self._shown > (_BAR_SECONDS if self._bar else _LOG_SECONDS):
            self._draw()

    def _draw(self) -> None:
        self._shown = time.monotonic()
        if self._bar:
            self._bar.update(self._task, completed=self.done, description=self._status())
        else:
            with suppress(OSError):  # A log on a full disk must not stop the run.
                print(self._status(), file=sys.stderr, flush=True)

    def _status(self) -> str:
        status = f"{self.done:,}/{self._total:,} {self._unit}" + (f" ({self._remark})" if self._remark else "")
        if self.done == self._done_before:
            return status
        rate = (self.done - self._done_before) / max(time.monotonic() - self._started, 1e-6)
        left = timedelta(seconds=round((self._total - self.done) / rate))
        return f"{status}, {rate:,.{0 if rate >= 100 else 1 if rate >= 1 else 2}f}/s, {left} left"
