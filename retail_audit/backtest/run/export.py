"""`export`, for a backtest."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.journal import EpisodeLog, EpisodeLogs
from retail_audit.backtest.score.evidence import outcome_of, read_evidence
from retail_audit.backtest.score.metrics import result_of
from retail_audit.core.files import FilePath
from retail_audit.reports.export import write_decisions, write_frame

_SHOWN = ("price", "held", "entry_price", "shown_value")
_TYPES = {
    **dict.fromkeys(("policy", "symbol", "start", "date"), "str"),
    "step": "int64",
    **dict.fromkeys(("action", "position", "close", "value"), "float64"),
    **dict.fromkeys(("traded", "fee", "probability"), "float64"),
    **dict.fromkeys(("memo", "failure", "conventions"), "str"),
    **dict.fromkeys(_SHOWN, "float64"),
}


def export(run: FilePath, out: FilePath | None) -> pd.DataFrame:
    """A row for each decision, with the account's `value` and the adjusted shares `traded` at the next open."""
    return write_decisions(list(_rows(BacktestRun.open(run))), _TYPES, out)


def export_episodes(run: FilePath, out: FilePath | None) -> pd.DataFrame:
    """A row for each policy in each finished stock-window, with the figures that the leaderboard averages."""
    evidence = read_evidence(BacktestRun.open(run))
    frame = pd.DataFrame([vars(result_of(outcome, evidence)) for outcome in evidence.outcomes]).drop(columns="reasons")
    keys = ["policy", "symbol", "start", "end"]
    frame = frame[[*keys, *frame.columns.drop(keys)]].astype(dict.fromkeys(frame.select_dtypes(object, "str"), float))
    return write_frame(frame.assign(conventions=evidence.settings.conventions), out, ("policy", "sharpe"))


def _shown(run: BacktestRun, number: int, log: EpisodeLog) -> Iterator[dict[str, Any]]:
    """The close and the state in each of a stepped policy's observations, in the terms in which it saw them."""
    episode = SteppedEpisode(run.sample, log.selection, run.identity, log.entry.label, number)
    for record in log.records:
        episode.restore(record)
        obs, _ = episode.past.pop()
        values = float(obs.prices[-1]), obs.position, obs.entry_price, obs.account and obs.account.value
        yield dict(zip(_SHOWN, values, strict=True))


def _rows(run: BacktestRun) -> Iterator[dict[str, Any]]:
    stepped = {number for number, entry, _ in run.episodes() if entry.stepped}
    for number, log in EpisodeLogs(run, keep=stepped).logs.items():
        outcome, shown = outcome_of(run, log), _shown(run, number, log) if log.entry.stepped else iter(())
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
                **next(shown, {}),
            }
