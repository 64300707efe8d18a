"""A run's bill, which counts every try that a service may charge for, and the spending cap that it is held to."""

import json
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Condition, Event
from typing import Self

from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.files import write_text
from retail_audit.core.settings.model import BackendSettings
from retail_audit.models.budget import Tokens, cost

_MARGIN = 1.2
_NO_EXCESS = (1.0,) * len(Tokens._fields)


class Bill:
    """The tokens that a run has been charged for. Each line of its file adds to them, or takes back an estimate.

    A run with no such file is taken to have been charged for `otherwise`.

    Attributes:
        excess: For each kind of token, how far a call's count may be above our estimate. Services differ widely in
            what they count for an image, so this grows whenever a call exceeds it.
    """

    def __init__(self, path: Path, otherwise: Tokens | None = None) -> None:
        self.tokens = Tokens() if path.exists() or otherwise is None else otherwise
        self.excess: Sequence[float] = _NO_EXCESS
        self._path = path
        self._journal: Journal | None = None
        for line, record in read_journal(path):
            try:
                self._count(Tokens(*map(int, record["tokens"])), record.get("excess"))
            except (LookupError, TypeError, ValueError, ArithmeticError) as error:
                raise InputError(f"{path} line {line} is damaged. Restore the file, or remove that line.") from error

    def add(self, tokens: Tokens, excess: Sequence[float] | None = None) -> None:
        try:
            if self._journal is None:
                self.save()
                self._journal = Journal(self._path)
            self._journal.append([{"tokens": tokens, "excess": excess} if excess else {"tokens": tokens}])
        finally:
            self._count(tokens, excess)

    def save(self) -> None:
        """Put the totals in place of the file's lines."""
        if self._journal:
            self._journal.__exit__()
            self._journal = None
        if any(self.tokens):
            write_text(self._path, json.dumps({"tokens": self.tokens, "excess": self.excess}) + "\n")
        else:
            self._path.unlink(missing_ok=True)

    def _count(self, tokens: Tokens, excess: Sequence[float] | None) -> None:
        self.tokens = self.tokens.plus(tokens)
        if excess:
            self.excess = [max(old, float(new)) for old, new in zip(self.excess, excess, strict=True)]


class SpendingCap:
    """A `Till` that keeps a bill under `backend.max_cost`, if there is one, with what was `spent_elsewhere`.

    What is set aside for a call is on the bill at once, so that it counts even if the process is killed.
    """

    def __init__(self, bill: Bill, backend: BackendSettings, spent_elsewhere: float = 0.0) -> None:
        self._bill = bill
        self._backend = backend
        self._elsewhere = spent_elsewhere
        self._held: dict[Hashable, tuple[Tokens, Tokens]] = {}  # What was expected, and what was set aside.
        self._settled = Condition()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._settled, suppress(InputError):  # On a full disk, its lines stay as they are.
            self._closed = True
            self._bill.save()

    def hold(self, ticket: Hashable, expected: Tokens, stopping: Event) -> None:
        with self._settled:
            while not stopping.is_set():
                if self.try_to_hold(ticket, expected):
                    return
                self._settled.wait()
        raise RunStopped("The run is stopping.")

    def try_to_hold(self, ticket: Hashable, expected: Tokens) -> bool:
        """Set aside the most that a call could cost. False if that must wait for a call under way to be settled."""
        cap = self._backend.max_cost
        assert cap is not None
        with self._settled:
            most = Tokens(*(round(n * excess) for n, excess in zip(expected, self._bill.excess, strict=True)))
            spent = self._elsewhere + cost(self._backend, *self._bill.tokens)
            if spent + cost(self._backend, *most) <= cap and not self._closed:
                self._bill.add(most)
                self._held[ticket] = expected, most
                return True
            if self._held:
                return False
        raise RunStopped(
            f"{spent:.4g} is spent, and another call could pass the --max-cost of {cap:g}. Raise it to go on."
        )

    def settle(self, ticket: Hashable, used: Tokens | None) -> None:
        with self._settled:
            expected, most = self._held.pop(ticket, (Tokens(), Tokens()))
            if used is not None and used != most and not self._closed:
                ratios = zip(used, most, expected, strict=True)
                excess = [_MARGIN * n / guess if guess and n > held else 1.0 for n, held, guess in ratios]
                with suppress(AuditError):  # A full disk must not cost the reply. The decision's own write will stop.
                    self._bill.add(used.plus(most, -1), excess if max(excess) > 1 else None)
            self._settled.notify_all()
