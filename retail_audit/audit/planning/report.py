"""A plan, laid out for the terminal."""

from retail_audit.audit.planning.results import Design, PlanFields
from retail_audit.core.text import count, one_line
from retail_audit.reports.tables import Cell, Listing
from retail_audit.reports.terminal import grid_text, paragraph


def plan_text(plan: PlanFields) -> str:
    pilot = f"{count(plan.pilot_stock_days, 'stock-day')} on {count(plan.pilot_dates, 'date')}"
    name, effect = one_line(plan.name, 200), "an ex-ante effect"
    if plan.versus is not None:
        name, effect = f"{name} against {one_line(plan.versus, 200)}", "a difference in ex-ante timing"
    opening = (
        f"{name}: from a pilot of {pilot}. Each design has an 80% chance of detecting {effect} of "
        f"{plan.effect_bps:g} bps a stock-day. A stock-day is one stock on one day, and a basis point (bps) is 0.01%."
    )
    notes = ["The range is where the dates needed are likely to lie. A pilot measures noise only roughly."]
    if plan.basis == "expected_ex_ante":
        notes.append("It assumes that the chance with which each action was drawn is scored.")
    if plan.versus is not None:
        notes.append("Each condition is run on the same stock-days, and the other totals cover both.")
    if plan.designs[0].input_tokens and "cost" in plan.reasons:
        notes.append(f"The cost {plan.reasons['cost']}.")
    if "hours" in plan.reasons:
        notes.append(f"The time {plan.reasons['hours']}.")
    blocks = [paragraph(opening), grid_text(_designs(plan)), paragraph(" ".join(notes)), paragraph(_advice(plan))]
    return "\n\n".join(blocks)


def _designs(plan: PlanFields) -> Listing:
    """The designs, without the columns that have nothing in them."""
    rows = [_cells(design) for design in plan.designs]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return Listing("designs", columns, [[row[name] for name in columns] for row in rows])


def _cells(design: Design) -> dict[str, Cell]:
    return {
        "Stocks a date": design.stocks,
        "Dates": design.dates,
        "Range": f"{design.dates_low:,} to {design.dates_high:,}" if design.dates_low and design.dates_high else "n/a",
        "Stock-days": design.stock_days,
        "Decisions": None if design.calls else design.decisions,
        "Calls": design.calls,
        "Tokens": design.input_tokens + design.output_tokens,
        "Cost": None if design.cost is None else f"{design.cost:,.{2 if design.cost >= 0.1 else 4}f}",
        "Hours": None if design.hours is None else "<0.1" if design.hours < 0.05 else f"{design.hours:,.1f}",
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
