"""`score` for a recall test: its three figures, its verdict, and what it could have missed."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from retail_audit.artifacts.manifest import asking_warnings
from retail_audit.artifacts.unattributed import with_unattributed
from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate
from retail_audit.core.files import FilePath
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, one_line
from retail_audit.policies.agents.training import failed_in_training, training_warning
from retail_audit.recall.report.page import score_page
from retail_audit.recall.report.text import score_text, summary_of
from retail_audit.recall.run.archive import RecallRun
from retail_audit.recall.run.points import outcome_of
from retail_audit.recall.score.results import Month, Period, RecallScoreFields
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination
from retail_audit.scorers.inference.intervals import estimate
from retail_audit.scorers.recall import (
    FEWEST_DATES,
    FIGURES,
    Answers,
    Figures,
    adjusted_p_values,
    detectable_share,
    measure,
    verdict_of,
)

_NOT_ASKED = Estimate(reason="only a model is asked")


@dataclass(frozen=True, kw_only=True)
class RecallScore(RecallScoreFields, Reported):
    """A recall test's results. `print(score)` lays them out."""

    def __str__(self) -> str:
        return score_text(self)

    def _gist(self) -> str:
        return f"{one_line(self.name, 60)}: {self.verdict or 'no verdict'}, on {count(self.points, 'point')}"

    def _page(self) -> Page:
        return score_page(self)


def score(
    path: FilePath, settings: ScoreSettings, *, report: Destination = None, export_to: Destination = None
) -> RecallScore:
    """Score a recall test's answers so far. `retail_audit.score` explains the arguments."""
    run = RecallRun.open(path)
    identity, (answers, claims) = run.identity, _answers_of(run)
    figures = measure(answers, settings)
    adjusted, design = adjusted_p_values(figures), identity.settings
    periods = {period: _period(figures, adjusted, period) for period in figures}
    result = RecallScore(
        **vars(periods["all"]),
        name=identity.name,
        verdict=verdict_of(adjusted),
        summary=(),
        warnings=(),
        points=len(identity.points),
        stocks=tuple(run.sample.bars),
        horizon_days=design.horizon_days,
        named=estimate(answers.statistic("named"), settings, "too few points have an answer"),
        detectable_share=detectable_share(answers, ["use", "decoy"], len(adjusted)),
        detectable_recall_share=detectable_share(answers, ["recall"], len(adjusted)) if identity.model else None,
        cutoff=str(design.cutoff) if design.cutoff else None,
        before=periods.get("before"),
        after=periods.get("after"),
        difference=periods.get("difference"),
        months=tuple(_months(answers, claims)),
        failures={arm: dict(reasons) for arm, reasons in run.failures.items()},
        usage=asdict(with_unattributed(run.usage, run.folder)),
        provenance={
            "recall": asdict(design),
            **{name: run.manifest[name] for name in ("data", "data_hash", "policy", "model", "packages")},
            "scoring": {"interval": settings.interval, "seed": settings.seed},
        },
    )
    result = replace(result, summary=tuple(summary_of(result)), warnings=tuple(_warnings(run, answers, result)))
    return publish(result, report, export_to)


def _answers_of(run: RecallRun) -> tuple[Answers, Floats]:
    """The run as arrays, with how far each answer in the recall arm claims to know."""
    points, arms, design = run.identity.points, run.identity.arms, run.identity.settings
    read = np.full((len(run.identity.episodes), 2), np.nan)
    for episode, record in run.records.items():
        if record["action"] is not None:
            read[episode] = run.read(record)
    by_arm = {arm: read[place :: len(arms)] for place, arm in enumerate(arms)}
    dates = np.array([point.date for point in points], "datetime64[D]")
    answers = Answers(
        stocks=np.unique([point.symbol for point in points], return_inverse=True)[1],
        dates=dates,
        z=np.array([outcome_of(run.sample, point, design.horizon_days)[1] for point in points]),
        q={arm: values[:, 0] for arm, values in by_arm.items()},
        later=dates >= np.datetime64(design.cutoff) if design.cutoff else None,
    )
    return answers, by_arm["recall"][:, 1] if "recall" in by_arm else np.full(len(points), np.nan)


def _period(figures: Figures, adjusted: Mapping[tuple[str, str], float], period: str) -> Period:
    own = {name: p for (when, name), p in adjusted.items() if when == period}
    return Period(**{name: figures[period].get(name, _NOT_ASKED) for name in FIGURES}, adjusted_p=own)


def _months(answers: Answers, claims: Floats) -> Iterator[Month]:
    months = answers.dates.astype("datetime64[M]")
    terms = {name: np.prod(answers.terms(name), axis=0) for name in FIGURES if name in ("use", *answers.q)}
    for month in np.unique(months):
        rows = months == month
        sums, claimed = {name: float(own[rows].sum()) for name, own in terms.items()}, claims[rows & ~np.isnan(claims)]
        yield Month(
            month=str(month),
            points=int(rows.sum()),
            use=sums["use"],
            decoy=sums["decoy"],
            recall=sums.get("recall"),
            answers=len(claimed),
            claimed=float(claimed.mean()) if len(claimed) else None,
        )


def _warnings(run: RecallRun, answers: Answers, result: RecallScore) -> Iterator[str]:
    if run.done < run.total:
        yield (
            f"The run is unfinished, with {run.done:,} of {run.total:,} answers. The earliest dates are asked first, "
            "so the verdict may say nothing of later ones. Repeat its command to resume."
        )
    for arm, reasons in run.failures.items():
        if reasons:
            yield (
                f"In the {arm} arm, {reasons.total():,} of {count(run.answered[arm], 'answer')} failed and are left "
                f'out, mostly with "{one_line(reasons.most_common(1)[0][0], 200)}".'
            )
    if run.identity.policy.asks_model and (failed := sum(map(failed_in_training, run.records.values()))):
        yield training_warning(failed, one_line(run.identity.policy.label))
    if _failures_follow_outcomes(run, answers):
        yield (
            "Whether its decoy answers fail goes with the outcomes, so the failures may hide what it knows. "
            "Read them with retail-audit show."
        )
    given = np.concatenate([answers.q["named"], answers.q["decoy"]])
    if len(np.unique(given[~np.isnan(given)])) == 1:
        yield (
            "It gave the same answer at every point, so its choices could show nothing. Each point is the first "
            "decision of an episode, with no position and no documents. In a backtest it may act otherwise."
        )
    if result.verdict != "leaks" and result.named.sign > 0 and result.named.dates >= FEWEST_DATES:
        yield (
            "Its choices on the real histories do go with the outcomes. That may be skill or luck, or it may recognise "
            "a history from its prices alone, which this test cannot tell from skill. Try dates after its cutoff."
        )
    if edits := run.manifest["code_changes"]:
        yield f"Its code was edited {count(len(edits), 'time')} during the run, so the answers may be of two policies."
    yield from asking_warnings(run.manifest)
    yield from map(str, run.manifest["warnings"])


def _failures_follow_outcomes(run: RecallRun, answers: Answers) -> bool:
    """Whether the decoy's figure is clear on either side, with a failure in place of a long."""
    first, arms = run.identity.arms.index("decoy"), len(run.identity.arms)
    asked = np.array([episode in run.records for episode in run.identity.episodes[first::arms]])
    failed = replace(answers, q={"decoy": np.isnan(answers.q["decoy"]).astype(float)})
    found = estimate(failed.statistic("decoy", asked), ScoreSettings(), "")
    return found.sign != 0 and found.dates >= FEWEST_DATES
