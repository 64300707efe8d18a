"""The run that is probed: its archived decisions, rebuilt, and its policy, loaded again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import JournalGrid
from retail_audit.audit.run.plan import Job, with_decider
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.plan import BacktestJob
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.core.daily import Document
from retail_audit.core.errors import InputError
from retail_audit.core.policy import Observation, Past, archived_answer
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import one_line
from retail_audit.policies.agents.base import Agent
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.policies.daily.llm import PlainTrader
from retail_audit.policies.intraday.llm import Trader
from retail_audit.policies.plugins.adapter import has_instances
from retail_audit.policies.registry import is_outside, policy_name
from retail_audit.renderers.intraday_prompt import Prompt
from retail_audit.renderers.template import built_in_text
from retail_audit.runner.driver import Driver
from retail_audit.runner.model_session import ChosenModel, ModelChoice
from retail_audit.runner.task import Decider, ModelDecider

Loaded = TypeVar("Loaded")
Record = Mapping[str, Any]
Place = tuple[int, int]  # An episode's number, and a step in it.
# Lays out the last of some steps: a model's prompts and replies.
Explainer = Callable[[Past], Iterable[str]]

_OTHER_STOCKS = 4


@dataclass(frozen=True, eq=False)
class Moment:
    """An archived decision, as the policy saw it. `held` is its position going into each step so far."""

    place: Place
    date: str
    symbol: str
    obs: Observation
    held: Sequence[float]


class Subject(ABC):
    """One policy in one run.

    Attributes:
        state: What the intraday audit showed of the position. A backtest shows all of it.
        records: The archived steps of the episodes that have been `read`.
        served_by: The names under which a service answered in the run.
    """

    folder: RunFolder
    manifest: Record
    name: str
    model: ModelSettings | None
    records: dict[int, list[Record]]
    served_by: set[str]
    daily = blind = False
    state = "account"
    memory: int | None = None
    _decider: Decider

    @abstractmethod
    def dates(self) -> dict[int, Sequence[str]]:
        """By episode, the date of each archived decision."""

    @abstractmethod
    def read(self, episodes: Iterable[int]) -> None:
        """Have these episodes' records at hand."""

    @abstractmethod
    def new_episode(self, number: int) -> StockDay | SteppedEpisode: ...

    @abstractmethod
    def prompt(self, template: str) -> Prompt:
        """The plain trader's prompt under another template."""

    @property
    @abstractmethod
    def template(self) -> str | None:
        """The text of the plain trader's template. None for any other policy."""

    @abstractmethod
    def worded(self, template: str | None) -> tuple[Decider, Explainer | None]:
        """Who answers under another template, or under the run's, and what lays out a model's calls."""

    def others_documents(self, moment: Moment) -> list[Sequence[Document]]:
        """What had been published about each other stock by then."""
        return []

    @property
    def is_agent(self) -> bool:
        return isinstance(self._decider, ModelDecider) and isinstance(self._decider.prompter, Agent)

    @property
    def is_class(self) -> bool:
        """Whether each episode had an instance of the user's own."""
        if isinstance(self._decider, ModelDecider) or self._decider.subject.batched:
            return False
        return bool(self._decider.subject.code and has_instances(self._decider.subject.code.target))

    @property
    def keeps_state(self) -> bool:
        """Whether it remembers anything of its own, which no arm can change. A class with no attributes does not."""
        states = [records[-1].get("state") for records in self.records.values()]
        return any(state and state.get("attributes", True) for state in states)

    @property
    def remembers(self) -> bool:
        """Whether it is the user's own policy, and its state is seen to change, as a mere setting's would not."""
        states = [record["state"] for records in self.records.values() for record in records if "state" in record]
        return self.model is None and any(state != states[0] for state in states)

    @property
    def is_batched(self) -> bool:
        """Whether the run gave a `decide_batch` of the user's many stocks at once."""
        if isinstance(self._decider, ModelDecider):
            return False
        return self._decider.subject.batched and self._decider.subject.code is not None

    def moment(self, place: Place) -> Moment:
        episode, records, held = self.new_episode(place[0]), self.records[place[0]], [0.0]
        for record in records[: place[1] - 1]:
            episode.advance(archived_answer(record))
            held.append(held[-1] if record["action"] is None else record["action"])
        record = records[place[1] - 1]
        return Moment(place, record["date"], record["symbol"], episode.observe(), held)

    def past(self, moment: Moment) -> Past:
        """As much of what came before as the policy needs to stand as it stood: its last state, or an agent's all."""
        records = self.records[moment.place[0]][: moment.place[1] - 1]
        if self.is_agent:
            episode = self.new_episode(moment.place[0])
            for record in records:
                episode.restore(record)
            return episode.past
        return [(moment.obs, archived_answer(records[-1]))] if records and "state" in records[-1] else []

    def pin(self, driver: Driver) -> None:
        """Refuse weights that are not the run's."""
        if isinstance(decider := self._decider, ModelDecider) and self.model and not decider.model.function:
            found = driver.pin(replace(decider.model, settings=ModelSettings(name=self.model.name)), self.model)
            if found.settings.revision != self.model.revision:
                raise self._changed(f"The weights of {self.model.name}")
            self._decider = replace(decider, model=replace(found, settings=self.model))

    def _given_policy(self, archived: str | None, policy: Any) -> Any:
        """The policy to load. A command is never started, nor a URL called, on a manifest's word alone."""
        if policy is None and archived and is_outside(archived):
            raise InputError(f"{self.folder.path} asked {one_line(archived, 200)}. Give it again with --policy.")
        return archived if policy is None else policy

    def _given_model(self, model: ModelChoice | None) -> ModelChoice | None:
        if self.model is None and model is not None:
            raise InputError(f"{self.name} asks no model. Leave out --model.")
        return self.model.name if self.model and model is None else model

    def _as_archived(self, found: ChosenModel, code_hash: str | None) -> ChosenModel:
        """The model with the run's settings, if it is the run's."""
        assert self.model
        if found.name != self.model.name:
            raise InputError(f"{self.folder.path} asked {self.model.name}, not {found.name}. Give that one.")
        if found.code_hash != code_hash:
            raise self._changed(f"The code of {found.name}")
        if self.model.temperature != found.settings.temperature:  # The user set it, so it may not be dropped.
            found = replace(found, given=replace(found.given, temperature=self.model.temperature))
        return replace(found, settings=self.model)

    def _changed(self, what: str) -> InputError:
        return InputError(
            f"{what} changed after {self.folder.path} was made, so its decisions cannot be asked again. "
            "Give what it used with --policy or --model, or make a new run and probe that."
        )


