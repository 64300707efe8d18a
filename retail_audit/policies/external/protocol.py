"""What is said to an outside agent, and how its reply is read. docs/protocol.md is the contract.

A request stands alone: it carries the state that the agent last returned on that stock-day. So stock-days
need no name to be kept apart, and a run resumes in mid-day from the archive, with nothing asked again.
"""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from retail_audit.core.daily import DailyObservation
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.core.redaction import Secrets
from retail_audit.policies.answers import checked_decision

log = logging.getLogger(__name__)

VERSION = 1
_DEEPEST_STATE = 100


class Transport(Protocol):
    """A way to reach an agent. Safe to use from many threads."""

    @property
    def broken(self) -> bool:
        """Whether it can carry no more requests."""

    def ask(self, number: int, request: bytes, when: str) -> Mapping[str, Any]:
        """The reply to the request with this id. `when` places it, for messages."""

    def close(self) -> None: ...


@dataclass
class _Actor:
    state: Any = None


class OutsidePolicy:
    def __init__(
        self, name: str, channel: Transport, arguments: Mapping[str, Any], secrets: Secrets, batch_size: int
    ) -> None:
        self.batch_size = batch_size
        self.channel = channel
        self._name = name
        self._arguments = arguments
        self._secrets = secrets
        self._numbers = count(1)
        self._noted = False

    def begin(self, past: Past) -> _Actor:
        state = (past[-1][1].state or {}).get("agent") if past else None
        if past and state is None and not self._noted:
            self._noted = True
            log.info("%s returned no state, so it resumes in mid-day as an agent that remembers nothing.", self._name)
        return _Actor(state)

    def decide(self, actors: Sequence[_Actor], observations: Sequence[Observation]) -> list[Answer]:
        return [self._answer(actor, obs) for actor, obs in zip(actors, observations, strict=True)]

    def _answer(self, actor: _Actor, obs: Observation) -> Answer:
        number, when = next(self._numbers), f"at step {obs.step}"
        request = {
            "protocol": VERSION,
            "id": number,
            "observation": _as_json(obs),
            "state": actor.state,
            "args": self._arguments,
        }
        reply = self.channel.ask(number, json.dumps(request, separators=(",", ":")).encode(), when)
        if reply.get("protocol", VERSION) != VERSION:
            spoken = self._secrets.quote(json.dumps(reply["protocol"]), 20)
            raise InputError(
                f"{self._name} speaks protocol {spoken}, and this release speaks {VERSION}. Upgrade the older one."
            )
        if reply.get("error"):
            raise RunStopped(f"{self._name} reported an error {when}: {self._secrets.quote(str(reply['error']))}")
        if "action" not in reply:
            shown = self._secrets.quote(json.dumps(reply), 80)
            raise InputError(f'{self._name} replied {shown} {when}, with no "action". Give 1, 0 or null.')
        given = Decision(reply["action"], reply.get("memo"), reply.get("probability"), reply.get("failure") or None)
        decision = checked_decision(given, self._name, obs, self._secrets, "null")
        if "state" in reply:
            if problem := _unfit(reply["state"]) or ("a key" if self._secrets.within(reply["state"]) else None):
                raise InputError(
                    f"{self._name} returned a state with {problem} {when}. It is archived: leave that out."
                )
            actor.state = reply["state"]
        return Answer(decision, state=None if actor.state is None else {"agent": actor.state})


def read_object(data: bytes) -> dict[str, Any] | None:
    """The JSON object in `data`, or None if it is anything else."""
    try:
        found = json.loads(data.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _as_json(obs: Observation) -> dict[str, Any]:
    """Spelled out, so that a new field of `Observation` is not released in the protocol by accident."""
    return {
        "prices": obs.prices.tolist(),
        "step": obs.step,
        "steps": obs.steps,
        "horizon": obs.horizon,
        "position": obs.position,
        "seed": obs.seed,
        "memory": obs.memory,
        "entry_price": obs.entry_price,
        "trades": None if obs.trades is None else [trade._asdict() for trade in obs.trades],
        "account": None if obs.account is None else obs.account._asdict(),
        **(_daily_fields(obs) if isinstance(obs, DailyObservation) else {}),
    }


def _daily_fields(obs: DailyObservation) -> dict[str, Any]:
    return {
        "opens": obs.opens.tolist(),
        "highs": obs.highs.tolist(),
        "lows": obs.lows.tolist(),
        "volumes": [None if math.isnan(volume) else volume for volume in obs.volumes.tolist()],
        "dates": None if obs.dates is None else obs.dates.astype(str).tolist(),
        "symbol": obs.symbol,
        "documents": [
            {name: getattr(document, name) for name in ("kind", "text", "published", "market_wide", "step")}
            for document in obs.documents
        ],
        "shorts": obs.shorts,
        "fractions": obs.fractions,
    }


def _unfit(state: Any) -> str | None:
    """What keeps a state out of the archive, if anything."""
    level = [state]
    for _ in range(_DEEPEST_STATE + 1):
        if any(isinstance(value, float) and not math.isfinite(value) for value in level):
            return "NaN or an infinity"
        groups = [
            value.values() if isinstance(value, dict) else value for value in level if type(value) in (dict, list)
        ]
        if not groups:
            return None
        level = [value for group in groups for value in group]
    return f"over {_DEEPEST_STATE} levels of nesting"
