"""An imported account's tables and charts, for the terminal and the report."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from retail_audit.audit.score.portfolio_summary import ACTIVE_PARTS, MONEY, SUMMED
from retail_audit.audit.score.results import PortfolioScore
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import one_line
from retail_audit.reports.charts import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, forest, forest_height, lines
from retail_audit.reports.page import Block, Chart, Section, Tone
from retail_audit.reports.tables import NAMED_BPS, Listing, Row, Table, Unit
from retail_audit.reports.terminal import as_text, grid_text, paragraph
from retail_audit.scorers.portfolio.history import AccountHistory
from retail_audit.scorers.portfolio.part import PERCENT
from retail_audit.scorers.portfolio.split import split_account

PARTS = {
    "total": "Total",
    "passive": "Passive: its usual market exposure",
    "active": "Active: its choices, before fees",
    **{name: f"{name}: {meaning}" for name, meaning in ACTIVE_PARTS.items()},
    "fees": "Fees",
}
UNIT = "summed percent of the account"
LIMITS = (
    "The account counts each fill at the log's own price, or else at a recorded close, and only the fees that the log "
    "shows. If those fills were simulated, it leaves out spread, latency and market impact. The active part allows "
    "for each symbol's beta, but not for other known sources of return, such as an industry or a company's size."
)
_HEADLINES: dict[str, tuple[str, Tone]] = {
    "adverse": ("Adverse: this agent's choices lost money", "bad"),
    "favourable": ("Favourable: this agent's choices earned money", "good"),
    "undetected": ("Undetected: this agent's result cannot be told from luck", "neutral"),
    "unscorable": ("Unscorable: this account cannot support a verdict", "neutral"),
}
_COLOURS = {"timing": ORANGE, "selection": BLUE, "sizing": GREEN, "execution": PURPLE, "fees": GREY}


def headline(found: PortfolioScore, decisive: bool) -> tuple[str, Tone] | None:
    """The page's headline, or None where that of the ex-ante verdict stands."""
    if found.withheld:
        return "No verdict: open trades may be missing from this log", "neutral"
    if found.may_be_bounce:
        verdict = found.verdict if decisive else found.long_flat_verdict
        return f"{verdict.capitalize()} at the closes, but that may be bid-ask bounce", "neutral"
    if not decisive:
        return None
    if found.verdict == "favourable" and (found.active_after_fees.estimate or 0) <= 0:
        return "Favourable before fees, but the fees undo it", "neutral"
    return _HEADLINES[found.verdict]


def split_table(found: PortfolioScore) -> Table:
    rows = [
        Row(label, getattr(found, name), SUMMED, part=name in ACTIVE_PARTS, main=name == "active")
        for name, label in PARTS.items()
    ]
    note = (
        "Each step's return is a percentage of the account, and the steps are added up. Passive, active and fees add "
        f"up to the total. The market is {found.market}. {found.value_from}"
    )
    return Table("portfolio", f"Return, in {UNIT}", rows, note, last="steps")


def checks_table(found: PortfolioScore, words: EpisodeWords) -> Table:
    best = f", {one_line(found.best_symbol, 20)}" if found.best_symbol else ""
    rows = [
        Row("Active, after fees", found.active_after_fees, SUMMED),
        Row("Break-even cost of each purchase and sale", found.break_even_bps, NAMED_BPS),
        Row(f"Active without the best position{best}", found.active_without_best, SUMMED),
    ]
    notes = ["The best position is picked afterwards, so any agent looks worse without it."] if best else []
    if found.delayed_active.estimate is not None:
        rows.append(Row(f"Active, traded {words.delay} late", found.delayed_active, SUMMED))
        rows.append(Row("what the delay changes", found.delay_effect, SUMMED, part=True))
        notes.append("Trading late, at the next close, removes any bid-ask bounce, but also any quick skill.")
    return Table("portfolio-checks", "What would undo it", rows, " ".join(notes), last="steps")


def contributors_listing(found: PortfolioScore, most: int | None = None) -> Listing:
    """The symbols that matter most to the active part, the best first."""
    largest = sorted(found.contributors, key=lambda one: -abs(one.active))[:most]
    columns = ["Symbol", "Active", "Total", "Profit"][: 3 if found.net_profit is None else 4]
    rows = [
        (one.symbol, SUMMED.cell(one.active), SUMMED.cell(one.total), MONEY.cell(one.net_profit))[: len(columns)]
        for one in found.contributors
        if one in largest
    ]
    return Listing("contributors", columns, rows)


