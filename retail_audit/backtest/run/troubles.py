"""What keeps a backtest from finishing, once everything else in it is done."""

from collections.abc import Sequence

from retail_audit.backtest.run.journal import Ledger
from retail_audit.backtest.run.plan import list_skipped
from retail_audit.backtest.run.schedule import left_out
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import TOO_LONG
from retail_audit.core.text import count
from retail_audit.policies.replies import CUT_OFF

_ENOUGH_TO_JUDGE = 20
_NEARLY_ALL = 0.9


class Unfinished(RunStopped):
    """Some episodes or policies were set aside, and all the others are done."""


class BadAnswers(InputError):
    """The same, where each was set aside for an answer that the run does not allow."""


class MostlyFailing(Unfinished):
    """A model's replies cannot be read, and going on would waste time and money."""


def stop_if_failing(ledger: Ledger, label: str) -> None:
    failures, done = ledger.failures[label], ledger.decided[label]
    if done < _ENOUGH_TO_JUDGE or failures.total() < _NEARLY_ALL * done:
        return
    reason = failures.most_common(1)[0][0]
    fix = "another model" if ": " in reason else "another --reply or model"  # An agent's failure names its call.
    if reason.endswith(TOO_LONG):
        fix = "a model with a longer context"
    elif reason.endswith(CUT_OFF):
        fix = "a higher --max-tokens"
    raise MostlyFailing(
        f'{failures.total():,} of the first {done:,} decisions of {label} failed, mostly with "{reason}". Read them '
        f"with retail-audit show, then start a new run with {fix}. To go on regardless, pass --allow-failures."
    )


def check_breakdowns(ledger: Ledger, abandoned: Sequence[MostlyFailing]) -> None:
    broken = [(one, one.breakdown) for one in ledger.logs.values() if one.breakdown]
    if not broken:
        raise MostlyFailing("\n".join(map(str, abandoned)))
    listed = list_skipped(
        [
            left_out(one.entry.label, one.selection.symbol, one.selection.start, one.selection.end, record["error"])
            for one, record in broken
        ]
    )
    finished = sum(one.finished for one in ledger.logs.values())
    rest = f" The {finished:,} that finished can be scored." * bool(finished)
    kind = BadAnswers if all(record["bad_input"] for _, record in broken) else Unfinished
    raise kind("\n".join([f"{count(len(broken), 'episode')} broke down.{rest}", listed, *map(str, abandoned)]))
