"""Ex-ante timing when every trade comes one minute late. Bid-ask bounce vanishes; slower timing stays."""

from dataclasses import replace

import numpy as np

from retail_audit.core.arrays import BPS
from retail_audit.panels.panel import Panel
from retail_audit.scorers.decisions import Decisions


def delay_arms(decisions: Decisions, panel: Panel, horizon: int) -> tuple[Decisions, Decisions]:
    """The decisions on time and a minute late. Both leave out the last step, whose late label may not exist."""
    on_time = replace(decisions, actions=decisions.actions[:, :-1], returns_bps=decisions.returns_bps[:, :-1])
    late = panel.prices[:, horizon * np.arange(1, decisions.steps + 1)]
    return on_time, replace(on_time, returns_bps=(late[:, 1:] / late[:, :-1] - 1) * BPS)
