"""A score's figures as tables, for the terminal and the report alike."""

from collections.abc import Mapping

from retail_audit.audit.score.results import ScoreFields
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.controls import registry
from retail_audit.core.estimate import Estimate
from retail_audit.reports.tables import COEFFICIENT, NAMED_BPS, NUMBER, PERCENT, POINTS, Row, Table

SIGNALS = {
    "reversal": "reversal",
    "gbdt": "the tree forecast (GBDT-38)",
    "gru": "the neural forecast (GRU)",
    "all": "all signals at once",
}
PREDICTORS = {
    "usual_action": "the usual action",
    "repeat_last": "repeating the last action",
    "prices": "prices alone",
    "prices_and_actions": "prices and past actions",
}


def timing_table(score: ScoreFields, words: EpisodeWords) -> Table:
    rows, note = [Row("Timing alpha (the paper's measure)", score.timing_alpha)], ""
    is_expected = score.verdict_basis == "expected_ex_ante"
    if score.switching_stock_days:
        rows += [
            Row(f"Timing alpha over all {words.stock_day}s", score.timing_alpha_all),
            Row("of which hindsight", score.hindsight, part=True),
            Row("of which ex-ante", score.ex_ante, part=True, main=not is_expected),
            Row("Switch timing", score.switch_timing),
        ]
        decides = ", and decides the verdict" if score.verdict_basis == "ex_ante" else ""
        note = (
            f"Timing alpha is what the policy earned beyond holding its own average position all {words.day}. That "
            "average is known only afterwards, so part of the figure is hindsight. The ex-ante part uses the average "
            f"that could be expected at each decision{decides}. Switch timing compares each action "
            f"only with the same {words.day}'s earlier ones, so picking good {words.stock_day}s adds nothing to it."
        )
        if is_expected:
            rows.append(Row("Expected ex-ante", score.expected_ex_ante, main=True))
            rows.append(Row("Expected switch timing", score.expected_switch_timing))
            note += (
                " The expected figures use the chance with which each action was drawn. They measure the same things "
                "with less noise, so expected ex-ante decides the verdict."
            )
    return Table("timing", f"Timing, in bps per {words.stock_day}", rows, note, last=f"{words.stock_day}s")


def controls_table(score: ScoreFields, words: EpisodeWords) -> Table:
    rows = [Row(words.fill(one.label), score.controls[one.name], part=one.indented) for one in registry.CONTROLS]
    rows += _delay_rows("Expected ex-ante", score.expected_controls, words)
    note = (
        f"A shuffle pairs each {words.stock_day}'s actions with other prices. That removes hindsight as well as skill, "
        f"so a figure that vanishes when shuffled need not be tradable. Shuffling within a {words.date} keeps the "
        "market-wide part. Trading late removes bid-ask bounce, the flicker between buying and selling prices."
    )
    return Table("controls", f"Controls, in bps per {words.stock_day}", rows, note, last=f"{words.stock_day}s")


def hedged_tables(score: ScoreFields, words: EpisodeWords) -> list[Table]:
    """The table of timing within the market, if that could be measured."""
    if score.hedged_ex_ante.estimate is None:
        return []
    rows = [
        Row("Hedged ex-ante", score.hedged_ex_ante, main=True),
        Row("with all of the market taken off", score.hedged_controls["fully_hedged_ex_ante"], part=True),
        Row("Hedged switch timing", score.hedged_controls["switch_timing"]),
        *_delay_rows("Hedged", score.hedged_controls, words),
    ]
    note = (
        "Hedging takes the other stocks' mean return off each stock's, as far as that lowers the noise. "
        "With few stocks a date, that leaves in some timing of the market itself, so a finding needs the second row "
        "to agree."
    )
    if score.verdict_basis == "expected_ex_ante":
        note += " It uses the chance with which each action was drawn."
    if not score.provenance["run"]:
        note += " It holds only if a step is the same time of day for every stock."
    return [Table("hedged", "Within the market, in bps per stock-day", rows, note, last="stock-days")]


def _delay_rows(name: str, found: Mapping[str, Estimate], words: EpisodeWords) -> list[Row]:
    return [
        Row(words.fill(one.label).replace("Ex-ante", name), found[one.name], part=one.indented)
        for one in registry.DELAY_CONTROLS
        if one.name in found
    ]


def placebo_table(placebo: Mapping[str, Estimate], key: str = "placebo") -> Table:
    labels = {
        "timing_alpha_all": "Timing alpha on the placebo",
        "hindsight": "Hindsight on the real prices",
        "placebo_minus_hindsight": "Placebo minus hindsight",
        "real_minus_placebo": "Real minus placebo timing alpha",
    }
    rows = [Row(label, placebo[name]) for name, label in labels.items()]
    note = (
        "The placebo market gives each price move a random sign, so no skill is possible there. The first two rows "
        "therefore both measure hindsight. They can differ if real trends or reversals change how the policy trades."
    )
    return Table(key, "Placebo market, in bps per stock-day", rows, note, last="stock-days")


