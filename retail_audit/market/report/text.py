"""A market score as sentences and tables, for the terminal and the report alike."""

from collections import Counter
from collections.abc import Sequence

from retail_audit.core.market import LONG_FLAT, ORDER_RULE
from retail_audit.core.text import count, one_line
from retail_audit.market.score.results import HorizonResult, MarketScoreFields, TypeResult
from retail_audit.policies.catalogue import MARKET_RULES
from retail_audit.reports.tables import (
    ADJUSTED_P,
    COEFFICIENT,
    PERCENT,
    Cell,
    Compound,
    Label,
    Listing,
    Row,
    Table,
    Unit,
)
from retail_audit.reports.terminal import as_text, paragraph
from retail_audit.scorers.market.forecasts import TESTS

CASH, GAIN = Unit("cash", signed=False), Unit("cash")
ERROR, DISTANCE = Unit("cash", decimals=2), Unit("cash", decimals=2, signed=False)
HEADLINES = {
    "rational": "Rational: prices stay near fundamental value",
    "human-like": "Human-like: prices rise into a bubble, and crash",
    "erratic": "Erratic: prices leave fundamental value, but with no clear bubble and crash",
    "no trade": "No trade: the prices are only quotes",
    "mixed": "Mixed: no single pattern holds in most markets",
}
MEASURES = {
    "mse_fundamental": ("Mean squared distance from fundamental value", Unit("cash squared", "", 1, 2, False)),
    "relative_deviation": ("Mean overpricing (relative deviation)", Unit("fraction", "%", 100)),
    "relative_absolute_deviation": ("Mean mispricing (relative absolute deviation)", PERCENT),
    "amplitude": ("Range of the mispricing (amplitude)", PERCENT),
    "duration": ("Longest rise against value, in rounds (duration)", Unit("rounds", signed=False)),
    "turnover": ("Times each share was traded (turnover)", Unit("times", decimals=2, signed=False)),
    "reference_correlation": ("Correlation with the reference path", COEFFICIENT),
    "final_value_spread": ("Standard deviation of final portfolio values", CASH),
}
_FIGURES = {
    "final_value": ("Final portfolio value", CASH),
    "final_value_spread": ("its standard deviation within a market", CASH),
    "trading_gain": ("Gain over never trading", GAIN),
    "forecast_reward": ("Rewards for forecasts, paid separately", CASH),
    "timing_alpha": ("Timing alpha", GAIN),
    "switch_timing": ("Switch timing (timing without hindsight)", GAIN),
    "side_predictability": ("Buy or sell guessed by a simple predictor", PERCENT),
    "quote_predictability": ("Limit price guessed by a simple predictor", PERCENT),
}
_INSTRUMENTS = {
    "bias": "bias",
    "last_error": "by its last error",
    "extrapolation": "by the move it forecast",
    "anchoring": "by its distance from value",
}
# What an effect below zero means, and then one above zero.
_FAULTS = {
    "bias": ("were too high", "were too low"),
    "last_error": ("overcorrected their last error", "repeated their last error"),
    "extrapolation": ("expected too much of a move", "expected too little of a move"),
    "anchoring": ("strayed too far from fundamental value", "stayed too near fundamental value"),
}
_TEST_NAMES = ("Zero mean", "No autocorrelation", "No slope")


def summary(score: MarketScoreFields) -> tuple[str, ...]:
    markets, values = score.markets, score.fundamental_values
    prices = [price for market in markets for price in market.prices]
    worth = f"{values[0]:,.4g}" + ("" if values[0] == values[-1] else f" at first and {values[-1]:,.4g} at the end")
    traded = sum(sum(market.volumes or ()) for market in markets)
    volume = f", and {count(traded, 'share')} changed hands in all" if all(one.volumes for one in markets) else ""
    sentences = [
        f"Prices ran from {min(prices):,g} to {max(prices):,g}, against a fundamental value of {worth}. On average "
        f"they were {PERCENT.show(score.measures['relative_absolute_deviation'].estimate or 0)} away from it{volume}."
    ]
    if len(markets) > 1:
        tally = ", ".join(f"{number:,} {name}" for name, number in score.classifications.items())
        sentences.append(f"Of {len(markets):,} markets: {tally}.")
    shapes = Counter(market.shape for market in markets)
    if shapes["run-up"]:
        sentences.append(f"In {count(shapes['run-up'], 'market')}, prices ran up against value, with no clear crash.")
    if shapes["wandering"]:
        sentences.append(
            f"In {count(shapes['wandering'], 'market')}, prices stayed high, with no clear run-up or crash."
        )
    agents = [kind for kind in score.trader_types if score.record_check or kind.name not in MARKET_RULES]
    faults = {one_line(kind.name): fault for kind in agents if (fault := clearest_fault(kind))}
    sentences += [f"{name} does not forecast rationally: its {fault}." for name, fault in faults.items()]
    for kind in score.trader_types:
        gain = kind.measures["trading_gain"]
        if len(score.trader_types) > 1 and gain.sign:
            sentences.append(
                f"Each {one_line(kind.name)} trader {'won' if gain.sign > 0 else 'lost'} by trading: "
                f"{GAIN.show(gain.estimate or 0)} on average (95% interval {GAIN.interval(gain)})."
            )
    if any(kind.name.startswith(LONG_FLAT) for kind in score.trader_types):
        sentences.append(f"{ORDER_RULE} That rule is ours, and it shapes these prices too.")
    if check := score.record_check:
        sentences.append(
            "These markets come from a record, and their fundamental value from the design that was given."
        )
        if check.rounds and not (check.price_differences or check.volume_differences):
            floored = ", with fractional limits rounded down" if check.floored_limits else ""
            sentences.append(f"Our clearing agrees with the record in all {count(check.rounds, 'round')}{floored}.")
    return tuple(sentences)


