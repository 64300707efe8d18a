"""`plan`: the stock-days, calls, tokens, money and hours that it would take to detect an effect."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from retail_audit.artifacts.pace import read_pace
from retail_audit.audit.planning.pilot import FEWEST_DATES, Pilot
from retail_audit.audit.planning.report import plan_gist, plan_page, plan_text
from retail_audit.audit.planning.results import Design, PlanFields
from retail_audit.audit.score.evidence import Evidence, Source, read_evidence
from retail_audit.audit.score.paired_samples import returns_differ, shared_stock_days
from retail_audit.core.arrays import Bools
from retail_audit.core.errors import InputError
from retail_audit.core.files import short_names
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.intraday import PlanSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.models.budget import cost
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.power import MOST_DATES

_STOCKS = (1, 2, 5, 10, 20, 50)
_MOST_STOCKS = 500
_LARGE_SHARE = 0.25  # Of the perfect foresight's gain. It takes being right five times in eight.


@dataclass(frozen=True, kw_only=True)
class Plan(PlanFields, Reported):
    """The designs that would detect an effect, and the cheapest. `print(plan)` lays them out."""

    _ROWS = "designs"

    def __str__(self) -> str:
        return plan_text(self)

    def _gist(self) -> str:
        return plan_gist(self)

    def _page(self) -> Page:
        return plan_page(self)


def plan(
    pilot: Source,
    settings: PlanSettings | None = None,
    *,
    versus: Source | None = None,
    table: TableSettings | None = None,
) -> Plan:
    """Work out, from a small run, how large a run must be to detect an ex-ante effect 80% of the time.

        print(plan("runs/pilot", PlanSettings(effect_bps=10)).cheapest)

    Args:
        pilot: An intraday run or a decisions table, best with ten or more dates and a few stocks on each.
        settings: The effect, the most dates that there are, and the prices of tokens.
        versus: A pilot of another condition on the same sample. The effect is then the difference between the two.
        table: How a table is written, where that cannot be inferred.

    Raises:
        InputError: The pilot is too small, or hardly switches, or its policy could not have such an effect.
    """
    settings, table = given_record("settings", settings, PlanSettings), given_record("table", table, TableSettings)
    sources = [source for source in (pilot, versus) if source is not None]
    evidence = [read_evidence(source, table, settings.sampled) for source in sources]
    if sources[1:]:  # Two conditions of one model have the same name.
        evidence = [replace(one, name=name) for one, name in zip(evidence, short_names(sources), strict=True)]
    sides = _whole_stock_days(evidence)
    found = Pilot.of(sides, [one.name for one in evidence])
    if settings.effect_bps > found.foresight_bps:
        raise InputError(
            f"--effect-bps is {settings.effect_bps:g}, but even with perfect foresight the pilot's changes of position "
            f"would make only {found.foresight_bps:.1f} bps a stock-day. Give a smaller effect."
        )
    sized = ((stocks, found.dates_needed(settings.effect_bps, stocks)) for stocks in _splits(found, settings))
    designs = tuple(_design(stocks, dates, found, evidence, settings) for stocks, dates in sized if dates)
    if not designs:
        raise InputError(
            f"--effect-bps is {settings.effect_bps:g}, which would take over {MOST_DATES:,} dates. Give a larger one."
        )
    cheapest = min((one for one in designs if one.fits), key=lambda one: (one.stock_days, one.dates), default=None)
    reasons = {}
    if designs[0].cost is None:
        reasons["cost"] = "needs --input-price and --output-price" if designs[0].input_tokens else "no tokens were used"
    if designs[0].hours is None:
        reasons["hours"] = "needs --decisions-per-second, since the pilot does not record its speed"
    if cheapest is None:
        reasons["cheapest"] = f"no design fits in {count(settings.max_dates or 0, 'date')}"
    return Plan(
        name=evidence[0].name,
        versus=evidence[1].name if evidence[1:] else None,
        effect_bps=settings.effect_bps,
        basis="ex_ante" if all(side.chances is None for side in sides) else "expected_ex_ante",
        pilot_stock_days=len(sides[0]),
        pilot_dates=len(sides[0].date_starts),
        designs=designs,
        cheapest=cheapest,
        reasons=reasons,
        warnings=(*_warnings(evidence, sides, found, settings), *_rough(designs)),
    )


def _whole_stock_days(evidence: Sequence[Evidence]) -> list[Decisions]:
    """Each pilot's scored stock-days, of those that both have. One that a run has only begun has too little noise."""
    for one in evidence:
        if one.imported_by:
            raise InputError(
                f"{one_line(one.name)} is an imported log, whose sample is fixed. Give a run that generate wrote."
            )
    sides = [one.decisions.take(one.decisions.scored & _finished(one)) for one in evidence]
    if not sides[1:]:
        return sides
    shared = shared_stock_days(*sides)
    if not len(shared[0]):
        raise InputError("The pilots share no stock-day. Generate them with the same --data, --stock-days and --seed.")
    return list(shared)


