"""Audit how LLM trading agents behave. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.estimate import Estimate
from retail_audit.core.market import LongFlat, MarketDecision, MarketObservation, Order
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings, LogSettings, TableSettings
from retail_audit.core.settings.intraday import PlanSettings, RunSettings, ScoreSettings
from retail_audit.core.settings.latent import ChannelSettings, EncoderSettings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.settings.probe import ProbeSettings
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.core.settings.scorecard import ScorecardSettings

if TYPE_CHECKING:
    from retail_audit.api import compare, dry_run_study, export, score, show, study
    from retail_audit.audit.latent.pretrain import pretrain_latent
    from retail_audit.audit.latent.train import train_latent
    from retail_audit.audit.log_import.import_log import import_log
    from retail_audit.audit.phrases.phrases import Phrases, phrases
    from retail_audit.audit.planning.plan import Plan, plan
    from retail_audit.audit.run.dry_run import dry_run
    from retail_audit.audit.run.generate import generate
    from retail_audit.audit.run.merge import merge
    from retail_audit.audit.score.compare import Comparison
    from retail_audit.audit.score.score import Score
    from retail_audit.audit.study.score import Study
    from retail_audit.backtest.compare import BacktestComparison
    from retail_audit.backtest.run.dry_run import dry_run_backtest
    from retail_audit.backtest.run.run_backtest import run_backtest
    from retail_audit.backtest.score.score import BacktestScore
    from retail_audit.backtest.study_score import BacktestStudy
    from retail_audit.checker.check import Check, check
    from retail_audit.core.daily import DailyObservation, Document
    from retail_audit.core.policy import Decision, Observation
    from retail_audit.knowledge.build import build_knowledge
    from retail_audit.market.compare import MarketComparison
    from retail_audit.market.record.import_market import import_market
    from retail_audit.market.run.dry_run import dry_run_market
    from retail_audit.market.run.run_market import run_market
    from retail_audit.market.score.score import MarketScore
    from retail_audit.panels.intraday.build import build_panel
    from retail_audit.panels.intraday.panel import Panel
    from retail_audit.probes.run.probe import dry_run_probe, probe
    from retail_audit.probes.score.score import ProbeScore
    from retail_audit.recall.run.run_recall import dry_run_recall, run_recall
    from retail_audit.recall.score.score import RecallScore
    from retail_audit.runner.dry_run import Preview
    from retail_audit.scorecard.dry_run import dry_run_scorecard
    from retail_audit.scorecard.run import Scorecard, run_scorecard
    from retail_audit.viewer.view import view

__all__ = [
    "AuditError",
    "BackendSettings",
    "BacktestComparison",
    "BacktestScore",
    "BacktestSettings",
    "BacktestStudy",
    "BarSettings",
    "ChannelSettings",
    "Check",
    "Comparison",
    "DailyObservation",
    "Decision",
    "Document",
    "EncoderSettings",
    "Estimate",
    "InputError",
    "LogSettings",
    "LongFlat",
    "MarketComparison",
    "MarketDecision",
    "MarketObservation",
    "MarketScore",
    "MarketSettings",
    "ModelSettings",
    "Observation",
    "Order",
    "Panel",
    "Phrases",
    "Plan",
    "PlanSettings",
    "Preview",
    "ProbeScore",
    "ProbeSettings",
    "RecallScore",
    "RecallSettings",
    "RunSettings",
    "RunStopped",
    "Score",
    "ScoreSettings",
    "Scorecard",
    "ScorecardSettings",
    "Study",
    "TableSettings",
    "build_knowledge",
    "build_panel",
    "check",
    "compare",
    "dry_run",
    "dry_run_backtest",
    "dry_run_market",
    "dry_run_probe",
    "dry_run_recall",
    "dry_run_scorecard",
    "dry_run_study",
    "export",
    "generate",
    "import_log",
    "import_market",
    "merge",
    "phrases",
    "plan",
    "pretrain_latent",
    "probe",
    "run_backtest",
    "run_market",
    "run_recall",
    "run_scorecard",
    "score",
    "show",
    "study",
    "train_latent",
    "view",
]


# Where each name is imported from on first use, so that `--help` and a policy's own imports stay quick.
_HOMES = {
    "api": "compare dry_run_study export score show study",
    "checker.check": "Check check",
    "audit.latent.pretrain": "pretrain_latent",
    "audit.latent.train": "train_latent",
    "audit.log_import.import_log": "import_log",
    "audit.phrases.phrases": "Phrases phrases",
    "audit.planning.plan": "Plan plan",
    "audit.run.dry_run": "dry_run",
    "audit.run.generate": "generate",
    "audit.run.merge": "merge",
    "audit.score.compare": "Comparison",
    "audit.score.score": "Score",
    "audit.study.score": "Study",
    "backtest.compare": "BacktestComparison",
    "backtest.run.dry_run": "dry_run_backtest",
    "backtest.run.run_backtest": "run_backtest",
    "backtest.score.score": "BacktestScore",
    "backtest.study_score": "BacktestStudy",
    "core.daily": "DailyObservation Document",
    "core.policy": "Decision Observation",
    "knowledge.build": "build_knowledge",
    "market.compare": "MarketComparison",
    "market.record.import_market": "import_market",
    "market.run.dry_run": "dry_run_market",
    "market.run.run_market": "run_market",
    "market.score.score": "MarketScore",
    "panels.intraday.build": "build_panel",
    "panels.intraday.panel": "Panel",
    "probes.run.probe": "dry_run_probe probe",
    "probes.score.score": "ProbeScore",
    "recall.run.run_recall": "dry_run_recall run_recall",
    "recall.score.score": "RecallScore",
    "runner.dry_run": "Preview",
    "scorecard.dry_run": "dry_run_scorecard",
    "scorecard.run": "Scorecard run_scorecard",
    "viewer.view": "view",
}

if not TYPE_CHECKING:  # A type checker that saw it would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
