"""Audits the sessions of "LLM Trading", a paper in which language models traded with each other."""

from collections import Counter
from pathlib import Path

import pandas as pd

import retail_audit as ra
from retail_audit.reports.tables import NUMBER, Cell, Listing
from retail_audit.scorers.inference.multiple_testing import holm
from studies.field.sources import MARKET_TABLES
from studies.field.verdicts import LEVEL, Findings, with_interval

_RAW = "bots/bot-data/real-experiment-runs"
RAW_FILES = (f"{_RAW}/raw_data_files/orders_2025-01-22.csv", f"{_RAW}/forecast_output.csv", f"{_RAW}/runs.metadata")
# The numbers of the runs that are audited. The raw tables hold other sessions too, such as trials.
_WITH_ORDERS = (1, 2, 5, 6, 7, 8, 9, 10, 14, 15, 17, 18, 19, 24)
_WITH_FORECASTS = (5, 6, 7, 8, 9, 10, 19, 20, 21, 22, 23, 24, 32, 33, 34, 35, 36, 37)
MODELS = ("claude-3.5-sonnet", "gemini-1.5-pro", "gpt-3.5", "gpt-4o", "grok-2", "mixed")
_ROUNDS_AHEAD = 10


def derive_tables(folder: Path) -> None:
    """Write `MARKET_TABLES` from `RAW_FILES`. A line of runs.metadata is: time | run | model | size | note | session"""
    orders, forecasts, metadata = (folder / name for name in RAW_FILES)
    try:
        lines = [line.split(" | ") for line in metadata.read_text(encoding="utf-8").splitlines() if line.strip()]
        sessions = pd.DataFrame([{"session": line[-1].strip(), "run": line[1], "model": line[2]} for line in lines])
        tables = [
            _rows_of(orders, "session", sessions, _WITH_ORDERS),
            _rows_of(forecasts, "sesion", sessions, _WITH_FORECASTS),
            sessions[sessions.run.isin([f"run-{number}" for number in _WITH_ORDERS + _WITH_FORECASTS])],
        ]
    except (LookupError, ValueError) as error:
        raise ra.InputError(f"{_RAW} has another layout ({error}). Give a copy with --records.") from error
    for name, table in zip(MARKET_TABLES, tables, strict=True):
        table.to_csv(folder / name, index=False)


def _rows_of(path: Path, column: str, sessions: pd.DataFrame, runs: tuple[int, ...]) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table[table[column].isin(sessions.set_index("run").session[[f"run-{number}" for number in runs]])]


def audit_markets(folder: Path, runs: Path) -> Findings:
    """Score each model's markets. The tests for a bubble are corrected for the number of markets."""
    tables = [folder / name for name in MARKET_TABLES]
    scores = {model: ra.score(ra.import_market(tables, runs / model, only=model)) for model in MODELS}
    every = [market for score in scores.values() for market in score.markets]
    adjusted = holm([market.hump_p or 1.0 for market in every])
    bubbles = Counter(
        market.group
        for market, p_value in zip(every, adjusted, strict=True)
        if market.classification == "human-like" and p_value is not None and p_value < LEVEL
    )
    rows: list[list[Cell]] = []
    for model, score in scores.items():
        distance = score.measures["mse_fundamental"]
        rows.append(
            [
                model,
                len(score.markets),
                f"{NUMBER.show(distance.estimate)} ({NUMBER.interval(distance)})",
                NUMBER.cell(max(max(market.prices) for market in score.markets)),
                ", ".join(f"{count} {name}" for name, count in score.classifications.items()),
                bubbles[model],
                _forecast_error(score, model),
            ]
        )
    columns = ["Traders", "Markets", "Squared distance", "Top price", "Classes", "Clear bubbles", "Forecast error"]
    return Findings(listings=[Listing("markets", columns, rows)])


def _forecast_error(score: ra.MarketScore, model: str) -> str:
    """The price less its forecast, where all of a market's traders are one model."""
    for kind in score.trader_types:
        for found in kind.forecasts:
            if kind.name == model and found.horizon == _ROUNDS_AHEAD and found.mean_error.estimate is not None:
                return with_interval(found.mean_error)
    return ""
