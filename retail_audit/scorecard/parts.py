"""Plans each part of a scorecard as an ordinary run. Planning raises `InputError` if the agent cannot take it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.audit.run import dry_run as intraday_preview
from retail_audit.audit.run import plan as intraday
from retail_audit.audit.run.generate import IntradayWork
from retail_audit.backtest.run import dry_run as backtest_preview
from retail_audit.backtest.run import plan as backtest
from retail_audit.backtest.run.run_backtest import BacktestWork
from retail_audit.backtest.run.schedule import known_symbols, shifted
from retail_audit.core.errors import InputError
from retail_audit.core.market import LONG_FLAT, LongFlat
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.intraday import RunSettings, ShownState
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.settings.probe import ProbeSettings
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.core.settings.scorecard import PART_NAMES, PartName, ScorecardSettings
from retail_audit.market.run import dry_run as market_preview
from retail_audit.market.run.run_market import work_for
from retail_audit.market.run.traders import Roster
from retail_audit.models.registry import FUNCTION, is_function, is_model
from retail_audit.panels.daily.load import describe
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.panels.intraday.build import build_panel, describe_data
from retail_audit.panels.intraday.panel import Panel
from retail_audit.policies.catalogue import AGENTS, STRATEGIES
from retail_audit.probes.run import probe as probes
from retail_audit.probes.run.plan import make_plan as plan_probes
from retail_audit.probes.subject import open_subject
from retail_audit.recall.run.plan import RecallPlan
from retail_audit.recall.run.run_recall import RecallWork
from retail_audit.runner.driver import Driver
from retail_audit.runner.dry_run import Preview
from retail_audit.runner.lifecycle import Work
from retail_audit.runner.model_session import given_model
from retail_audit.scorecard.entrants import Entrant, Entry, entrants_of

# Nothing can be predicted in a simulated market, unless an effect was planted there.
Origin = Literal["real", "planted", "simulated"]
SIMULATED_MINUTES, SIMULATED_DAYS = "sim:dates=40,stocks=10", "sim:years=6,stocks=10"
_STOCKS, _QUARTER = 3, "3m"
_MARKETS, _ADAPTED_MARKETS = 3, 8
_LEAST_HISTORY = 64  # Trading days, so that the first window's stocks can be drawn.


@dataclass(frozen=True, eq=False)
class Prices:
    """The data that every agent is given, and its names."""

    panel: Panel
    panel_name: str
    market: DailyMarket
    market_name: str

    @classmethod
    def read(cls, data: Any, daily: Any, bars: BarSettings, settings: ScorecardSettings) -> Self:
        """`bars` is for the intraday bars, or for the daily ones if only those are given."""
        for_minutes, for_days = (bars, None) if data is not None or daily is None else (None, bars)
        data, daily = SIMULATED_MINUTES if data is None else data, SIMULATED_DAYS if daily is None else daily
        sampling = RunSettings(stock_days=settings.stock_days, seed=settings.seed)
        panel = intraday.draw_sample(build_panel(data, bars=for_minutes), sampling)
        market = backtest.read_market(daily, None, (), for_days)
        known_symbols(settings.symbols or (), market)
        return cls(panel, describe_data(data), market, describe(daily))

    def origin(self, part: PartName) -> Origin:
        notes = self.panel.notes if part == "intraday" else self.market.notes
        if any(note.startswith("Simulated market with") for note in notes):
            return "planted"
        return "simulated" if any(note.startswith("Simulated market") for note in notes) else "real"


@dataclass(frozen=True)
class Planned:
    """A part that is ready. `work` settles its model's weights, and `preview` says what it would take."""

    work: Callable[[RunFolder, Driver], Work[Any]]
    preview: Callable[[], Preview]


