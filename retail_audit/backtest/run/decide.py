"""Takes one policy through its episodes, here or on a cluster's worker."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import groupby, islice
from threading import Event
from typing import Any

from retail_audit.artifacts.journal import Journal
from retail_audit.backtest.engine.episode import SetAside, Tape
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.mind import Mind
from retail_audit.backtest.run.plan import list_skipped
from retail_audit.backtest.run.policies import Contender
from retail_audit.backtest.run.schedule import left_out
from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.model import TOO_LONG, Backend, Model
from retail_audit.core.policy import Answer, Observation, Past, Policy
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import count
from retail_audit.core.user_code import Unanswered, describe_error
from retail_audit.models.registry import back_end_of, batch_size, load_model, package_versions, pin_model
from retail_audit.policies.daily.base import ModelStrategy, WindowStrategy
from retail_audit.policies.external.protocol import OutsidePolicy
from retail_audit.policies.plugins.adapter import BatchPolicy
from retail_audit.policies.plugins.importer import use_folder
from retail_audit.policies.registry import LoadedPolicy
from retail_audit.policies.replies import CUT_OFF
from retail_audit.runner.batches import Advanced, run_episodes
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.model_session import ModelHolder, wrapped
from retail_audit.runner.reply_cache import Pending
from retail_audit.runner.threads import run_concurrently

_ENOUGH_TO_JUDGE = 20
_NEARLY_ALL = 0.9


class Driver(ModelHolder):
    """Keeps a model loaded for as long as runs use it."""

    package_versions = staticmethod(package_versions)

    def pin(self, model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None) -> ModelSettings:
        return pin_model(model, backend, archived)

    def has_loaded(self, mind: Mind) -> bool:
        return self._holds((mind.settings, mind.backend))

    def load(self, mind: Mind) -> Backend:
        if mind.function:
            return mind.function
        return self._held((mind.settings, mind.backend), mind.settings, lambda: load_model(mind.settings, mind.backend))

    def run(
        self,
        contender: Contender,
        mind: Mind | None,
        pending: AbstractContextManager[Pending],
        episodes: Iterable[Any],
        journal: Journal,
        advanced: Advanced,
        stopping: Event | None = None,
    ) -> None:
        """`episodes` are tapes, stepped ones if the contender is. Once `stopping` is set, no call is retried."""
        stopping, strategy = stopping or Event(), contender.strategy
        if contender.loaded:
            return _run_loaded(contender.loaded, episodes, journal, advanced, stopping)
        if isinstance(strategy, WindowStrategy):
            return _run_windows(strategy, episodes, journal, advanced)
        assert mind and isinstance(strategy, ModelStrategy)
        model: Model = self.load(mind)
        width = mind.function.batch_size if mind.function else batch_size(mind.settings, mind.backend)
        concurrent = width > 1 if mind.function else back_end_of(mind.settings.name).threaded
        with ExitStack() as stack:
            if mind.function:
                stack.enter_context(closing(mind.function))
            if mind.code and mind.code.folder:
                use_folder(mind.code.folder)
            model = wrapped(
                model,
                mind.backend,
                retry_until=stopping if concurrent else None,
                pending=stack.enter_context(pending) if strategy.keeps_replies(mind.settings) else None,
                own_code=bool(mind.code),
                spent=self.spent,
            )
            policy = strategy.policy(model, mind.settings, width)
            if concurrent:
                return run_concurrently(episodes, policy, journal, advanced, stopping, own_code=bool(mind.code))
            return run_episodes(episodes, policy, journal, advanced)


def _run_windows(strategy: WindowStrategy, tapes: Iterable[Tape], journal: Journal, advanced: Advanced) -> None:
    with Interrupts() as interrupts:
        for tape in tapes:
            try:
                record = tape.record(strategy.orders(tape.stage))
            except AuditError as error:
                record = tape.breakdown(error)
            except Exception as error:  # A library can refuse one stock's history in any way.
                record = tape.breakdown(RunStopped(f"It raised {describe_error(error, None)}."))
            interrupts.release()
            interrupts.hold()
            journal.append([record])
            advanced(())
            interrupts.release()


def _run_loaded(
    loaded: LoadedPolicy, episodes: Iterable[Any], journal: Journal, advanced: Advanced, stopping: Event
) -> None:
    if loaded.code and loaded.code.folder:
        use_folder(loaded.code.folder)
    with loaded.start(stopping) as started:
        policy = _Isolated(started)
        if loaded.concurrent:
            return run_concurrently(episodes, policy, journal, advanced, stopping, own_code=bool(loaded.code))
        # One stock's later prices say something of another's future. So a batch holds one date, and what
        # serves several stocks at once starts afresh before it goes back in time.
        for _, window in groupby(episodes, key=lambda tape: tape.window):
            while cohort := list(islice(window, policy.batch_size)):
                if isinstance(started, BatchPolicy):
                    started.forget()
                run_episodes(cohort, policy, journal, advanced, clock=lambda tape: tape.today)


class _Isolated:
    """Sets aside the episode that a policy breaks down on. An outage is no episode's fault, and stops the run."""

    def __init__(self, policy: Policy) -> None:
        self.batch_size = policy.batch_size
        self._policy = policy

    def begin(self, past: Past) -> Any:
        return self._policy.begin(past)

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        try:
            return self._policy.decide(actors, observations)
        except AuditError as error:
            is_cut_off = isinstance(self._policy, OutsidePolicy) and self._policy.channel.broken
            if isinstance(error, Unanswered) or is_cut_off:
                raise
            if len(actors) == 1:
                return [SetAside.after(error)]
        return [self.decide([actor], [obs])[0] for actor, obs in zip(actors, observations, strict=True)]


class Unfinished(RunStopped):
    """Some episodes or policies were set aside, and all the others are done."""


class BadAnswers(InputError):
    """The same, where each was set aside for an answer that the run does not allow."""


class MostlyFailing(Unfinished):
    """A model's replies cannot be read, and going on would waste time and money."""


def stop_if_failing(ledger: EpisodeLogs, label: str) -> None:
    failures, done = ledger.failures[label], ledger.decided[label]
    if done < _ENOUGH_TO_JUDGE or failures.total() < _NEARLY_ALL * done:
        return
    reason = failures.most_common(1)[0][0]
    fix = "another model" if ": " in reason else "another --reply or model"  # An agent's failure names its call.
    if reason.endswith(TOO_LONG):
        fix = "a model with a longer context"
    elif reason.endswith(CUT_OFF):
        fix = "a higher --max-tokens"
    raise MostlyFailing(
        f'{failures.total():,} of the first {done:,} decisions of {label} failed, mostly with "{reason}". Read them '
        f"with retail-audit show, then start a new run with {fix}. To go on regardless, pass --allow-failures."
    )


def check_breakdowns(ledger: EpisodeLogs, abandoned: Sequence[MostlyFailing]) -> None:
    broken = [(one, one.breakdown) for one in ledger.logs.values() if one.breakdown]
    if not broken:
        raise MostlyFailing("\n".join(map(str, abandoned)))
    listed = list_skipped(
        [
            left_out(one.entry.label, one.selection.symbol, one.selection.start, one.selection.end, record["error"])
            for one, record in broken
        ]
    )
    finished = sum(one.finished for one in ledger.logs.values())
    rest = f" The {finished:,} that finished can be scored." * bool(finished)
    kind = BadAnswers if all(record["bad_input"] for _, record in broken) else Unfinished
    raise kind("\n".join([f"{count(len(broken), 'episode')} broke down.{rest}", listed, *map(str, abandoned)]))
