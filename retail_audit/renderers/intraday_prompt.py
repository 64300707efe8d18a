"""The intraday prompt. Its wording is in templates/, and a released template never changes."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.model import Message
from retail_audit.core.policy import Observation
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import one_line

PROMPT_VERSION = 1
_ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
del _ENVIRONMENT.filters["random"], _ENVIRONMENT.globals["lipsum"]  # A prompt must come out the same when rebuilt.


@cache
def built_in_template(name: str, version: int) -> Template:
    template = files(__package__).joinpath("templates", f"{name}-{version}.jinja")
    if not template.is_file():
        raise InputError(f"The run uses prompt version {version}, which this release lacks. Upgrade retail-audit.")
    return _ENVIRONMENT.from_string(template.read_text(encoding="utf-8"))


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
        try:
            used = meta.find_undeclared_variables(_ENVIRONMENT.parse(self.own_template or ""))
            self._template  # noqa: B018  (Compiling finds unknown filters.)
        except TemplateSyntaxError as error:
            raise InputError(f"{name} line {error.lineno}: {error.message}. Fix the template.") from error
        example = Observation(prices=np.full(self.run.horizon, 100.0), step=1, steps=2, horizon=self.run.horizon)
        known = self._variables(example, "note", None)
        if unknown := used - known.keys() - _ENVIRONMENT.globals.keys():
            raise unknown_name(f"variable in {name}:", min(unknown), known)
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

    @cached_property
    def _template(self) -> Template:
        if self.own_template is None:
            return built_in_template("prompt", self.version)
        return _ENVIRONMENT.from_string(self.own_template)

    def _render(self, obs: Observation, task: str, note: str | None) -> tuple[Message, ...]:
        variables = self._variables(obs, task, note)
        try:
            text = self._template.render(variables)
        except Exception as error:  # A template's expressions can raise anything.
            raise InputError(f"The template failed at step {obs.step}: {one_line(str(error), 200)}. Fix it.") from error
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
