"""The text prompt. Its wording is in templates/, and a released template never changes."""

from importlib.resources import files

from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from retail_audit.core.errors import InputError
from retail_audit.core.model import Message
from retail_audit.core.policy import Observation
from retail_audit.core.settings import ModelSettings

PROMPT_VERSION = 1


class Prompt:
    """Words an observation. The growing price list comes before all that changes, so a model's cache holds."""

    def __init__(
        self, model: ModelSettings, memory: int | None, bar_minutes: int, version: int = PROMPT_VERSION
    ) -> None:
        template = files(__package__).joinpath("templates", f"prompt-{version}.jinja")
        if not template.is_file():
            raise InputError(f"The run uses prompt version {version}, which this release lacks. Upgrade retail-audit.")
        environment = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
        self._template = environment.from_string(template.read_text(encoding="utf-8"))
        self._model = model
        self.memory = memory
        self._bar_minutes = bar_minutes

    def for_note(self, obs: Observation) -> tuple[Message, ...]:
        return self._render(obs, "note", None)

    def for_decision(self, obs: Observation, note: str | None) -> tuple[Message, ...]:
        return self._render(obs, "decision", note)

    def _render(self, obs: Observation, task: str, note: str | None) -> tuple[Message, ...]:
        every_minute = self._model.price_list == "minutes" or obs.horizon == 1
        has_opening = obs.horizon > self._bar_minutes  # Otherwise the first price is the first interval's close.
        closes = [*obs.prices[: int(has_opening)], *obs.prices[obs.horizon - 1 :: obs.horizon]]
        text = self._template.render(
            task=task,
            horizon=obs.horizon,
            period="minute" if obs.horizon == 1 else f"{obs.horizon} minutes",
            reply=self._model.reply,
            every_minute=every_minute,
            prices=", ".join(f"{price:.2f}" for price in (obs.prices if every_minute else closes)),
            opening=("minute" if self._bar_minutes == 1 else "bar") if has_opening else None,
            summary=self._model.summary and len(closes) > 1,
            move=round(float(closes[-1] / closes[-2:][0] - 1) * 100, 2),
            memory=self.memory,
            earlier_notes=obs.memory,
            note=note,
        )
        return (Message("user", text),)
