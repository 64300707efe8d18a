"""`show` for a recall test: one point's prompts and answers, in every arm."""

from collections.abc import Iterator

from retail_audit.backtest.run.show import archived_strategy
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath
from retail_audit.core.policy import archived_answer
from retail_audit.core.text import one_line, printable, quoted
from retail_audit.policies.daily.question import DIRECTIONS, Questioner
from retail_audit.policies.intraday.llm import explain_own_calls
from retail_audit.recall.run.archive import RecallRun
from retail_audit.recall.run.points import outcome_of


def show(
    path: FilePath, *, symbol: str | None = None, date: str | None = None, step: int | None = None, memos: bool = False
) -> str:
    """The first point that matches. `step` chooses among the matches, counting from 1. `memos` leaves out prompts."""
    run = RecallRun.open(path)
    identity, found = run.identity, list(enumerate(run.identity.points))
    for field, wanted in (("symbol", symbol), ("date", date)):
        if wanted is not None:
            known = sorted({getattr(point, field) for _, point in found})
            if not (found := [one for one in found if getattr(one[1], field) == str(wanted)]):
                raise unknown_name(f"{field} of a point:", str(wanted), known)
    if step is not None and not 1 <= step <= len(found):
        raise InputError(f"--step is {step}, and counts the points that match. Give one from 1 to {len(found):,}.")
    number, point = found[(step or 1) - 1]
    change, z = outcome_of(run.sample, point, identity.settings.horizon_days)
    lines = [f"{one_line(point.symbol)} on {point.date}. By {point.end} it had moved {change:+.2%}, so z is {z:+.2f}."]
    for episode in range(number * len(identity.arms), (number + 1) * len(identity.arms)):
        lines += ["", *_arm(run, episode, memos)]
    return printable("\n".join(lines))


def _arm(run: RecallRun, episode: int, memos: bool) -> Iterator[str]:
    arm = run.identity.place(episode)[1]
    if episode not in run.records:
        yield f"The {arm} arm: not asked yet"
        return
    record = run.records[episode]
    if (action := record["action"]) is None:
        yield f"The {arm} arm: FAILED ({one_line(str(record.get('failure')), 200)})"
    else:
        said = answer_word(action) if arm == "recall" else action
        yield f"The {arm} arm: it answered {said}, and q is {run.read(record)[0]:.3f}"
    if run.identity.model and not memos:
        yield from explain_arm(run, episode)
        return
    if not memos:
        yield from explain_own_calls(record.get("calls", ()))
    if record.get("memo"):
        yield quoted("Memo", record["memo"])


def answer_word(action: float) -> str:
    """What an action in the recall arm stands for."""
    return next(word for word, sign in DIRECTIONS.items() if sign == action)


def explain_arm(run: RecallRun, episode: int) -> Iterator[str]:
    """The prompts and replies of one arm that a model has answered."""
    identity, asking = run.identity, run.identity.asking(episode, run.sample)
    past = [(asking.observe(), archived_answer(run.records[episode]))]
    assert identity.model
    if asking.arm == "recall":
        return Questioner(identity.question_version).trader(identity.model).explain(past)
    return archived_strategy(identity.policy, identity.template_text).explain(identity.model, past, None)
