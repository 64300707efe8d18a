"""How far each episode of a backtest has got."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from retail_audit.artifacts.journal import read_journal
from retail_audit.artifacts.unattributed import unattributed_calls
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core.errors import InputError
from retail_audit.core.model import Usage
from retail_audit.core.seeds import digest
from retail_audit.policies.agents.training import failed_in_training
from retail_audit.runner.progress import Progress


@dataclass
class EpisodeLog:
    """What the journal holds of one episode.

    Attributes:
        steps: The decisions that the episode takes.
        orders: Those made so far. None is a failed decision, or no order from a strategy that is not stepped.
        records: Its records in full, while it is unfinished or if they were asked for.
        tokens: The input and output tokens so far, after each decision of a policy that is stepped.
        forecasts: Its own forecasts of the next close by step, as 1 for up and -1 for down.
        logits: FinHEAR's scores over its softmax temperature, by step.
        breakdown: The record of the error that it last stopped on, unless it has gone on since.
    """

    entry: PolicyEntry
    selection: Selection
    steps: int
    orders: list[float | None] = field(default_factory=list)
    records: list[Mapping[str, Any]] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)
    tokens: list[tuple[int, int]] = field(default_factory=list)
    forecasts: dict[int, int] = field(default_factory=dict)
    logits: dict[int, float] = field(default_factory=dict)
    breakdown: Mapping[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return len(self.orders) == self.steps


class EpisodeLogs(Progress):
    """A backtest's progress, episode by episode. `keep` names episodes whose records are to be held in full."""

    def __init__(self, run: BacktestRun, keep: Collection[int] = ()) -> None:
        steps = {one: len(run.sample.window(one, run.identity.conventions)) - 1 for one in run.identity.selections}
        self.logs = {number: EpisodeLog(entry, one, steps[one]) for number, entry, one in run.episodes()}
        super().__init__(sum(log.steps for log in self.logs.values()))
        self.run = run
        self.decided: Counter[str] = Counter()  # By policy, as are the failures.
        self.failures: dict[str, Counter[str]] = {entry.label: Counter() for entry in run.identity.policies}
        self.failed_in_training: Counter[str] = Counter()
        self.served_by: set[str] = set()
        self._keep = keep
        for line, record in read_journal(run.folder.journal):
            try:
                _check(record, self.logs[record["episode"]])
                self.add(record)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{run.folder.journal} line {line} does not follow from the run's earlier decisions. "
                    "Restore the file from a copy, or cut it off before that line and repeat the backtest command."
                ) from error
        self._share_out_calls()

    def _share_out_calls(self) -> None:
        """Spread the calls that belong to no one decision evenly over their policy's, so that its spend is whole."""
        by_policy: dict[str, Usage] = defaultdict(Usage)
        for call in unattributed_calls(self.run.folder):
            by_policy[digest([call.get("policy"), call.get("args")])].add([call])
        for policy, usage in by_policy.items():
            logs = [log for log in self.logs.values() if digest([log.entry.name, log.entry.args or None]) == policy]
            logs = [log for log in logs if log.tokens]
            before, decisions = 0, sum(len(log.tokens) for log in logs)
            for log in logs:
                due = np.outer(before + np.arange(len(log.tokens) + 1), astuple(usage)) // decisions
                shares, before = due[1:] - due[0], before + len(log.tokens)
                log.tokens = [(read, written) for read, written in (log.tokens + shares[:, 1:]).tolist()]
                log.usage = Usage(log.usage.calls + int(shares[-1, 0]), *log.tokens[-1])

    def add(self, record: Mapping[str, Any]) -> None:
        log = self.logs[record["episode"]]
        log.breakdown = record if "error" in record else None
        if log.breakdown:
            return
        orders, calls = record["orders"] if "orders" in record else [record["action"]], record.get("calls", ())
        log.orders += orders
        self.done += len(orders)
        self.decided[log.entry.label] += len(orders)
        log.usage.add(calls)
        self.add_calls(calls)
        if log.entry.stepped:
            log.tokens.append((log.usage.input_tokens, log.usage.output_tokens))
        self.served_by.update(call["served_by"] for call in calls if call.get("served_by"))
        if log.entry.stepped and orders == [None]:
            self.failed += 1
            for failures in (log.failures, self.failures[log.entry.label]):
                failures[str(record.get("failure"))] += 1
        if log.entry.asks_model:
            self.failed_in_training[log.entry.label] += failed_in_training(record)
        if log.entry.asks_model and "logit" in (state := record.get("state", ())):
            log.forecasts[record["step"]] = 1 if state["direction"] == "up" else -1
            log.logits[record["step"]] = float(state["logit"])
        log.forecasts.update(enumerate(_forecasts(record), start=record["step"]))
        log.records.append(record)
        if log.finished and record["episode"] not in self._keep:
            log.records.clear()


def _forecasts(record: Mapping[str, Any]) -> list[int]:
    return [record["forecast"]] if "forecast" in record else record.get("forecasts", [])


def _check(record: Mapping[str, Any], log: EpisodeLog) -> None:
    follows = record["step"] == len(log.orders) + 1 <= log.steps and record["symbol"] == log.selection.symbol
    if not follows or record["policy"] != log.entry.label:
        raise ValueError
    if "error" in record:
        return
    orders = [record["action"]] if log.entry.stepped else record["orders"]
    whole = "orders" not in record if log.entry.stepped else len(orders) == log.steps
    if not whole or not all(order is None or -1 <= order <= 1 for order in set(orders)):
        raise ValueError
    if (forecasts := _forecasts(record)) and (len(forecasts) != len(orders) or set(forecasts) - {1, -1}):
        raise ValueError
