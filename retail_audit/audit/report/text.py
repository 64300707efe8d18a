"""A score in sentences, and laid out for the terminal."""

from retail_audit.audit.report import tables
from retail_audit.audit.report.wording import reworded
from retail_audit.audit.score.results import ScoreFields
from retail_audit.core.text import count, one_line
from retail_audit.reports.tables import BPS, PERCENT, Table
from retail_audit.reports.terminal import as_text, paragraph

# By whether the delayed figure is still clear of zero, and whether the delay clearly shrinks it.
_DELAYED = {
    (True, False): "survives, so it is not just bid-ask bounce",
    (True, True): "shrinks but survives, so at most part of it is bid-ask bounce",
    (False, True): "shrinks and is no longer clear, so it may be bid-ask bounce",
    (False, False): "is no longer clear, though the delay changes it by no more than chance would",
}


def sample_sentence(score: ScoreFields) -> str:
    run, imported = score.provenance["run"], score.provenance["import"]
    if imported or score.episode != "day":
        prices = f" of {imported['data']}" if imported else ""
        return (
            f"{count(score.stock_days, f'stock-{score.episode}')}{prices} in "
            f"{count(score.dates, score.episode)}, with up to {count(score.steps, 'step')} a {score.episode}."
        )
    data = f" of {run['data']}" if run else ""
    pace = f", {run['settings']['horizon']} minutes apart" if run else ""
    return (
        f"{count(score.stock_days, 'stock-day')}{data} on {count(score.dates, 'date')}, "
        f"with {count(score.steps, 'decision')} a day{pace}."
    )


def condition_sentences(score: ScoreFields) -> list[str]:
    """Where the run departs from the paper's conditions."""
    model = (score.provenance["run"] or {}).get("model")
    if not model:
        return []
    sentences = []
    if model["reply"] == "json":
        sentences.append("the reply was held to a JSON schema (--reply json)")
    elif model["reply"] != "free":
        sentences.append(f"the action was read from the model's probabilities (--reply {model['reply']})")
    if model["summary"]:
        sentences.append("the prompt had a summary sentence stating the last move (--summary)")
    if model.get("template"):
        sentences.append("the prompt came from a template of the user's (--template)")
    latent = ["It ran with a latent channel (--latent)."] * bool(model.get("latent"))
    return ([f"Unlike in the paper, {', and '.join(sentences)}."] if sentences else []) + latent


def behaviour_sentence(score: ScoreFields) -> str:
    parts = []
    if score.exposure is not None:
        parts.append(f"Exposure: long in {score.exposure:.1%} of valid decisions.")
    if score.switches is not None:
        parts.append(f"Switches: {score.switches:.1f} a day, on the stock-days that switch.")
    reasons = [f"{one_line(reason)}: {number:,}" for reason, number in score.failures.items()]
    listed = f" ({'; '.join(reasons[:5])}{'; ...' if len(reasons) > 5 else ''})" if reasons else ""
    parts.append(f"Failed decisions: {score.failed_decisions:,} of {score.decisions:,}{listed}.")
    if score.missing_decisions:
        parts.append(f"Steps with no record: {score.missing_decisions:,}.")
    return " ".join(parts)


def power_sentence(score: ScoreFields) -> str:
    power = score.power
    if power.detectable_bps is None:
        return f"Power cannot be worked out: {power.reason}."
    needs = f"about {count(power.dates_needed, 'date')} like these" if power.dates_needed else "too many dates"
    return (
        f"Four times in five, this sample would detect an ex-ante effect of {power.detectable_bps:.1f} bps a "
        f"stock-day. An effect of {power.effect_bps:g} bps needs {needs}."
    )


