"""`score`: from a run or a decisions table to a verdict."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from retail_audit.audit.report.page import score_page
from retail_audit.audit.report.text import score_gist, score_text
from retail_audit.audit.score import sections
from retail_audit.audit.score.evidence import Evidence, Source, read_evidence
from retail_audit.audit.score.paired_samples import measure_placebo
from retail_audit.audit.score.portfolio import conclude
from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.audit.score.results import ScoreFields, decisive
from retail_audit.audit.score.trained_sections import measure_counterparty, measure_overlap, require_lightgbm
from retail_audit.audit.score.verdict import NO_VALID_DECISION, Estimator, measure_split
from retail_audit.core.files import FilePath
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported, publish

_FEW_DATES = 10
_MANY_FAILURES = 0.05
_FEW_SWITCH = 0.25


@dataclass(frozen=True, kw_only=True)
class Score(ScoreFields, Reported):
    """An intraday audit's results. `print(score)` lays them out."""

    def __str__(self) -> str:
        return score_text(self)

    def _gist(self) -> str:
        return score_gist(self)


def score(
    source: Source,
    settings: ScoreSettings | None = None,
    *,
    table: TableSettings | None = None,
    placebo: FilePath | None = None,
    report: FilePath | None = None,
    export_to: FilePath | None = None,
    progress: bool = False,
) -> Score:
    """Give the verdict on an intraday run, an imported log or a table. `retail_audit.score` explains the arguments."""
    settings = settings or ScoreSettings()
    if settings.full:
        require_lightgbm()
    evidence = read_evidence(source, table or TableSettings(), settings.sampled)
    result = _measure(evidence, None if placebo is None else read_evidence(placebo), settings, progress)

    def page() -> Page:
        return score_page(result, evidence, PricePaths.of(evidence), settings)

    return publish(result, report, export_to, page, reads=evidence.run)


def _measure(evidence: Evidence, placebo: Evidence | None, settings: ScoreSettings, progress: bool) -> Score:
    decisions, words, paths = evidence.decisions, evidence.words, PricePaths.of(evidence)
    estimator = Estimator(settings, words, evidence.planned_dates)
    split = measure_split(decisions, estimator, evidence.why_no_chances)
    hedged, hedged_controls = sections.measure_hedged(decisions, estimator)
    controls = sections.measure_controls(decisions, estimator)
    conclusion = conclude(evidence, split, controls)
    agreement = sections.measure_rule_agreement(decisions, paths, estimator)
    nearest_rule, nearest = next(iter(agreement.items()))
    reasons = {} if settings.full else dict.fromkeys(("overlap", "counterparty"), "needs --full")
    if placebo is None:
        reasons["placebo"] = "needs --placebo RUN"
    if not decisions.valid.any():
        reasons["exposure"] = NO_VALID_DECISION
    if not decisions.switching.any():
        reasons["switches"] = estimator.why_no_timing(decisions)
    if nearest.estimate is None:
        reasons["nearest_rule"] = nearest.reason or ""
    if conclusion.portfolio and conclusion.portfolio.net_profit is None:
        reasons["profit"] = "the log gives no amounts of money; import it with --cash"
    warnings = sample_warnings(evidence, settings)
    if placebo and placebo.unfinished:
        warnings += ("The placebo run is unfinished, so only its finished part is compared.",)
    return Score(
        name=evidence.name,
        verdict=conclusion.verdict,
        verdict_basis=conclusion.basis,
        summary=conclusion.summary,
        portfolio=conclusion.portfolio,
        **vars(split),
        expected_controls=sections.measure_expected_delay(decisions, estimator),
        hedged_ex_ante=hedged,
        hedged_verdict=sections.judge_hedged(hedged, hedged_controls),
        hedged_controls=hedged_controls,
        planned_dates=evidence.planned_dates,
        exposure=None if "exposure" in reasons else decisions.exposure,
        switches=None if "switches" in reasons else float(decisions.switches[decisions.switching].sum(axis=1).mean()),
        episode=words.day,
        stock_days=len(decisions),
        switching_stock_days=int(decisions.has_both.sum()),
        dates=len(decisions.date_starts),
        steps=decisions.steps,
        decisions=int(evidence.logged.sum()),
        failed_decisions=sum(evidence.failures.values()),
        missing_decisions=int(np.sum(evidence.missing)),
        failures=evidence.failures,
        placebo=measure_placebo(evidence, placebo, estimator) if placebo else None,
        controls=controls,
        returns=sections.measure_returns(decisions, estimator),
        cross_section=sections.measure_cross_section(decisions, estimator),
        fingerprint=sections.measure_fingerprint(decisions, paths, estimator),
        rule_agreement=agreement,
        nearest_rule=None if nearest.estimate is None else nearest_rule,
        power=sections.measure_power(decisions, decisive(split), estimator),
        overlap=measure_overlap(evidence, paths, estimator, progress) if settings.full else None,
        counterparty=measure_counterparty(decisions, paths, estimator, progress) if settings.full else None,
        usage=asdict(evidence.usage),
        reasons=reasons,
        warnings=tuple(dict.fromkeys([*warnings, *conclusion.warnings])),
        provenance=_provenance(evidence, settings),
    )


def sample_warnings(evidence: Evidence, settings: ScoreSettings) -> tuple[str, ...]:
    dates = int(np.count_nonzero(evidence.decisions.by_date(evidence.decisions.scored)))
    warnings, words = [], evidence.words
    if 1 < dates < _FEW_DATES:
        warnings.append(f"With only {count(dates, words.date)}, the intervals are rough. Score ten or more if you can.")
    if settings.interval == "bootstrap" and evidence.planned_dates:
        warnings.append("--interval does not apply to a run that was made with --until-clear.")
    elif settings.interval == "bootstrap" and dates < 30:
        warnings.append(
            f"With fewer than 30 {words.date}s, the bootstrap's intervals are too narrow. Use --interval jackknife."
        )
    switching, scored = int(evidence.decisions.has_both.sum()), int(evidence.decisions.scored.sum())
    if 0 < switching < _FEW_SWITCH * scored:
        warnings.append(
            f"Under a quarter of the {words.stock_day}s switch, so the ex-ante figure mostly reflects which stocks "
            "were held. Switch timing shows the part that comes from when they were held."
        )
    if evidence.basis == "portfolio":
        warnings = [f"In the long/flat reading: {warning}" for warning in warnings]
    failed = sum(evidence.failures.values()) / evidence.logged.sum()
    if _MANY_FAILURES < failed < 1:
        warnings.append(f"{failed:.1%} of decisions failed. The scores describe only the rest.")
    if (missing := np.mean(evidence.missing)) > _MANY_FAILURES and not evidence.unfinished:
        warnings.append(f"{missing:.1%} of scheduled steps have no record, and add nothing to the sums.")
    return (*evidence.warnings, *warnings)


def _provenance(evidence: Evidence, settings: ScoreSettings) -> dict[str, Any]:
    dates = evidence.decisions.dates
    return {
        "first_date": str(dates[0]),
        "last_date": str(dates[-1]),
        "scoring": asdict(settings),
        "run": dict(evidence.run.manifest) if evidence.run else None,
        "import": dict(evidence.imported.manifest) if evidence.imported else None,
    }