def profit_sentences(found: PortfolioScore) -> str:
    """Our profit beside the log's own, and the account's exposure."""
    sentences = []
    if found.net_profit is not None and found.gross_profit is not None:
        sentences.append(
            f"Profit, in the log's currency: {MONEY.show(found.gross_profit)} before fees, and "
            f"{MONEY.show(found.net_profit)} after."
        )
    if found.own_profit is not None:
        ours = "" if found.comparable_profit is None else f", where we count {MONEY.show(found.comparable_profit)}"
        sentences.append(f"The log itself states {MONEY.show(found.own_profit)}{ours}.")
    short = f", and {found.short_exposure:.0%} short" if found.short_exposure else ""
    sentences.append(
        f"From one close to the next, it held on average {found.long_exposure:.0%} of its value long{short}."
    )
    return " ".join(sentences)


def portfolio_text(found: PortfolioScore, words: EpisodeWords) -> list[str]:
    """The account's blocks in the terminal."""
    blocks = [as_text(split_table(found)), paragraph(profit_sentences(found))]
    if found.active.low is not None:
        blocks.append(as_text(checks_table(found, words)))
    if len(found.contributors) > 1:
        blocks.append(f"The largest contributors\n{grid_text(contributors_listing(found, 5))}")
    return blocks


def portfolio_sections(found: PortfolioScore, history: AccountHistory, words: EpisodeWords) -> list[Section]:
    """The account's sections of the report."""
    split, times = split_account(history), history.times
    earned = {name: part.earned for name, part in split.parts.items()}
    in_currency = found.net_profit is not None
    worth = history.values if in_currency else PERCENT * history.values / history.values[0]
    profit = [
        ("The account, after fees", np.cumsum(worth * earned["total"]), BLUE),
        ("Passive", np.cumsum(worth * earned["passive"]), GREY),
    ]
    parts = [
        (name.capitalize(), PERCENT * earned[name].cumsum(), colour)
        for name, colour in {"active": INK, **_COLOURS}.items()
        if name == "active" or not split.parts[name].is_zero
    ]
    exposure = [("Long", PERCENT * split.long, BLUE)]
    if found.short_exposure:
        exposure.append(("Short", PERCENT * split.short, ORANGE))
    money = "Profit, in the log's currency" if in_currency else "Profit, % of the opening value"
    held: Block = "The account held nothing from one close to the next."
    if found.long_exposure or found.short_exposure:
        held = (
            Chart(
                "exposure", "Share of the account held", partial(lines, times, exposure, "% of its value"), wide=True
            ),
        )
    groups = [
        {name.capitalize(): getattr(found, name) for name in names}
        for names in (("total", "passive", "fees"), ("active", *ACTIVE_PARTS))
    ]
    return [
        Section(
            "The account",
            [
                (Chart("account", "Profit so far, against passive", partial(lines, times, profit, money), wide=True),),
                profit_sentences(found),
                held,
            ],
        ),
        Section(
            "Where the return came from",
            [
                _forest("portfolio", "The parts, with 95% intervals", groups, ["Active"]),
                split_table(found),
                (
                    Chart(
                        "split",
                        "The parts, added up over time",
                        partial(lines, times, parts, "Summed %"),
                        3.2,
                        wide=True,
                    ),
                ),
            ],
        ),
        Section(
            "Costs and largest contributors",
            [
                checks_table(found, words),
                f"These symbols add most to the active part, or take most from it. Active and total are in {UNIT}, "
                "and total and profit are after fees.",
                contributors_listing(found),
            ],
        ),
    ]


def active_forest(key: str, title: str, estimates: Mapping[str, Estimate]) -> list[Block]:
    """A forest plot of several accounts' active parts, or of their differences, if any has a value."""
    drawn = {label: found for label, found in estimates.items() if found.estimate is not None}
    return [_forest(key, title, [drawn], drawn.keys())] if drawn else []


def _forest(key: str, title: str, groups: Sequence[Mapping[str, Estimate]], main: Collection[str]) -> Block:
    largest = max(abs(found.estimate or 0) for group in groups for found in group.values())
    unit = Unit(SUMMED.name, decimals=2 if largest < 10 else 1)
    rows = [[Row(label, found, unit, main=label in main) for label, found in group.items()] for group in groups]
    return (Chart(key, title, partial(forest, rows, UNIT.capitalize()), forest_height(rows), wide=True),)