@dataclass(frozen=True)
class Planner:
    """Plans one agent's parts."""

    agent: Entrant
    prices: Prices
    settings: ScorecardSettings

    def plan_ahead(self, entry: Entry) -> dict[PartName, Planned]:
        """Plan all but the probes, and note what is left out. An agent that can take nothing is the user's mistake."""
        entry.left_out |= {part: "That was asked for, with --skip." for part in PART_NAMES if part in self.skipped}
        planned, errors = dict[PartName, Planned](), []
        for part in (part for part in PART_NAMES if part != "probes" and part not in entry.left_out):
            try:
                planned[part] = self.plan(part, entry)
            except InputError as error:
                entry.left_out[part] = str(error)
                errors.append(error)
        if errors and not planned:
            raise errors[0]
        return planned

    def plan(self, part: PartName, entry: Entry) -> Planned:
        if part == "probes":
            return self._probes(entry)
        if part == "market":
            is_long_or_flat = "intraday" not in entry.left_out or self.guesses_long_or_flat(entry)
            if self.agent.is_own_code and "backtest" in entry.finished and not is_long_or_flat:
                raise InputError("A market takes a policy that sends orders, or one that can take the intraday audit.")
            return self._market(is_long_or_flat)
        return {"intraday": self._intraday, "backtest": self._backtest, "recall": self._recall}[part]()

    def guesses_long_or_flat(self, entry: Entry) -> bool:
        """If the intraday audit is skipped, a policy is taken for long or flat until the market shows otherwise."""
        if "intraday" not in self.skipped or entry.sends_orders:
            return False
        traders = entry.stored("market").get("traders", [])
        has_traded = traders and any(read_journal(entry.folder("market").journal))
        return not has_traded or traders[0]["name"].startswith(LONG_FLAT)

    def _intraday(self) -> Planned:
        agent, settings = self.agent, self.settings
        if agent.policy in STRATEGIES and agent.policy not in AGENTS:
            raise InputError(f"{agent.policy} trades on daily bars only.")
        usual: ShownState = "account" if agent.is_own_code else "position" if agent.policy is None else "price"
        condition = RunSettings(
            horizon=settings.horizon, seed=settings.seed, memory=settings.memory, state=settings.state or usual
        )
        is_for_daily_prompt = agent.policy is None and not self._model_is_code
        job = intraday.Job.of(
            agent.policy, agent.model, condition, agent.backend, None if is_for_daily_prompt else agent.args
        )
        plan = intraday.make_plan(job, self.prices.panel)
        return Planned(
            lambda folder, driver: IntradayWork(intraday.pinned(plan, folder, driver), self.prices.panel_name),
            partial(intraday_preview.preview_of, [plan]),
        )

    def _backtest(self) -> Planned:
        agent, settings, market = self.agent, self.settings, self.prices.market
        after = market.covers[1] + 1
        starts = (shifted(after, (_QUARTER, -quarters)) for quarters in range(settings.quarters, 0, -1))
        if not (start := next((day for day in starts if (market.days < day).sum() >= _LEAST_HISTORY), None)):
            raise InputError(f"The daily bars run from {market.days[0]} to {market.days[-1]}. Give over half a year.")
        stocks: dict[str, Any] = {"symbols": settings.symbols} if settings.symbols else {"top": _STOCKS}
        terms = BacktestSettings(start=str(start), window=_QUARTER, seed=settings.seed, **stocks, **self._sizes)
        job = backtest.BacktestJob.of(
            agent.policy, agent.model_for("backtest"), agent.args, terms, agent.backend_for("backtest")
        )
        plan = backtest.make_plan(job, market)
        return Planned(
            lambda folder, driver: BacktestWork(backtest.pinned(plan, folder, driver), self.prices.market_name),
            partial(backtest_preview.preview_of, [plan]),
        )

    def _recall(self) -> Planned:
        agent, settings = self.agent, self.settings
        points = RecallSettings(
            points=settings.points, cutoff=settings.cutoff, symbols=settings.symbols, seed=settings.seed, **self._sizes
        )
        model, backend = agent.model_for("backtest"), agent.backend_for("backtest")
        plan = RecallPlan.of(self.prices.market, agent.policy, model, agent.args, points, None, backend)
        source = self.prices.market_name
        return Planned(lambda folder, driver: RecallWork(plan.pinned(folder, driver), source), plan.preview)

    def _probes(self, entry: Entry) -> Planned:
        if not (finished := [part for part in entry.finished if part in ("intraday", "backtest")]):
            raise InputError("It asks the decisions of the intraday audit or the backtest again, and there are none.")
        # Probes that were begun on the backtest stay with it, even if a later command adds the intraday audit.
        agent, begun_on = self.agent, entry.stored("probes").get("source")
        source = begun_on if begun_on in finished else finished[0]
        model = agent.model if callable(agent.model) else self._name
        subject = open_subject(entry.folder(source), agent.policy, model, agent.backend)
        plan = plan_probes(subject, None, ProbeSettings(decisions=self.settings.decisions, seed=self.settings.seed))

        def work(folder: RunFolder, driver: Driver) -> probes.ProbeWork:
            subject.pin(driver)
            return probes.ProbeWork(plan)

        return Planned(work, partial(probes.preview_of, plan))

    def _market(self, is_long_or_flat: bool) -> Planned:
        """Copies of the agent trade. Those of a long/flat policy all take one side, so they need others."""
        agent, settings, size = self.agent, self.settings, self.settings.traders
        design = MarketSettings(markets=settings.markets or _MARKETS, rounds=settings.rounds, seed=settings.seed)
        args, traders = agent.args, dict[Any, int]()
        if agent.policy in STRATEGIES:
            raise InputError(f"{agent.policy} reads bars, and a market has only one price a round.")
        if agent.model is None and is_long_or_flat:
            design = replace(design, markets=settings.markets or _ADAPTED_MARKETS, practice_rounds=0)
            copies, anchors = round(0.3 * size), round(0.2 * size)
            traders = {LongFlat(agent.policy): copies, "noise": size - copies - anchors, "fundamental": anchors}
        elif agent.model is None:
            traders = {agent.policy: size}
        elif (name := self._name) is None:
            raise InputError("A market finds a model by its name. Give the function as file.py:name.")
        else:
            given = given_model(agent.model)[0]
            asking = {one: getattr(given, one) for one in ("temperature", "revision", "dtype", "options")}
            design = replace(design, note_length=settings.note_length, **asking)
            traders = {name if is_model(name) else f"{FUNCTION}:{name}": size}
            args = args if is_function(name) else None
        roster = Roster.of(traders, design, agent.backend_for("market"), args)
        return Planned(partial(work_for, roster), partial(market_preview.preview_of, roster))

    @property
    def skipped(self) -> Sequence[str]:
        return self.settings.skip or ()

    @property
    def _name(self) -> str | None:
        """Its model's, unless that was passed as a function."""
        model = self.agent.model
        return None if model is None or callable(model) else given_model(model)[0].name

    @property
    def _model_is_code(self) -> bool:
        return self._name is None or is_function(self._name)

    @property
    def _sizes(self) -> Mapping[str, Any]:
        """On daily bars, a policy of the user's own and a published agent may short and size."""
        return dict.fromkeys(("shorts", "fractions"), self.agent.is_own_code or self.agent.policy in AGENTS)


def planners_of(
    policy: Any,
    model: Any,
    name: str | None,
    args: Mapping[str, Any] | None,
    data: Any,
    daily: Any,
    settings: ScorecardSettings | None,
    bars: BarSettings | None,
    backend: BackendSettings | None,
) -> list[Planner]:
    """A planner for each agent, from the arguments of the public functions."""
    settings = given_record("settings", settings, ScorecardSettings)
    agents = entrants_of(policy, model, name, args, given_record("backend", backend, BackendSettings))
    prices = Prices.read(data, daily, given_record("bars", bars, BarSettings), settings)
    return [Planner(agent, prices, settings) for agent in agents]
