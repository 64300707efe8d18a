"""`show` for a recall test: one point's prompts and answers, in every arm."""

from collections.abc import Iterator

from retail_audit.backtest.run.show import archived_strategy
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath
from retail_audit.core.policy import archived_answer
from retail_audit.core.text import one_line, printable, quoted
from retail_audit.policies.daily.question import DIRECTIONS, Questioner
from retail_audit.recall.run.archive import RecallRun
from retail_audit.recall.run.points import outcome_of


def show(path: FilePath, *, symbol: str | None = None, date: str | None = None, step: int | None = None) -> str:
    """The first point that matches. `step` chooses among the matches, counting from 1."""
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
        lines += ["", *_arm(run, episode)]
    return printable("\n".join(lines))


def _arm(run: RecallRun, episode: int) -> Iterator[str]:
    identity, asking = run.identity, run.identity.asking(episode, run.sample)
    title = f"The {asking.arm} arm"
    if episode not in run.records:
        yield f"{title}: not asked yet"
        return
    record = run.records[episode]
    answer, action = archived_answer(record), record["action"]
    if action is None:
        yield f"{title}: FAILED ({one_line(str(answer.decision.failure), 200)})"
    else:
        said = next(word for word, sign in DIRECTIONS.items() if sign == action) if asking.arm == "recall" else action
        yield f"{title}: it answered {said}, and q is {run.read(record)[0]:.3f}"
    if not identity.model:
        if answer.decision.memo:
            yield quoted("Memo", answer.decision.memo)
    elif asking.arm == "recall":
        trader = Questioner(identity.question_version).trader(identity.model)
        yield from trader.explain([(asking.observe(), answer)])
    else:
        strategy = archived_strategy(identity.policy, identity.template_text)
        yield from strategy.explain(identity.model, [(asking.observe(), answer)], None)