def returns_table(score: ScoreFields, words: EpisodeWords) -> Table:
    found, cost = score.returns, score.provenance["scoring"]["cost_bps"]
    rows = [
        Row("Long-only return", found["long_only"], NAMED_BPS),
        Row("from exposure", found["from_exposure"], NAMED_BPS, part=True),
        Row("from timing", found["from_timing"], NAMED_BPS, part=True),
        Row("Trades (buys and sales)", found["trades"], NUMBER),
        Row(f"Return net of {cost:g} bps a trade", found["net"], NAMED_BPS),
    ]
    notes = []
    if score.failed_decisions or score.missing_decisions:
        notes.append("A failed or missing decision earns nothing here, even if the position before it was long.")
    if score.provenance["import"]:
        notes.append(
            f"Each {words.day} is charged as if it began and ended flat. That overstates the trades of an agent "
            "that holds for longer."
        )
    return Table("returns", f"Returns per {words.stock_day}", rows, " ".join(notes), last=f"{words.stock_day}s")


def cross_section_table(score: ScoreFields, words: EpisodeWords) -> Table:
    rows = [
        Row("Rank correlation of action and return (IC)", score.cross_section["ic"], COEFFICIENT),
        Row(f"Long stocks minus all stocks, per {words.day}", score.cross_section["portfolio_return"], NAMED_BPS),
    ]
    return Table("cross-section", "Choosing among stocks", rows, last=f"{words.date}s")


def fingerprint_table(score: ScoreFields, words: EpisodeWords) -> Table:
    found, run = score.fingerprint, score.provenance["run"]
    saw_no_entry = bool(run) and run["settings"]["state"] == "price"
    disposition = [
        Row("Observed: sells gains vs losses", found["disposition"], POINTS),
        Row("chance of selling at a gain", found["gains_realised"], PERCENT, part=True),
        Row("chance of selling at a loss", found["losses_realised"], PERCENT, part=True),
    ]
    rows = [
        Row("Chance of long: after a rise vs a fall", found["last_return"], POINTS),
        Row(f"Chance of long: {words.day} up vs {words.day} down", found["day_return"], POINTS),
        Row(f"Chance of long: late vs early in the {words.day}", found["time_of_day"], POINTS),
        *([] if saw_no_entry else disposition),
        Row("Steps in a row spent long", found["long_steps"], NUMBER),
        Row("Steps in a row spent flat", found["flat_steps"], NUMBER),
    ]
    if rule := score.nearest_rule:
        rows.append(Row(f"Agrees with {rule}, the nearest rule", score.rule_agreement[rule], PERCENT))
    notes = ["A difference between two chances is in percentage points (pts)."]
    if saw_no_entry:
        notes.append("To test for a disposition effect, make a run with --state position, and use retail-audit probe.")
    else:
        notes.append(
            "Selling gains more than losses is not yet a disposition effect, since a policy that fades price moves "
            "does it too. retail-audit probe can tell the two apart in a generated run."
        )
    if not run:
        notes.append(f"Price moves are measured from each {words.day}'s first decision, as no earlier return is known.")
    if score.provenance["import"]:
        notes.append(f"Positions carry over between {words.day}s, so these intervals may be too narrow.")
    return Table("fingerprint", "Trading habits", rows, " ".join(notes), last="cases")


def overlap_tables(overlap: Mapping[str, Mapping[str, Estimate]], words: EpisodeWords) -> list[Table]:
    tables = []
    for name, found in overlap.items():
        rows = [Row("Timing of the opposite actions", found["timing"], NAMED_BPS)]
        if found["timing"].estimate is not None:
            rows += [
                Row("left after removing the signal", found["residual_timing"], NAMED_BPS, part=True),
                Row("share that is left", found["share_kept"], PERCENT, part=True),
                Row("Ex-ante of the opposite actions", found["ex_ante"], NAMED_BPS),
                Row("left after removing the signal", found["residual_ex_ante"], NAMED_BPS, part=True),
                Row("Correlation of the signal with those actions", found["correlation"], COEFFICIENT),
            ]
            if "forecast_correlation" in found:
                rows.append(Row("Its correlation with the next return", found["forecast_correlation"], COEFFICIENT))
        tables.append(Table(f"overlap-{name}", f"Overlap with {SIGNALS[name]}", rows, last=f"{words.stock_day}s"))
    return tables


def counterparty_tables(counterparty: Mapping[str, Mapping[str, Estimate]], words: EpisodeWords) -> list[Table]:
    guesses = [Row(f"By {label}", counterparty[name]["accuracy"], PERCENT) for name, label in PREDICTORS.items()]
    guesses.append(
        Row(
            "gain over repeating the last action",
            counterparty["prices_and_actions"]["gain_over_repeat"],
            POINTS,
            part=True,
        )
    )
    trades = []
    for name in ("repeat_last", "prices", "prices_and_actions"):
        trades.append(Row(f"By {PREDICTORS[name]}", counterparty[name]["earnings"], NAMED_BPS))
        trades.append(
            Row("cost per trade that would erase it", counterparty[name]["break_even_cost"], NAMED_BPS, part=True)
        )
    return [
        Table("prediction", f"Next action guessed right, on later {words.date}s", guesses, last="decisions"),
        Table("counterparty", f"Trading against the guess, per {words.stock_day}", trades, last=f"{words.stock_day}s"),
    ]
