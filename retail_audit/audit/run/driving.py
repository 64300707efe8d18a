"""Puts a loaded model, its wrappers and a runner together."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import groupby
from threading import Event
from typing import Any

from retail_audit.artifacts.journal import Journal
from retail_audit.audit.run.plan import Plan
from retail_audit.core.model import Backend, Model, Sizing
from retail_audit.core.settings.latent import ChannelSettings
from retail_audit.models.registry import back_end_of, batch_size, load_model, package_versions, split_name
from retail_audit.policies.intraday.llm import ModelPolicy, Speaker, Trader
from retail_audit.policies.plugins.importer import use_folder
from retail_audit.policies.registry import LoadedPolicy
from retail_audit.runner.batches import Advanced, Episode, run_episodes
from retail_audit.runner.model_session import ModelHolder, wrapped
from retail_audit.runner.reply_cache import Pending
from retail_audit.runner.threads import run_concurrently


def weights_of(plan: Plan) -> Any:
    """What plans must have in common to share a loaded model."""
    model, backend = plan.identity.model, plan.backend
    if model is None:
        return None
    placement = backend.base_url, backend.timeout, backend.device, backend.tensor_parallel, backend.context
    takes_embeddings = model.latent is not None and split_name(model.name)[0] == "vllm"  # It is set as vLLM starts.
    return takes_embeddings, model.name, model.revision, model.dtype, repr(backend.engine_options), placement


class Driver(ModelHolder):
    """Runs plans one after another, and keeps a model loaded for as long as they use it."""

    package_versions = staticmethod(package_versions)

    def has_loaded(self, plan: Plan) -> bool:
        return self._holds(weights_of(plan))

    def load(self, plan: Plan) -> Backend | None:
        model = plan.identity.model
        if model is None or plan.function:
            return plan.function
        return self._held(weights_of(plan), model, lambda: load_model(model, plan.backend))

    def run(
        self,
        plan: Plan,
        pending: AbstractContextManager[Pending],
        episodes: Iterable[Episode],
        journal: Journal,
        advanced: Advanced,
        stopping: Event | None = None,
    ) -> None:
        """Where a plan meets a runner, here or on a cluster's worker. Once `stopping` is set, no call is retried."""
        stopping = stopping or Event()
        if plan.code and plan.code.folder:
            use_folder(plan.code.folder)
        if plan.policy:
            return _run_policy(plan.policy, episodes, journal, advanced, stopping)
        model: Model | None = self.load(plan)
        assert model and plan.identity.model
        agent = plan.job.agent
        trader = None if agent else Trader(plan.identity.prompt(plan.sample.bar_minutes))
        width = plan.function.batch_size if plan.function else _batch_size(plan, model, trader)
        concurrent = width > 1 if plan.function else back_end_of(plan.identity.model.name).threaded
        with ExitStack() as stack:
            if plan.function:
                stack.enter_context(closing(plan.function))
            model = wrapped(
                model,
                plan.backend,
                retry_until=stopping if concurrent else None,
                pending=stack.enter_context(pending) if keeps_replies(plan) else None,
                own_code=bool(plan.code),
                spent=self.spent,
            )
            if agent:
                policy = agent.policy(model, plan.identity.model, width)
            else:
                assert trader
                policy = ModelPolicy(trader, model, width, _speaker(plan))
            if concurrent:
                return run_concurrently(episodes, policy, journal, advanced, stopping, own_code=bool(plan.code))
            return run_episodes(episodes, policy, journal, advanced)


def keeps_replies(plan: Plan) -> bool:
    """Whether a decision takes several calls, so that each reply must be kept for a resume."""
    if not (model := plan.identity.model):
        return False
    if agent := plan.job.agent:
        return agent.calls_per_decision(model) > 1
    return Trader(plan.identity.prompt(plan.sample.bar_minutes)).calls_per_decision > 1


def _batch_size(plan: Plan, model: Model, trader: Trader | None) -> int:
    assert plan.identity.model
    if trader and isinstance(model, Sizing) and plan.backend.batch_size is None:
        return model.batch_size(trader.most_tokens(plan.sample.session_minutes), trader.writes)
    return batch_size(plan.identity.model, plan.backend)


def _speaker(plan: Plan) -> Speaker | None:
    if not (plan.channel and plan.channel.header["settings"]["tokens"]):
        return None
    from retail_audit.policies.intraday.latent import LatentChannel

    return LatentChannel.restored(plan.channel.arrays, ChannelSettings(**plan.channel.header["settings"])).speak


def _run_policy(
    loaded: LoadedPolicy, episodes: Iterable[Episode], journal: Journal, advanced: Advanced, stopping: Event
) -> None:
    with loaded.start(stopping) as policy:
        if loaded.concurrent:
            return run_concurrently(episodes, policy, journal, advanced, stopping, own_code=bool(loaded.code))
        # A batch never mixes steps, even on a resume: one stock's later prices say something of another's future.
        for _, level in groupby(episodes, key=lambda episode: len(episode.past)):
            run_episodes(level, policy, journal, advanced)
