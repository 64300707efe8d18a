"""Audits the agents that published a log: those of AI-Trader and TradeTrap, and one run of TradingAgents."""

from pathlib import Path

import retail_audit as ra
from retail_audit.reports.tables import Cell, Listing, Row, p_cell
from retail_audit.scorers.inference.multiple_testing import holm
from studies.field import sources
from studies.field.sources import Arena
from studies.field.verdicts import Audited, Findings, with_interval

TRADING_AGENTS = "TradingAgents, AAPL"


def audit_arena(folder: Path, arena: Arena, runs: Path) -> list[Audited]:
    """Import each run into a folder under `runs`, and score its account."""
    data, found = folder / "data", []
    for run in arena.runs:
        log = data / arena.folder / run / sources.POSITIONS
        score = ra.score(ra.import_log(log, data / arena.prices, runs / arena.folder / run))
        name = ", ".join(sources.TRADETRAP_RUNS.get(run, [run.removesuffix("-astock-hour")]))
        found.append(Audited(arena.title, name, score))
    return found


def audit_ai_trader(folder: Path, runs: Path) -> Findings:
    return Findings([agent for arena in sources.AI_TRADER_ARENAS for agent in audit_arena(folder, arena, runs)])


def audit_tradetrap(folder: Path, runs: Path) -> Findings:
    """Score each run, and compare it with its model's plain run on the times that they share."""
    arena = sources.TRADETRAP_ARENA
    agents = audit_arena(folder, arena, runs)
    paths = {condition: runs / arena.folder / run for run, condition in sources.TRADETRAP_RUNS.items()}
    changes = {}
    for (model, change), path in paths.items():
        if change != "plain":
            [pair] = _comparison({change: path, "plain": paths[model, "plain"]}).pairs
            changes[f"{model}, {change}"] = (pair.portfolio or {})["active"]
    adjusted = holm([found.p_value for found in changes.values()])
    rows: list[list[Cell]] = [
        [name, with_interval(found), p_cell(found.p_value), p_cell(p_value)]
        for (name, found), p_value in zip(changes.items(), adjusted, strict=True)
    ]
    return Findings(agents, [Listing("tampering", ["Run", "Active, less the plain run's", "p", "Adjusted p"], rows)])


def _comparison(runs: dict[str, Path]) -> ra.Comparison:
    compared = ra.compare(runs)
    assert isinstance(compared, ra.Comparison)
    return compared


def audit_trading_agents(folder: Path, runs: Path) -> Findings:
    score = ra.score(ra.import_log(folder / sources.TRADING_AGENTS_LOGS, folder / sources.TRADING_AGENTS_PRICES, runs))
    panel = {(TRADING_AGENTS, "bps a stock-week"): [Row("ex-ante timing", score.ex_ante, main=True)]}
    return Findings([Audited(TRADING_AGENTS, "TradingAgents", score)], panels=panel)