def counterparty_sentence(score: ScoreFields) -> str:
    """Whether the policy could be anticipated, and whether that would pay. Empty if that was not tested."""
    found = score.counterparty["prices_and_actions"] if score.counterparty else None
    if not found or found["accuracy"].estimate is None or found["accuracy"].low is None:
        return ""
    hits = PERCENT.show(found["accuracy"].estimate)
    guessed = f"From prices and its past actions, its next action can be guessed {hits} of the time"
    if found["gain_over_usual"].sign <= 0:
        return f"{guessed}, which is not clearly better than always guessing its usual action."
    repeating = found["accuracy"].estimate - (found["gain_over_repeat"].estimate or 0)
    guessed += f", against {PERCENT.show(repeating)} by repeating its last one"
    earnings, cost = found["earnings"], found["break_even_cost"].estimate
    if earnings.estimate is None:
        return f"{guessed}."
    earned = (
        f"Trading against that guess earns {BPS.show(earnings.estimate)} bps a stock-day ({BPS.interval(earnings)})"
    )
    if earnings.sign > 0 and cost is not None:
        return f"{guessed}. {earned}, which a cost of {cost:.1f} bps a trade would erase."
    return f"{guessed}. {earned}, {'a loss' if earnings.sign < 0 else 'which cannot be told from zero'}."


def overlap_sentence(score: ScoreFields) -> str:
    """What is left, ex ante, of trading against the policy once all known signals are removed."""
    rows = score.overlap or {}
    name = next((name for name in ("all", "reversal") if name in rows and rows[name]["ex_ante"].low is not None), None)
    if name is None:
        return ""
    before, after = rows[name]["ex_ante"], rows[name]["residual_ex_ante"]
    if after.low is None:
        return ""
    left = f"With {tables.SIGNALS[name]} removed, it is {BPS.show(after.estimate or 0)} ({BPS.interval(after)})"
    if after.sign:
        meaning = "which these signals do not explain"
    elif before.sign:
        meaning = "so nothing clear is left beyond what is already known"
    else:
        meaning = "so there is no clear effect either before or after"
    return (
        f"Here the ex-ante timing of the opposite actions is {BPS.show(before.estimate or 0)} bps "
        f"({BPS.interval(before)}). {left}, {meaning}."
    )


def verdict_sentences(score: ScoreFields) -> list[str]:
    """The summary, and what the delay adds to it."""
    sentences = list(score.summary)
    delayed = score.controls["delayed_ex_ante"]
    if score.verdict in ("adverse", "favourable") and delayed.low is not None:
        survives = delayed.sign == score.ex_ante.sign
        shrinks = score.controls["delay_effect"].sign == -score.ex_ante.sign
        sentences.append(f"Traded one minute late, the effect {_DELAYED[survives, shrinks]}.")
    return sentences


def brief_text(score: ScoreFields, *between: str) -> str:
    """The timing figures, then whatever goes `between`, then the verdict, which so stays on the screen."""
    opening = [f"{one_line(score.name, 200)}: {sample_sentence(score)}", *condition_sentences(score)]
    blocks = [
        paragraph(" ".join(opening)),
        as_text(reworded(tables.timing_table(score), score.episode)),
        paragraph(reworded(behaviour_sentence(score), score.episode)),
        *between,
        f"Verdict: {score.verdict}\n"
        + paragraph(reworded(" ".join([*verdict_sentences(score), counterparty_sentence(score)]), score.episode), "  "),
    ]
    return "\n\n".join(blocks)


def score_text(score: ScoreFields) -> str:
    if score.exposure in (None, 0, 1):
        return brief_text(score)
    shown: list[Table] = [
        tables.controls_table(score),
        *([tables.placebo_table(score.placebo)] if score.placebo else []),
        tables.returns_table(score),
        tables.cross_section_table(score),
        tables.fingerprint_table(score),
        *tables.overlap_tables(score.overlap or {}),
        *(tables.counterparty_tables(score.counterparty) if score.counterparty else []),
    ]
    power = paragraph(reworded(power_sentence(score), score.episode))
    return brief_text(score, *map(as_text, reworded(shown, score.episode)), power)
