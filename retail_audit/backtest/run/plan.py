"""From what a user asks for to a backtest that is ready to start, with the biases that remain in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.archive import FORMAT, BacktestIdentity
from retail_audit.backtest.run.policies import Contender, load_contenders
from retail_audit.backtest.run.sample import INDICES, Sample
from retail_audit.backtest.run.schedule import AS_A_SPLIT, Schedule, known_symbols, left_out, make_schedule, with_dates
from retail_audit.core.errors import InputError
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings
from retail_audit.core.settings.fields import given_record, refuse_inapplicable
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.daily.inputs import named
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.runner.driver import Driver
from retail_audit.runner.model_session import ChosenModel, ModelChoice, given_model
from retail_audit.runner.task import Decider, ModelDecider

_MOST_LISTED = 6
_MOSTLY_EVERY_DAY = 0.9
_REAL_DAYS = CONVENTIONS["standard"]
_PRICE_INDICES = ("^GSPC", "^SPX")
_FEW_STOPS = 0.01  # Of the stocks, in a year. Some 4% of the S&P 500 leave it in each.
_MANY_MISSING = 0.05


_some = partial(named, most=8, width=20)


@dataclass(frozen=True, kw_only=True)
class BacktestJob:
    """The policies, loaded and checked, and the terms to run them on. It needs no data."""

    contenders: Sequence[Contender]
    model: ChosenModel | None
    settings: BacktestSettings
    backend: BackendSettings = field(repr=False)

    @classmethod
    def of(
        cls,
        policy: Any,
        model: ModelChoice | None,
        args: Mapping[str, Any] | None,
        settings: BacktestSettings | None,
        backend: BackendSettings | None,
        home: Path | None = None,
    ) -> Self:
        settings = given_record("settings", settings, BacktestSettings)
        backend = given_record("backend", backend, BackendSettings)
        contenders = load_contenders(policy, args, CONVENTIONS[settings.conventions], backend, model is not None, home)
        chosen = None
        if model is not None:
            given, code = given_model(model)
            refuse_inapplicable(given, "backtest")
            chosen = ChosenModel.of(given, backend, code, home=home, prices_weights=True)
        job = cls(contenders=contenders, model=chosen, settings=settings, backend=backend)
        for contender in contenders:
            job.decider(contender)  # A strategy refuses the settings that it cannot honour.
        return job

    def decider(self, contender: Contender) -> Decider | None:
        """Who answers for a policy, close by close. None for a strategy that works out a window at once."""
        if self.model and isinstance(strategy := contender.strategy, ModelStrategy):
            return ModelDecider(self.model, strategy, strategy.keeps_replies(self.model.settings))
        return contender.decider

    def most_calls(self, contender: Contender, decisions: int, openings: int) -> int:
        """The most model calls that so many decisions take, if `openings` of them are an episode's first."""
        if self.model and isinstance(strategy := contender.strategy, ModelStrategy):
            return decisions * strategy.calls_per_decision(self.model.settings) + openings * strategy.opening_calls()
        return 0


@dataclass(frozen=True, eq=False)
class BacktestPlan:
    """A job on its data. Making one loads no weights, and starts no agent. `facts` are fields of the manifest."""

    job: BacktestJob
    identity: BacktestIdentity
    sample: Sample
    facts: Mapping[str, Any]


def make_plan(job: BacktestJob, market: DailyMarket) -> BacktestPlan:
    settings = with_dates(job.settings, market)
    index = known_symbols([settings.index], market)[0] if settings.index else None
    settings = replace(
        settings,
        symbols=known_symbols(settings.symbols, market) if settings.symbols else None,
        index=index or next((name for name in INDICES if name in market.bars), None),
    )
    schedule = make_schedule(market, settings)
    if not schedule.selections:
        raise _nothing_to_run(schedule.skipped)
    entries = [contender.entry for contender in job.contenders]
    reads = any(entry.stepped for entry in entries) and not settings.blind
    sample = Sample.of(market, schedule.selections, settings.index, documents=reads)
    skipped = list(_short_of_history(job.contenders, schedule, sample, settings))
    if len(skipped) == len(entries) * len(schedule.selections):
        raise _nothing_to_run(skipped + schedule.skipped)
    identity = BacktestIdentity(
        settings=settings,
        conventions=CONVENTIONS[settings.conventions],
        policies=entries,
        selections=schedule.selections,
        data_hash=sample.digest(until=max(one.end for one in schedule.selections)),
        model=job.model.settings if job.model else None,
        model_code_hash=job.model.code_hash if job.model else None,
    )
    every_day = len(market.days) > max(_MOSTLY_EVERY_DAY * (market.days[-1] - market.days[0]).astype(int), 6)
    facts = {
        "sample_hash": sample.digest(),
        "days_per_year": 365 if every_day else 252,
        "skipped": schedule.skipped + skipped,
        "coverage": schedule.coverage,
        "biases": remaining_biases(market, settings, schedule, sample, job.contenders),
        "warnings": list(market.warnings),
    }
    return BacktestPlan(job, identity, sample, facts)


