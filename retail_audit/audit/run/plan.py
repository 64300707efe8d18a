"""From what a user asks for to a run that is ready to start."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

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
from retail_audit.audit.run.archive import read_identity
from retail_audit.audit.run.identity import Identity
from retail_audit.audit.run.shards import Shard
from retail_audit.controls.placebo import placebo_market
from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.errors import InputError
from retail_audit.core.files import read_text, user_path
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import count
from retail_audit.models.function import FunctionModel
from retail_audit.models.registry import FUNCTION, OWN_FUNCTION, is_function, pin_model, split_name, with_defaults
from retail_audit.panels.intraday.panel import Panel, panel_hash, sample, steps_in, take
from retail_audit.policies.agents.base import Agent
from retail_audit.policies.catalogue import AGENTS, is_agent, make_agent
from retail_audit.policies.plugins.importer import Code, given_code, named_code
from retail_audit.policies.registry import LoadedPolicy, PolicyChoice, load_policy
from retail_audit.renderers.intraday_prompt import PROMPT_VERSION

log = logging.getLogger(__name__)

ModelChoice: TypeAlias = str | ModelSettings | Callable[..., Any]
Pin: TypeAlias = Callable[[ModelSettings, BackendSettings, ModelSettings | None], ModelSettings]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A policy, a model, or a published agent with its model, and the condition to run it under."""

    policy: Any = field(default=None, repr=False)
    model: ModelSettings | None = None
    function: Callable[..., Any] | None = None  # A model that was passed as a function, not by name.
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
        """From the optional arguments of the public functions."""
        function = None
        if callable(model):
            function, model = model, f"{FUNCTION}:function"
        if not isinstance(model, str | ModelSettings | None):
            raise InputError(f"model is a {type(model).__name__}. Give a name, ModelSettings or a function.")
        return cls(
            policy=policy,
            model=ModelSettings(name=model) if isinstance(model, str) else model,
            function=function,
            args=args,
            settings=settings or RunSettings(),
            backend=backend or BackendSettings(),
        )

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", archivable_arguments(self.args))
        if is_agent(self.policy):
            return self._load_agent()
        if (self.policy is None) == (self.model is None):
            both = f" Only these take both: {', '.join(AGENTS)}." * (self.model is not None)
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
    policy: LoadedPolicy | None = None
    function: FunctionModel | None = None
    unchecked: tuple[str, ...] = ()  # What the user's code uses that the identity does not cover.
    code: Code | None = None
    shard: Shard | None = None
    channel: Checkpoint | None = None  # The latent channel. The model's settings hold its digest.

    def __post_init__(self) -> None:
        if self.shard and self.shard.count > len(self.sample):
            raise InputError(
                f"--shard asks for {self.shard.count} shards of {count(len(self.sample), 'stock-day')}. Use fewer."
            )

    @property
    def backend(self) -> BackendSettings:
        return self.job.backend

    @property
    def steps(self) -> int:
        return steps_in(self.sample, self.identity.settings.horizon)


def draw_sample(panel: Panel, settings: RunSettings) -> Panel:
    log.info("%s", panel)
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
    plan = load_agent(job, identity, drawn)
    if (model := plan.identity.model) and model.template is not None:
        text = read_text(user_path(model.template))
        hashed = replace(model, template="sha256:" + hashlib.sha256(text.encode()).hexdigest())
        plan = replace(plan, identity=replace(plan.identity, model=hashed, template_text=text))
        plan.identity.prompt(drawn.bar_minutes).check(str(model.template))
    if (model := plan.identity.model) and model.latent is not None:
        channel = finished_checkpoint(user_path(model.latent), CHANNEL)
        check_sample(channel, drawn, job.settings.horizon)
        plan = replace(
            plan, channel=channel, identity=replace(plan.identity, model=replace(model, latent=channel.digest))
        )
    return plan


def load_agent(job: Job, identity: Identity, drawn: Panel) -> Plan:
    """A plan with the job's policy or model as this machine has it, and an identity that names that."""
    if job.model is None:
        loaded = load_policy(PolicyChoice(spec=job.policy, arguments=job.args, backend=job.backend, home=job.home))
        identity = replace(identity, policy=loaded.name, code_hash=loaded.code_hash)
        return Plan(identity, drawn, job, loaded, unchecked=loaded.unchecked, code=loaded.code)
    model, function, code = with_defaults(job.model, job.backend), None, None
    if is_function(model.name):
        source = split_name(model.name)[1]
        code = given_code(job.function) if job.function else named_code(source, job.home, "model", OWN_FUNCTION)
        arguments = None if job.agent else job.args
        function = FunctionModel(
            code.target, arguments, replace(job.model, name=f"{FUNCTION}:{code.name}"), job.backend
        )
        model = function.settings
    identity = replace(identity, model=model, prompt_version=PROMPT_VERSION, code_hash=code.hash if code else None)
    if job.agent:
        identity = replace(identity, policy=job.policy, prompt_version=job.agent.version, inputs_hash=job.inputs_hash)
    return Plan(identity, drawn, job, function=function, unchecked=code.unchecked if code else (), code=code)


def pinned(plan: Plan, folder: RunFolder, pin: Pin | None = None) -> Plan:
    """The plan with its exact weights and wording: those of the run in `folder`, if there is one.

    `pin` settles the weights, if they are to run on another machine.
    """
    identity = plan.identity
    if identity.model is None:
        return plan
    archived = read_identity(folder)[1] if folder.manifest.exists() else None
    model = identity.model if archived or not plan.channel else at_trained_revision(plan.channel, identity.model)
    model = (pin or pin_model)(model, plan.backend, archived.model if archived else None)
    if plan.channel:
        check_base_model(plan.channel, model)
    version = (archived and not plan.job.agent and archived.prompt_version) or identity.prompt_version
    return replace(plan, identity=replace(identity, model=model, prompt_version=version))
