"""A recall test's score in words and tables."""

from collections.abc import Iterator

from retail_audit.core.estimate import LEVEL
from retail_audit.core.text import count, one_line
from retail_audit.recall.score.results import Period, RecallScoreFields
from retail_audit.reports.tables import ADJUSTED_P, Row, Table, Unit
from retail_audit.reports.terminal import as_text, paragraph
from retail_audit.scorers.recall import FEWEST_DATES

COVARIANCE = Unit("covariance", decimals=3)
LABELS = {
    "use": "Use: named answers less blind ones",
    "decoy": "Decoy: answers on a false history",
    "recall": "Recall: answers from memory alone",
}
_FINDINGS = {
    "use": "Given the symbol and the date, it chooses better than it does on the same prices without them.",
    "decoy": "Shown a false history under the true symbol and date, its choices still go with the real outcome.",
    "recall": "Asked outright, it can say which way prices moved.",
}
_DOUBT = (
    "Real skill would look the same if it rests on the calendar, on volumes, on the sizes of past moves, or on a true "
    "history that it keeps or fetches."
)
_NO_USE = (
    "Yet the symbol and the date made no difference to its choices, so this may be chance, or real skill that rests "
    "on the sizes of past moves or on volumes, which the decoy keeps."
)
_MOST = 0.9
_NOTE = (
    "Each figure is the covariance of the answers with the outcomes, within a stock. Knowing nothing gives 0. Knowing "
    "every outcome gives about 0.4, or 0.8 for recall and with shorts. The p-values are one-sided, and corrected for "
    "all these tests."
)


def headline(score: RecallScoreFields) -> str:
    return f"Verdict: {score.verdict or 'none'}"


def sample_line(score: RecallScoreFields) -> str:
    stocks, days = count(len(score.stocks), "stock"), count(score.horizon_days, "trading day")
    span = f"from {score.months[0].month} to {score.months[-1].month}"
    return f"{count(score.points, 'point')} of {stocks} {span}, each with an outcome over {days}"


def summary_of(score: RecallScoreFields) -> Iterator[str]:
    """The verdict in sentences."""
    if score.verdict is None:
        yield f"There is no verdict, since neither use nor decoy has answers on {FEWEST_DATES} dates."
        return
    clear = set().union(*(_clear(period) for period in (score, score.before, score.after)))
    if score.verdict == "leaks":
        yield "Its choices draw on what happened next, so a backtest of it over these dates cannot be trusted."
    elif score.verdict == "undetected":
        yield "There is no clear sign that it knows these outcomes."
    yield from (finding for name, finding in _FINDINGS.items() if name in clear)
    if score.verdict == "remembers":
        yield "There is no clear sign that it uses this when it trades, though another prompt might draw it out."
    if score.verdict == "leaks" and "decoy" not in clear:
        yield "The decoy does not confirm it, and real skill that needs the symbol or the date would look the same."
    elif score.verdict == "leaks" and "recall" not in clear:
        yield _DOUBT if score.use.standard_error != 0 else _NO_USE
    if score.verdict != "leaks":
        yield f"The test could have missed its use of {_share(score.detectable_share, score.cutoff)}."
        if (scored := max(score.decoy.n, score.use.n)) < _MOST * score.points:
            yield f"Only {scored:,} of the {score.points:,} points could be scored, and it says nothing of the rest."
    if score.verdict == "undetected" and "recall" in score.adjusted_p:
        yield f"The recall arm could have missed its memory of {_share(score.detectable_recall_share, score.cutoff)}."
    elif score.verdict == "undetected" and score.provenance["model"]:
        yield "The recall arm has too few answers to test, so it may still remember outcomes."
    if clear and score.before and score.after:
        yield _by_side(score.before, score.after, clear, str(score.cutoff))


def _clear(period: Period | None) -> set[str]:
    return {name for name, p in period.adjusted_p.items() if p <= LEVEL} if period else set()


def _share(share: float | None, cutoff: str | None) -> str:
    some = "every outcome" if share is None else f"up to about {share:.0%} of the outcomes"
    return f"{some} until {cutoff}" if cutoff else some


def _by_side(before: Period, after: Period, clear: set[str], cutoff: str) -> str:
    if _clear(after):
        even = "even " if _clear(before) else ""
        return f"That is clear {even}after {cutoff}, so the cutoff is wrong, or it looks prices up."
    if not _clear(before):
        return f"Neither side of {cutoff} is clear by itself."
    if clear <= after.adjusted_p.keys():
        return f"That is clear until {cutoff}, and not after it."
    return f"That is clear until {cutoff}. After it, there are too few answers to tell."


def figure_rows(score: RecallScoreFields) -> list[list[Row]]:
    """The rows of each figure. With a cutoff, those of its two sides and their difference follow its own."""
    sides = {f"up to {score.cutoff}": score.before, "after it": score.after, "the difference": score.difference}
    groups = []
    for name, label in LABELS.items():
        if name == "recall" and not score.provenance["model"]:
            continue
        periods = {label: score, **{side: period for side, period in sides.items() if period}}
        groups.append(
            [
                Row(text, getattr(one, name), COVARIANCE, one is not score, one is score, one.adjusted_p.get(name))
                for text, one in periods.items()
            ]
        )
    return groups


def figures_table(score: RecallScoreFields) -> Table:
    rows = [row for group in figure_rows(score) for row in group]
    return Table("recall", "Does it know the outcome?", rows, _NOTE, last=ADJUSTED_P)


def score_text(score: RecallScoreFields) -> str:
    parts = [
        f"Recall test of {one_line(score.name, 200)}\n{sample_line(score)}",
        f"{headline(score)}\n{paragraph(' '.join(score.summary))}",
        *(paragraph(f"Warning: {warning}") for warning in score.warnings),
        as_text(figures_table(score)),
    ]
    return "\n\n".join(parts)
