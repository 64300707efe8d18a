"""From what a user asks for to a run that is ready to start."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.latent.checkpoint import (
    CHANNEL,
    at_trained_revision,
    check_base_model,
    check_sample,
    finished_checkpoint,
)
from retail_audit.audit.run.identity import FORMAT, Identity
from retail_audit.audit.run.shards import Shard
from retail_audit.audit.run.until_clear import check_stoppable
from retail_audit.controls.placebo import placebo_market
from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.model import Model
from retail_audit.core.policy import Policy
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.latent import ChannelSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import count
from retail_audit.models.registry import is_function
from retail_audit.panels.intraday.panel import Panel, panel_hash, sample, steps_in, take
from retail_audit.policies.agents.base import Agent
from retail_audit.policies.catalogue import AGENTS, is_agent, make_agent
from retail_audit.policies.intraday.llm import ModelPolicy, Trader
from retail_audit.policies.plugins.importer import Code
from retail_audit.policies.registry import PolicyChoice
from retail_audit.renderers.intraday_prompt import PROMPT_VERSION
from retail_audit.renderers.template import read_template
from retail_audit.runner.driver import Driver
from retail_audit.runner.model_session import ChosenModel, ModelChoice, given_model
from retail_audit.runner.task import Decider, ModelDecider, PolicyDecider

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A policy, a model, or a published agent with its model, and the condition to run it under."""

    policy: Any = field(default=None, repr=False)
    model: ModelSettings | None = None
    code: Code | None = None  # That of a model that was passed as a function, not by name.
    args: Mapping[str, Any] | None = None
    home: Path | None = None  # Where the code's relative paths start, if not the working folder.
    settings: RunSettings = field(default_factory=RunSettings)
    backend: BackendSettings = field(default_factory=BackendSettings)
    agent: Agent | None = None  # The published agent that `policy` names, with whatever file it has read.
    inputs_hash: str | None = None  # Of that file.

    @classmethod
    def of(
        cls,
        policy: Any,
        model: ModelChoice | None,
        settings: RunSettings | None,
        backend: BackendSettings | None,
        args: Mapping[str, Any] | None = None,
    ) -> Self:
        """Make a job from the optional arguments of the public functions."""
        given, code = (None, None) if model is None else given_model(model)
        return cls(
            policy=policy,
            model=given,
            code=code,
            args=args,
            settings=given_record("settings", settings, RunSettings),
            backend=given_record("backend", backend, BackendSettings),
        )

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", archivable_arguments(self.args))
        if is_agent(self.policy):
            self._load_agent()
            return
        if (self.policy is None) == (self.model is None):
            both = f" Only these take both: {', '.join(AGENTS)}." if self.model else ""
            raise InputError(f"Give either --policy or --model, as in --policy trend.{both}")
        if self.args and self.model and not is_function(self.model.name):
            raise InputError(f"--arg is for your own code, and {self.model.name} takes none. Use --options.")
        if self.model and self.model.consistency and self.settings.memory is None:
            raise InputError("--consistency is about the model's notes, so it needs --memory.")
        if self.model and self.model.chart_minutes and self.model.input == "text":
            raise InputError("--chart-minutes needs --input chart or --input joint.")

    def _load_agent(self) -> None:
        if self.model is None:
            raise InputError(f"--policy {self.policy} needs a --model, as in hf:ibm-granite/granite-4.0-350m.")
        for name in ("memory", "state"):
            if getattr(self.settings, name) != getattr(RunSettings, name):
                raise InputError(f"{self.policy} keeps a memory of its own, and has no use for --{name}. Leave it out.")
        if self.agent is None:
            agent = make_agent(self.policy, self.args)
            agent.calls_per_decision(self.model)  # It refuses settings that the agent cannot honour.
            object.__setattr__(self, "inputs_hash", agent.read_inputs(self.home))
            object.__setattr__(self, "agent", agent)


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked job on its sample. Making one loads no weights, starts no agent and needs no network."""

    identity: Identity
    sample: Panel
    job: Job
    who: PolicyDecider | ChosenModel
    shard: Shard | None = None
    channel: Checkpoint | None = None  # The latent channel. The model's settings hold its digest.

    def __post_init__(self) -> None:
        if self.identity.settings.until_clear:
            check_stoppable(self.sample, self.shard is not None)
        if self.shard and self.shard.count > len(self.sample):
            raise InputError(
                f"--shard asks for {self.shard.count} shards of {count(len(self.sample), 'stock-day')}. Use fewer."
            )

    @property
    def decider(self) -> Decider:
        if isinstance(self.who, PolicyDecider):
            return self.who
        assert self.identity.model
        model = replace(self.who, settings=self.identity.model)
        if agent := self.job.agent:
            return ModelDecider(model, agent, agent.calls_per_decision(model.settings) > 1)
        prompter = _PlainPrompter(self.identity, self.sample.bar_minutes, self.channel)
        trader = prompter.trader()
        conversation = trader.most_tokens(self.sample.session_minutes), trader.writes
        return ModelDecider(model, prompter, trader.calls_per_decision > 1, conversation)

    @property
    def steps(self) -> int:
        return steps_in(self.sample, self.identity.settings.horizon)


@dataclass(frozen=True)
class _PlainPrompter:
    """Makes the paper's trader out of a model."""

    identity: Identity
    bar_minutes: int
    channel: Checkpoint | None

    def trader(self) -> Trader:
        return Trader(self.identity.prompt(self.bar_minutes))

    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy:
        speaker = None
        if self.channel and self.channel.header["settings"]["tokens"]:
            from retail_audit.policies.intraday.latent import LatentChannel

            trained = ChannelSettings(**self.channel.header["settings"])
            speaker = LatentChannel.restored(self.channel.arrays, trained).speak
        return ModelPolicy(self.trader(), model, batch_size, speaker)


