"""`backtest --dry-run`: what a backtest would take."""

from collections.abc import Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.plan import SIMULATED, BacktestJob, BacktestPlan, make_plan, read_market
from retail_audit.backtest.run.policies import Contender
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core.arrays import Floats
from retail_audit.core.policy import Answer, Decision
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.runner.dry_run import Preview, Workload, play, preview
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.task import ModelDecider

_STEPS_PLAYED = 30
_LEEWAY = 1.03  # The prices on days that were not played may have a digit more or fewer.


def dry_run_backtest(
    data: Any,
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: BacktestSettings | None = None,
    members: Any = None,
    documents: Any = (),
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `run_backtest` would take from the start with these arguments.

    The tokens are worked out from 30 decisions at the start, and from the 30 with the least and the most to read.
    An agent also plays its lightest and its heaviest training period.
    """
    job = BacktestJob.of(policy, model, args, settings, backend)
    return preview_of([make_plan(job, read_market(SIMULATED if data is None else data, members, documents, bars))])


def rehearse_template(plan: BacktestPlan) -> None:
    """Render a user's template on days with and without documents and a position, so that a slip costs no call."""
    if plan.job.template_text is not None:
        preview_of([plan])


def preview_of(plans: Sequence[BacktestPlan]) -> Preview:
    decisions, workloads = 0, []
    for plan in plans:
        episodes = list(plan.identity.episodes(plan.facts["skipped"]))
        for contender in plan.job.contenders:
            own = [selection for _, entry, selection in episodes if entry.label == contender.entry.label]
            steps = sum(len(plan.sample.window(one, plan.identity.conventions)) - 1 for one in own)
            decisions += steps
            if own and isinstance(decider := plan.job.decider(contender), ModelDecider):
                counts = np.array([len(own), steps - len(own)])  # Of first decisions, and of later ones.
                stretches = [stretch for one in own for stretch in _stretches(plan, one)]
                quietest, busiest = min(stretches, key=itemgetter(0)), max(stretches, key=itemgetter(0))
                starts = [(one, 0) for one in _openings(plan, contender, own)]
                lows = [_played(plan, decider, *at, high=False) for at in dict.fromkeys([*starts, quietest[1:]])]
                highs = [_played(plan, decider, *at, high=True) for at in dict.fromkeys([*starts, busiest[1:]])]
                low, high = (
                    counts @ np.min([t for t, _ in lows], axis=0),
                    counts @ np.max([t for t, _ in highs], axis=0),
                )
                calls = plan.job.most_calls(contender, steps, [len(plan.sample.history(one)) for one in own])
                workloads.append(Workload(decider.model, calls, np.array([low / _LEEWAY, high * _LEEWAY]), highs[0][1]))
    return preview(decisions, workloads, [one.decider for plan in plans for one in plan.job.contenders])


def _openings(plan: BacktestPlan, contender: Contender, own: Sequence[Selection]) -> list[Selection]:
    """The first episode, and those whose training periods have the fewest and the most days and documents."""
    if not (days := contender.strategy.history_wanted() if contender.strategy else 0):
        return [own[0]]
    sizes = []
    for one in own:
        history = plan.sample.history(one)
        dates = np.append(history.dates, plan.sample.window(one, plan.identity.conventions).dates[0])
        documents = plan.sample.documents_of(one, dates, len(history))
        sizes.append((min(days, len(history)), sum(len(read.text) for read in documents if read.step > -days)))
    return [own[0], *(own[at] for at in (*np.argmin(sizes, axis=0), *np.argmax(sizes, axis=0)))]


def _stretches(plan: BacktestPlan, selection: Selection) -> list[tuple[int, Selection, int]]:
    """Cut an episode into stretches to play. Each is its characters of documents, the episode and the steps before."""
    dates = plan.sample.window(selection, plan.identity.conventions).dates
    sizes = [0] * max((len(dates) - 1) // _STEPS_PLAYED, 1)
    for document in plan.sample.documents_of(selection, dates, 0):
        if document.step > 1:  # Step 1 has all that came before the window.
            sizes[min((document.step - 1) // _STEPS_PLAYED, len(sizes) - 1)] += len(document.text)
    return [(size, selection, place * _STEPS_PLAYED) for place, size in enumerate(sizes)]


def _played(
    plan: BacktestPlan, decider: ModelDecider, selection: Selection, skip: int, high: bool
) -> tuple[Floats, str]:
    """The tokens of the first decision after `skip` steps and of a later one, and the first prompt.

    An agent's prompts grow as its memory fills, so the high case takes the second half of those played as typical.
    """
    episode = SteppedEpisode(plan.sample, selection, plan.identity, "", 0)
    for _ in range(skip):
        episode.advance(Answer(Decision(0)))
    closes = episode.stage.bars.closes[episode.stage.first :]
    totals, first_prompt = [np.zeros(2)], ""
    for stand_in in islice(
        play(decider, episode, lambda step: bool(closes[step] > closes[step - 1]), high), _STEPS_PLAYED
    ):
        totals.append(stand_in.tokens.copy())
        first_prompt = stand_in.first_prompt
    each = np.diff(totals, axis=0)
    later = each[len(each) // 2 :] if high or len(each) == 1 else each[1:]
    return np.array([each[0], later.mean(axis=0)]), first_prompt
