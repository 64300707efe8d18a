"""A study's factors, which are the settings that its conditions give, and each condition's level of each."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import one_line

Levels = dict[str, Any]
_RUN_DEFAULTS = {one.name: one.default for one in fields(RunSettings)}
_MODEL_DEFAULTS = {one.name: one.default for one in fields(ModelSettings) if one.name != "name"}


def levels_of(conditions: Sequence[Mapping[str, Any]]) -> list[Levels]:
    """Each condition's level of every factor: its setting, or else the default, or None where it does not apply."""
    factors = dict.fromkeys(name for settings in conditions for name in _flattened(settings))
    return [{factor: own.get(factor) for factor in factors} for own in map(with_defaults, conditions)]


def with_defaults(settings: Mapping[str, Any]) -> Levels:
    return _RUN_DEFAULTS | (_MODEL_DEFAULTS if "model" in settings else {}) | _flattened(settings)


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A condition's settings, with each argument as one of its own."""
    arguments = {f"args.{name}": value for name, value in settings.get("args", {}).items()}
    return {name: value for name, value in settings.items() if name != "args"} | arguments


def varying(levels: Sequence[Levels]) -> list[str]:
    """The factors in which these differ."""
    return [factor for factor in levels[0] if len({level_key(one[factor]) for one in levels}) > 1]


def level_key(value: Any) -> str:
    """What tells one level, or one set of them, from another."""
    return json.dumps(value, sort_keys=True, default=str)


def level_text(value: Any) -> str:
    if value is None:
        return "off"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def setting_text(factor: str, value: Any) -> str:
    if value is None:
        return f"{one_line(factor)} unset"
    return one_line(f"{factor}={level_text(value)}", 120)


def differences_text(levels: Sequence[Levels]) -> list[str]:
    """For each, the settings that tell it from the others. Those that it does not use are left out."""
    factors = varying(levels)
    return [", ".join(setting_text(name, one[name]) for name in factors if one[name] is not None) for one in levels]
