"""`score` for a backtest: its leaderboard, its tests against buy-and-hold and its caveats."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from retail_audit.backtest.report.page import score_page
from retail_audit.backtest.report.text import score_text, summary_of
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.score.caveats import biases_of, warnings_of
from retail_audit.backtest.score.conditions import relabelled
from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome, read_evidence
from retail_audit.backtest.score.finhear_tasks import tasks_of
from retail_audit.backtest.score.metrics import leaderboard_of, result_of
from retail_audit.backtest.score.regimes import regimes_of, years_of
from retail_audit.backtest.score.results import BUY_AND_HOLD, BacktestScoreFields, WindowResult
from retail_audit.backtest.score.robustness import sharpe_confidence, trimmed_windows
from retail_audit.backtest.score.timing import timing_of
from retail_audit.backtest.score.versus_baseline import BaselinePairs, best_policy_test, capm_of, with_verdicts
from retail_audit.backtest.score.withholding import agreed
from retail_audit.core.files import FilePath
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination


@dataclass(frozen=True, kw_only=True)
class BacktestScore(BacktestScoreFields, Reported):
    """A backtest's results. `print(score)` lays them out."""

    _ROWS = "league"

    def __str__(self) -> str:
        return score_text(relabelled(self, self.names))


def score(
    run: FilePath, settings: ScoreSettings, *, report: Destination = None, export_to: Destination = None
) -> BacktestScore:
    """Score a backtest's finished windows. `retail_audit.score` explains the arguments."""
    return score_evidence(read_evidence(BacktestRun.open(run)), settings, report=report, export_to=export_to)


def score_evidence(
    evidence: BacktestEvidence, settings: ScoreSettings, *, report: Destination = None, export_to: Destination = None
) -> BacktestScore:
    """Score evidence that is already in memory. Sentences, tables and charts use each policy's name, not its label."""
    names = {label: one.name for label, one in evidence.conditions.items() if one.name != label != BUY_AND_HOLD}
    evidence = evidence.renamed(names)
    result = _measure(evidence, settings)
    if evidence.with_doubted:
        result = agreed(result, _measure(evidence.with_doubted, settings))
    result = replace(result, names=names)
    result = replace(result, summary=tuple(summary_of(result)))
    labelled = relabelled(result, {name: label for label, name in names.items()})
    return publish(labelled, report, export_to, lambda: score_page(result, evidence, outcomes_by_policy(evidence)))


def outcomes_by_policy(evidence: BacktestEvidence) -> dict[str, list[EpisodeOutcome]]:
    """The outcomes of each policy that has any. Buy-and-hold comes first, whether or not it was asked for."""
    groups = {BUY_AND_HOLD: list(evidence.baselines.values())}
    for policy in evidence.policies:
        groups.setdefault(policy, [one for one in evidence.outcomes if one.policy == policy])
    return {policy: own for policy, own in groups.items() if own}


def _measure(evidence: BacktestEvidence, settings: ScoreSettings) -> BacktestScore:
    outcomes = outcomes_by_policy(evidence)
    results = {policy: [result_of(outcome, evidence) for outcome in own] for policy, own in outcomes.items()}
    found = {(one.policy, one.symbol, one.start): one for own in results.values() for one in own}
    leaderboard, years = leaderboard_of(results.values()), years_of(evidence)
    ranked = {entry.policy: outcomes[entry.policy] for entry in leaderboard}
    by_symbol = _by_symbol(results, evidence.settings.symbols or ()) if evidence.settings.selector == "fixed" else {}
    pairs = BaselinePairs(evidence, (one for own in outcomes.values() for one in own), results.get(BUY_AND_HOLD, ()))
    return BacktestScore(
        warnings=tuple(warnings_of(evidence, results)),
        name=evidence.name,
        summary=(),
        league=tuple(leaderboard),
        tests=with_verdicts(pairs.tests({policy: results[policy] for policy in ranked})),
        snooping=best_policy_test(evidence, outcomes, settings.seed),
        market=evidence.settings.index,
        capm=tuple(capm_of(evidence, policy, own, settings) for policy, own in ranked.items()),
        years=years,
        regimes=tuple(cell for policy, own in ranked.items() for cell in regimes_of(evidence, policy, own, years)),
        timing=timing_of(evidence, {policy: own for policy, own in ranked.items() if policy != BUY_AND_HOLD}, settings),
        league_by_symbol=tuple(
            row for symbol, own in by_symbol.items() for row in leaderboard_of(own.values(), symbol)
        ),
        tests_by_symbol=with_verdicts([test for symbol, own in by_symbol.items() for test in pairs.tests(own, symbol)]),
        results=tuple(found[one.policy, one.symbol, one.start] for one in evidence.outcomes),
        coverage=tuple(map(dict, evidence.coverage)),
        skipped=tuple(map(dict, evidence.skipped)),
        unfinished=tuple(map(dict, evidence.unfinished)),
        biases=tuple(biases_of(evidence, results, years)),
        tasks=tasks_of(evidence, ranked, settings),
        trimmed=tuple(trimmed_windows(evidence, ranked)),
        sharpe_confidence=tuple(sharpe_confidence(evidence, ranked, settings.trials)),
        provenance={
            "backtest": asdict(evidence.settings),
            "days_per_year": evidence.days_per_year,
            "scoring": {"interval": settings.interval, "seed": settings.seed},
        },
    )


def _by_symbol(
    results: Mapping[str, Sequence[WindowResult]], order: Sequence[str]
) -> dict[str, dict[str, list[WindowResult]]]:
    groups: dict[str, dict[str, list[WindowResult]]] = {symbol: {} for symbol in order}
    for policy, own in results.items():
        for result in own:
            groups.setdefault(result.symbol, {}).setdefault(policy, []).append(result)
    return groups
