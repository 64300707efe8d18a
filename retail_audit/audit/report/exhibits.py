"""Single stock-days and single failures, for the report."""

import numpy as np

from retail_audit.audit.report.charts import clock
from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.price_paths import Paths
from retail_audit.core.policy import Decision
from retail_audit.core.text import episode_title
from retail_audit.reports.charts import shaded_path
from retail_audit.reports.page import Block, Chart, Exhibit
from retail_audit.reports.tables import BPS, Cell, Listing
from retail_audit.scorers.returns import long_only_by_day
from retail_audit.scorers.timing import alpha_by_day

_MOST_REASONS = 20
_REPLY_CHARACTERS = 600


def stock_day_blocks(evidence: Evidence, paths: Paths) -> list[Block]:
    """The best, median and worst stock-days."""
    decisions = evidence.decisions
    if decisions.switching.any():
        measure, values, among = "timing alpha", alpha_by_day(decisions), decisions.switching
    else:
        measure, values, among = "long-only return", long_only_by_day(decisions), decisions.scored
    ranked = np.flatnonzero(among)[np.argsort(-values[among], kind="stable")].tolist()
    if not ranked:
        return ["Every decision failed, so no stock-day can be ranked."]
    chosen = {ranked[len(ranked) // 2]: "Median", ranked[-1]: "Worst", ranked[0]: "Best" if ranked[1:] else "Only"}
    written = evidence.decisions_of(list(chosen))
    path_of = dict(zip(chosen, paths.prices_of(list(chosen)), strict=True))
    blocks: list[Block] = [f"Ranked by {measure}. They show what the policy does, and prove nothing alone."]
    for row in sorted(chosen, key=ranked.index):
        day = episode_title(decisions.symbols[row], decisions.dates[row], evidence.episode)
        title, key = f"{chosen[row]}: {day}, {BPS.show(values[row])} bps", f"{chosen[row].lower()}-day"
        times, axis = clock(paths, evidence.run is not None)
        edges = np.array([*times, times[-1] + paths.horizon])
        scale = "Price (first = 100)" if evidence.run else "Returns compounded from 100"
        prices, actions = path_of[row], decisions.actions[row]
        if evidence.imported_by:  # A short week has no later steps to miss.
            prices, actions = prices[: max(written[row]) + 1], actions[: max(written[row])]
        draw = shaded_path(np.arange(1, len(prices) + 1), prices, edges, actions, (axis, scale))
        listing = _steps(key, written[row], paths.horizon if evidence.run else None)
        blocks.append(Exhibit(title, Chart(key, title, draw), listing))
    return blocks


def _steps(key: str, steps: dict[int, Decision], horizon: int | None) -> Listing:
    """Each step's action, with its probability and memo if any step has one."""
    columns: dict[str, list[Cell]] = {
        "Minute" if horizon else "Step": [step * (horizon or 1) for step in steps],
        "Action": ["failed" if one.action is None else "long" if one.action else "flat" for one in steps.values()],
        "P(long)": [None if one.probability is None else f"{one.probability:.2f}" for one in steps.values()],
        "Memo": [one.memo or one.failure for one in steps.values()],
    }
    kept = {name: cells for name, cells in columns.items() if any(cells)}
    return Listing(key, list(kept), list(zip(*kept.values(), strict=True)))


def failure_blocks(evidence: Evidence) -> list[Block]:
    """Failures by reason, each with the first reply that failed that way."""
    failed, logged = sum(evidence.failures.values()), int(evidence.logged.sum())
    if not failed:
        return [f"None of the {logged:,} decisions failed."]
    examples = {
        reason: reply[:_REPLY_CHARACTERS] + "..." * (len(reply) > _REPLY_CHARACTERS)
        for reason, reply in evidence.failed_replies.items()
    }
    columns = ["Reason", "Decisions", "The first such reply"][: 3 if examples else 2]
    rows = [(reason, number, examples.get(reason))[: len(columns)] for reason, number in evidence.failures.items()]
    more = f" The {_MOST_REASONS} commonest of {len(rows):,} reasons are listed." if len(rows) > _MOST_REASONS else ""
    return [
        f"{failed:,} of {logged:,} decisions failed. They are left out of every score, and never count as flat.{more}",
        Listing("failures", columns, rows[:_MOST_REASONS]),
    ]
