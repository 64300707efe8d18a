"""Takes each of a backtest's policies through its episodes, and sets aside those that it breaks down on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from typing import Any

from retail_audit.backtest.engine.episode import DailyEpisode, SetAside, SteppedEpisode
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.plan import BacktestJob, list_skipped
from retail_audit.backtest.run.schedule import left_out
from retail_audit.core.errors import AuditError, InputError, RunStopped, require_extra
from retail_audit.core.model import TOO_LONG
from retail_audit.core.policy import Answer, Observation, Past, Policy
from retail_audit.core.text import count
from retail_audit.core.user_code import Unanswered, describe_error
from retail_audit.policies.daily.base import WindowStrategy
from retail_audit.policies.external.protocol import OutsidePolicy
from retail_audit.policies.plugins.adapter import BatchPolicy
from retail_audit.policies.replies import CUT_OFF
from retail_audit.runner.episodes import step_episodes, step_in_batches, step_in_threads
from retail_audit.runner.lifecycle import MostlyFailing, RunTask, stop_if_failing
from retail_audit.runner.task import ModelDecider, Stepping, Task


class BrokeDown(RunStopped):
    """Some episodes were set aside, and all the others are done."""


class BadAnswers(InputError):
    """Some episodes were set aside for answers that the run does not allow, and all the others are done."""


def decide_all(job: BacktestJob, logs: EpisodeLogs, run: RunTask) -> None:
    """Finish each policy in turn. One that keeps failing, or breaks down on a stock, holds up no other."""
    abandoned = []
    for contender in job.contenders:
        label, decider, watch = contender.entry.label, job.decider(contender), None
        if not (backlog := _Backlog(logs, label)):
            continue
        if decider is None:
            assert isinstance(contender.strategy, WindowStrategy)
            task = Task((), partial(_step_windows, contender.entry.name, contender.strategy))
        elif isinstance(decider, ModelDecider):
            task = Task([decider], step_episodes)
            if not job.backend.allow_failures:
                watch = partial(_stop_if_failing, logs, label)
        else:
            task = Task([decider], _step_policy)
        try:
            run(task, backlog, watch)
        except MostlyFailing as error:
            abandoned.append(str(error))
    if logs.done < logs.total:
        raise _why_unfinished(logs, abandoned)


@dataclass(frozen=True)
class _Backlog:
    """One policy's unfinished episodes, in order of window. Each is made when it is asked for."""

    logs: EpisodeLogs
    label: str

    def __len__(self) -> int:
        return len(self._numbers())

    def __iter__(self) -> Iterator[DailyEpisode]:
        run = self.logs.run
        for number in self._numbers():
            one = self.logs.logs[number]
            kind = SteppedEpisode if one.entry.stepped else DailyEpisode
            episode = kind(run.sample, one.selection, run.identity, self.label, number)
            for record in one.records:
                episode.restore(record)
            yield episode

    def _numbers(self) -> list[int]:
        return [n for n, one in self.logs.logs.items() if one.entry.label == self.label and not one.finished]


def _step_windows(name: str, strategy: WindowStrategy, episodes: Iterable[DailyEpisode], stepping: Stepping) -> None:
    require_extra(f"--policy {name}", strategy.extra, *strategy.packages)  # A worker may lack it.
    for episode in episodes:
        try:
            record = episode.record(strategy.decide(episode.stage))
        except AuditError as error:
            record = episode.breakdown(error)
        except Exception as error:  # A library can refuse one stock's history in any way.
            record = episode.breakdown(RunStopped(f"It raised {describe_error(error, None)}."))
        stepping.archive([record])


def _step_policy(episodes: Iterable[SteppedEpisode], stepping: Stepping) -> None:
    [decider] = stepping.deciders
    policy = Isolated(decider.policy)
    if decider.concurrent:
        step_in_threads(episodes, replace(decider, policy=policy), stepping)
        return
    # One stock's later prices say something of another's future. So a batch holds one date, and what
    # serves several stocks at once starts afresh before it goes back in time.
    for _, window in groupby(episodes, key=lambda episode: episode.window):
        while cohort := list(islice(window, policy.batch_size)):
            if isinstance(decider.policy, BatchPolicy):
                decider.policy.forget()
            step_in_batches(cohort, policy, stepping, clock=lambda episode: episode.today)


class Isolated:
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


def _stop_if_failing(logs: EpisodeLogs, label: str) -> None:
    stop_if_failing(logs.failures[label], logs.decided[label], fix_for, label)


def fix_for(failure: str) -> str:
    if failure.endswith(TOO_LONG):
        return "a model with a longer context"
    if failure.endswith(CUT_OFF):
        return "a higher --max-tokens"
    return "another model" if ": " in failure else "another --reply or model"  # An agent's failure names its call.


def _why_unfinished(logs: EpisodeLogs, abandoned: Sequence[str]) -> AuditError:
    broken = [(one, one.breakdown) for one in logs.logs.values() if one.breakdown]
    if not broken:
        return MostlyFailing("\n".join(abandoned))
    listed = list_skipped(
        [
            left_out(one.entry.label, one.selection.symbol, one.selection.start, one.selection.end, record["error"])
            for one, record in broken
        ]
    )
    finished = sum(one.finished for one in logs.logs.values())
    rest = f" The {finished:,} that finished can be scored." if finished else ""
    kind = BadAnswers if all(record["bad_input"] for _, record in broken) else BrokeDown
    return kind("\n".join([f"{count(len(broken), 'episode')} broke down.{rest}", listed, *abandoned]))
