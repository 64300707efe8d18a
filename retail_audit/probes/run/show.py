"""`show`, for a probe: the pair of each test whose arms differ most."""

from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath
from retail_audit.core.text import one_line, printable, quoted
from retail_audit.probes.run.archive import Answers, ProbeRun
from retail_audit.probes.score.score import widest


def show(path: FilePath, *, step: int | None = None, memos: bool = False) -> str:
    """The widest pair of each test. `step` counts from the widest, which is 1. `memos` leaves out the prompts."""
    run, lines, rank = ProbeRun.open(path), [], 1 if step is None else step
    answers = Answers(run)
    for test in run.identity.tests:
        for pair in widest(run, answers, test, max(rank, 0))[rank - 1 :]:
            lines.append(f"{one_line(test.name)}: {pair.title}")
            for (title, shown), record in zip(pair.arms(test.name), pair.records, strict=True):
                memo = [quoted("Memo", record["memo"])] if record.get("memo") else []
                lines += [title, *memo] if memos else [title, shown]
            lines.append("")
    if not lines:
        raise InputError(f"No test of {path} has a pair number {rank}. Give a lower --step, or finish the probe.")
    return printable("\n".join(lines).rstrip())