def _finished(evidence: Evidence) -> Bools:
    return evidence.logged.sum(axis=1) >= (evidence.decisions.steps if evidence.run else 1)


def _splits(pilot: Pilot, settings: PlanSettings) -> list[int]:
    """The usual numbers of stocks a date, and the fewest that would fit in the dates that there are."""
    if not pilot.has_pairs:
        return [1]
    if settings.max_dates is None:
        return list(_STOCKS)

    def fits(stocks: int) -> bool:
        return (pilot.dates_needed(settings.effect_bps, stocks) or math.inf) <= (settings.max_dates or 0)

    fewest = bisect_left(range(_MOST_STOCKS + 1), True, lo=1, key=fits)
    return sorted({*_STOCKS, *([fewest] if fewest <= _MOST_STOCKS else [])})


def _design(stocks: int, dates: int, pilot: Pilot, evidence: Sequence[Evidence], settings: PlanSettings) -> Design:
    # A stock-day on which every decision fails is paid for, and adds nothing.
    lost = math.prod(_finished(one).sum() / (one.decisions.scored & _finished(one)).sum() for one in evidence)
    stock_days = math.ceil(stocks * dates * lost)
    decisions = [stock_days * one.decisions.steps for one in evidence]
    scales = [made / one.logged.sum() for made, one in zip(decisions, evidence, strict=True)]
    calls, read, written = (
        round(sum(getattr(one.usage, name) * scale for one, scale in zip(evidence, scales, strict=True)))
        for name in ("calls", "input_tokens", "output_tokens")
    )
    paces = [_seconds_a_decision(one, settings) for one in evidence]
    seconds = sum(made * (pace or 0) for made, pace in zip(decisions, paces, strict=True))
    low, high = pilot.range_of_dates(settings.effect_bps, stocks)
    return Design(
        stocks=stocks,
        dates=dates,
        dates_low=low,
        dates_high=high,
        stock_days=stock_days,
        decisions=sum(decisions),
        calls=calls,
        input_tokens=read,
        output_tokens=written,
        cost=None if settings.input_price is None or not read else cost(settings.prices, read, written),
        hours=None if None in paces else seconds / 3600,
        fits=dates <= (settings.max_dates or math.inf),
    )


def _seconds_a_decision(evidence: Evidence, settings: PlanSettings) -> float | None:
    if settings.decisions_per_second:
        return 1 / settings.decisions_per_second
    decisions, seconds = read_pace(evidence.run.folder) if evidence.run else (0, 0.0)
    return seconds / decisions if decisions else None


def _rough(designs: Sequence[Design]) -> list[str]:
    """A warning about the designs that may need twice their dates."""
    rough = [one.stocks for one in designs if (one.dates_high or math.inf) > 2 * one.dates]
    if not rough:
        return []
    return [
        f"With {count(min(rough), 'stock')} a date or more, over twice the dates may be needed. "
        "A pilot with more dates, and more stocks on each, would narrow that."
    ]


def _warnings(
    evidence: Sequence[Evidence], sides: Sequence[Decisions], pilot: Pilot, settings: PlanSettings
) -> list[str]:
    warnings = attribute_warnings([(one_line(one.name), one.warnings) for one in evidence])
    if (dates := len(sides[0].date_starts)) < FEWEST_DATES:
        warnings.append(f"With only {dates} dates in the pilot, the plan is rough. Give it ten or more if you can.")
    if not pilot.has_pairs:
        warnings.append(
            "The pilot has one stock on nearly every date, so it cannot show how stocks move together, and only that "
            "design is planned. For the others, give a pilot more stock-days than dates, as with --after."
        )
    if settings.effect_bps > _LARGE_SHARE * pilot.foresight_bps:
        warnings.append(
            f"Perfect foresight would make {pilot.foresight_bps:.1f} bps a stock-day from these changes of position, "
            f"so an effect of {settings.effect_bps:g} bps is unlikely. A run of this size would miss a smaller one."
        )
    models = {one.run.identity.model.name for one in evidence if one.run and one.run.identity.model}
    if len(models) > 1 and settings.input_price is not None:
        warnings.append("The two pilots use different models, and the cost takes the same prices for both.")
    if sides[0].steps == sides[-1].steps and returns_differ(sides[0], sides[-1]):
        warnings.append("The pilots have different returns, so the data differ as well as the policy.")
    return warnings
