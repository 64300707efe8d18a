"""`generate --dry-run`: what an intraday run would take."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from retail_audit.audit.run.plan import Job, Plan, draw_sample, make_plan
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.panels.intraday.build import Data, build_panel
from retail_audit.panels.intraday.panel import minute_prices
from retail_audit.runner.dry_run import Preview, StandIn, Workload, play, preview
from retail_audit.runner.model_session import ChosenModel, ModelChoice
from retail_audit.runner.task import ModelDecider


def dry_run(
    data: Data,
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: RunSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `generate` would take from the start with these arguments."""
    job = Job.of(policy, model, settings, backend, args)
    return preview_of([make_plan(job, draw_sample(build_panel(data, bars=bars), job.settings))])


def preview_of(plans: Sequence[Plan]) -> Preview:
    asking = [(plan.who, plan) for plan in plans if isinstance(plan.who, ChosenModel)]
    workloads = [Workload.of(model, partial(_played, plan), len(plan.sample)) for model, plan in asking]
    policies = [plan.who for plan in plans if not isinstance(plan.who, ChosenModel)]
    return preview(sum(len(plan.sample) * plan.steps for plan in plans), workloads, policies)


def rehearse_template(plan: Plan) -> None:
    """Render a user's template through a whole day, so that a slip in it costs no call."""
    if plan.identity.template_text is not None:
        _played(plan, high=True)


def _played(plan: Plan, high: bool) -> StandIn:
    """The stand-in, after the first stock-day. A latent channel's tokens are counted, which needs no torch."""
    decider, horizon = replace(plan, channel=None).decider, plan.identity.settings.horizon
    assert isinstance(decider, ModelDecider)
    number = int(np.argmin(np.asarray(plan.sample.draws)))
    closes = minute_prices(plan.sample, number)[horizon - 1 :: horizon]
    day = StockDay(plan.sample, number, plan.identity.settings)
    soft_tokens = plan.channel.header["settings"]["tokens"] if plan.channel else 0
    *_, stand_in = play(decider, day, lambda step: bool(closes[step] > closes[step - 1]), high, soft_tokens)
    return stand_in