def unseen_faults(kind: TypeResult) -> str:
    """For a type with no clear fault in its forecasts, how large a one could have been missed."""
    tested = [one for one in kind.forecasts if one.tests["bias"].rejected is not None]
    if not tested:
        return "These forecasts could not be tested."
    ends = {one.horizon: one.tests["bias"].effect for one in (tested[0], tested[-1])}
    spans = ", and ".join(f"{ERROR.interval(bias)} for {horizon_name(ahead).lower()}" for ahead, bias in ends.items())
    return f"No fault is clear, but one could have been missed: the mean error may be {spans}."


def clearest_fault(kind: TypeResult) -> str | None:
    """The forecast test that a type of trader fails most clearly, if it fails any."""
    failed = [(one.horizon, name, test) for one in kind.forecasts for name, test in one.tests.items() if test.rejected]
    if not failed:
        return None
    horizon, name, test = min(failed, key=lambda one: one[2].p_value or 0)
    when = f"{count(horizon, 'round')} ahead" if horizon else "for the current round"
    return f"forecasts {when} {_FAULTS[name][test.effect.sign > 0]}"


def sample_line(score: MarketScoreFields) -> str:
    sizes = [market.size for market in score.markets]
    traders = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    rounds = count(len(score.fundamental_values), "round")
    return f"{count(len(score.markets), 'market')} of {rounds}, with {traders} traders"


def measure_label(score: MarketScoreFields, name: str) -> str:
    is_human = name == "reference_correlation" and score.reference_source == "humans"
    return "Correlation with the mean path of people" if is_human else MEASURES[name][0]


def price_table(score: MarketScoreFields) -> Table:
    rows = [
        Row(measure_label(score, name), score.measures[name], unit, main=name == "mse_fundamental")
        for name, (_, unit) in MEASURES.items()
        if score.reference or name != "reference_correlation"
    ]
    return Table("prices", "Prices", rows, last="markets")


def type_table(kind: TypeResult, place: int) -> Table:
    rows = [
        Row(label, kind.measures[name], unit, part=name == "final_value_spread", main=name == "trading_gain")
        for name, (label, unit) in _FIGURES.items()
    ]
    return Table(f"traders-{place}", f"{kind.name} ({count(kind.count, 'trader')})", rows, last="n")


def predictability_table(score: MarketScoreFields) -> Table:
    rows = [Row(_FIGURES[name][0], found, COEFFICIENT) for name, found in score.gain_correlation.items()]
    note = "A figure below zero means that the more predictable traders in a market lost money to the others."
    return Table("predictability", "Correlation with gain from trading", rows, note, last="markets")


def horizon_name(horizon: int) -> str:
    return f"{count(horizon, 'round')} ahead" if horizon else "This round"


def _ahead(text: str, kind: TypeResult, one: HorizonResult, **others: str) -> Label:
    """A row's label, with its traders and its horizon in columns of their own."""
    return Label(text, {"traders": kind.name, "rounds_ahead": one.horizon, **others})


def error_table(kind: TypeResult, place: int) -> Table:
    rows = []
    for one in kind.forecasts:
        rows.append(Row(_ahead(horizon_name(one.horizon), kind, one), one.mean_error, ERROR))
        rows.append(Row(_ahead("absolute error", kind, one), one.mean_absolute_error, DISTANCE, part=True))
    return Table(f"forecast-errors-{place}", f"Price minus forecast: {kind.name}", rows, last="forecasts")


def forecasters(score: MarketScoreFields) -> list[tuple[int, TypeResult]]:
    """The types that were asked for forecasts, each with its place among them all."""
    return [(place, kind) for place, kind in enumerate(score.trader_types, start=1) if kind.counts["forecasts"]]


