"""A user's own market trader: a function, a class, a command or a URL. docs/market.md is the contract."""

import copy
import inspect
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Any

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.market import TEXTS, MarketDecision, MarketObservation, MarketPast, Order, Outcome, Turn
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT
from retail_audit.core.redaction import Secrets
from retail_audit.core.user_code import Caller, check_call, is_async, unbound
from retail_audit.policies.external.protocol import Transport
from retail_audit.policies.market.answers import plain_forecasts, plain_orders
from retail_audit.policies.plugins.state import StateKeeper

log = logging.getLogger(__name__)

PROTOCOL = 1
_NO_ANSWER = "the trader gave no answer"
_INTERFACE = "Give a function of one MarketObservation, or a class with decide(obs)."


@dataclass
class _Actor:
    past: MarketPast
    state: Any = None
    decide: Callable[[MarketObservation], Any] | None = None
    keeper: StateKeeper | None = None


class PluginTraders:
    """Each trader of each market has an instance of its own, which lasts from practice to the end."""

    def __init__(self, target: Any, arguments: Mapping[str, Any], caller: Caller) -> None:
        self._target, self._arguments, self._caller = target, arguments, caller
        self._warned: set[str] = set()
        inner = unbound(target)
        self._is_class, self._has_instances = inspect.isclass(inner), callable(getattr(inner, "decide", None))
        if not self._has_instances and (self._is_class or not callable(inner)):
            raise InputError(f"{caller.name} is not a trader. {_INTERFACE}")
        decide = inner.decide if self._has_instances else target
        self._is_async = is_async(decide)
        check_call(caller.name, target if self._is_class else decide, int(not self._is_class), arguments, _INTERFACE)

    def begin(self, past: MarketPast) -> _Actor:
        return _Actor(tuple(past))

    def decide(self, actors: Sequence[_Actor], observations: Sequence[MarketObservation]) -> list[Turn]:
        for actor in (actor for actor in actors if actor.decide is None):
            if not self._caller.call(partial(self._build, actor), "at the start of a market", on_loop=self._is_async):
                self._warn_once("is shown its finished rounds again, to rebuild its state. The archived orders stand.")
                if sum(self._turn(actor, obs).decision.orders != then.decision.orders for obs, then in actor.past):
                    self._warn_once("answered some of them differently, so its state may differ. Draw from obs.seed.")
        return [self._turn(actor, obs) for actor, obs in zip(actors, observations, strict=True)]

    def _build(self, actor: _Actor) -> bool:
        """Whether the trader is as it was after its last turn."""
        arguments = copy.deepcopy(self._arguments)
        if not self._has_instances:
            actor.decide = partial(self._target, **arguments)
            return True
        instance = self._target(**arguments) if self._is_class else copy.deepcopy(self._target)
        actor.keeper = StateKeeper(instance)
        actor.decide = instance.decide if self._is_class else partial(instance.decide, **arguments)
        return not actor.past or actor.keeper.restore(actor.past[-1][1].state)

    def _turn(self, actor: _Actor, obs: MarketObservation) -> Turn:
        assert actor.decide
        caller, when = self._caller, _when(obs)
        # Its own copy of the mappings, so that it cannot rewrite the forecasts that it will be scored on.
        history = tuple(replace(past, forecasts=dict(past.forecasts)) for past in obs.history)
        value = caller.call(partial(actor.decide, replace(obs, history=history)), when)
        with caller.guarded(when):
            state = actor.keeper.capture() if actor.keeper else None
            decision = _checked(value, obs, caller.name, caller.secrets, int)
        if actor.keeper and (state is None or caller.secrets.within(state)):
            self._warn_once(
                "has attributes that cannot be archived, so a resume would ask it again for the finished rounds of "
                "the market under way. Define get_state and set_state, and leave keys out, to avoid that."
            )
            return Turn(decision)
        return Turn(decision, state=state)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s %s", self._caller.name, message)


