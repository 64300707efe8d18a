"""A plan, laid out for the terminal and as a page."""

from retail_audit.audit.planning.results import Design, PlanFields
from retail_audit.core.text import count, one_line
from retail_audit.reports.page import Page, Section
from retail_audit.reports.tables import Cell, Compound, FormattedNumber, Listing, cell_text
from retail_audit.reports.terminal import grid_text, paragraph


def plan_text(plan: PlanFields) -> str:
    blocks = [paragraph(_opening(plan)), grid_text(_designs(plan)), paragraph(_notes(plan)), paragraph(_advice(plan))]
    return "\n\n".join(blocks)


def plan_page(plan: PlanFields) -> Page:
    return Page(
        title=f"Plan for {one_line(plan.name, 200)}",
        subtitle=_opening(plan),
        headline=f"What would it take to detect {plan.effect_bps:g} bps?",
        tone="neutral",
        opening=[_advice(plan)],
        warnings=plan.warnings,
        sections=[Section("Designs", [_designs(plan), _notes(plan)])],
    )


def plan_gist(plan: PlanFields) -> str:
    best = plan.cheapest
    takes = f"{count(best.stocks, 'stock')} on {count(best.dates, 'date')}" if best else "more dates than there are"
    return f"{one_line(plan.name, 60)}: detecting {plan.effect_bps:g} bps takes {takes}"


def _opening(plan: PlanFields) -> str:
    pilot = f"{count(plan.pilot_stock_days, 'stock-day')} on {count(plan.pilot_dates, 'date')}"
    name, effect = one_line(plan.name, 200), "an ex-ante effect"
    if plan.versus is not None:
        name, effect = f"{name} against {one_line(plan.versus, 200)}", "a difference in ex-ante timing"
    return (
        f"{name}: from a pilot of {pilot}. Each design has an 80% chance of detecting {effect} of "
        f"{plan.effect_bps:g} bps a stock-day. A stock-day is one stock on one day, and a basis point (bps) is 0.01%."
    )


def _notes(plan: PlanFields) -> str:
    notes = ["The range is where the dates needed are likely to lie. A pilot measures noise only roughly."]
    if plan.basis == "expected_ex_ante":
        notes.append("It assumes that the chance with which each action was drawn is scored.")
    if plan.versus is not None:
        notes.append("Each condition is run on the same stock-days, and the other totals cover both.")
    if plan.designs[0].input_tokens and "cost" in plan.reasons:
        notes.append(f"The cost {plan.reasons['cost']}.")
    if "hours" in plan.reasons:
        notes.append(f"The time {plan.reasons['hours']}.")
    return " ".join(notes)


def _designs(plan: PlanFields) -> Listing:
    """The designs, without the columns that have nothing in them."""
    rows = [_cells(design) for design in plan.designs]
    columns = [name for name in rows[0] if any(cell_text(row[name]) not in ("", "0") for row in rows)]
    return Listing("designs", columns, [[row[name] for name in columns] for row in rows], wide=True)


def _cells(design: Design) -> dict[str, Cell]:
    low, high, cost, hours = design.dates_low, design.dates_high, design.cost, design.hours
    return {
        "Stocks a date": design.stocks,
        "Dates": design.dates,
        "Range": Compound(f"{low:,} to {high:,}" if low and high else "n/a", {"low": low, "high": high}),
        "Stock-days": design.stock_days,
        "Decisions": None if design.calls else design.decisions,
        "Calls": design.calls,
        "Tokens": design.input_tokens + design.output_tokens,
        "Cost": None if cost is None else FormattedNumber(cost, f"{cost:,.{2 if cost >= 0.1 else 4}f}"),
        "Hours": None if hours is None else FormattedNumber(hours, "<0.1" if hours < 0.05 else f"{hours:,.1f}"),
    }


def _advice(plan: PlanFields) -> str:
    if (best := plan.cheapest) is None:
        return f"There is no cheapest: {plan.reasons['cheapest']}. Find more dates, or plan for a larger effect."
    among = "" if all(design.fits for design in plan.designs) else " that fits your dates"
    stocks = f" and {best.stocks:,} stocks" if best.stocks > 1 else ""
    return (
        f"The cheapest{among} is {count(best.stocks, 'stock')} a date on {count(best.dates, 'date')}. Generate it with "
        f"--stock-days {best.stock_days}, on data that has at least {count(best.dates, 'date')}{stocks}."
    )