def pinned(plan: BacktestPlan, folder: RunFolder, driver: Driver) -> BacktestPlan:
    """The plan with its exact weights: those of the run in `folder`, if there is one."""
    if not plan.job.model:
        return plan
    model = driver.pin(plan.job.model, FORMAT.read(folder)[1].model if folder.manifest.exists() else None)
    return replace(plan, job=replace(plan.job, model=model), identity=replace(plan.identity, model=model.settings))


def list_skipped(skipped: Sequence[Mapping[str, Any]]) -> str:
    """A line for each reason, with the first few episodes that it applies to."""
    groups: dict[tuple[str | None, str], list[Mapping[str, Any]]] = {}
    for one in skipped:
        groups.setdefault((one["symbol"], one["reason"]), []).append(one)
    lines = []
    for (symbol, reason), group in list(groups.items())[:_MOST_LISTED]:
        policies = ", ".join(dict.fromkeys(one["policy"] for one in group if one["policy"]))
        subject = one_line(" on ".join(filter(None, (policies, symbol))))
        span = f"{min(one['start'] for one in group)} to {max(one['end'] for one in group)}"
        lines.append(f"  {subject}, {span}: {reason.rstrip('.')}." if subject else f"  {span}: {reason.rstrip('.')}.")
    if more := len(groups) - len(lines):
        lines.append(f"  And {more:,} more.")
    return "\n".join(lines)


def _nothing_to_run(skipped: Sequence[Mapping[str, Any]]) -> InputError:
    return InputError(f"Nothing can be run. Choose other dates or stocks, or give more data.\n{list_skipped(skipped)}")


def _short_of_history(
    contenders: Sequence[Contender], schedule: Schedule, sample: Sample, settings: BacktestSettings
) -> Iterator[dict[str, Any]]:
    for one in schedule.selections:
        before, inside = len(sample.history(one)), len(sample.window(one, CONVENTIONS[settings.conventions]))
        for contender in contenders:
            entry, needed = contender.entry, contender.history_needed
            if before < needed:
                reason = (
                    f"too little history: {count(needed, 'bar')} must come before the window, and --history "
                    f"{settings.history} holds {before}"
                )
            elif inside < entry.warm_up + 2:
                reason = f"too little history: {entry.warm_up} of the window's {inside} bars would go to warming up"
            else:
                continue
            yield left_out(entry.label, one.symbol, one.start, one.end, reason)


def remaining_biases(
    market: DailyMarket, settings: BacktestSettings, schedule: Schedule, sample: Sample, contenders: Sequence[Contender]
) -> list[str]:
    if market.simulated:
        found = ["The market is simulated, so the results show the machinery and say nothing of real stocks."]
    else:
        found = [*_survivorship(market, settings, schedule), *_prices(market, settings, schedule, sample)]
    return [*found, *_knowledge(market, settings, sample, contenders), *_trading(settings, schedule)]


def _survivorship(market: DailyMarket, settings: BacktestSettings, schedule: Schedule) -> Iterator[str]:
    if settings.symbols:
        yield "Selection: the list of stocks was drawn up today, when it is known which of them did well."
    if settings.selector == "fixed":
        return
    if market.members is None:
        yield "Survivorship: there is no membership list, so the selector chose among whatever the data holds."
    elif missing := sum(row["without_prices"] for row in schedule.coverage):
        members, reused = (sum(row[key] for row in schedule.coverage) for key in ("members", "reused_tickers"))
        later = f" In {count(reused, 'case')} the ticker's prices are a later company's." if reused else ""
        yield (
            f"Survivorship: {missing / members:.0%} of the members at a window's start had no prices, and could not "
            f"be chosen. Such stocks are often those that later failed or were bought.{later}"
        )
    last = schedule.windows[-1].end
    stopped = sum(bars.dates[-1] < min(last, market.days[-1]) - 7 for bars in market.bars.values())
    years = (last - schedule.windows[0].start).astype(int) / 365
    if stopped < _FEW_STOPS * years * len(market.bars):
        yield (
            f"Survivorship: the prices of only {stopped} of {count(len(market.bars), 'symbol')} stop by {last}, "
            "so the data seems to hold mostly survivors."
        )


