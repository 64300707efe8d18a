"""The record that `check` returns."""

import textwrap
from dataclasses import dataclass
from datetime import timedelta

from retail_audit.core.estimate import Result
from retail_audit.core.text import count, printable

_FULL_AUDIT_STOCK_DAYS = 1500


@dataclass(frozen=True)
class Fault:
    """Something that would spoil an audit. `kind` is "answer", "error", "state", "seed", "batch" or "resume"."""

    kind: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Check(Result):
    """What `check` found. docs/reference/json.md defines each field; `print(check)` lays them out."""

    name: str
    passed: bool
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]
    stock_days: int
    steps: int
    decisions: int
    decisions_per_second: float | None

    def __bool__(self) -> bool:
        """Whether it passed, so that `assert check(policy)` can fail."""
        return self.passed

    def __str__(self) -> str:
        found = count(len(self.faults), "fault") if self.faults else "no faults"
        tried = f"{count(self.decisions, 'decision')} on {count(self.stock_days, 'simulated stock-day')}"
        lines = [f"{self.name}: {found} in {tried}.", ""]
        for fault in self.faults:
            lines += [f"Fault ({fault.kind}):", textwrap.indent(fault.message, "  "), ""]
        lines += [f"Note: {note}" for note in self.notes]
        if rate := self.decisions_per_second:
            whole = timedelta(seconds=round(_FULL_AUDIT_STOCK_DAYS * self.steps / rate))
            lines.append(
                f"Speed: {rate:,.{0 if rate >= 100 else 2}f} decisions a second, so the policy's own time "
                f"on {_FULL_AUDIT_STOCK_DAYS:,} stock-days would be about {whole}."
            )
        return printable("\n".join(lines).rstrip())
