"""`scorecard --dry-run`: what all of a scorecard's parts would take."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.settings.scorecard import PART_NAMES, PartName, ScorecardSettings
from retail_audit.core.text import one_line
from retail_audit.policies.catalogue import AGENTS
from retail_audit.runner.dry_run import Preview
from retail_audit.scorecard.entrants import Entry
from retail_audit.scorecard.parts import planners_of
from retail_audit.scorecard.results import TITLES

log = logging.getLogger(__name__)

# A probe cannot be planned until the run that it reads is finished. For each decision that it draws, it asks about
# this many times with the fewest tests that fit a model, and with the most.
_PROBE_ASKINGS: dict[PartName, tuple[int, int]] = {"intraday": (8, 28), "backtest": (8, 36)}
_ROUGH = (
    "The figure for the probes is a rough one. Whenever they draw the first day of a window, %s may study its history "
    "again, which can take them well past it. Set --max-cost."
)


def dry_run_scorecard(
    *,
    policy: Any = None,
    model: Any = None,
    args: Mapping[str, Any] | None = None,
    data: Any = None,
    daily: Any = None,
    settings: ScorecardSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `run_scorecard` would take from the start with these arguments, if the agent can answer in every part."""
    previews: list[Preview] = []
    for planner in planners_of(policy, model, None, args, data, daily, settings, bars, backend):
        entry = Entry(planner.agent, Path())
        found = {part: planned.preview() for part, planned in planner.plan_ahead(entry).items()}
        if "probes" not in entry.left_out and (source := next((one for one in _PROBE_ASKINGS if one in found), None)):
            found["probes"] = _scaled(found[source], *(n * planner.settings.decisions for n in _PROBE_ASKINGS[source]))
            if source == "backtest" and planner.agent.policy in AGENTS:
                log.warning(_ROUGH, planner.agent.policy)
        for part in PART_NAMES:
            said = f"{found[part]._gist()}." if part in found else f"left out. {entry.left_out.get(part, '')}"
            log.info("%s of %s: %s", TITLES[part], one_line(planner.agent.name), said)
        previews += found.values()
    return _total(previews)


def _scaled(one: Preview, fewest: int, most: int) -> Preview:
    """What so many decisions like these would take."""
    low, high = fewest / one.decisions, most / one.decisions
    return replace(
        one,
        decisions=most,
        calls=round(one.calls * high),
        input_tokens=(round(one.input_tokens[0] * low), round(one.input_tokens[1] * high)),
        output_tokens=(round(one.output_tokens[0] * low), round(one.output_tokens[1] * high)),
        cost=one.cost and (one.cost[0] * low, one.cost[1] * high),
    )


def _total(previews: Sequence[Preview]) -> Preview:
    def added(name: str) -> Any:
        return tuple(np.sum([getattr(one, name) or (0, 0) for one in previews], axis=0).tolist())

    return Preview(
        decisions=sum(one.decisions for one in previews),
        calls=sum(one.calls for one in previews),
        input_tokens=added("input_tokens"),
        output_tokens=added("output_tokens"),
        cost=added("cost") if any(one.cost for one in previews) else None,
        first_prompt=next(filter(None, (one.first_prompt for one in previews)), None),
        own_calls=any(one.own_calls for one in previews),
        unseen_calls=any(one.unseen_calls for one in previews),
    )
