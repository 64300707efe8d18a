"""What a user passes through to their own code or to a back end. It is archived, so it may hold no key."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.redaction import Secrets, embeds_secret, is_secret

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
            _refuse_other_keys(arguments[name])
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"The argument {name} cannot be archived. Give finite numbers, text, true or false, "
                "or lists of these and dicts of them by name."
            ) from error
    for name, value in _leaves("", plain):
        is_text = isinstance(value, str)
        if not (is_text and _REFERENCE.fullmatch(value)) and (
            is_secret(name, value) or (is_text and embeds_secret(value))
        ):
            raise InputError(
                f"The argument {name} seems to hold a key or password, and arguments are archived. "
                f"Put it in an environment variable, and give {name}=env:VARIABLE. If it is no key, rename it."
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
        text = json.dumps({**options}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError('options must be a JSON object, as in {"top_p": 0.8}.') from error
    if found := re.search(r'"([\w-]*(?:api.?key|[_-]token|secret|password|authorization))":', text, re.IGNORECASE):
        raise InputError(f"options are archived, so they may not hold {found.group(1)}. Put keys in the environment.")
    return json.loads(text)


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


def _refuse_other_keys(value: Any) -> None:
    """JSON would turn the key 1 into "1" without a word."""
    if isinstance(value, dict) and not all(isinstance(name, str) for name in value):
        raise TypeError
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        _refuse_other_keys(item)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _leaves(name if is_secret(name, 1) else inner, item)  # All that is under "credentials".
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(name, item)
    else:
        yield name, value
