"""From what a user asks for to a backtest that is ready to start."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.archive import FORMAT, BacktestIdentity
from retail_audit.backtest.run.biases import (
    gaps_in_prices,
    remaining_biases,
)
from retail_audit.backtest.run.defaults import (
    LATER_ARGUMENTS_FORMAT,
    as_first_released,
    kept_notices,
    with_defaults,
    with_pinned_embedder,
)
from retail_audit.backtest.run.policies import Contender, load_contenders
from retail_audit.backtest.run.sample import INDICES, Sample
from retail_audit.backtest.run.schedule import Schedule, known_symbols, left_out, make_schedule, stocks_of, with_dates
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings, Conventions, Phase
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record, refuse_inapplicable
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.daily.inputs import named
from retail_audit.panels.daily.load import load_market
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.policies.daily.llm import PlainTrader
from retail_audit.renderers.template import read_template
from retail_audit.runner.driver import Driver
from retail_audit.runner.model_session import ChosenModel, ModelChoice, given_model
from retail_audit.runner.task import Decider, ModelDecider

log = logging.getLogger(__name__)

SIMULATED = "sim:"
_MOST_LISTED = 6
_MOSTLY_EVERY_DAY = 0.9


@dataclass(frozen=True, kw_only=True)
class BacktestJob:
    """The policies, loaded and checked, and the terms to run them on. It needs no data."""

    contenders: Sequence[Contender]
    model: ChosenModel | None
    settings: BacktestSettings
    backend: BackendSettings = field(repr=False)
    template_text: str | None = None

    @classmethod
    def of(
        cls,
        policy: Any,
        model: ModelChoice | None,
        args: Mapping[str, Any] | None,
        settings: BacktestSettings | None,
        backend: BackendSettings | None,
        home: Path | None = None,
        function: Callable[..., Any] | None = None,
    ) -> Self:
        """`function` is the model itself, where `model` only has its settings."""
        settings = given_record("settings", settings, BacktestSettings)
        backend = given_record("backend", backend, BackendSettings)
        contenders = load_contenders(policy, args, CONVENTIONS[settings.conventions], backend, model is not None, home)
        chosen = text = None
        if model is not None:
            given, code = given_model(model)
            if function:
                code = given_model(function)[1]
            refuse_inapplicable(given, "backtest")
            if (path := given.template) is not None:
                text, mark = read_template(path if home is None else home / user_path(path))
                given = replace(given, template=mark)
                contenders = [_worded(contender, text, str(path), given) for contender in contenders]
            chosen = ChosenModel.of(given, backend, code, home=home, prices_weights=True)
        job = cls(contenders=contenders, model=chosen, settings=settings, backend=backend, template_text=text)
        for contender in contenders:
            job.decider(contender)  # A strategy refuses the settings that it cannot honour.
        return job

    def decider(self, contender: Contender) -> Decider | None:
        """Who answers for a policy, close by close. None for a strategy that works out a window at once."""
        if self.model and isinstance(strategy := contender.strategy, ModelStrategy):
            return ModelDecider(self.model, strategy, strategy.keeps_replies(self.model.settings))
        return contender.decider

    def most_calls(self, contender: Contender, decisions: int, histories: Sequence[int]) -> int:
        """The most model calls that so many decisions take. `histories` has the bars before each that is a first."""
        if self.model and isinstance(strategy := contender.strategy, ModelStrategy):
            openings = sum(map(strategy.opening_calls, histories))
            return decisions * strategy.calls_per_decision(self.model.settings) + openings
        return 0


def _worded(contender: Contender, template: str, name: str, model: ModelSettings) -> Contender:
    if not isinstance(contender.strategy, PlainTrader):
        return contender
    strategy = contender.strategy.worded(template)
    strategy.prompt(model).check(name)
    return replace(contender, strategy=strategy)


@dataclass(frozen=True, eq=False)
class BacktestPlan:
    """A job on its data. Making one loads no weights, and starts no agent.

    `facts` are fields of the manifest, and `notices` what the user should hear of the prices before it starts.
    """

    job: BacktestJob
    identity: BacktestIdentity
    sample: Sample
    facts: Mapping[str, Any]
    notices: Sequence[str]


def read_market(data: Any, members: Any, documents: Any, bars: BarSettings | None) -> DailyMarket:
    market = load_market(data, members=members, documents=documents, bars=given_record("bars", bars, BarSettings))
    log.info("%s from %s to %s.", count(len(market.bars), "symbol"), *market.days[[0, -1]])
    for level, messages in ((logging.INFO, market.notes), (logging.WARNING, market.warnings)):
        for message in messages:
            log.log(level, "%s", message)
    return market


def make_plan(job: BacktestJob, market: DailyMarket, folder: RunFolder | None = None) -> BacktestPlan:
    """Plan a run. One that is already in `folder` keeps the conventions and the arguments that it recorded."""
    conventions = CONVENTIONS[job.settings.conventions]
    new = contenders = [with_defaults(contender, job.settings) for contender in job.contenders]
    if folder and folder.manifest.exists():
        manifest, archived = FORMAT.read(folder)
        if manifest["backtest_version"] < LATER_ARGUMENTS_FORMAT:
            contenders = [as_first_released(contender, archived.policies) for contender in new]
        if archived.settings.conventions == job.settings.conventions:
            conventions = archived.conventions
    job = replace(job, contenders=contenders)
    settings = _resolved(job.settings, market, conventions)
    schedule = make_schedule(market, settings, conventions)
    if len(schedule.selections) == len(schedule.doubted):
        raise _nothing_to_run(schedule.doubted + schedule.skipped)
    if settings.as_traded and (adjusted := {one.symbol for one in schedule.selections} - market.closes.keys()):
        raise InputError(f"The closes of {named(adjusted)} are adjusted for later splits. Leave out --as-traded.")
    entries = [contender.entry for contender in job.contenders]
    reads = any(entry.reads for entry in entries) and not settings.blind
    sample = Sample.of(market, schedule, settings, conventions, documents=reads)
    skipped = list(_short_of_history(job.contenders, schedule, sample, settings))
    if len(skipped) == len(entries) * len(schedule.selections):
        raise _nothing_to_run(skipped + schedule.skipped)
    identity = BacktestIdentity(
        settings=replace(settings, phases=None),  # They change no decision.
        conventions=conventions,
        policies=entries,
        selections=schedule.selections,
        data_hash=sample.digest(until=max(one.end for one in schedule.selections)),
        model=job.model.settings if job.model else None,
        model_code_hash=job.model.code_hash if job.model else None,
        template_text=job.template_text,
    )
    every_day = len(market.days) > max(_MOSTLY_EVERY_DAY * (market.days[-1] - market.days[0]).astype(int), 6)
    notices = list(gaps_in_prices(market, identity, sample))
    facts: dict[str, Any] = {
        "sample_hash": sample.digest(),
        "days_per_year": 365 if every_day else 252,
        "skipped": schedule.skipped + skipped,
        "doubted": schedule.doubted,
        "coverage": schedule.coverage,
        "biases": [*notices, *remaining_biases(market, identity, schedule, sample, job.contenders)],
        "warnings": list(market.warnings),
    }
    if settings.phases:
        facts["phases"] = settings.phases
    return BacktestPlan(job, identity, sample, facts, [*notices, *kept_notices(new, contenders)])


def _resolved(settings: BacktestSettings, market: DailyMarket, conventions: Conventions) -> BacktestSettings:
    """The settings with their dates, their index, and symbols as the data spells them."""
    settings = with_dates(settings, market)
    for phase in map(Phase.read, settings.phases or ()):
        if phase.start < str(settings.start) or phase.end > str(settings.end):
            raise InputError(
                f"The phase {phase.name!r} runs from {phase.start} to {phase.end}, and the backtest from "
                f"{settings.start} to {settings.end}. Give dates within it."
            )
    index = known_symbols([settings.index], market)[0] if settings.index else None
    settings = replace(
        settings,
        symbols=known_symbols(settings.symbols, market) if settings.symbols else None,
        index=index or next((name for name in INDICES if name in market.bars), None),
    )
    stocks = stocks_of(market, settings) or list(market.bars)
    has_no_choice = len(stocks) == 1 and settings.selector == "random" and market.members is None
    if has_no_choice and conventions.levels_of_the_day:  # Runs under other conventions were stored with the selector.
        return replace(settings, symbols=settings.symbols or stocks, selector="fixed", top=BacktestSettings.top)
    return settings


def on_stored_sample(plan: BacktestPlan, folder: RunFolder, source: str) -> BacktestPlan:
    """The plan on the run's own prices, if release 1 made it from the same `source`, whose columns it knew less of."""
    if not folder.manifest.exists():
        return plan
    manifest, archived = FORMAT.read(folder)
    same_data = plan.identity.data_hash == archived.data_hash
    if same_data or "doubted" in manifest or manifest.get("data") != source or not folder.sample.exists():
        return plan
    notice = (
        f"{source} has changed, or is read otherwise than when {folder.path} was begun. The run goes on with its own "
        "copy of the prices. To use the data as it is read now, choose another --out."
    )
    return replace(
        plan,
        identity=replace(plan.identity, selections=archived.selections, data_hash=archived.data_hash),
        sample=Sample.load(folder, manifest["sample_hash"]),
        notices=[notice],
    )


def pinned(plan: BacktestPlan, folder: RunFolder, driver: Driver) -> BacktestPlan:
    """The plan with its exact weights: those of the run in `folder`, if there is one."""
    archived = FORMAT.archived(folder)
    stored, has_documents = archived.policies if archived else (), plan.sample.documents is not None
    model = plan.job.model and driver.pin(plan.job.model, archived.model if archived else None)
    contenders = [with_pinned_embedder(contender, stored, has_documents) for contender in plan.job.contenders]
    identity = replace(
        plan.identity, policies=[one.entry for one in contenders], model=model.settings if model else None
    )
    return replace(plan, job=replace(plan.job, contenders=contenders, model=model), identity=identity)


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
