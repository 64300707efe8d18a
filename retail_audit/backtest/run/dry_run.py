"""`backtest --dry-run`: what a backtest would take."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.plan import BacktestJob, BacktestPlan, make_plan
from retail_audit.backtest.run.run_backtest import SIMULATED, read_market
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core.arrays import Floats
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.runner.dry_run import Preview, Workload, play, preview
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.task import ModelDecider

_EPISODES_PLAYED = 3
_STEPS_PLAYED = 30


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

    The tokens are worked out from the first 30 decisions of each model's first, middle and last episode. Documents
    that are much longer elsewhere would take more.
    """
    job = BacktestJob.of(policy, model, args, settings, backend)
    return preview_of([make_plan(job, read_market(SIMULATED if data is None else data, members, documents, bars))])


def preview_of(plans: Sequence[BacktestPlan]) -> Preview:
    decisions, workloads = 0, []
    for plan in plans:
        episodes = list(plan.identity.episodes(plan.facts["skipped"]))
        for contender in plan.job.contenders:
            own = [selection for _, entry, selection in episodes if entry.label == contender.entry.label]
            steps = sum(len(plan.sample.window(one, plan.identity.conventions)) - 1 for one in own)
            decisions += steps
            if own and isinstance(decider := plan.job.decider(contender), ModelDecider):
                played = [own[at] for at in np.unique(np.linspace(0, len(own) - 1, _EPISODES_PLAYED, dtype=int))]
                lows, highs = ([_played(plan, decider, one, case) for one in played] for case in (False, True))
                counts = np.array([len(own), steps - len(own)])  # Of first decisions, and of later ones.
                low = np.min([counts @ tokens for tokens, _ in lows], axis=0)
                high = np.max([counts @ tokens for tokens, _ in highs], axis=0)
                calls = plan.job.most_calls(contender, steps, len(own))
                workloads.append(Workload(decider.model, calls, np.array([low, high]), highs[0][1]))
    return preview(decisions, workloads)


def _played(plan: BacktestPlan, decider: ModelDecider, selection: Selection, high: bool) -> tuple[Floats, str]:
    """The tokens of an episode's first decision and of a later one, and its first prompt.

    An agent's prompts grow as its memory fills, so the high case takes the second half of those played as typical.
    """
    episode = SteppedEpisode(plan.sample, selection, plan.identity.settings, "", 0)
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
