"""The verdicts as tables and as a forest plot."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from retail_audit.reports.charts import forest
from retail_audit.reports.drawing import render
from retail_audit.reports.page import Chart
from retail_audit.reports.tables import BPS, NUMBER, Cell, Listing, Row, cell_text, p_cell
from studies.field.verdicts import Audited, with_interval

Panels = Mapping[tuple[str, str], Sequence[Row]]

_ACCOUNT_UNIT = "active return, in summed percent of the account"
_VERDICT = ("Could miss", "p", "Adjusted p", "Verdict")
_ROW_INCHES, _PANEL_INCHES = 0.19, 0.75


def _verdict_cells(agent: Audited) -> list[Cell]:
    return [NUMBER.cell(agent.could_miss), p_cell(agent.decisive.p_value), p_cell(agent.adjusted_p), agent.verdict]


def _accounts(agents: Sequence[Audited]) -> dict[str, list[Audited]]:
    accounts = [agent for agent in agents if agent.score.verdict_basis == "portfolio"]
    return {group: list(members) for group, members in groupby(accounts, lambda agent: agent.group)}


def verdict_listings(agents: Sequence[Audited]) -> list[Listing]:
    """A table for each group of accounts, and one for the agents that are judged on ex-ante timing."""
    listings = []
    for group, members in _accounts(agents).items():
        rows: list[list[Cell]] = []
        for agent in members:
            assert agent.score.portfolio
            total, active = agent.score.portfolio.total, agent.decisive
            rows.append([agent.name, active.n, BPS.cell(total.estimate), with_interval(active), *_verdict_cells(agent)])
        listings.append(Listing(group, [group, "Steps", "Total", "Active", *_VERDICT], rows))
    timed: list[list[Cell]] = [
        [agent.name, f"stock-{agent.score.episode}", with_interval(agent.decisive), *_verdict_cells(agent)]
        for agent in agents
        if agent.score.verdict_basis != "portfolio"
    ]
    if timed:
        listings.append(Listing("timing", ["Agent", "In bps a", "Ex-ante timing", *_VERDICT], timed))
    return listings


def markdown(listing: Listing) -> str:
    head, *rows = (f"| {' | '.join(map(cell_text, row))} |" for row in (listing.columns, *listing.rows))
    return "\n".join([head, "|---" * len(listing.columns) + "|", *rows])


def forest_plot(agents: Sequence[Audited], others: Panels) -> bytes:
    """A PNG with a panel for each group. The accounts share one scale."""
    accounts = {
        (group, _ACCOUNT_UNIT): [Row(agent.name, agent.decisive, main=True) for agent in members]
        for group, members in _accounts(agents).items()
    }
    panels = {**accounts, **others}
    height = sum(_PANEL_INCHES + _ROW_INCHES * len(rows) for rows in panels.values())
    return render(Chart("field", "The field's agents", partial(_draw, panels), height, wide=True), "png")


def _draw(panels: Panels, placeholder: Any) -> None:
    figure, heights = placeholder.figure, [len(rows) + 0.2 for rows in panels.values()]
    placeholder.remove()
    accounts: list[Any] = []
    for axes, ((title, unit), rows) in zip(
        figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0], panels.items(), strict=True
    ):
        forest([rows], f"{unit}, with 95% intervals", axes)
        axes.set_title(title, loc="left", weight="bold")
        for label in (*axes.get_yticklabels(), *axes.texts):
            label.set(weight="normal")
        if unit == _ACCOUNT_UNIT:
            accounts.append(axes)
    for axes in accounts:
        axes.set_xlim(min(one.get_xlim()[0] for one in accounts), max(one.get_xlim()[1] for one in accounts))
