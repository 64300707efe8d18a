"""Groups of flags, each of which fills one settings record."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from retail_audit.cli.flags import Command, group
from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.settings.intraday import (
    INTERVALS,
    STATES,
    RunSettings,
    ScoreSettings,
)
from retail_audit.core.settings.model import (
    DTYPES,
    INPUTS,
    POLICY_PACING,
    PRICE_LISTS,
    REPLY_MODES,
    BackendSettings,
    ModelSettings,
)


class _Json(click.ParamType[Any]):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(value)
        except ValueError as error:
            self.fail(f"""this is not JSON ({error}). Write it like '{{"top_p": 0.8}}'.""", param, ctx)


_CONDITION = {
    "horizon": (int, "Minutes between decisions."),
    "seed": (int, "Fixes the sample and every random choice."),
    "memory": (int, "Show this many earlier memos. A model then writes a note before each decision."),
    "state": (STATES, "What the policy is shown of its own trading."),
}
trial = group(RunSettings, {"stock-days": (int, "Simulated stock-days to try it on.  [default: 6]"), **_CONDITION})
run = group(
    RunSettings,
    {
        "stock-days": (int, "Audit a sample of this size, spread over dates."),
        **_CONDITION,
        "repeat": (int, "Another number gives other random choices on the same sample."),
        "placebo": (bool, "Give every return a random sign first, which leaves nothing to predict."),
        "after": (str, "Audit only dates after this one, as 2024-03-01."),
    },
)
MODEL_FLAGS: dict[str, tuple[Any, str]] = {
    "input": (INPUTS, "Show a list of prices, a chart, or both."),
    "reply": (
        REPLY_MODES,
        "A memo and ACTION line; a memo, then the likelier action; that alone; or JSON.",
    ),
    "price-list": (PRICE_LISTS, "List each interval's close, or every minute."),
    "chart-minutes": (int, "Chart only this many of the latest minutes."),
    "summary": (bool, "Add a sentence that states the last move. Not in the paper."),
    "consistency": (bool, "With --memory, tell the model to stay consistent with its notes."),
    "template": (click.Path(), "Your own prompt, as a Jinja template."),
    "max-tokens": (int, "The limit on each written reply.  [default: 160, or 320 with a chart]"),
    "temperature": (float, "0 is greedy.  [default: 0, where there is one]"),
    "revision": (str, "The model's branch, tag or commit."),
    "dtype": (DTYPES, "Chosen for the hardware if left out."),
    "options": (_Json(), "More fields for each hosted request or for vLLM's sampling, such as top_p."),
    "latent": (click.Path(), "Add the soft tokens of a channel that `latent train` wrote."),
}
model = group(ModelSettings, MODEL_FLAGS)
args = click.option(
    "--arg",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="An argument for a policy or a model function. Give a key as NAME=env:VARIABLE. May be repeated.",
)
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Decide on the workers of a Dask scheduler (tcp://HOST:PORT), or start N workers here with local:N.",
)
_PACING = {
    "batch-size": (int, "Stock-days worked on at once.  [default: to suit the model or policy]"),
    "timeout": (float, "Seconds to wait on a hosted call, an outside agent or async code."),
    "retries": (int, "Further tries after a rate limit or an outage."),
}
pacing = group(BackendSettings, _PACING)
BACKEND_FLAGS: dict[str, tuple[Any, str]] = {
    **_PACING,
    "base-url": (str, "The server of a hosted model, as http://127.0.0.1:8000/v1."),
    "device": (str, "For hf: models: cpu, cuda, cuda:1 or mps.  [default: a GPU if there is one]"),
    "tensor-parallel": (int, "The GPUs that vLLM splits the model over."),
    "context": (int, "The tokens that vLLM allows, or that a compatible server is known to."),
    "engine-options": (_Json(), "Memory and speed arguments for vLLM's engine."),
    "input-price": (float, "The price of a million input tokens."),
    "output-price": (float, "The price of a million output tokens."),
    "max-cost": (float, "Stop, resumably, before the run costs more than this."),
    "allow-failures": (bool, "Go on even if nearly every reply fails."),
}
backend = group(BackendSettings, BACKEND_FLAGS)
intervals = group(
    ScoreSettings,
    {
        "interval": (INTERVALS, "How dates are resampled. The paper uses the bootstrap."),
        "seed": (int, "Fixes every random choice in scoring."),
    },
)
scoring = group(
    ScoreSettings,
    {
        "full": (bool, "Add signal overlap and the counterparty test, which train models."),
        "cost-bps": (float, "The cost of each buy and each sale, for net returns."),
        "effect-bps": (float, "The effect for which to work out the dates needed."),
    },
)


def outputs(command: Command) -> Command:
    path = click.Path(path_type=Path)
    text = "Write figures (PNG, PDF) and tables (CSV, LaTeX) to this folder."
    command = click.option("--export-to", type=path, metavar="DIR", help=text)(command)
    command = click.option("--report", type=path, metavar="FILE.html", help="Write a self-contained page.")(command)
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")(command)


def collect_model(name: str | None, flags: Mapping[str, Any]) -> ModelSettings | None:
    """The model's settings. Without a model, a flag that would do nothing is an error."""
    if name is not None:
        return from_flags(ModelSettings, {**flags, "name": name})
    for field in (*fields(ModelSettings), *fields(BackendSettings)):
        given = click.get_current_context().get_parameter_source(field.name) is ParameterSource.COMMANDLINE
        if given and flags[field.name] != field.default and field.name not in POLICY_PACING:
            raise InputError(f"--{field.name.replace('_', '-')} applies only to a --model. Leave it out.")
    return None