def draw_sample(panel: Panel, settings: RunSettings) -> Panel:
    log.info("%s", replace(panel, dropped={}, notes=()) if panel.was_saved else panel)
    if settings.after is not None:
        if not (later := panel.dates > np.datetime64(settings.after)).any():
            raise InputError(
                f"--after is {settings.after}, and the data ends on {panel.dates[-1]}. Give an earlier date."
            )
        panel = take(panel, later)
        log.info(
            "Of these, %s after %s.",
            count(len(panel), "stock-day") + (" is" if len(panel) == 1 else " are"),
            settings.after,
        )
    if (settings.stock_days or 0) > len(panel):
        log.warning("--stock-days is %d, but the data has only %d. Using them all.", settings.stock_days, len(panel))
    return sample(panel, settings.stock_days or len(panel), settings.seed)


def make_plan(job: Job, drawn: Panel) -> Plan:
    steps_in(drawn, job.settings.horizon)
    identity = Identity(
        settings=replace(job.settings, stock_days=len(drawn)), data_hash=panel_hash(drawn), args=job.args
    )
    if job.settings.placebo:
        drawn = placebo_market(drawn, job.settings.seed)
        identity = replace(identity, data_hash=panel_hash(drawn), source_hash=identity.data_hash)
    plan = with_decider(job, identity, drawn)
    if (model := plan.identity.model) and model.template is not None:
        text, mark = read_template(model.template)
        hashed = replace(model, template=mark)
        plan = replace(plan, identity=replace(plan.identity, model=hashed, template_text=text))
        plan.identity.prompt(drawn.bar_minutes).check(str(model.template))
    if (model := plan.identity.model) and model.latent is not None:
        channel = finished_checkpoint(user_path(model.latent), CHANNEL)
        check_sample(channel, drawn, job.settings.horizon)
        plan = replace(
            plan, channel=channel, identity=replace(plan.identity, model=replace(model, latent=channel.digest))
        )
    return plan


def with_decider(job: Job, identity: Identity, drawn: Panel) -> Plan:
    """A plan with the job's policy or model loaded, and an identity that names it."""
    if job.model is None:
        choice = PolicyChoice(spec=job.policy, arguments=job.args, backend=job.backend, home=job.home)
        policy = PolicyDecider.load(choice, "intraday")
        identity = replace(identity, policy=policy.subject.name, code_hash=policy.subject.code_hash)
        return Plan(identity, drawn, job, policy)
    model = ChosenModel.of(job.model, job.backend, job.code, args=None if job.agent else job.args, home=job.home)
    identity = replace(identity, model=model.settings, prompt_version=PROMPT_VERSION, code_hash=model.code_hash)
    if job.agent:
        identity = replace(identity, policy=job.policy, prompt_version=job.agent.version, inputs_hash=job.inputs_hash)
    return Plan(identity, drawn, job, model)


def pinned(plan: Plan, folder: RunFolder, driver: Driver) -> Plan:
    """The plan with its exact weights and wording: those of the run in `folder`, if there is one."""
    identity, model = plan.identity, plan.who
    if not (isinstance(model, ChosenModel) and identity.model):
        return plan
    archived = FORMAT.archived(folder)
    settings = identity.model if archived or not plan.channel else at_trained_revision(plan.channel, identity.model)
    model = driver.pin(replace(model, settings=settings), archived.model if archived else None)
    if plan.channel:
        check_base_model(plan.channel, model.settings)
    identity = replace(identity, model=model.settings)
    if archived and archived.prompt_version and not plan.job.agent:
        identity = replace(identity, prompt_version=archived.prompt_version)
    return replace(plan, who=model, identity=identity)
