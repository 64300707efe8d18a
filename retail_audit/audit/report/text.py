"""A score in sentences, and laid out for the terminal."""

from retail_audit.audit.report import portfolio, tables
from retail_audit.audit.run.sampling import UNDECLARED
from retail_audit.audit.score.portfolio_summary import SUMMED
from retail_audit.audit.score.results import PortfolioScore, ScoreFields, decisive, decisive_delay, ex_ante_label
from retail_audit.audit.score.verdict import under_delay, with_interval
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.text import count, one_line
from retail_audit.reports.tables import BPS, PERCENT, Table
from retail_audit.reports.terminal import as_text, paragraph


def long_flat_sentence(found: PortfolioScore, words: EpisodeWords) -> str:
    """The label of the figures that do not decide a portfolio's verdict."""
    return (
        "The long/flat reading takes each symbol as simply held or not at each close, as the RetailAgent paper does. "
        "It drops sizes, shorts and fill prices, so the verdict does not rest on it. "
        f"By itself it is {found.long_flat_verdict}. {words.definition}"
    )


def sample_sentences(score: ScoreFields, words: EpisodeWords) -> str:
    """What was scored, what its units mean, and how the run differs from the paper's."""
    run, imported = score.provenance["run"], score.provenance["import"]
    size, dates = count(score.stock_days, words.stock_day), count(score.dates, words.date)
    data = f" of {source['data']}" if (source := run or imported) else ""
    if imported or words.day != "day":
        sample = (
            f"{size}{data} in {count(score.dates, words.day)}, with up to {count(score.steps, 'step')} a {words.day}."
        )
    else:
        pace = f", {run['settings']['horizon']} minutes apart" if run else ""
        sample = f"{size}{data} on {dates}, with {count(score.steps, 'decision')} a day{pace}."
    if score.portfolio and score.verdict_basis == "portfolio":
        steps = count(score.portfolio.total.n, "step")
        return (
            f"An account over {steps}{data}. A step runs from one price to the next, and a basis point (bps) is 0.01%."
        )
    return " ".join([sample, words.definition, *_condition_sentences(score)])


def _condition_sentences(score: ScoreFields) -> list[str]:
    """Where the run departs from the paper's conditions."""
    model = (score.provenance["run"] or {}).get("model")
    if not model:
        return []
    sentences = []
    if model["reply"] == "json":
        sentences.append("the reply had to follow a JSON schema (--reply json)")
    elif model["reply"] != "free":
        sentences.append(f"the action was read from the model's probabilities (--reply {model['reply']})")
    if model["summary"]:
        sentences.append("the prompt had a summary sentence stating the last move (--summary)")
    if model.get("template"):
        sentences.append("the prompt came from a custom template (--template)")
    unlike = [f"Unlike in the paper, {', and '.join(sentences)}."] if sentences else []
    return [*unlike, "It ran with a latent channel (--latent)."] if model.get("latent") else unlike


def behaviour_sentence(score: ScoreFields, words: EpisodeWords) -> str:
    parts = []
    if score.exposure is not None:
        parts.append(f"Exposure: long in {score.exposure:.1%} of valid decisions.")
    if score.switches is not None:
        parts.append(f"Switches: {score.switches:.1f} a {words.day}, on the {words.stock_day}s that have any.")
    reasons = [f"{one_line(reason)}: {number:,}" for reason, number in score.failures.items()]
    listed = f" ({'; '.join(reasons[:5])}{'; ...' if len(reasons) > 5 else ''})" if reasons else ""
    parts.append(f"Failed decisions: {score.failed_decisions:,} of {score.decisions:,}{listed}.")
    if score.missing_decisions:
        parts.append(f"Steps with no record: {score.missing_decisions:,}.")
    return " ".join(parts)


def power_sentence(score: ScoreFields, words: EpisodeWords) -> str:
    power = score.power
    if power.detectable_bps is None:
        return f"Power cannot be worked out: {power.reason}."
    size = f"{power.detectable_bps:.{BPS.fitted_to(decisive(score)).decimals}f} bps a {words.stock_day}"
    sentences = [f"A sample like this has an 80% chance of detecting an ex-ante effect of {size}."]
    if power.dates_needed:
        needs = count(power.dates_needed, words.date)
        sentences.append(f"To detect {power.effect_bps:g} bps would take about {needs} like these.")
    else:
        sentences.append(f"An effect of {power.effect_bps:g} bps is out of reach: {power.reason}.")
    if score.provenance["run"] and score.expected_ex_ante.reason == UNDECLARED:
        sentences.append(
            "If each action was drawn at random with its recorded probability, --sampled needs fewer dates."
        )
    return " ".join(sentences)


