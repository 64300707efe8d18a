"""A score's figures as tables, for the terminal and the report alike."""

from collections.abc import Mapping

from retail_audit.audit.score.results import ScoreFields
from retail_audit.controls import registry
from retail_audit.core.estimate import Estimate
from retail_audit.reports.tables import COEFFICIENT, NAMED_BPS, NUMBER, PERCENT, POINTS, Row, Table

SIGNALS = {"reversal": "reversal", "gbdt": "GBDT-38", "gru": "the GRU", "all": "all signals at once"}
PREDICTORS = {
    "usual_action": "the usual action",
    "repeat_last": "repeating the last action",
    "prices": "prices alone",
    "prices_and_actions": "prices and past actions",
}


def timing_table(score: ScoreFields) -> Table:
    rows = [Row("Timing alpha (the paper's measure)", score.timing_alpha)]
    if score.switching_stock_days:
        rows += [
            Row("Timing alpha over all stock-days", score.timing_alpha_all),
            Row("of which hindsight", score.hindsight, part=True),
            Row("of which ex-ante", score.ex_ante, part=True, main=True),
            Row("Switch timing", score.switch_timing),
        ]
    return Table("timing", "Timing, in bps per stock-day", rows)


def controls_table(score: ScoreFields) -> Table:
    rows = [
        Row(one.label.format(date="date", stock_day="stock-day"), score.controls[one.name], part=one.indented)
        for one in registry.CONTROLS
    ]
    return Table("controls", "Controls, in bps per stock-day", rows)


def placebo_table(placebo: Mapping[str, Estimate], key: str = "placebo") -> Table:
    labels = {
        "timing_alpha_all": "Timing alpha on the placebo",
        "hindsight": "Hindsight on the real prices",
        "placebo_minus_hindsight": "Placebo minus hindsight",
        "real_minus_placebo": "Real minus placebo timing alpha",
    }
    note = (
        "The first two measure the mechanical part in different ways. They agree where prices cannot be predicted; "
        "real trends or reversals also change how the policy trades, and can move them apart."
    )
    return Table(
        key, "Placebo market, in bps per stock-day", [Row(labels[name], placebo[name]) for name in labels], note
    )


def returns_table(score: ScoreFields) -> Table:
    found, cost = score.returns, score.provenance["scoring"]["cost_bps"]
    rows = [
        Row("Long-only return", found["long_only"], NAMED_BPS),
        Row("from exposure", found["from_exposure"], NAMED_BPS, part=True),
        Row("from timing", found["from_timing"], NAMED_BPS, part=True),
        Row("Trades (buys and sales)", found["trades"], NUMBER),
        Row(f"Return net of {cost:g} bps a trade", found["net"], NAMED_BPS),
    ]
    gaps = score.failed_decisions or score.missing_decisions
    note = "A failed or missing decision earns nothing here, even if the position before it was long." if gaps else ""
    if score.provenance["import"]:
        note += (
            " Each day is charged as if it began and ended flat, which overstates the trades of an agent that holds."
        )
    return Table("returns", "Returns per stock-day", rows, note.strip())


def cross_section_table(score: ScoreFields) -> Table:
    rows = [
        Row("Rank correlation of action and return (IC)", score.cross_section["ic"], COEFFICIENT),
        Row("Long stocks minus all stocks, per day", score.cross_section["portfolio_return"], NAMED_BPS),
    ]
    return Table("cross-section", "Choosing among stocks", rows, last="dates")


def fingerprint_table(score: ScoreFields) -> Table:
    found = score.fingerprint
    rows = [
        Row("Chance of long: after a rise vs a fall", found["last_return"], POINTS),
        Row("Chance of long: day up vs day down", found["day_return"], POINTS),
        Row("Chance of long: late vs early in the day", found["time_of_day"], POINTS),
        Row("Disposition effect: sells gains vs losses", found["disposition"], POINTS),
        Row("open gains that it sells", found["gains_realised"], PERCENT, part=True),
        Row("open losses that it sells", found["losses_realised"], PERCENT, part=True),
        Row("Steps in a long spell", found["long_steps"], NUMBER),
        Row("Steps in a flat spell", found["flat_steps"], NUMBER),
    ]
    if score.nearest_rule:
        rows.append(
            Row(
                f"Agrees with {score.nearest_rule}, the nearest rule", score.rule_agreement[score.nearest_rule], PERCENT
            )
        )
    note = (
        ""
        if score.provenance["run"]
        else "Moves are measured from each day's first decision, as only the returns after it are known."
    )
    if score.provenance["import"]:
        note += " Positions carry over between days, so these intervals may be too narrow."
    return Table("fingerprint", "Fingerprint", rows, note, last="cases")


def overlap_tables(overlap: Mapping[str, Mapping[str, Estimate]]) -> list[Table]:
    tables = []
    for name, found in overlap.items():
        rows = [Row("Timing of the opposite actions", found["timing"], NAMED_BPS)]
        if found["timing"].estimate is not None:
            rows += [
                Row("left after removing the signal", found["residual_timing"], NAMED_BPS, part=True),
                Row("share kept", found["share_kept"], PERCENT, part=True),
                Row("Ex-ante of the opposite actions", found["ex_ante"], NAMED_BPS),
                Row("left after removing the signal", found["residual_ex_ante"], NAMED_BPS, part=True),
                Row("Correlation of the signal with those actions", found["correlation"], COEFFICIENT),
            ]
            if "forecast_correlation" in found:
                rows.append(Row("Its correlation with the next return", found["forecast_correlation"], COEFFICIENT))
        tables.append(Table(f"overlap-{name}", f"Overlap with {SIGNALS[name]}", rows))
    return tables


def counterparty_tables(counterparty: Mapping[str, Mapping[str, Estimate]]) -> list[Table]:
    guesses = [Row(f"By {label}", counterparty[name]["accuracy"], PERCENT) for name, label in PREDICTORS.items()]
    guesses.append(
        Row("gain over repeating", counterparty["prices_and_actions"]["gain_over_repeat"], POINTS, part=True)
    )
    trades = []
    for name in ("repeat_last", "prices", "prices_and_actions"):
        trades.append(Row(f"By {PREDICTORS[name]}", counterparty[name]["earnings"], NAMED_BPS))
        trades.append(Row("gone at a cost per trade of", counterparty[name]["break_even_cost"], NAMED_BPS, part=True))
    return [
        Table("prediction", "Next action guessed, on later dates", guesses, last="decisions"),
        Table("counterparty", "Trading against the guess, per stock-day", trades),
    ]
