"""What a user passes through to their own code or to a back end. It is archived, so it may hold no key."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.redaction import Secrets, find_key

_REFERENCE = re.compile(r"env:([A-Za-z_]\w*)")
_WORDS = {"true": True, "false": False, "null": None}
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def parse_arguments(pairs: Iterable[str]) -> dict[str, Any]:
    """Read each NAME=VALUE. A value is JSON or a Python literal if it can be, and otherwise text."""
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name.isidentifier():  # It is not quoted, since it may be a stray key.
            raise InputError("An --arg is not of the form NAME=VALUE. Write it like --arg window=20.")
        if name in arguments:
            raise InputError(f"--arg {name} is given twice. Keep one.")
        arguments[name] = _value(text)
    return arguments


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with suppress(*_UNREADABLE):
        return json.loads(text)
    if "#" not in text:  # Python would drop the rest as a comment.
        with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text)))
    return text


def archivable_arguments(arguments: Any) -> dict[str, Any] | None:
    """The arguments as the archive will hold them, or None if there are none."""
    if arguments is None:
        return None
    if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
        raise InputError("args must map names to values, as in {window = 20} in a study or {'window': 20} in Python.")
    plain = {}
    for name in sorted(arguments):
        try:
            plain[name] = json.loads(json.dumps(arguments[name], allow_nan=False, default=_number))
            _require_text_names(arguments[name])
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"The argument {Secrets().quote(name)} cannot be archived. Give finite numbers, text, true or false, "
                "or lists of these and dicts of them by name."
            ) from error
    if (place := find_key(plain, allowed=_REFERENCE.fullmatch)) is not None:
        raise InputError(
            f"The argument {place} seems to hold a key or password, and arguments are archived. "
            f"Put it in an environment variable, and give {place}=env:VARIABLE. If it is no key, rename it."
        )
    return plain or None


class StoredOptions(dict[str, Any]):
    """Options that were read from an archive. Release 1 let some keys through, and those runs must still open."""

    def __repr__(self) -> str:
        return Secrets().hide(super().__repr__())


def archivable_options(options: Any) -> dict[str, Any]:
    """A back end's options, as the archive will hold them."""
    if isinstance(options, StoredOptions):
        return options
    try:
        plain = json.loads(json.dumps({**options}, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError('options must be a JSON object, as in {"top_p": 0.8}.') from error
    if (place := find_key(plain)) is not None:
        raise InputError(
            f"The option {place} seems to hold a key or password, and options are archived. "
            "Put keys in the environment, and leave it out."
        )
    return plain


def resolve_arguments(arguments: Mapping[str, Any] | None) -> tuple[dict[str, Any], list[str]]:
    """The arguments with each `env:VARIABLE` filled in, and the values that were filled in."""
    filled: list[str] = []

    def resolved(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: resolved(item) for name, item in value.items()}
        if isinstance(value, list):
            return [resolved(item) for item in value]
        if not (isinstance(value, str) and (reference := _REFERENCE.fullmatch(value))):
            return value
        if (variable := reference.group(1)) not in os.environ:
            raise InputError(f"An argument is {value}, and {variable} is not set. Set it in the environment.")
        filled.append(os.environ[variable])
        return filled[-1]

    return resolved(arguments or {}), filled


def spell_arguments(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())


def _number(value: Any) -> Any:
    """A NumPy scalar, as a plain one."""
    if getattr(value, "shape", None) != ():
        raise TypeError
    return value.item()


def _require_text_names(value: Any) -> None:
    """Raise TypeError for a dict at any depth with a name that is not text. JSON would silently turn 1 into "1"."""
    if isinstance(value, dict):
        if not all(isinstance(name, str) for name in value):
            raise TypeError
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _require_text_names(item)
