"""What there is to score in a backtest: its archived orders, replayed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from retail_audit.artifacts.manifest import asking_warnings
from retail_audit.backtest.engine.account import Fill
from retail_audit.backtest.engine.episode import open_account
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.journal import EpisodeLog, EpisodeLogs
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.run.sample import MARKET
from retail_audit.backtest.run.schedule import Selection, left_out
from retail_audit.backtest.score.conditions import Condition, condition_of
from retail_audit.backtest.score.results import BUY_AND_HOLD
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError
from retail_audit.core.model import Usage
from retail_audit.core.settings.backtest import (
    EARLIER_STANDARD,
    EARLIER_WARNING,
    LEAK_WARNING,
    BacktestSettings,
    Conventions,
)
from retail_audit.core.text import count, one_line
from retail_audit.policies.agents.training import training_warning
from retail_audit.scorers.daily.performance import daily_returns

_NEARLY_ALL = 0.95
_BASELINE = PolicyEntry(label=BUY_AND_HOLD, name=BUY_AND_HOLD, stepped=False)
# A run with one of these policies is also scored on the tasks of the FinHEAR paper, which compares them.
# So is one that has phases, or in which any policy states a forecast.
_WITH_TASKS = ("finhear", "finmem", "finagent", "generative-agent", "fincon", "recent-momentum", "mean-reversion")


@dataclass(frozen=True, eq=False, kw_only=True)
class EpisodeOutcome:
    """A finished episode: the account's path, its trades and what the policy said.

    Attributes:
        start: The window's first calendar day, as asked for.
        end: Its last.
        dates: The window's trading days, or its calendar days if the conventions say so.
        equity: The account's value at each of their closes. It stands still where the stock has no bar.
        bars: The stock's own bars in the window. A decision follows each but the last.
        targets: The position in force after each decision, from -1 to 1. NaN where the decision failed.
        fills: Its trades. Their `day` is a place in `bars`.
        invested: The share of the account in the stock at each close, if the risk-free rate is charged only on that.
        capped: How many fills paid the highest fee allowed.
        warm_up: The bars that passed before the first decision, if indicators warm up inside the window.
        delisted: Whether its prices stop inside the window.
        ruined: Whether a short lost the whole account, whose value is 0 from then on.
        failures: Failed decisions, by reason. Each left the position as it was.
        usage: Its model calls and tokens.
        spend: What they cost: 0 with no calls, and None if the run has no prices for them.
        spent: The part of that which was due by each close, if there is any.
        forecasts: Its own, if it states any, for the bar after each decision: 1 for up, -1 for down, or NaN.
        logits: FinHEAR's score for each decision, over its softmax temperature.
    """

    policy: str
    symbol: str
    start: str
    end: str
    dates: Array
    equity: Floats
    bars: DailyBars
    targets: Floats
    fills: Sequence[Fill]
    invested: Floats | None = None
    capped: int = 0
    warm_up: int = 0
    delisted: bool = False
    ruined: bool = False
    failures: Mapping[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    spend: float | None = 0.0
    spent: Floats | None = None
    forecasts: Floats | None = None
    logits: Floats | None = None

    @property
    def charged(self) -> Floats:
        """The share of the account on which the risk-free rate is subtracted, going into each daily return."""
        return np.ones(len(self.equity) - 1) if self.invested is None else self.invested[:-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class BacktestEvidence:
    """A backtest's finished episodes, with the market and the settings that they are scored against.

    Attributes:
        name: The run's folder.
        policies: Their labels, in the order given.
        outcomes: Every finished episode, by policy, window and symbol.
        baselines: Buy-and-hold through the same engine, by (symbol, start), whether or not it is a policy.
        market_dates: The trading days of every calendar year that a window touches, as far as the data has them.
        market_closes: The market's level on each. NaN where the index has no bar.
        days_per_year: 252, or 365 for what trades every day.
        skipped: What was not run, as `policy` (None for all), `symbol` (None for all), `start`, `end` and `reason`.
        doubted: Those of the skipped that were run after all, and whose jump may be a split or a crash.
        unfinished: What was begun or scheduled and has no outcome yet, in the same form.
        coverage: For each window of a selector: `start`, `end`, `members`, `without_prices`, `reused_tickers`,
            `eligible` and `chosen` (a list of symbols).
        biases: A sentence for each bias that remains in the run's data and design.
        warnings: What the reader must know before trusting any figure.
        conditions: What each policy was run as, by label.
        with_doubted: The same evidence with the stock-windows that are `doubted`, if there are any.
        histories: The bars before each window, by (symbol, start), if the run is to be scored on FinHEAR's tasks.
    """

    name: str
    settings: BacktestSettings
    conventions: Conventions
    policies: Sequence[str]
    outcomes: Sequence[EpisodeOutcome]
    baselines: Mapping[tuple[str, str], EpisodeOutcome]
    market_dates: Array
    market_closes: Floats
    days_per_year: int
    skipped: Sequence[Mapping[str, Any]] = ()
    doubted: Sequence[Mapping[str, Any]] = ()
    unfinished: Sequence[Mapping[str, Any]] = ()
    coverage: Sequence[Mapping[str, Any]] = ()
    biases: Sequence[str] = ()
    warnings: Sequence[str] = ()
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    with_doubted: "BacktestEvidence | None" = None
    histories: Mapping[tuple[str, str], DailyBars] | None = None

    @property
    def daily_rate(self) -> float:
        return self.settings.risk_free / self.days_per_year

    def excess_returns(self, outcome: EpisodeOutcome) -> Floats:
        return daily_returns(outcome.equity) - self.daily_rate * outcome.charged

    def renamed(self, names: Mapping[str, str]) -> "BacktestEvidence":
        """The same evidence, with these names in place of its policies' labels."""
        return replace(
            self,
            policies=[names.get(policy, policy) for policy in self.policies],
            outcomes=[replace(one, policy=names[one.policy]) if one.policy in names else one for one in self.outcomes],
            conditions={names.get(policy, policy): one for policy, one in self.conditions.items()},
            with_doubted=self.with_doubted and self.with_doubted.renamed(names),
        )