def _prices(market: DailyMarket, settings: BacktestSettings, schedule: Schedule, sample: Sample) -> Iterator[str]:
    traded = {one.symbol for one in schedule.selections}
    if (spells := market.members) is not None:
        stopped = [one for one in schedule.selections if one.delisted]
        ends = {one.symbol: sample.window(one, _REAL_DAYS).dates[-1] + 30 for one in stopped}
        if cut := [s for s, day in ends.items() if ((spells.symbol == s) & ~(spells.end <= day)).any()]:
            yield f"The prices of {_some(cut)} stop while still in the index: a gap in the data, booked as a delisting."
    if raw := traded & market.unadjusted:
        yield f"There is no adjusted close for {_some(raw)}, so dividends and small splits may be missing."
    if traded - raw:
        yield "Adjusted price levels reflect later splits and dividends. Share counts and fees rest on those levels."
    if closes_only := traded & market.no_opens:
        yield f"There are no opens for {_some(closes_only)}, so orders fill at the next close."
    jumped, patchy, young = set(), set(), 0
    for one in schedule.selections:
        dates, days = sample.window(one, _REAL_DAYS).dates, sample.days(one, _REAL_DAYS)
        if one.symbol in market.jumps and np.isin(market.jumps[one.symbol], dates[1:]).any():
            jumped.add(one.symbol)
        if len(dates) < (1 - _MANY_MISSING) * (days <= dates[-1]).sum():
            patchy.add(one.symbol)
        young += bool(market.bars[one.symbol].dates[0] > np.datetime64(one.since) + 7)
    if doubted := {one["symbol"] for one in schedule.skipped if AS_A_SPLIT in one["reason"]}:
        yield (
            f"Windows of {_some(doubted)} are left out for a move that looks like a split. If it was a real crash, "
            "a loser was dropped with hindsight: see --keep-jumps."
        )
    if jumped:
        yield f"Moves as large as a split were taken as real in {_some(jumped)}. Check them."
    if patchy:
        yield f"Over 5% of a window's days have no bar for {_some(patchy)}. Positions stand through such gaps."
    if young:
        yield f"In {count(young, 'stock-window')} the prices begin too late for the full {settings.history} of history."
    if settings.index in _PRICE_INDICES and traded - raw:
        yield f"{settings.index} leaves out dividends and the stocks' prices include them, which flatters CAPM alpha."


def _knowledge(
    market: DailyMarket, settings: BacktestSettings, sample: Sample, contenders: Sequence[Contender]
) -> Iterator[str]:
    readers = [one for one in contenders if one.entry.asks_model or (one.decider and not one.decider.subject.rule)]
    if readers and not settings.blind and not market.simulated:
        yield "Look-ahead: a model, or a policy's author, may remember this period. Compare with a --blind run."
    if any(one.decider for one in readers):
        yield "Plug-ins are shown only the past, but are not sandboxed, and could look up the rest."
    if readers and not settings.blind and market.documents is not None and sample.documents is None:
        yield "None of the documents is about these stocks and dates, so the policies read nothing."


def _trading(settings: BacktestSettings, schedule: Schedule) -> Iterator[str]:
    if (delisted := sum(one.delisted for one in schedule.selections)) and not settings.haircut:
        yield (
            f"Delisting: in {count(delisted, 'stock-window')} the prices stop, and any shares are sold at the last "
            "close. Holders of a failed company get less: see --haircut."
        )
    yield "Orders fill in full at the open, whatever the volume" + (
        "." if settings.slippage_bps else ", and with no slippage."
    )
    if settings.risk_free > 0:
        yield f"Cash earns nothing while the ratios subtract {settings.risk_free:.1%}, which counts against being flat."
    if settings.shorts or CONVENTIONS[settings.conventions].package_rules:
        yield "Shorts pay no borrowing fee, and shares to borrow are always there."
