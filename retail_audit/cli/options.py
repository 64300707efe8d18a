"""Generates flags from the fields of a settings record, and holds the other flags that commands share."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import Settings, StudyName, declaration, from_flags, spelled, value_type
from retail_audit.core.settings.model import GATEWAY_SETTINGS, POLICY_PACING, BackendSettings, ModelSettings
from retail_audit.models.registry import model_forms

Handler = TypeVar("Handler", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
OWN_POLICY = "file.py:name, module:name, an entry point, cmd:COMMAND or a URL"


def settings(
    record: type[Settings],
    study: StudyName | None = None,
    *,
    only: Collection[str] = (),
    without: Collection[str] = (),
    prefix: str = "",
    unset: Mapping[str, str] | None = None,
) -> Callable[[Handler], Handler]:
    """Give a command a flag for each field of a record. `from_flags` makes the record from their values.

    Args:
        record: The kind of settings.
        study: Leave out the fields that do not apply to this study.
        only: Offer just these fields.
        without: Leave out these fields.
        prefix: What the settings are about, where a command has two sets of them. It starts each flag.
        unset: What a field that is left as None means in this command, where that differs from its help.
    """

    def decorate(command: Handler) -> Handler:
        for one in reversed(fields(record)):
            declared = declaration(one)
            if one.default is MISSING or one.name in without or (only and one.name not in only):
                continue
            if study and study not in declared.applies_to:
                continue
            flag, text = spelled(one.name), declared.help
            if prefix:
                flag, text = f"{prefix}-{flag}", f"For the {prefix}: {text[0].lower()}{text[1:]}"
            if declared.limit:
                text += f" At most {declared.limit:,}."
            if meaning := (unset or {}).get(one.name, declared.unset):
                text += f"  [default: {meaning}]"
            option = click.option(f"--{flag}", default=one.default, show_default=True, help=text, **_parsing(one))
            command = option(command)
        return command

    return decorate


def _parsing(one: Field[Any]) -> dict[str, Any]:
    """How click reads a field's flag. The record checks the value afterwards."""
    kind = value_type(one)
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is bool:
        return {"is_flag": True}
    if origin is Literal:
        return {"type": click.Choice(inner) if isinstance(inner[0], str) else int}
    if origin is Sequence and inner[0] is not str:
        return {"type": _Numbers(inner[0])}
    types = {int: int, float: float, Mapping: _Json(), os.PathLike: click.Path()}
    return {"type": types.get(origin, str)}


class _Json(click.ParamType[Any]):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(value)
        except ValueError as error:
            self.fail(f"""this is not JSON ({error}). Write it like '{{"top_p": 0.8}}'.""", param, ctx)


class _Numbers(click.ParamType[Any]):
    name = "n,n,..."

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return tuple(map(self._kind, value.split(","))) if isinstance(value, str) else value
        except ValueError:
            what = "whole numbers" if self._kind is int else "numbers"
            self.fail(f"{value!r} is not a list of {what}. Put commas between them, as in 1,2.", param, ctx)


def model(*, required: bool = False) -> Callable[[Handler], Handler]:
    """The `--model` flag, which fills `ModelSettings.name`."""
    return click.option("--model", "name", required=required, help=f"The language model: {model_forms()}.")


def model_settings(flags: Mapping[str, Any]) -> ModelSettings | None:
    """Make the model's settings. Without a `--model`, a flag that would do nothing is an error."""
    if flags["name"] is not None:
        return from_flags(ModelSettings, flags)
    taken = ("name", *POLICY_PACING, *(GATEWAY_SETTINGS if flags.get("gateway") else ()))
    for one in (*fields(ModelSettings), *fields(BackendSettings)):
        if one.name not in taken and flags.get(one.name, one.default) != one.default:
            other = ", or with --gateway" if one.name in GATEWAY_SETTINGS else ""
            raise InputError(f"--{spelled(one.name)} applies only to a --model{other}. Leave it out.")
    return None


def _waive_out(context: click.Context, flag: click.Parameter, is_dry: bool) -> bool:
    """Give `--out` a value in a dry run, which writes nothing."""
    if is_dry:
        context.default_map = {"out": "."}
    return is_dry


data = click.option(
    "--data",
    required=True,
    help="Intraday prices: a file, folder or glob of bars, a saved panel, yahoo:AAPL,MSFT or sim:dates=60,stocks=25.",
)
members = click.option(
    "--members", metavar="FILE", help="A table of the dates when each symbol was in an index, for a backtest."
)
documents = click.option(
    "--documents",
    multiple=True,
    metavar="FILE",
    help="A table of dated news, filings or market-wide texts, for a backtest. May be repeated.",
)
args = click.option(
    "--arg",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="An argument for a policy or a model function. Give a key as NAME=env:VARIABLE. May be repeated.",
)
out = click.option("--out", type=PATH, required=True, help="The run's folder.")
dry_run = click.option(
    "--dry-run",
    is_flag=True,
    is_eager=True,
    callback=_waive_out,
    help="Run nothing, and need no --out. Print the first prompt, and estimate the calls, tokens and cost.",
)
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Run on the workers of a Dask scheduler (tcp://HOST:PORT), or start N workers here (local:N).",
)
_accept_code_change = click.option(
    "--accept-code-change", is_flag=True, help="Resume although your own code was edited. The run records the change."
)
redo_failed = click.option(
    "--redo-failed",
    is_flag=True,
    help="Ask the run's failed decisions again, with the steps that followed them. The old replies are kept.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def execution(command: Handler) -> Handler:
    """Give a command the flags for how its run is carried out. `execution_arguments` collects their values."""
    return cluster(_accept_code_change(redo_failed(command)))


def execution_arguments(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: flags[name] for name in ("cluster", "accept_code_change", "redo_failed")}
