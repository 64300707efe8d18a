"""What a study says to a user's policy and takes for an answer. The adapters for code, commands and URLs share it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from retail_audit.core.market import Turn
from retail_audit.core.policy import Answer
from retail_audit.core.redaction import Secrets

Obs = TypeVar("Obs")
Record = TypeVar("Record", Answer, Turn)


class Interface(ABC, Generic[Obs, Record]):
    """One study's answer check and wire format.

    Attributes:
        noun: What messages call a policy, as `episode` and `steps` are what they call those.
        usage: Tells the user what to give, when their code has the wrong shape.
        header: What each request to an outside agent has after its protocol version.
        separators: Those of the request's JSON.
        deepest_state: The most levels of nesting in the state that an outside agent returns.
    """

    noun: ClassVar[str]
    episode: ClassVar[str]
    steps: ClassVar[str]
    usage: ClassVar[str]
    header: ClassVar[Mapping[str, str]]
    separators: ClassVar[tuple[str, str]]
    deepest_state: ClassVar[int]

    @abstractmethod
    def when(self, obs: Obs) -> str:
        """Place a decision for a message, as in "at step 3"."""

    @abstractmethod
    def check_value(self, value: Any, obs: Obs, name: str, secrets: Secrets) -> Record:
        """Put what the Python code called `name` returned into plain types, or raise `InputError`."""

    @abstractmethod
    def check_reply(self, reply: Mapping[str, Any], obs: Obs, name: str, secrets: Secrets) -> Record:
        """Put the decision in an outside agent's reply into plain types, or raise `InputError`."""

    @abstractmethod
    def as_json(self, obs: Obs) -> dict[str, Any]:
        """The observation as an outside agent is sent it."""

    @abstractmethod
    def acts_alike(self, first: Record, second: Record) -> bool:
        """Whether two answers make the same trades."""

    def own_copy(self, obs: Obs) -> Obs:
        """The observation as Python code is handed it, sharing nothing changeable with the run."""
        return obs

    def wrap_state(self, state: Any) -> object:
        """An outside agent's state, as it is archived."""
        return state

    def unwrap_state(self, archived: Any) -> object:
        """The inverse of `wrap_state`."""
        return archived
