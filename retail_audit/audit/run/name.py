"""The name that a user gives a run. Reports use it in place of the policy's, and it is no part of the identity."""

from collections.abc import Mapping
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.text import encodable, one_line

_LONGEST = 120


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST:
        raise InputError(f"name is {one_line(repr(name), 60)}. Give text of 1 to {_LONGEST} characters.")
    return encodable(name.strip())


def name_in(manifest: Mapping[str, Any]) -> str | None:
    name = manifest.get("name")
    return name if isinstance(name, str) and name else None
