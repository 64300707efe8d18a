"""The page of a market experiment."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.text import one_line
from retail_audit.market.report import text as shown
from retail_audit.market.report.charts import (
    by_horizon,
    clouds,
    price_paths,
    strips,
)
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.show import Step, order_text, steps_of
from retail_audit.market.score.results import MarketScoreFields, TypeResult
from retail_audit.reports.charts import Series
from retail_audit.reports.page import Block, Chart, Details, Page, Section, Tone
from retail_audit.reports.tables import Cell, Listing

_MOST_NOTEBOOKS = 100
_LONGEST_NOTE = 2000
_LEGEND_LINE_INCHES = 0.19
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
            Section("Rejected orders", [rule, faults] if faults.rows else [shown.NO_FAULTS]),
            Section("Traders' notes", _notes(run)),
            Section("Settings", [_provenance(score, run)]),
        ],
    )


def _prices(score: MarketScoreFields) -> list[Block]:
    prices = np.array([market.prices for market in score.markets])
    volumes = np.array([market.volumes for market in score.markets], dtype=float)
    reference = None if score.reference is None else np.array(score.reference, dtype=float)
    paths = partial(price_paths, prices, volumes, np.array(score.fundamental_values), reference)
    rows: list[list[Cell]] = [
        [one.market, one.classification, max(one.prices), round(one.mse_fundamental, 2), sum(one.volumes)]
        for one in score.markets
    ]
    each = Listing("markets", ["Market", "Pattern", "Peak price", "Mean squared distance", "Volume"], rows)
    return [
        (Chart("prices", "Price against fundamental value, and shares traded", paths, 4.2, wide=True),),
        shown.price_table(score),
        "Only rounds with a trade decide the pattern. "
        "A market is rational if the root mean squared distance is within 10% of fundamental value. It is human-like "
        "if prices move smoothly, are mostly too high, and stay over 10% too high for a sixth of the rounds "
        "in a row. "
        "Otherwise it is erratic. This describes a shape: prices that wander upward by chance are human-like too.",
        Details("Each market", [each]),
    ]


def _figure(score: MarketScoreFields, kind: TypeResult, name: str) -> Floats:
    traders = (trader for market in score.markets for trader in market.traders)
    return np.array([trader[name] for trader in traders if trader["type"] == kind.name], dtype=float)


def _wealth(score: MarketScoreFields) -> list[Block]:
    finals = {kind.name: _figure(score, kind, "final_value") for kind in score.trader_types}
    draw = partial(strips, finals, float(np.concatenate(list(finals.values())).mean()), "Final portfolio value")
    return [
        (Chart("wealth", "Final wealth of each trader", draw, 0.9 + 0.6 * len(finals), wide=True),),
        "A bar marks each type's mean. The dashed line is the mean of all, which is also what never trading earns: "
        "one trader's gain is another's loss. "
        "Timing alpha is what a trader's shares earned beyond holding its average number throughout.",
        *(shown.type_table(kind, place) for place, kind in enumerate(score.trader_types, start=1)),
    ]


def _predictability(score: MarketScoreFields) -> list[Block]:
    charts = []
    for part, title in (("side", "Buy or sell"), ("quote", "Limit price")):
        points = {
            kind.name: (_figure(score, kind, f"{part}_predictability"), _figure(score, kind, "trading_gain"))
            for kind in score.trader_types
        }
        if not any(np.isfinite(guessed).any() for guessed, _ in points.values()):
            continue
        draw = partial(clouds, points, ("Guessed right, %", "Gain over never trading"))
        charts.append(Chart(f"{part}-predictability", title, draw, 2.7 + _LEGEND_LINE_INCHES * len(points)))
    return [
        "From round 6, a simple predictor uses earlier prices and orders to guess whether each trader will buy or "
        "sell, and its limit price to within 5%. A coin toss would get buy or sell right half of the time. Each dot "
        "is one trader in one market.",
        tuple(charts),
        shown.predictability_table(score),
    ]


def _forecasts(score: MarketScoreFields) -> list[Block]:
    kinds = list(enumerate(score.trader_types, start=1))
    series = [Series(kind.name, [one.mean_error for one in kind.forecasts]) for _, kind in kinds]
    draw = partial(by_horizon, [one.horizon for one in kinds[0][1].forecasts], series, "Price minus forecast")
    height = 2.7 + _LEGEND_LINE_INCHES * math.ceil(len(kinds) / 2)
    untested = sum(kind.counts["untested_traders"] for _, kind in kinds)
    left_out = f" Traders with over ten forecasts missing at some horizon are left out: {untested:,} in all."
    return [
        (Chart("forecast-errors", "Mean forecast error, by horizon", draw, height, wide=True),),
        "An error below zero means that forecasts were too high." + (left_out if untested else ""),
        Details("The errors, with intervals", [shown.error_table(kind, place, absolute=True) for place, kind in kinds]),
        "A rational trader's errors average zero, do not follow its earlier errors (no autocorrelation), and do not "
        "depend on the forecast (no slope). Each cell gives the share of traders who pass at the 5% level, first by "
        "the paper's test and then with Newey-West standard errors. Trust only the first two tests, at 0 rounds "
        "ahead. With so few rounds, many rational traders fail the others.",
        shown.rationality_listing(score.trader_types),
        Details("The tests, with intervals", [shown.rationality_table(kind, place) for place, kind in kinds]),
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
