"""What the reader of a score should know about the run behind it."""

from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import Ledger
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.core.text import count, one_line


def run_warnings(run: Run, ledger: Ledger) -> list[str]:
    warnings, logged, served_by = list(run.outline.warnings), int(ledger.finished.sum()), ledger.served_by
    if run.identity.settings.placebo:
        warnings.append("This run is on the placebo market, where any timing is mechanical or luck.")
    shard = Shard.of(run.manifest)
    scheduled = int(rows_of(shard, run.outline).sum()) * run.steps
    if shard:
        warnings.append(f"This is {shard}, and is scored alone. Join the shards with retail-audit merge.")
    if logged < scheduled:
        warnings.append(
            f"The {'shard' if shard else 'run'} is unfinished: it holds {logged:,} of {scheduled:,} decisions. "
            "Repeat its generate command to finish it."
        )
    for change in run.manifest.get("code_changes", ()):
        warnings.append(f"The policy's code was changed after {count(change['after_decisions'], 'decision')}.")
    if len(served_by) > 1:
        warnings.append(f"The service answered as more than one model: {one_line(', '.join(sorted(served_by)), 200)}.")
    if ledger.reasoned:
        warnings.append(f"The model was thinking in {count(ledger.reasoned, 'call')}. The paper has thinking off.")
    model = run.identity.model
    if model and not run.identity.policy and model.reply == "free" and ledger.failures.total() > logged / 2:
        warnings.append("This model seldom ends with an ACTION line. Try --reply json, or with a local model forced.")
    return warnings
