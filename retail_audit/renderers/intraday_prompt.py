"""The intraday prompt. Its wording is in templates/, and a released template never changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.model import Message
from retail_audit.core.policy import Observation
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.renderers.template import built_in_template, render, variables_in

PROMPT_VERSION = 1


@dataclass(frozen=True)
class Prompt:
    """Turns an observation into messages.

    The growing price list comes before all that changes, so a model's cache holds.
    `own_template` is the text of a user's template, which replaces the built-in one.
    """

    model: ModelSettings
    run: RunSettings
    bar_minutes: int
    version: int = PROMPT_VERSION
    own_template: str | None = None

    def for_note(self, obs: Observation) -> tuple[Message, ...]:
        return self._render(obs, "note", None)

    def for_decision(self, obs: Observation, note: str | None) -> tuple[Message, ...]:
        return self._render(obs, "decision", note)

    def follow_up(self) -> Message:
        """Asks a hosted model for its action after its memo."""
        return Message("user", built_in_template("follow-up", self.version).render().strip())

    def check(self, name: str) -> None:
        """Refuse a user's template that cannot be rendered, or that leaves out what the condition is about."""
        example = Observation(prices=np.full(self.run.horizon, 100.0), step=1, steps=2, horizon=self.run.horizon)
        used = variables_in(self.own_template or "", name, self._variables(example, "note", None))
        model, run = self.model, self.run
        needs = [
            ("prices", model.input != "chart" and not model.summary, f"--input {model.input}"),
            ("move", model.summary, "--summary"),
            ("position", run.state != "price", f"--state {run.state}"),
            ("trades", run.state == "ledger", "--state ledger"),
            ("account", run.state == "account", "--state account"),
            ("task", run.memory is not None, "--memory"),
            ("note", run.memory is not None, "--memory"),
            ("earlier_notes", bool(run.memory), "--memory"),
            ("consistency", model.consistency, "--consistency"),
        ]
        for variable, needed, flag in needs:
            if needed and variable not in used:
                raise InputError(f"{name} never uses {{{{ {variable} }}}}, so {flag} would have no effect. Add it.")

    def _render(self, obs: Observation, task: str, note: str | None) -> tuple[Message, ...]:
        variables = self._variables(obs, task, note)
        text = render(self.own_template, ("prompt", self.version), variables, f"at step {obs.step}")
        if self.model.input == "text":
            before, prices, _ = text.partition(variables["prices"])
            return (Message("user", text, lasting=len(before + prices) if prices else 0),)
        from retail_audit.renderers.line_chart import draw_chart

        return (Message("user", text, (draw_chart(obs.prices, self.model.chart_minutes),)),)

    def _variables(self, obs: Observation, task: str, note: str | None) -> dict[str, Any]:
        """What a template may use. docs/guides/prompts.md lists these, so they are public."""
        every_minute = self.model.price_list == "minutes" or obs.horizon == 1
        has_opening = obs.horizon > self.bar_minutes  # Otherwise the first price is the first interval's close.
        closes = [*obs.prices[: int(has_opening)], *obs.prices[obs.horizon - 1 :: obs.horizon]]
        listed = () if self.model.input == "chart" else obs.prices.tolist() if every_minute else closes
        trades = obs.trades and [
            {"action": trade.action, "price": trade.price, "minutes_ago": (obs.step - trade.step) * obs.horizon}
            for trade in obs.trades
        ]
        return {
            "task": task,
            "step": obs.step,
            "steps": obs.steps,
            "horizon": obs.horizon,
            "period": "minute" if obs.horizon == 1 else f"{obs.horizon} minutes",
            "reply": self.model.reply,
            "chart": self.model.input != "text",
            "prices": ", ".join(["%.2f"] * len(listed)) % tuple(listed),
            "every_minute": every_minute,
            "opening": ("minute" if self.bar_minutes == 1 else "bar") if has_opening else None,
            "summary": self.model.summary and len(closes) > 1,
            "move": round(float(closes[-1] / closes[-2:][0] - 1) * 100, 2),
            "position": None if self.run.state == "price" else obs.position,
            "entry_price": obs.entry_price,
            "trades": trades,
            "account": obs.account and obs.account._asdict(),
            "memory": self.run.memory,
            "consistency": self.model.consistency,
            "earlier_notes": obs.memory,
            "note": note,
        }
