"""What is said to an outside agent, and how its reply is read. docs/reference/protocol.md is the contract.

A request stands alone: it carries the state that the agent last returned in that episode. So episodes
need no name to be kept apart, and a run resumes in the middle of one with nothing asked again.
"""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Generic, Protocol

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.json_nesting import levels
from retail_audit.core.redaction import Secrets
from retail_audit.policies.interface import Interface, Obs, Record
from retail_audit.policies.own_calls import OwnCalls

log = logging.getLogger(__name__)

VERSION = 1


class Transport(Protocol):
    """A way to reach an agent. Safe to use from many threads."""

    @property
    def broken(self) -> bool:
        """Whether it can carry no more requests."""

    def ask(self, number: int, request: bytes, when: str) -> Mapping[str, Any]:
        """The reply to the request with this id. `when` places it, for messages."""

    def close(self) -> None: ...


@dataclass
class _AgentState:
    """What the agent last returned as its state in one episode."""

    value: Any = None


@dataclass
class OutsidePolicy(Generic[Obs, Record]):
    """A command or a URL, in the batch form that a run drives."""

    interface: Interface[Obs, Record]
    name: str
    channel: Transport
    arguments: Mapping[str, Any] = field(repr=False)
    secrets: Secrets
    batch_size: int
    own_calls: OwnCalls = field(default_factory=OwnCalls)
    _numbers: Iterator[int] = field(default_factory=lambda: count(1))
    _noted: bool = False

    def begin(self, past: Sequence[tuple[Obs, Record]]) -> _AgentState:
        state = self.interface.unwrap_state(past[-1][1].state) if past else None
        if past and state is None and not self._noted:
            self._noted = True
            log.info("%s returned no state, so it resumes as an agent that remembers nothing.", self.name)
        return _AgentState(state)

    def decide(self, actors: Sequence[_AgentState], observations: Sequence[Obs]) -> list[Record]:
        pairs = zip(actors, observations, strict=True)
        return self.own_calls.answers(self.name, len(actors), lambda: [self._answer(*pair) for pair in pairs])

    def _answer(self, state: _AgentState, obs: Obs) -> Record:
        interface, name, secrets = self.interface, self.name, self.secrets
        number, when = next(self._numbers), interface.when(obs)
        request = {
            "protocol": VERSION,
            **interface.header,
            "id": number,
            "observation": interface.as_json(obs),
            "state": state.value,
            "args": self.arguments,
        }
        reply = self.channel.ask(number, json.dumps(request, separators=interface.separators).encode(), when)
        if reply.get("protocol", VERSION) != VERSION:
            spoken = secrets.quote(json.dumps(reply["protocol"]), 20)
            raise InputError(
                f"{name} speaks protocol {spoken}, and this release speaks {VERSION}. Upgrade the older one."
            )
        if reply.get("error"):
            raise RunStopped(f"{name} reported an error {when}: {secrets.quote(str(reply['error']))}")
        record = interface.check_reply(reply, obs, name, secrets)
        if "state" in reply:
            if problem := _why_not_archivable(reply["state"], interface.deepest_state, secrets):
                raise InputError(f"{name} returned a state with {problem} {when}. It is archived: leave that out.")
            state.value = reply["state"]
        archived: Any = interface.wrap_state(state.value)
        return record if archived is None else replace(record, state=archived)


def read_object(data: bytes) -> dict[str, Any] | None:
    """The JSON object in `data`, or None if it is anything else."""
    try:
        found = json.loads(data.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _why_not_archivable(state: Any, deepest: int, secrets: Secrets) -> str | None:
    for depth, level in enumerate(levels(state)):
        if depth > deepest:
            return f"over {deepest} levels of nesting"
        if any(isinstance(value, float) and not math.isfinite(value) for value in level):
            return "NaN or an infinity"
    return "a key" if secrets.within(state) else None
