"""The plain daily trader's prompt. Its wording is in templates/, and a released template never changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retail_audit.core.daily import DailyObservation
from retail_audit.core.errors import InputError
from retail_audit.core.model import Message
from retail_audit.core.policy import Observation
from retail_audit.renderers.intraday_prompt import Prompt
from retail_audit.renderers.template import render, variables_in

_MOVE_DAYS = (20, 5, 1)
_RECENT_DAYS = 5


@dataclass(frozen=True, kw_only=True)
class DailyPrompt(Prompt):
    """Shows `days` closes, and the opening `characters` of the week's latest `documents`.

    Version 2 asks for a forecast and a signed position, and lists any `principles`.
    """

    reasons: bool
    days: int
    documents: int
    characters: int
    position: bool
    principles: Sequence[str] = ()

    def for_decision(self, obs: Observation, note: str | None) -> tuple[Message, ...]:
        assert isinstance(obs, DailyObservation)
        text = render(self.own_template, ("daily", self.version), self._shown(obs), f"at step {obs.step}")
        return (Message("user", text),)

    def check(self, name: str) -> None:
        """Refuse a user's template that cannot be rendered, or that would give both daily traders one prompt."""
        one = np.ones(1)
        example = DailyObservation(prices=one, opens=one, highs=one, lows=one, volumes=one, step=1, steps=1, horizon=1)
        used = variables_in(self.own_template or "", name, self._shown(example))
        if "principles" not in used and self.principles:
            raise InputError(f"{name} never uses {{{{ principles }}}}, so that argument would have no effect. Add it.")
        if "reasons" not in used and self.reasons:
            raise InputError(f"{name} never uses {{{{ reasons }}}}, so llm-cot would be the same as llm. Add it.")

    def _shown(self, obs: DailyObservation) -> dict[str, Any]:
        """What a template may use. docs/guides/prompts.md lists these, so they are public."""
        closes = obs.prices[-self.days :]
        if obs.scaled:
            closes = 100 * closes / closes[0]
        latest = obs.documents[-self.documents :] if self.documents else ()
        return {
            "reply": self.model.reply,
            "reasons": self.reasons,
            "symbol": obs.symbol,
            "date": None if obs.dates is None else str(obs.dates[-1]),
            "scaled": obs.scaled,
            "closes": ", ".join(f"{close:.{2 if closes.min() >= 5 else 4}f}" for close in closes),
            "documents": [
                replace(document, kind=" ".join(document.kind.split()), text=self._opening(document.text))
                for document in latest
                if document.step > obs.step - _RECENT_DAYS
            ],
            "moves": [
                (days, round(float(obs.prices[-1] / obs.prices[-1 - days] - 1) * 100, 2))
                for days in _MOVE_DAYS
                if days < len(obs.prices)
            ],
            "position": obs.position if self.position else None,
            "shorts": obs.shorts,
            "fractions": obs.fractions,
            "principles": self.principles,
        }

    def _opening(self, text: str) -> str:
        """The start of a document, on one line so that it cannot pass for another part of the prompt."""
        text = " ".join(text.split())
        return text if len(text) <= self.characters else f"{text[: self.characters]} [...]"