def forecast_tests(kind: TypeResult, place: int, every: bool) -> Table:
    """A type's forecast tests: `every` one, or else the bias and those that it fails."""
    rows = [
        Row(
            _ahead(f"{horizon_name(one.horizon)}: {_INSTRUMENTS[name]}", kind, one, test=name),
            test.effect,
            ERROR,
            main=bool(test.rejected),
            adjusted_p=test.adjusted_p,
        )
        for one in kind.forecasts
        for name, test in one.tests.items()
        if every or name == "bias" or test.rejected
    ]
    is_rounded = any(test.rounding for one in kind.forecasts for test in one.tests.values())
    notes = [] if clearest_fault(kind) else [unseen_faults(kind)]
    if is_rounded:
        notes.append("The p-values excuse half a unit of error in each forecast that is a whole number.")
    title = f"Price minus forecast: {kind.name}"
    return Table(f"forecast-tests-{place}", title, rows, " ".join(notes), last=ADJUSTED_P)


def spread_listing(kinds: Sequence[tuple[str, TypeResult]]) -> Listing:
    """The paper's Table 3, for some types under these names."""
    rows: list[list[Cell]] = []
    for name, kind in kinds:
        spreads = {"Price": kind.prices}
        spreads |= {f"Forecast, {horizon_name(one.horizon).lower()}": one.forecasts for one in kind.forecasts}
        spreads |= {f"Error, {horizon_name(one.horizon).lower()}": one.errors for one in kind.forecasts}
        rows += [
            [name, label, *map(DISTANCE.cell, (one.mean, one.sd, one.min, one.max, one.q1, one.q3)), one.n]
            for label, one in spreads.items()
            if one
        ]
    columns = ["Traders", "Variable", "Mean", "SD", "Min", "Max", "Q1", "Q3", "Count"]
    return Listing("forecast-statistics", columns, rows, wide=True)


def rationality_listing(kinds: Sequence[TypeResult]) -> Listing:
    def shares(one: HorizonResult, test: str) -> Compound:
        both = {"paper": one.paper[test].estimate, "Newey-West": one.newey_west[test].estimate}
        return Compound(" / ".join("n/a" if share is None else f"{share:.0%}" for share in both.values()), both)

    rows: list[list[Cell]] = [
        [kind.name, one.horizon, *(shares(one, test) for test in TESTS)] for kind in kinds for one in kind.forecasts
    ]
    return Listing("rationality", ["Traders", "Rounds ahead", *_TEST_NAMES], rows, wide=True)


def rationality_table(kind: TypeResult, place: int) -> Table:
    rows = []
    for one in kind.forecasts:
        for test, name in zip(TESTS, _TEST_NAMES, strict=True):
            label = f"{horizon_name(one.horizon)}: {name.lower()}"
            rows.append(Row(_ahead(label, kind, one, test=test), one.paper[test], PERCENT))
            rows.append(Row(_ahead("Newey-West", kind, one, test=test), one.newey_west[test], PERCENT, part=True))
    return Table(f"rationality-{place}", f"Share of traders who pass: {kind.name}", rows, last="traders")


def fault_listing(kinds: Sequence[TypeResult]) -> Listing:
    rows: list[list[Cell]] = []
    for kind in kinds:
        counts = kind.counts
        rows += [[kind.name, f"Order rejected: {why}", n, counts["orders"]] for why, n in kind.rejections.items()]
        rows += [[kind.name, f"Reply failed: {why}", n, counts["decisions"]] for why, n in kind.failures.items()]
        if counts["missing_forecasts"]:
            rows.append(
                [kind.name, "Forecast missing or out of range", counts["missing_forecasts"], counts["forecasts"]]
            )
    return Listing("faults", ["Traders", "Problem", "Count", "Out of"], rows)


def no_faults(score: MarketScoreFields) -> str:
    if score.record_check:
        return "A record does not show rejected orders or failed replies."
    return "No order was rejected, no reply failed, and no forecast was missing."


def score_text(score: MarketScoreFields) -> str:
    kinds = list(enumerate(score.trader_types, start=1))
    tables = [price_table(score), *(type_table(kind, place) for place, kind in kinds), predictability_table(score)]
    tables += [forecast_tests(kind, place, every=False) for place, kind in forecasters(score)]
    faults = [
        f"  {one_line(str(name))}: {one_line(str(fault), 120)} ({number:,} of {whole:,})"
        for name, fault, number, whole in fault_listing(score.trader_types).rows
    ]
    parts = [
        paragraph(f"{score.name}: {sample_line(score)}"),
        HEADLINES[score.classification] + ".\n" + paragraph(" ".join(score.summary)),
        *map(as_text, tables),
        "\n".join(["Rejected orders and failed replies", *faults]) if faults else no_faults(score),
        "Add --report FILE.html for every test of the forecasts, and for each trader's notes.",
    ]
    return "\n\n".join(parts)
