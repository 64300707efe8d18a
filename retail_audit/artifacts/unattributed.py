"""The calls that came through the gateway, and that belong to no one archived decision."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.core.errors import InputError
from retail_audit.core.model import BETWEEN, SHARED, Usage


def unattributed_calls(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """Those that are part of what the policy uses. The rest were made only because the run stopped or was resumed."""
    for line, call in read_journal(folder.unattributed_calls):
        if not all(type(call.get(name)) is int for name in ("input_tokens", "output_tokens")):
            raise InputError(f"{folder.unattributed_calls} line {line} is damaged. Restore it, or remove that line.")
        if call.get("why") in (SHARED, BETWEEN):
            yield call


def with_unattributed(usage: Usage, folder: RunFolder) -> Usage:
    """The usage of a run's decisions, and of those calls too."""
    whole = replace(usage)
    whole.add(unattributed_calls(folder))
    return whole
