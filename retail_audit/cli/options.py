"""Groups of flags, each of which fills one settings record."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from retail_audit.core import settings
from retail_audit.core.errors import InputError
from retail_audit.core.settings import BarSettings, ModelSettings, RunSettings, ScoreSettings

Command = TypeVar("Command", bound=Callable[..., Any])
Record = TypeVar("Record", BarSettings, ModelSettings, RunSettings, ScoreSettings)


def _group(record: type, flags: Mapping[str, tuple[Any, str]]) -> Callable[[Command], Command]:
    """Flags named after a record's fields, with its defaults. Each is given as (type or choices, help)."""

    def decorate(command: Command) -> Command:
        for flag, (kind, text) in reversed(list(flags.items())):
            default = getattr(record, flag.replace("-", "_"))
            shape = (
                {"is_flag": True} if kind is bool else {"type": click.Choice(kind) if isinstance(kind, tuple) else kind}
            )
            command = click.option(f"--{flag}", default=default, show_default=True, help=text, **shape)(command)
        return command

    return decorate


data = click.option(
    "--data", required=True, help="A file, folder or glob of bars, a saved panel, or sim:dates=60,stocks=25."
)
bars = _group(
    BarSettings,
    {
        "calendar": (str, "The exchange: XNYS for New York, XSHG for Shanghai."),
        "stamps": (settings.STAMPS, "Which end of a bar its time marks. Inferred if left out."),
        "timezone": (str, "The zone of times that have no offset, if not the exchange's."),
        "min-coverage": (float, "The share of its bars that a stock-day must have."),
    },
)
run = _group(
    RunSettings,
    {
        "horizon": (int, "Minutes between decisions."),
        "stock-days": (int, "Audit a sample of this size, spread over dates."),
        "seed": (int, "Fixes the sample and every random choice."),
        "memory": (int, "Show this many earlier memos. A model then writes a note before each decision."),
        "placebo": (bool, "Give every return a random sign first, which leaves nothing to predict."),
    },
)
model = _group(
    ModelSettings,
    {
        "reply": (settings.REPLY_MODES, "A memo and ACTION line; a memo, then the likelier action; or that alone."),
        "price-list": (settings.PRICE_LISTS, "List each interval's close, or every minute."),
        "summary": (bool, "Add a sentence that states the last move. Not in the paper."),
        "max-tokens": (int, "The limit on each written reply."),
        "temperature": (float, "0 is greedy."),
        "revision": (str, "The model's branch, tag or commit."),
        "dtype": (settings.DTYPES, "Chosen for the hardware if left out."),
        "batch-size": (int, "Stock-days that a model steps together."),
    },
)
intervals = _group(
    ScoreSettings,
    {
        "interval": (settings.INTERVALS, "How dates are resampled. The paper uses the bootstrap."),
        "seed": (int, "Fixes every random choice in scoring."),
    },
)
scoring = _group(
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


def collect(record: type[Record], flags: Mapping[str, Any]) -> Record:
    return record(**{field.name: flags[field.name] for field in fields(record) if field.name in flags})


def collect_model(name: str | None, flags: Mapping[str, Any]) -> ModelSettings | None:
    """The model's settings. Without a model, a flag that would do nothing is an error."""
    if name is not None:
        return collect(ModelSettings, {**flags, "name": name})
    for field in fields(ModelSettings):
        if click.get_current_context().get_parameter_source(field.name) is ParameterSource.COMMANDLINE:
            raise InputError(f"--{field.name.replace('_', '-')} applies only to a --model. Leave it out.")
    return None