class OutsideTraders:
    """Each request stands alone: it carries the state that the agent last returned for that trader."""

    def __init__(self, name: str, channel: Transport, arguments: Mapping[str, Any], secrets: Secrets) -> None:
        self._name, self._channel, self._arguments, self._secrets = name, channel, arguments, secrets
        self._numbers = count(1)

    def begin(self, past: MarketPast) -> _Actor:
        return _Actor((), past[-1][1].state if past else None)

    def decide(self, actors: Sequence[_Actor], observations: Sequence[MarketObservation]) -> list[Turn]:
        return [self._turn(actor, obs) for actor, obs in zip(actors, observations, strict=True)]

    def _turn(self, actor: _Actor, obs: MarketObservation) -> Turn:
        name, secrets, number, when = self._name, self._secrets, next(self._numbers), _when(obs)
        request = {"protocol": PROTOCOL, "study": "market", "id": number, "observation": _as_json(obs)}
        request |= {"state": actor.state, "args": self._arguments}
        reply = self._channel.ask(number, json.dumps(request).encode(), when)
        if reply.get("error"):
            raise RunStopped(f"{name} reported an error {when}: {secrets.quote(str(reply['error']))}")
        if reply.get("protocol", PROTOCOL) != PROTOCOL or not isinstance(reply.get("action", 0), list | None):
            raise InputError(
                f"{name} replied {secrets.quote(json.dumps(reply), 80)} {when}. A market trader speaks protocol "
                f'{PROTOCOL}, and its "action" is a list of orders, or null.'
            )
        texts = {text: reply.get(text) for text in TEXTS}
        texts["failure"] = texts["failure"] or (_NO_ANSWER if reply["action"] is None else None)
        given = MarketDecision(reply["action"] or (), reply.get("forecasts") or {}, **texts)
        decision = _checked(given, obs, name, secrets, str)
        state = reply.get("state", actor.state)
        if not _is_archivable(state) or secrets.within(state):
            raise InputError(f"{name} returned a state {when} with a key, NaN or deep nesting. Leave that out.")
        actor.state = state
        return Turn(decision, state=state)


def _checked(value: Any, obs: MarketObservation, name: str, secrets: Secrets, key: type) -> MarketDecision:
    """A bad order is for the market to reject. A value of the wrong kind is a fault in the code."""

    def refuse(what: str, shown: Any, fix: str) -> InputError:
        return InputError(f"{name} returned {what} {secrets.quote(repr(shown), 80)} {_when(obs)}. {fix}")

    if value is None:
        return MarketDecision(failure=_NO_ANSWER)
    given = value if isinstance(value, MarketDecision) else MarketDecision(value)
    orders: Any = [given.orders] if isinstance(given.orders, Order) else given.orders
    if not isinstance(orders, list | tuple):
        raise refuse("the value", orders, "Return a list of orders, a MarketDecision, or None for a failure.")
    if not isinstance(given.forecasts, Mapping):
        raise refuse("the forecasts", given.forecasts, "Give prices by rounds ahead, as in {0: 14, 2: 15}.")
    texts = {text: getattr(given, text) for text in TEXTS}
    for what, text in texts.items():
        if not isinstance(text, str | None) or len(text or "") > MOST_REPLY_BYTES:
            raise refuse(f"the {what}", text, f"Give text, within {REPLY_LIMIT}.")
    if given.failure and orders:
        raise refuse("the failure", given.failure, "A failure goes with no orders.")
    return MarketDecision(
        plain_orders(orders, secrets.scrub),
        plain_forecasts(given.forecasts, obs.forecast_caps, key),
        **{what: text and secrets.scrub(text) for what, text in texts.items()},
    )


def _when(obs: MarketObservation) -> str:
    return f"in {obs.stage} round {obs.round}"


def _is_archivable(state: Any) -> bool:
    try:
        json.dumps(copy.deepcopy(state), allow_nan=False)  # Copying runs out of stack long before reading would.
    except (ValueError, RecursionError):
        return False
    return True


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Outcome):
        return value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    return float(value) if isinstance(value, Fraction) else value
