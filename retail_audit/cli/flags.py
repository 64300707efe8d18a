"""Turns a settings record's fields into flags."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def group(record: type, flags: Mapping[str, tuple[Any, str]], prefix: str = "") -> Callable[[Command], Command]:
    """Flags named after a record's fields, with its defaults. Each is given as (type or choices, help)."""

    def decorate(command: Command) -> Command:
        for flag, (kind, text) in reversed(list(flags.items())):
            default = getattr(record, flag.replace("-", "_"))
            shape = (
                {"is_flag": True} if kind is bool else {"type": click.Choice(kind) if isinstance(kind, tuple) else kind}
            )
            command = click.option(f"--{prefix}{flag}", default=default, show_default=True, help=text, **shape)(command)
        return command

    return decorate
