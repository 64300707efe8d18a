"""The `Driver` protocol, for whatever carries out a task, and the driver that does so in this process."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from threading import Event
from typing import Any, Protocol

from retail_audit.artifacts.journal import Journal
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models import registry
from retail_audit.models.budget import Till
from retail_audit.policies.agents.base import Agent
from retail_audit.policies.plugins.importer import use_folder
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.model_session import ChosenModel, ModelSession, hosted_encoder
from retail_audit.runner.reply_cache import Pending
from retail_audit.runner.spending import SpendingCap
from retail_audit.runner.task import Backlog, Decider, ModelDecider, Started, Stepping, Task, models_of


class Driver(Protocol):
    def pin(self, model: ChosenModel, archived: ModelSettings | None) -> ChosenModel:
        """Settle a model's exact weights. What the user left open is taken from the `archived` run's."""

    def check(self, model: ChosenModel) -> None:
        """Refuse a pinned model that could not run, without loading weights or making a call."""

    def package_versions(self, models: Sequence[ChosenModel], more: Sequence[str]) -> dict[str, str]:
        """The versions of the packages that the decisions will rest on."""

    def prepare(self, deciders: Sequence[Decider]) -> None:
        """Do the slow setting up, which may fail, so that it can come before a run's folder is made."""

    def run(
        self,
        task: Task,
        episodes: Backlog,
        journal: Journal,
        pending: AbstractContextManager[Pending],
        cap: SpendingCap,
    ) -> None:
        """Finish the episodes, and count each try that is paid for against `cap`."""

    def close(self) -> None: ...


class LocalDriver:
    """Runs tasks in this process, be it the user's or a cluster's worker."""

    def __init__(self) -> None:
        self.models = ModelSession()

    def pin(self, model: ChosenModel, archived: ModelSettings | None) -> ChosenModel:
        return replace(model, settings=registry.pin_model(model.settings, model.backend, archived))

    def check(self, model: ChosenModel) -> None:
        registry.check_model(model.settings, model.backend)

    def package_versions(self, models: Sequence[ChosenModel], more: Sequence[str]) -> dict[str, str]:
        return registry.package_versions([model.settings for model in models], more)

    def prepare(self, deciders: Sequence[Decider]) -> None:
        self.models.load(models_of(deciders))

    def run(
        self,
        task: Task,
        episodes: Iterable[Any],
        journal: Journal,
        pending: AbstractContextManager[Pending],
        cap: Till,
        stopping: Event | None = None,
    ) -> None:
        stopping = stopping or Event()
        self.prepare(task.deciders)
        with ExitStack() as stack:
            started = []
            for decider in task.deciders:
                if (code := decider.subject.code) and code.folder:
                    use_folder(code.folder)
                if isinstance(decider, ModelDecider):
                    model, kept = decider.model, stack.enter_context(pending) if decider.keeps_replies else None
                    called = stack.enter_context(self.models.calling(model, stopping, kept, cap))
                    width = self.models.width(model, decider.conversation)
                    prompter, concurrent = decider.prompter, model.concurrent
                    if isinstance(prompter, Agent) and (embedder := prompter.hosted_embedder):
                        encode = stack.enter_context(closing(hosted_encoder(embedder, model.backend, stopping, cap)))
                        policy: Any = prompter.policy(called, model.settings, width, encode)
                    else:
                        policy = prompter.policy(called, model.settings, width)
                else:
                    policy = stack.enter_context(decider.subject.start(stopping))
                    width, concurrent = decider.subject.batch_size, decider.subject.concurrent
                started.append(Started(policy, width, concurrent, code))
            stack.callback(stopping.set)
            task.step(episodes, Stepping(started, journal, stack.enter_context(Interrupts()), stopping))

    def close(self) -> None:
        self.models.close()
