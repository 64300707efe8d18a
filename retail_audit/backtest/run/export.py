"""`export`, for a backtest."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.score.evidence import outcome_of
from retail_audit.core.files import FilePath
from retail_audit.reports.export import write_decisions

_TYPES = {
    **dict.fromkeys(("policy", "symbol", "start", "date"), "str"),
    "step": "int64",
    **dict.fromkeys(("action", "position", "close", "value"), "float64"),
    **dict.fromkeys(("traded", "fee", "probability"), "float64"),
    **dict.fromkeys(("memo", "failure", "conventions"), "str"),
}


def export(run: FilePath, out: FilePath | None) -> pd.DataFrame:
    """A row for each decision, with the account's `value` and the adjusted shares `traded` at the next open."""
    return write_decisions(list(_rows(BacktestRun.open(run))), _TYPES, out)


def _rows(run: BacktestRun) -> Iterator[dict[str, Any]]:
    stepped = {number for number, entry, _ in run.episodes() if entry.stepped}
    for log in EpisodeLogs(run, keep=stepped).logs.values():
        outcome = outcome_of(run, log)
        values = outcome.equity[outcome.dates.searchsorted(outcome.bars.dates)].tolist()
        traded, fees, position = [0.0] * len(values), [0.0] * len(values), 0.0
        for fill in outcome.fills:
            traded[fill.day] += fill.shares
            fees[fill.day] += fill.fee
        dates, closes = outcome.bars.dates.astype(str).tolist(), outcome.bars.closes.tolist()
        for day, (order, target) in enumerate(zip(log.orders, outcome.targets.tolist(), strict=True)):
            record = log.records[day] if log.entry.stepped else {}
            position = position if order is None else target
            yield {
                "policy": outcome.policy,
                "symbol": outcome.symbol,
                "start": outcome.start,
                "date": dates[day],
                "step": day + 1,
                "action": order if log.entry.stepped else position,
                "position": position,
                "close": closes[day],
                "value": values[day],
                "traded": traded[day + 1],
                "fee": fees[day + 1],
                **{name: record.get(name) for name in ("probability", "memo", "failure")},
                "conventions": run.identity.settings.conventions,
            }