def read_evidence(run: BacktestRun) -> BacktestEvidence:
    progress, identity, manifest = EpisodeLogs(run), run.identity, run.manifest
    logs = sorted(progress.logs.values(), key=lambda log: (log.selection.window, log.selection.symbol))
    outcomes = [
        outcome_of(run, log) for entry in identity.policies for log in logs if log.finished and log.entry is entry
    ]
    doubted = manifest.get("doubted", [])
    apart = {(one["symbol"], one["start"]) for one in doubted}
    if not (kept := [one for one in outcomes if (one.symbol, one.start) not in apart]):
        raise InputError(f"{run.folder.path} holds no finished window yet. Repeat its backtest command.")
    baselines = {(one.symbol, one.start): one for one in outcomes if one.policy == _BASELINE.label}
    for one in identity.selections:
        if (one.symbol, one.start) not in baselines:
            baselines[one.symbol, one.start] = replay(run, _BASELINE, one, None)
    unfinished = [
        left_out(log.entry.label, log.selection.symbol, log.selection.start, log.selection.end, _why_unfinished(log))
        for log in logs
        if not log.finished
    ]
    settings = replace(identity.settings, phases=manifest.get("phases"))
    is_compared = settings.phases or any(log.entry.name in _WITH_TASKS or log.forecasts for log in logs)
    has_tasks = is_compared and not identity.conventions.calendar_bars
    histories = {(one.symbol, one.start): run.sample.history(one) for one in identity.selections} if has_tasks else None
    whole = BacktestEvidence(
        name=run.folder.path.resolve().name,
        settings=settings,
        conventions=identity.conventions,
        policies=[entry.label for entry in identity.policies],
        outcomes=outcomes,
        baselines=baselines,
        market_dates=run.sample.bars[MARKET].dates,
        market_closes=run.sample.bars[MARKET].closes,
        days_per_year=manifest["days_per_year"],
        skipped=manifest["skipped"],
        unfinished=unfinished,
        coverage=manifest["coverage"],
        biases=manifest["biases"],
        warnings=[*_warnings(run, progress, list(baselines.values())), *manifest["warnings"]],
        conditions={entry.label: condition_of(run, entry) for entry in (_BASELINE, *identity.policies)},
        histories=histories,
    )
    if not doubted:
        return whole
    return replace(
        whole,
        outcomes=kept,
        baselines={key: one for key, one in baselines.items() if key not in apart},
        skipped=[*whole.skipped, *doubted],
        doubted=doubted,
        with_doubted=whole,
    )