def open_subject(folder: RunFolder, policy: Any, model: ModelChoice | None, backend: BackendSettings) -> Subject:
    """Open a run, and load its policy. `policy` and `model` say where the user's code is, if its name does not."""
    study = folder.read_manifest().get("study")
    if study not in ("intraday", "backtest"):
        raise InputError(f"{folder.path} has no policy to ask again. Give a run that generate or backtest made.")
    return (_IntradaySubject if study == "intraday" else _DailySubject)(folder, policy, model, backend)


def _loading(load: Callable[[], Loaded], was_given: bool) -> Loaded:
    """Load the run's policy. A run keeps only the name of a file, so that may have to be given."""
    try:
        return load()
    except InputError as error:
        if not was_given:
            error.add_note("If the run's code is somewhere else, pass --policy or --model as you did for the run.")
        raise


class _IntradaySubject(Subject):
    def __init__(self, folder: RunFolder, policy: Any, model: ModelChoice | None, backend: BackendSettings) -> None:
        run = self._run = Run.open(folder.path)
        identity = run.identity
        self.folder, self.manifest, self.name, self.model = folder, run.manifest, identity.name, identity.model
        self.state, self.memory, self.records = identity.settings.state, identity.settings.memory, {}
        if identity.policy is None and policy is not None:
            raise InputError(f"{folder.path} asked a model, and no policy. Leave out --policy.")
        who = self._given_policy(identity.policy, policy), self._given_model(model)
        plan = _loading(
            lambda: with_decider(Job.of(*who, identity.settings, backend, identity.args), identity, run.sample),
            policy is not None or model is not None,
        )
        if plan.identity.policy != identity.policy:
            raise InputError(f"{folder.path} asked {identity.policy}, not {plan.identity.policy}. Give that one.")
        if isinstance(plan.who, ChosenModel):
            plan = replace(plan, who=self._as_archived(plan.who, identity.code_hash))
        elif plan.identity.code_hash != identity.code_hash:
            raise self._changed(f"The code of {identity.policy}")
        versions = [(one.prompt_version, one.inputs_hash) for one in (plan.identity, identity)]
        if plan.job.agent and versions[0] != versions[1]:
            raise self._changed(f"The version or the knowledge base of {identity.policy}")
        self._plan = replace(plan, identity=identity, channel=run.channel)
        self._decider = self._plan.decider
        self._journal = JournalGrid(run, run.labels())
        self.served_by = self._journal.served_by

    def dates(self) -> dict[int, Sequence[str]]:
        finished, dates = self._journal.finished, self._run.outline.dates
        return {row: [str(dates[row])] * finished[row] for row in np.flatnonzero(finished).tolist()}

    def read(self, episodes: Iterable[int]) -> None:
        for record in self._journal.records_of(episodes):
            self.records.setdefault(record["episode"], []).append(record)

    def new_episode(self, number: int) -> StockDay:
        return StockDay(self._run.sample, number, self._run.identity.settings)

    def prompt(self, template: str | None) -> Prompt:
        return replace(self._run.identity, template_text=template).prompt(self._run.outline.bar_minutes)

    @property
    def template(self) -> str | None:
        identity = self._run.identity
        if identity.policy or not identity.prompt_version:
            return None
        return identity.template_text or built_in_text("prompt", identity.prompt_version)

    def worded(self, template: str | None) -> tuple[Decider, Explainer | None]:
        decider, identity = self._decider, self._run.identity
        if not isinstance(decider, ModelDecider):
            return decider, None
        if isinstance(decider.prompter, Agent):
            return decider, partial(_explain, decider.prompter, decider.model.settings)
        text = identity.template_text if template is None else template
        other = replace(self._plan, identity=replace(identity, template_text=text)).decider
        assert isinstance(other, ModelDecider)
        return replace(other, model=decider.model), Trader(self.prompt(text)).explain


