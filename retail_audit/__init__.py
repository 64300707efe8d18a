"""Audit the timing of LLM trading policies. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from retail_audit.core.backtest_settings import BacktestSettings
from retail_audit.core.bar_settings import BarSettings, TableSettings
from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.estimate import Estimate
from retail_audit.core.latent_settings import ChannelSettings, EncoderSettings
from retail_audit.core.log_settings import LogSettings
from retail_audit.core.market import MarketDecision, MarketObservation, Order
from retail_audit.core.market_settings import MarketSettings
from retail_audit.core.settings import BackendSettings, ModelSettings, RunSettings, ScoreSettings

if TYPE_CHECKING:
    from retail_audit.audit.check_result import Check
    from retail_audit.audit.checking import check
    from retail_audit.audit.comparison import compare
    from retail_audit.audit.generation import generate
    from retail_audit.audit.importing import import_log
    from retail_audit.audit.latent.pretraining import pretrain_latent
    from retail_audit.audit.latent.training import train_latent
    from retail_audit.audit.merging import merge
    from retail_audit.audit.preview import Preview, dry_run
    from retail_audit.audit.results import Comparison, Score, Study
    from retail_audit.backtest.running import run_backtest
    from retail_audit.backtest.scores.records import BacktestScore, BacktestStudy
    from retail_audit.core.daily import DailyObservation, Document
    from retail_audit.core.policy import Decision, Observation
    from retail_audit.knowledge.building import build_knowledge
    from retail_audit.market.results import MarketScore
    from retail_audit.market.running import run_market
    from retail_audit.panels.panel import Panel
    from retail_audit.panels.sources import build_panel
    from retail_audit.routing.runs import export, score, show
    from retail_audit.routing.studies import dry_run_study, study

__all__ = [
    "AuditError",
    "BackendSettings",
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
    "MarketDecision",
    "MarketObservation",
    "MarketScore",
    "MarketSettings",
    "ModelSettings",
    "Observation",
    "Order",
    "Panel",
    "Preview",
    "RunSettings",
    "RunStopped",
    "Score",
    "ScoreSettings",
    "Study",
    "TableSettings",
    "build_knowledge",
    "build_panel",
    "check",
    "compare",
    "dry_run",
    "dry_run_study",
    "export",
    "generate",
    "import_log",
    "merge",
    "pretrain_latent",
    "run_backtest",
    "run_market",
    "score",
    "show",
    "study",
    "train_latent",
]

# Imported on first use, so that `--help` and a policy's own imports stay quick.
_HOMES = {
    "BacktestScore": "backtest.scores.records",
    "BacktestStudy": "backtest.scores.records",
    "Check": "audit.check_result",
    "Comparison": "audit.results",
    "DailyObservation": "core.daily",
    "Decision": "core.policy",
    "Document": "core.daily",
    "MarketScore": "market.results",
    "Observation": "core.policy",
    "Panel": "panels.panel",
    "Preview": "audit.preview",
    "Score": "audit.results",
    "Study": "audit.results",
    "build_knowledge": "knowledge.building",
    "build_panel": "panels.sources",
    "check": "audit.checking",
    "compare": "audit.comparison",
    "dry_run": "audit.preview",
    "dry_run_study": "routing.studies",
    "export": "routing.runs",
    "generate": "audit.generation",
    "import_log": "audit.importing",
    "merge": "audit.merging",
    "pretrain_latent": "audit.latent.pretraining",
    "run_backtest": "backtest.running",
    "run_market": "market.running",
    "score": "routing.runs",
    "show": "routing.runs",
    "study": "routing.studies",
    "train_latent": "audit.latent.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
