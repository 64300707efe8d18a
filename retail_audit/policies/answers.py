"""Checks what a user's policy returned. Nothing unclear is guessed at, or taken for a flat."""

from numbers import Real
from typing import Any

import numpy as np

from retail_audit.core.daily import DailyObservation
from retail_audit.core.errors import InputError
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT, Decision, Observation
from retail_audit.core.redaction import Secrets


def checked_decision(value: Any, name: str, obs: Observation, secrets: Secrets, nothing: str = "None") -> Decision:
    """`value` in plain types, with no key in its text. `nothing` is the word for None in the policy's language."""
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
    needed = ["--shorts"] * bool(action < 0 and not obs.shorts)
    needed += ["--fractions"] * bool(action != -1 and not obs.fractions)
    return f"Return 1 or 0, or allow it with {' and '.join(needed)}." if needed else None