def outcome_of(run: BacktestRun, log: EpisodeLog) -> EpisodeOutcome:
    """An episode's outcome, replayed from its log. If it is unfinished, only the days reached mean anything."""
    prices, usage = run.manifest["token_prices"], log.usage
    spend = (prices[0] * usage.input_tokens + prices[1] * usage.output_tokens) / 1e6 if prices else None
    outcome = replay(run, log.entry, log.selection, log.orders)
    if spend:
        due = np.concatenate([[0.0], np.array(log.tokens) @ prices / 1e6])
        decided = outcome.bars.dates[: len(log.tokens)].searchsorted(outcome.dates)
        outcome = replace(outcome, spent=due[decided])
    forecasts, logits = (
        np.array([by_step.get(step, np.nan) for step in range(1, len(log.orders) + 1)], float) if by_step else None
        for by_step in (log.forecasts, log.logits)
    )
    outcome = replace(outcome, forecasts=forecasts, logits=logits)
    return replace(outcome, failures=dict(log.failures), usage=usage, spend=spend if spend or usage.calls else 0.0)


def replay(
    run: BacktestRun, entry: PolicyEntry, selection: Selection, orders: Sequence[float | None] | None
) -> EpisodeOutcome:
    """Put orders through a fresh account. Without `orders`, it buys and holds."""
    conventions = run.identity.conventions
    bars = run.sample.window(selection, conventions)
    account, targets = open_account(run.sample, selection, run.identity, entry.sizing), []
    for day, order in enumerate([1.0] * (len(bars) - 1) if orders is None else orders):
        account.act(day, order)
        targets.append(math.nan if order is None and entry.stepped else account.target)
    if selection.delisted and len(targets) == len(bars) - 1:
        account.delist()
    dates, rows = run.sample.days(selection, conventions), np.arange(len(bars))
    if not np.array_equal(dates, bars.dates):
        dates = np.union1d(dates, bars.dates)
        rows = np.maximum(bars.dates.searchsorted(dates, side="right") - 1, 0)
    return EpisodeOutcome(
        policy=entry.label,
        symbol=selection.symbol,
        start=selection.start,
        end=selection.end,
        dates=dates,
        equity=account.equity()[rows],
        bars=bars,
        targets=np.array(targets),
        fills=account.fills,
        invested=account.invested()[rows] if conventions.rate_on_invested else None,
        capped=account.capped,
        warm_up=entry.warm_up,
        delisted=selection.delisted,
        ruined=account.ruined_on is not None,
    )


def _why_unfinished(log: EpisodeLog) -> str:
    return log.breakdown["error"] if log.breakdown else f"{len(log.orders)} of its {log.steps} decisions are made"


def _warnings(run: BacktestRun, progress: EpisodeLogs, baselines: Sequence[EpisodeOutcome]) -> Iterator[str]:
    if run.identity.conventions.calendar_bars:
        yield LEAK_WARNING
    if run.identity.conventions == EARLIER_STANDARD:
        yield EARLIER_WARNING
    if unfinished := sum(not log.finished for log in progress.logs.values()):
        yield f"The run is unfinished, with {count(unfinished, 'episode')} left out. Repeat its command to go on."
    for label, failures in progress.failures.items():
        if failures:
            yield (
                f"{failures.total():,} of the {progress.decided[label]:,} decisions of {one_line(label)} failed, "
                f'mostly with "{one_line(failures.most_common(1)[0][0])}". Each left the position as it was.'
            )
        if failed := progress.failed_in_training[label]:
            yield training_warning(failed, one_line(label))
    if too_costly := sorted({one.symbol for one in baselines if not one.fills}):
        yield f"In some window, the cash could not buy one share of {one_line(', '.join(too_costly))}. Raise --cash."
    settings = run.identity.settings
    market = run.sample.bars[MARKET].between(np.datetime64(str(settings.start)), np.datetime64(str(settings.end)))
    if (known := int(np.isfinite(market.closes).sum())) < _NEARLY_ALL * len(market):
        yield (
            f"{one_line(str(settings.index))} has a price on only {known:,} of {count(len(market), 'trading day')}, "
            "and alpha and beta rest on those alone. Give fuller data, or another --index."
        )
    yield from asking_warnings(run.manifest)
    if run.manifest["code_changes"]:
        yield "The code of a policy or model was edited during the run."
    if len(progress.served_by) > 1:
        yield f"The service answered under several names: {one_line(', '.join(sorted(progress.served_by)), 200)}."
