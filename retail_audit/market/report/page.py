"""The page of a market experiment."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.text import one_line
from retail_audit.market.report import text as shown
from retail_audit.market.report.charts import (
    by_horizon,
    clouds,
    errors_by_round,
    price_paths,
    strips,
)
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.show import Step, order_text, steps_of
from retail_audit.market.score.reference import HUMANS
from retail_audit.market.score.results import PAPER_CAVEAT, ErrorsByRound, MarketScoreFields, TypeResult
from retail_audit.reports.charts import LEGEND_LINE_INCHES, Series
from retail_audit.reports.page import Block, Chart, Details, Page, Section, Tone
from retail_audit.reports.tables import Cell, FormattedNumber, Listing

_MOST_NOTEBOOKS = 100
_MOST_LINES = 8
_LONGEST_NOTE = 2000
_TONES: dict[str, Tone] = {"rational": "good", "human-like": "bad"}


def market_page(score: MarketScoreFields, run: MarketRun) -> Page:
    faults = shown.fault_listing(score.trader_types)
    rule = "A rejected order is reported to its trader, and never repaired. Practice rounds are not counted."
    return Page(
        title=f"Market: {score.name}",
        subtitle=shown.sample_line(score),
        headline=shown.HEADLINES[score.classification],
        tone=_TONES.get(score.classification, "neutral"),
        opening=score.summary,
        warnings=score.warnings,
        sections=[
            Section("Prices", _prices(score)),
            Section("Wealth and timing", _wealth(score)),
            Section("Predictability", _predictability(score)),
            Section("Forecasts", _forecasts(score)),
            Section("Rejected orders", [rule, faults] if faults.rows else [shown.no_faults(score)]),
            Section("Traders' notes", _notes(run)),
            Section("Settings", [_provenance(score, run)]),
        ],
    )


def _prices(score: MarketScoreFields) -> list[Block]:
    prices = np.array([market.prices for market in score.markets])
    volumes = np.array([market.volumes for market in score.markets if market.volumes], dtype=float)
    paths = partial(price_paths, prices, volumes, np.array(score.fundamental_values), reference_line(score))
    rows: list[list[Cell]] = [
        [
            one.market,
            *([one.name, one.group] if one.name else []),
            f"{one.classification} ({one.shape})" if one.shape else one.classification,
            FormattedNumber(max(one.prices), f"{max(one.prices):,g}"),
            shown.DISTANCE.cell(one.mse_fundamental),
            sum(one.volumes) if one.volumes else "n/a",
        ]
        for one in score.markets
    ]
    named = ["Name", "Kind"] if score.record_check else []
    each = Listing("markets", ["Market", *named, "Pattern", "Peak price", "Mean squared distance", "Volume"], rows)
    return [
        (Chart("prices", "Price against fundamental value, and shares traded", paths, 4.2, wide=True),),
        *reference_credit(score),
        shown.price_table(score),
        "Only rounds with a trade decide the pattern. "
        "A market is rational if the root mean squared distance is within 10% of fundamental value. It is human-like "
        "if prices move smoothly, stay over 10% too high for a sixth of the rounds in a row, and both rise and fall by "
        "more than the same moves would in random directions. Otherwise it is erratic.",
        Details("Each market", [each]),
    ]


def reference_line(score: MarketScoreFields) -> tuple[str, Floats] | None:
    if score.reference is None:
        return None
    return "People" if score.reference_source == "humans" else "Reference", np.array(score.reference, dtype=float)


def reference_credit(score: MarketScoreFields) -> list[Block]:
    return [f"The path of people is {HUMANS}."] if score.reference_source == "humans" else []


def _figure(score: MarketScoreFields, kind: TypeResult, name: str) -> Floats:
    traders = (trader for market in score.markets for trader in market.traders)
    return np.array([trader[name] for trader in traders if trader["type"] == kind.name], dtype=float)


def _wealth(score: MarketScoreFields) -> list[Block]:
    tables = [shown.type_table(kind, place) for place, kind in enumerate(score.trader_types, start=1)]
    values = {kind.name: _figure(score, kind, "final_value") for kind in score.trader_types}
    if not (finals := {name: one[np.isfinite(one)] for name, one in values.items() if np.isfinite(one).any()}):
        return [*tables]
    draw = partial(strips, finals, float(np.concatenate(list(finals.values())).mean()), "Final portfolio value")
    return [
        (Chart("wealth", "Final wealth of each trader", draw, 0.9 + 0.6 * len(finals), wide=True),),
        "A bar marks each type's mean. The dashed line is the mean of all, which is also what never trading earns: "
        "one trader's gain is another's loss. "
        "Timing alpha is what a trader's shares earned beyond holding its average number throughout.",
        *tables,
    ]


def _predictability(score: MarketScoreFields) -> list[Block]:
    charts = []
    for part, title in (("side", "Buy or sell"), ("quote", "Limit price")):
        points = {
            kind.name: (_figure(score, kind, f"{part}_predictability"), _figure(score, kind, "trading_gain"))
            for kind in score.trader_types
        }
        if not any(np.isfinite(guessed + gain).any() for guessed, gain in points.values()):
            continue
        draw = partial(clouds, points, ("Guessed right, %", "Gain over never trading"))
        charts.append(Chart(f"{part}-predictability", title, draw, 2.7 + LEGEND_LINE_INCHES * len(points)))
    return [
        "From round 6, a simple predictor uses earlier prices and orders to guess whether each trader will buy or "
        "sell, and its limit price to within 5%. A coin toss would get buy or sell right half of the time."
        + (" Each dot is one trader in one market." if charts else ""),
        tuple(charts),
        shown.predictability_table(score),
    ]


def _forecasts(score: MarketScoreFields) -> list[Block]:
    if not (kinds := shown.forecasters(score)):
        return ["No trader was asked for forecasts."]
    series = [Series(kind.name, [one.mean_error for one in kind.forecasts]) for _, kind in kinds]
    draw = partial(by_horizon, [one.horizon for one in kinds[0][1].forecasts], series, "Price minus forecast")
    height = 2.7 + LEGEND_LINE_INCHES * math.ceil(len(kinds) / 2)
    untested = sum(kind.counts["untested_traders"] for _, kind in kinds)
    left_out = f" Traders with over ten forecasts missing at some horizon are left out: {untested:,} in all."
    return [
        "An error is the price minus its forecast. Nothing that a rational trader knows can predict its errors. The "
        "bias is the mean error. The other three rows turn each error by a sign that was known at the time: that of "
        "the trader's last error, of the move that it forecast, and of its forecast less fundamental value. All four "
        "should be zero, and a row in bold is not, at 5% over all of a type's tests. One fault can trip several rows."
        + (left_out if untested else ""),
        *(shown.forecast_tests(kind, place, every=True) for place, kind in kinds),
        (Chart("forecast-errors", "Mean forecast error, by horizon", draw, height, wide=True),),
        Details("The errors, with intervals", [shown.error_table(kind, place) for place, kind in kinds]),
        *forecast_blocks([(kind.name, kind) for _, kind in kinds]),
        PAPER_CAVEAT + " Each cell is the share of traders who pass at 5%, by the paper's test and then by Newey-West.",
        Details(
            "The paper's tests",
            [
                shown.rationality_listing([kind for _, kind in kinds]),
                *(shown.rationality_table(kind, place) for place, kind in kinds),
            ],
        ),
    ]


def forecast_blocks(kinds: Sequence[tuple[str, TypeResult]]) -> list[Block]:
    """The paper's figures of errors by round, and its Table 3, for some types under these names."""
    made = [(name, kind) for name, kind in kinds if any(one.errors for one in kind.forecasts)]
    drawn = made[:_MOST_LINES]
    panels: dict[str, dict[str, ErrorsByRound]] = {}
    for name, kind in drawn:
        for one in (one for one in kind.forecasts if one.errors):
            panels.setdefault(shown.horizon_name(one.horizon), {})[name] = one.by_round
    if not panels:
        return []
    height = 0.5 + 1.9 * math.ceil(len(panels) / 2) + LEGEND_LINE_INCHES * math.ceil(len(drawn) / 2)
    draw = partial(errors_by_round, panels, [name for name, _ in drawn])
    titles = {"mean": "Mean forecast error, by round", "median": "Median forecast error and its quartiles, by round"}
    return [
        *([f"The next two charts show the first {_MOST_LINES}."] if len(drawn) < len(made) else []),
        *(
            (Chart(f"{what}-error-by-round", title, partial(draw, what), height, wide=True),)
            for what, title in titles.items()
        ),
        Details("Prices, forecasts and errors, as in the paper's Table 3", [shown.spread_listing(made)]),
    ]