class _DailySubject(Subject):
    daily = True

    def __init__(self, folder: RunFolder, policy: Any, model: ModelChoice | None, backend: BackendSettings) -> None:
        run = self._run = BacktestRun.open(folder.path)
        identity = run.identity
        entry = self._entry = _entry_for(identity.policies, policy)
        self.folder, self.manifest, self.blind = folder, run.manifest, identity.settings.blind
        self.model = identity.model if entry.asks_model else None
        self.name = f"{entry.label} on {self.model.name}" if self.model else entry.label
        spec = self._given_policy(entry.name, None if policy == entry.label != entry.name else policy)
        table = {"policy": spec, "name": entry.label, "args": entry.args}
        asked = self._given_model(model)
        job = _loading(
            lambda: BacktestJob.of(table, asked, None, identity.settings, backend), spec is policy or model is not None
        )
        [contender] = job.contenders
        if (contender.entry.code_hash, contender.entry.version) != (entry.code_hash, entry.version):
            raise self._changed(f"The {'version or knowledge base' if entry.version else 'code'} of {entry.label}")
        if job.model:
            job = replace(job, model=self._as_archived(job.model, identity.model_code_hash))
        decider = job.decider(contender)
        assert decider
        self._decider, self._strategy = decider, contender.strategy
        logs = EpisodeLogs(run, keep={number for number, one, _ in run.episodes() if one is entry})
        self._logs = {number: log for number, log in logs.logs.items() if log.entry is entry and log.records}
        self.records, self.served_by = {}, logs.served_by

    def dates(self) -> dict[int, Sequence[str]]:
        return {number: [record["date"] for record in log.records] for number, log in self._logs.items()}

    def read(self, episodes: Iterable[int]) -> None:
        self.records |= {number: self._logs[number].records for number in episodes}

    def new_episode(self, number: int) -> SteppedEpisode:
        selection = self._logs[number].selection
        return SteppedEpisode(self._run.sample, selection, self._run.identity, self._entry.label, number)

    def prompt(self, template: str) -> Prompt:
        assert isinstance(self._strategy, PlainTrader) and self.model
        return self._strategy.worded(template).prompt(self.model)

    @property
    def template(self) -> str | None:
        if not isinstance(self._strategy, PlainTrader):
            return None
        return self._run.identity.template_text or built_in_text("daily", self._strategy.version)

    def worded(self, template: str | None) -> tuple[Decider, Explainer | None]:
        decider, strategy = self._decider, self._strategy
        if not (isinstance(decider, ModelDecider) and isinstance(strategy, ModelStrategy)):
            return decider, None
        if isinstance(strategy, PlainTrader) and (text := template or self._run.identity.template_text):
            strategy = strategy.worded(text)
        return replace(decider, prompter=strategy), partial(_explain, strategy, decider.model.settings)

    def others_documents(self, moment: Moment) -> list[Sequence[Document]]:
        sample, selection = self._run.sample, self._logs[moment.place[0]].selection
        if sample.documents is None:
            return []
        history = sample.history(selection)
        dates = (history + sample.window(selection, self._run.identity.conventions)[: moment.place[1]]).dates
        others = sorted(set(sample.documents.symbol) - {"", selection.symbol})
        turn = moment.obs.seed % max(len(others), 1)  # A few will do, and each decision starts with another.
        chosen = (others[turn:] + others[:turn])[:_OTHER_STOCKS]
        return [sample.documents_of(replace(selection, symbol=other), dates, len(history)) for other in chosen]


def _entry_for(entries: Sequence[PolicyEntry], policy: Any) -> PolicyEntry:
    """The backtest's policy that the user means. One that is their own, or a model's, needs no name if it is alone."""
    asked = [entry for entry in entries if entry.stepped]
    if policy is None:
        found = [entry for entry in asked if entry.code_hash or entry.asks_model] or asked
    elif not (found := [entry for entry in entries if entry.label == policy]):
        found = [entry for entry in asked if entry.name == policy_name(policy)]
    if len(found) == 1 and found[0].stepped:
        return found[0]
    if not asked or len(found) == 1:
        raise InputError(
            "A built-in strategy works out a whole window at once, and cannot be asked about one day. "
            "Probe a model, an agent or a policy of your own."
        )
    names = one_line(", ".join(entry.label for entry in asked), 300)
    raise InputError(f"Say which of the backtest's policies to probe, with --policy: {names}.")


def _explain(strategy: ModelStrategy, settings: ModelSettings, past: Past) -> Iterator[str]:
    return strategy.explain(settings, past, None)
