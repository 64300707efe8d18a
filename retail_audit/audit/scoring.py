"""`score`: from a run or a decisions table to a verdict."""

from dataclasses import asdict
from typing import Any

import numpy as np

from retail_audit.audit.evidence import Evidence, Source, read_evidence
from retail_audit.audit.results import Score
from retail_audit.audit.verdict import NO_VALID_DECISION, explain, judge, measure_split, why_no_timing
from retail_audit.core.settings import ScoreSettings
from retail_audit.core.text import count

_FEW_DATES = 10
_MANY_FAILURES = 0.05


def score(source: Source, settings: ScoreSettings | None = None) -> Score:
    """Score a run's folder, or a table of `date, symbol, step, action, return` in a file or a data frame."""
    settings = settings or ScoreSettings()
    evidence = read_evidence(source)
    decisions = evidence.decisions
    split = measure_split(decisions, settings)
    reasons = {}
    if not decisions.valid.any():
        reasons["exposure"] = NO_VALID_DECISION
    if not decisions.switching.any():
        reasons["switches"] = why_no_timing(decisions)
    return Score(
        name=evidence.name,
        verdict=judge(decisions, split),
        summary=explain(decisions, split),
        **vars(split),
        exposure=None if "exposure" in reasons else float(np.nanmean(decisions.actions)),
        switches=None if "switches" in reasons else float(decisions.switches[decisions.switching].sum(axis=1).mean()),
        stock_days=len(decisions),
        switching_stock_days=int(decisions.has_both.sum()),
        dates=len(decisions.date_starts),
        steps=decisions.steps,
        decisions=int(evidence.logged.sum()),
        failed_decisions=sum(evidence.failures.values()),
        missing_decisions=int(np.sum(~evidence.logged)),
        failures=evidence.failures,
        reasons=reasons,
        warnings=_warnings(evidence, split.timing_alpha_all.dates, settings),
        provenance=_provenance(evidence, settings),
    )


def _warnings(evidence: Evidence, dates: int, settings: ScoreSettings) -> tuple[str, ...]:
    warnings = list(evidence.warnings)
    if 1 < dates < _FEW_DATES:
        warnings.append(f"With only {count(dates, 'date')}, the intervals are rough. Score ten or more if you can.")
    if settings.interval == "bootstrap" and dates < 30:
        warnings.append("On under 30 dates the bootstrap's intervals are too narrow. Prefer the jackknife.")
    failed = sum(evidence.failures.values()) / evidence.logged.sum()
    if _MANY_FAILURES < failed < 1:
        warnings.append(f"{failed:.1%} of decisions failed. The scores describe only the rest.")
    return tuple(warnings)


def _provenance(evidence: Evidence, settings: ScoreSettings) -> dict[str, Any]:
    dates = evidence.decisions.dates
    return {
        "first_date": str(dates[0]),
        "last_date": str(dates[-1]),
        "scoring": asdict(settings),
        "run": dict(evidence.run.manifest) if evidence.run else None,
    }