def _notes(run: MarketRun) -> list[Block]:
    notebooks = list(islice(_notebooks(run), _MOST_NOTEBOOKS + 1))
    more = "For any trader's orders, prompts and whole replies: retail-audit show RUN --market M --trader N."
    if not notebooks:
        return [f"No trader wrote notes. {more}"]
    if len(notebooks) > _MOST_NOTEBOOKS:
        more = f"These are the first {_MOST_NOTEBOOKS} traders who wrote notes. {more}"
    return [more, *notebooks[:_MOST_NOTEBOOKS]]


def _notebooks(run: MarketRun) -> Iterator[Details]:
    for market in (market for market in run.markets() if market.done):
        for trader, kind in enumerate(run.experiment.seats, start=1):
            steps = steps_of(market, trader)
            if any(step.notes for step in steps):
                columns = ["Round", "Orders", "Notes"]
                listing = Listing(f"notes-{market.number}-{trader}", columns, list(map(_note_row, steps)))
                yield Details(f"Market {market.number}, trader {trader}: {kind.name}", [listing])


def _note_row(step: Step) -> list[Cell]:
    notes = [
        f"{name}: {text[:_LONGEST_NOTE]}{' [cut short here]' if len(text) > _LONGEST_NOTE else ''}"
        for name, text in step.notes.items()
    ]
    price = f"\nprice {float(step.past.price):,g}" if step.past else ""
    orders = "\n".join(map(order_text, step.past.orders if step.past else ()))
    if failure := step.turn.decision.failure:
        orders = f"failed: {one_line(failure)}"
    return [step.title + price, orders, "\n".join(notes)]


def _provenance(score: MarketScoreFields, run: MarketRun) -> Listing:
    def spelled(values: dict[str, object]) -> str:
        given = {name: value for name, value in values.items() if value is not None and value is not False}
        return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in given.items())

    experiment = run.experiment
    rows: list[list[Cell]] = [["Design", spelled(vars(experiment.settings))]]
    for kind in experiment.traders:
        asked = {name: getattr(kind.model, name, None) for name in ("revision", "dtype", "temperature", "max_tokens")}
        if facts := spelled({**asked, "code": kind.code_hash and kind.code_hash[:12]}):
            rows.append(["Trader", f"{kind.name}: {facts}"])
    if experiment.record:
        rows.append(["Record", f"{experiment.record.name}: {spelled(vars(experiment.record.check))}"])
    if experiment.args:
        rows.append(["Arguments", spelled(dict(experiment.args))])
    if score.usage["calls"]:
        rows.append(["Usage", spelled(dict(score.usage))])
    rows += [
        ["Intervals", f"95%, by the {score.provenance['interval']} over markets"],
        ["Packages", spelled(dict(score.provenance["packages"] or {}))],
        ["Identity", str(score.provenance["identity_hash"])],
    ]
    return Listing("provenance", ["Item", "Value"], rows)
