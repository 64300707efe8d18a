"""A score as tables and sentences."""

from retail_audit.audit.results import Score
from retail_audit.core.text import count, one_line
from retail_audit.reports.tables import Row, Table, as_text, paragraph


def sample_sentence(score: Score) -> str:
    run = score.provenance["run"]
    data = f" of {run['data']}" if run else ""
    pace = f", {run['settings']['horizon']} minutes apart" if run else ""
    return (
        f"{count(score.stock_days, 'stock-day')}{data} on {count(score.dates, 'date')}, "
        f"with {count(score.steps, 'decision')} a day{pace}."
    )


def condition_sentences(score: Score) -> list[str]:
    """Where the run departs from the paper's conditions."""
    model = (score.provenance["run"] or {}).get("model")
    if not model:
        return []
    sentences = []
    if model["reply"] != "free":
        sentences.append(f"The action was read from the model's probabilities (--reply {model['reply']}).")
    if model["summary"]:
        sentences.append("The prompt had a summary sentence stating the last move (--summary).")
    return [*sentences, "The paper's conditions differ in this."] if sentences else []


def behaviour_sentence(score: Score) -> str:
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


def timing_table(score: Score) -> Table:
    rows = [Row("Timing alpha (the paper's measure)", score.timing_alpha)]
    if score.switching_stock_days:
        rows += [
            Row("Timing alpha over all stock-days", score.timing_alpha_all),
            Row("  of which hindsight (mechanical)", score.hindsight),
            Row("  of which ex-ante (tradable)", score.ex_ante),
            Row("Switch timing", score.switch_timing),
        ]
    return Table("timing", "Timing, in bps per stock-day", rows)


def score_text(score: Score) -> str:
    opening = [f"{one_line(score.name, 200)}: {sample_sentence(score)}", *condition_sentences(score)]
    blocks = [
        paragraph(" ".join(opening)),
        as_text(timing_table(score)),
        paragraph(behaviour_sentence(score)),
        f"Verdict: {score.verdict}\n" + paragraph(" ".join(score.summary), "  "),
    ]
    return "\n\n".join(blocks)
