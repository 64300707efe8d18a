"""The answer check and wire format of the intraday audit and the backtest. Nothing unclear is taken for a flat."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from retail_audit.core.daily import DailyObservation
from retail_audit.core.errors import InputError
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT, Answer, Decision, Observation
from retail_audit.core.redaction import Secrets
from retail_audit.policies.interface import Interface


class PolicyInterface(Interface[Observation, Answer]):
    """A policy answers with a position. docs/reference/python.md is the contract."""

    noun, episode, steps = "policy", "stock-day", "steps"
    usage = "Give a function of one observation, or a class with decide(obs)."
    header: ClassVar[Mapping[str, str]] = {}
    separators, deepest_state = (",", ":"), 100

    def when(self, obs: Observation) -> str:
        return f"at step {obs.step}"

    def check_value(self, value: Any, obs: Observation, name: str, secrets: Secrets) -> Answer:
        return Answer(checked_decision(value, name, obs, secrets))

    def check_reply(self, reply: Mapping[str, Any], obs: Observation, name: str, secrets: Secrets) -> Answer:
        if "action" not in reply:
            shown = secrets.quote(json.dumps(reply), 80)
            raise InputError(f'{name} replied {shown} {self.when(obs)}, with no "action". Give 1, 0 or null.')
        given = Decision(reply["action"], reply.get("memo"), reply.get("probability"), reply.get("failure") or None)
        return Answer(checked_decision(given, name, obs, secrets, "null"))

    def as_json(self, obs: Observation) -> dict[str, Any]:
        # Spelled out, so that a new field of `Observation` is not released in the protocol by accident.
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

    def acts_alike(self, first: Answer, second: Answer) -> bool:
        return first.decision.action == second.decision.action

    def wrap_state(self, state: Any) -> dict[str, Any] | None:
        return None if state is None else {"agent": state}

    def unwrap_state(self, archived: Any) -> object:
        return (archived or {}).get("agent")


def checked_decision(value: Any, name: str, obs: Observation, secrets: Secrets, nothing: str = "None") -> Decision:
    """Put `value` in plain types, with no key in its text. `nothing` is the policy's own word for None."""
    given = value if isinstance(value, Decision) else Decision(value)
    action, probability = given.action, given.probability

    def refuse(what: str, shown: Any, fix: str) -> InputError:
        return InputError(f"{name} returned the {what} {secrets.quote(repr(shown), 80)} at step {obs.step}. {fix}")

    if action is not None and (fix := _why_not(action, obs, nothing)):
        raise refuse("action", action, fix)
    if probability is not None and not (isinstance(probability, Real) and 0 <= probability <= 1):
        raise refuse("probability", probability, f"Give a number from 0 to 1, or {nothing}.")
    if not isinstance(given.memo, str | None):
        raise refuse("memo", given.memo, f"Give text, or {nothing}.")
    if given.failure is not None and (action is not None or not isinstance(given.failure, str)):
        raise refuse("failure", given.failure, f"A failure is text, and goes with an action of {nothing}.")
    for what, text in (("memo", given.memo), ("failure", given.failure)):
        if text and len(text.encode(errors="replace")) > MOST_REPLY_BYTES:
            raise refuse(what, text[:1000], f"It is over {REPLY_LIMIT}. Make it shorter.")
    return Decision(
        None if action is None else int(action) if action == int(action) else float(action),
        given.memo and secrets.scrub(given.memo),
        None if probability is None else float(probability),
        secrets.scrub(given.failure or "the policy gave no action") if action is None else None,
    )


def _why_not(action: Any, obs: Observation, nothing: str) -> str | None:
    """What to do about an action that the run does not allow."""
    is_number = isinstance(action, Real | np.bool_)
    if is_number and action in (0, 1):
        return None
    if not (is_number and isinstance(obs, DailyObservation) and -1 <= action <= 1):
        return f"Return 1 for long, 0 for flat, or {nothing} for a failed decision."
    needed = []
    if action < 0 and not obs.shorts:
        needed.append("--shorts")
    if action != -1 and not obs.fractions:
        needed.append("--fractions")
    return f"Return 1 or 0, or allow it with {' and '.join(needed)}." if needed else None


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
        "scaled": obs.scaled,
    }
