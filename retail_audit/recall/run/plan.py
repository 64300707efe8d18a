"""From what a user asks for to a recall test that is ready to start, and what it would take."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.plan import BacktestJob, read_market
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import known_symbols
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.panels.daily.inputs import named
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.policies.daily.base import WindowStrategy
from retail_audit.policies.daily.question import Questioner
from retail_audit.recall.run.archive import FORMAT, RecallIdentity
from retail_audit.recall.run.arms import TRADING_ARMS, Arm
from retail_audit.recall.run.points import draw_points, sample_of
from retail_audit.runner.driver import Driver
from retail_audit.runner.dry_run import Preview, StandIn, Workload, play, preview
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.task import Decider, ModelDecider

_LEEWAY = 1.1  # The prices of points that were not played may have a digit more or fewer.


@dataclass(frozen=True, eq=False)
class RecallPlan:
    """One daily policy on its points. Making one loads no weights, and starts no agent."""

    job: BacktestJob
    identity: RecallIdentity
    sample: Sample
    warnings: Sequence[str]

    @classmethod
    def of(
        cls,
        data: Any,
        policy: Any,
        model: ModelChoice | None,
        args: Mapping[str, Any] | None,
        settings: RecallSettings | None,
        bars: BarSettings | None,
        backend: BackendSettings | None,
    ) -> Self:
        settings = given_record("settings", settings, RecallSettings)
        if policy is None and model is None:
            raise InputError("There is nothing to test. Give a --model or a --policy.")
        job = BacktestJob.of(policy, model, args, None, backend)
        _check(job, settings)
        market = data if isinstance(data, DailyMarket) else read_market(data, None, (), bars)
        if settings.symbols:
            settings = replace(settings, symbols=known_symbols(settings.symbols, market))
        points = draw_points(market, settings)
        sample = sample_of(market, points, settings)
        identity = RecallIdentity(
            settings=settings,
            policy=job.contenders[0].entry,
            model=job.model.settings if job.model else None,
            model_code_hash=job.model.code_hash if job.model else None,
            template_text=job.template_text,
            question_version=Questioner.version,
            data_hash=sample.digest(),
            points=points,
        )
        return cls(job, identity, sample, list(_warnings(market, sample, settings, model is not None)))

    def pinned(self, folder: RunFolder, driver: Driver) -> Self:
        """The plan with its exact weights: those of the run in `folder`, if there is one."""
        if not self.job.model:
            return self
        archived = FORMAT.archived(folder)
        model = driver.pin(self.job.model, archived.model if archived else None)
        return replace(self, job=replace(self.job, model=model), identity=replace(self.identity, model=model.settings))

    @property
    def stages(self) -> list[tuple[Decider, Sequence[Arm]]]:
        """Who answers which arms."""
        trader = self.job.decider(self.job.contenders[0])
        assert trader
        if not self.job.model:
            return [(trader, TRADING_ARMS)]
        return [(trader, TRADING_ARMS), (ModelDecider(self.job.model, Questioner()), ["recall"])]

    def preview(self) -> Preview:
        """What the run would take, to judge by its first point. The first prompt is that of the named arm."""
        workloads = []
        for decider, arms in self.stages:
            for arm in sorted(arms, key=lambda arm: arm != "named"):
                if isinstance(decider, ModelDecider):
                    load = Workload.of(decider.model, partial(self._played, decider, arm), len(self.identity.points))
                    calls = load.calls if arm == "recall" else max(load.calls, self.calls_with_training())
                    workloads.append(replace(load, calls=calls, tokens=load.tokens * [[1 / _LEEWAY, 1], [_LEEWAY, 1]]))
        return preview(len(self.identity.episodes), workloads, [self.stages[0][0]])

    def calls_with_training(self) -> int:
        """The most calls in a trading arm, or 0 without training. How many it takes depends on each point's prices."""
        [contender], points = self.job.contenders, len(self.identity.points)
        histories = [self.identity.settings.history_days - 1] * points
        return self.job.most_calls(contender, points, histories) if self.job.most_calls(contender, 0, histories) else 0

    def _played(self, decider: ModelDecider, arm: Arm, high: bool) -> StandIn:
        asking = self.identity.asking(self.identity.arms.index(arm), self.sample)
        return next(play(decider, asking, lambda step: True, high))


def _check(job: BacktestJob, settings: RecallSettings) -> None:
    if len(job.contenders) > 1:
        raise InputError(f"A recall test takes one policy, and --policy gives {len(job.contenders)}. Run each apart.")
    [contender] = job.contenders
    if isinstance(contender.strategy, WindowStrategy):
        raise InputError(
            f"{contender.entry.name} is built in, and works from past bars alone, so it has nothing to remember. "
            "Give a --model, or a policy of your own."
        )
    if contender.history_needed >= settings.history_days:
        raise InputError(
            f"--history-days is {settings.history_days}, and {contender.entry.name} needs "
            f"{contender.history_needed + 1}. Give at least that."
        )


def _warnings(market: DailyMarket, sample: Sample, settings: RecallSettings, has_model: bool) -> Iterator[str]:
    yield from market.warnings
    if market.simulated and has_model:
        yield "The market is simulated, so no model can remember it. Use real prices to test one."
    if unused := set(settings.symbols or ()) - sample.bars.keys():
        yield f"No point was drawn for {named(unused)}, so the verdict says nothing of them."
    if raw := sample.bars.keys() & market.unadjusted:
        yield f"There is no adjusted close for {named(raw)}, so an outcome may miss a dividend or a small split."
