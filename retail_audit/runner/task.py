"""What a study hands to a driver: who decides, and how its episodes are stepped. Both can be sent to a worker."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, Protocol, Self

from retail_audit.artifacts.journal import Journal
from retail_audit.core.model import Model
from retail_audit.core.settings.fields import StudyName
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.registry import FUNCTION, back_end_of
from retail_audit.policies.plugins.importer import Code, given_code
from retail_audit.policies.registry import LoadedPolicy, PolicyChoice, load_policy
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.model_session import PASSED_FUNCTION, ChosenModel


class Prompter(Protocol):
    """Something that makes a policy out of a model, such as a plain trader or a published agent. It must pickle."""

    def policy(self, model: Model, settings: ModelSettings, batch_size: int, /) -> Any: ...


@dataclass(frozen=True)
class PolicyDecider:
    """A built-in rule, the user's code, or an outside agent. `loaded` is None only on the way to a worker."""

    choice: PolicyChoice = field(repr=False)
    study: StudyName
    loaded: LoadedPolicy | None

    @classmethod
    def load(cls, choice: PolicyChoice, study: StudyName, also: Sequence[str] = ()) -> Self:
        return cls(choice, study, load_policy(choice, study, also))

    @property
    def subject(self) -> LoadedPolicy:
        """Who decides, with its name and code."""
        assert self.loaded
        return self.loaded

    @property
    def waits(self) -> bool:
        """Whether a decision under way may be waiting on a service."""
        return self.subject.concurrent

    @property
    def was_passed(self) -> bool:
        """Whether the user passed the code itself, and not a name that finds it."""
        return not isinstance(self.choice.spec, str)

    def unloaded(self) -> Self:
        return replace(self, choice=replace(self.choice, spec=None) if self.was_passed else self.choice, loaded=None)

    def reloaded(self, source: Any, home: Path | None) -> Self:
        """Load it on this machine. `source` is its code or a name for that, if its own name will not find it."""
        choice = replace(self.choice, spec=self.choice.spec if source is None else source, home=home)
        return self.load(choice, self.study)


@dataclass(frozen=True)
class ModelDecider:
    """A model, and what prompts it. It answers the same questions about itself as a `PolicyDecider`.

    Attributes:
        keeps_replies: A decision takes several calls, so each reply is kept as it comes, for a resume.
        conversation: An episode's most tokens, and whether replies are written out, for sizing batches.
    """

    model: ChosenModel
    prompter: Prompter
    keeps_replies: bool = False
    conversation: tuple[int, bool] | None = None

    @property
    def subject(self) -> ChosenModel:
        return self.model

    @property
    def choice(self) -> ChosenModel:
        return self.model

    @property
    def waits(self) -> bool:
        return back_end_of(self.model.name).threaded

    @property
    def was_passed(self) -> bool:
        return self.model.given.name == PASSED_FUNCTION

    def unloaded(self) -> Self:
        return replace(self, model=replace(self.model, code=None, function=None))

    def reloaded(self, source: Any, home: Path | None) -> Self:
        model = self.model
        given = replace(model.given, name=f"{FUNCTION}:{source}") if isinstance(source, str) else model.given
        code = given_code(source) if callable(source) else None
        found = ChosenModel.of(given, model.backend, code, args=model.args, home=home)
        return replace(self, model=replace(found, settings=model.settings))


Decider = PolicyDecider | ModelDecider


def models_of(deciders: Sequence[Decider]) -> list[ChosenModel]:
    return [decider.model for decider in deciders if isinstance(decider, ModelDecider)]


def gated(deciders: Sequence[Decider]) -> list[PolicyDecider]:
    """Those whose own calls go through the gateway."""
    return [one for one in deciders if isinstance(one, PolicyDecider) and "gateway" in one.subject.uses]


@dataclass(frozen=True)
class Started:
    """A decider that is ready to answer, in its study's batch form.

    Attributes:
        width: How many episodes, or traders, it is asked for at once.
        concurrent: Each is asked for by a thread of its own. Otherwise they go in one batch.
        code: The user's own code, if that is what answers.
    """

    policy: Any
    width: int
    concurrent: bool
    code: Code | None


@dataclass(frozen=True)
class Stepping:
    """What the stepping of episodes has to work with. Once `stopping` is set, no call starts or is retried."""

    deciders: Sequence[Started]
    journal: Journal
    interrupts: Interrupts
    stopping: Event

    def archive(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Append finished decisions' records, while a signal waits. A generator of them runs under that guard too."""
        self.interrupts.release()  # Code that swallowed a signal has answered for the signal, not for itself.
        self.interrupts.hold()
        self.journal.append(list(records))
        self.interrupts.release()


@dataclass(frozen=True)
class Task:
    """Some deciders, and the function that takes them through episodes.

    Attributes:
        step: Finishes each of the episodes that it is given. It must pickle.
        episode_key: The field of a record that holds its episode's number.
    """

    deciders: Sequence[Decider]
    step: Callable[[Any, Stepping], None]
    episode_key: str = "episode"


class PortableEpisode(Protocol):
    """An episode that pickles with all that it needs. A record of it with an "error" is its last for now."""

    @property
    def number(self) -> int: ...

    @property
    def past(self) -> Sequence[Any]:
        """The steps that were finished before a resume."""

    @property
    def steps_left(self) -> int:
        """The number of records still to come."""

    def restore(self, record: Mapping[str, Any]) -> None:
        """Pass over an archived step."""


class Backlog(Protocol):
    """A run's unfinished episodes. Each may be made only when it is asked for."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[PortableEpisode]: ...