def hedged_sentences(score: ScoreFields) -> list[str]:
    """The second finding, and how its question differs from the verdict's. Empty if it could not be made."""
    found = score.hedged_ex_ante
    if found.low is None:
        return []
    meaning = {
        -1: "the policy tends to hold a stock before it lags the others",
        0: "neither good nor bad timing is detected within the market",
        1: "the policy tends to hold a stock before it beats the others",
    }
    controls, figure = score.hedged_controls, f"Hedged ex-ante timing is {with_interval(found)}"
    question = (
        "The verdict asks whether the policy's timing gained or lost, the market's moves included. This second test "
        "asks whether it held each stock at the right times against the date's other stocks."
    )
    if found.sign and score.hedged_verdict == "undetected":
        whole = with_interval(controls["fully_hedged_ex_ante"])
        return [
            question,
            f"{figure}, but with all of the market taken off it is {whole}. So it may be timing of the market itself.",
        ]
    late, _ = under_delay(found, controls["delayed_ex_ante"], controls["delay_effect"], _words(score))
    sentences, switches = [question, f"{figure}, so {meaning[found.sign]}."], controls["switch_timing"]
    if found.sign and switches.sign != found.sign:
        sentences.append(
            f"Hedged switch timing does not confirm this, at {with_interval(switches)}, "
            "so it may come from which stocks were held, and not from when."
        )
    return [*sentences, late] if late else sentences


def counterparty_sentence(score: ScoreFields, words: EpisodeWords) -> str:
    """Whether the policy could be anticipated, and whether that would pay. Empty if that was not tested."""
    found = score.counterparty["prices_and_actions"] if score.counterparty else None
    if not found or found["accuracy"].estimate is None or found["accuracy"].low is None:
        return ""
    hits = PERCENT.show(found["accuracy"].estimate)
    guessed = f"From prices and past actions, a predictor guessed the policy's next action {hits} of the time"
    if found["gain_over_usual"].sign <= 0:
        return f"{guessed}, which is not clearly better than always guessing its usual action."
    repeating = found["accuracy"].estimate - (found["gain_over_repeat"].estimate or 0)
    guessed += f", against {PERCENT.show(repeating)} by repeating its last one"
    earnings, cost = found["earnings"], found["break_even_cost"].estimate
    if earnings.estimate is None:
        return f"{guessed}."
    size = f"{BPS.show(earnings.estimate)} bps a {words.stock_day}"
    earned = f"Trading against that guess earns {size} ({BPS.interval(earnings)})"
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
    """The summary, and what the delay adds to it, without the doubts that are shown beside it."""
    if score.portfolio:
        return [sentence for sentence in score.summary if sentence not in score.portfolio.doubts]
    late, _ = under_delay(decisive(score), *decisive_delay(score), _words(score))
    return [*score.summary, late] if late and score.verdict != "unscorable" else list(score.summary)


def doubt_sentences(score: ScoreFields) -> list[str]:
    return [f"Caution: {doubt}" for doubt in (score.portfolio.doubts if score.portfolio else ())]


def _words(score: ScoreFields) -> EpisodeWords:
    return EpisodeWords(score.episode, score.portfolio is not None)


def score_gist(score: ScoreFields) -> str:
    """The verdict, and the figure that it rests on."""
    verdict, words = f"{one_line(score.name, 60)}: {score.verdict}", _words(score)
    if score.portfolio and score.verdict_basis == "portfolio":
        active = score.portfolio.active
        return f"{verdict}, active {SUMMED.bracketed(active)} over {count(active.n, 'step')}"
    size = count(score.stock_days, words.stock_day)
    if decisive(score).estimate is None:
        return f"{verdict}, on {size}"
    return f"{verdict}, {ex_ante_label(score)} {BPS.bracketed(decisive(score))} bps on {size}"


def brief_text(score: ScoreFields, *between: str) -> str:
    """The figures that decide the verdict, then the others, then the verdict, which so stays on the screen."""
    words, found = _words(score), score.portfolio
    figures = [as_text(tables.timing_table(score, words)), paragraph(behaviour_sentence(score, words)), *between]
    if found and score.verdict_basis == "portfolio":
        figures = [*portfolio.portfolio_text(found, words), paragraph(long_flat_sentence(found, words)), *figures]
    elif found:
        figures += portfolio.portfolio_text(found, words)
    verdict = [" ".join([*verdict_sentences(score), counterparty_sentence(score, words)]), *doubt_sentences(score)]
    blocks = [
        paragraph(f"{one_line(score.name, 200)}: {sample_sentences(score, words)}"),
        *figures,
        "\n".join([f"Verdict: {score.verdict}", *(paragraph(text, "  ") for text in verdict)]),
    ]
    if second := hedged_sentences(score):
        blocks.append(f"Within the market: {score.hedged_verdict}\n{paragraph(' '.join(second), '  ')}")
    return "\n\n".join(blocks)


def score_text(score: ScoreFields) -> str:
    if score.exposure in (None, 0, 1):
        return brief_text(score)
    words = _words(score)
    shown: list[Table] = [
        tables.controls_table(score, words),
        *([tables.placebo_table(score.placebo)] if score.placebo else []),
        *tables.hedged_tables(score, words),
        tables.returns_table(score, words),
        tables.cross_section_table(score, words),
        tables.fingerprint_table(score, words),
        *tables.overlap_tables(score.overlap or {}, words),
        *(tables.counterparty_tables(score.counterparty, words) if score.counterparty else []),
    ]
    return brief_text(score, *map(as_text, shown), paragraph(power_sentence(score, words)))
