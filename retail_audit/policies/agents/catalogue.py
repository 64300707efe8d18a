"""The published agents by name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from retail_audit.core.errors import unknown_name
from retail_audit.policies.agents.base import Agent
from retail_audit.policies.agents.finagent import FinAgent
from retail_audit.policies.agents.finhear import FinHear
from retail_audit.policies.agents.finmem import FinMem

AGENTS: dict[str, type[Agent]] = {kind.name: kind for kind in (FinHear, FinMem, FinAgent)}


def is_agent(policy: Any) -> bool:
    return isinstance(policy, str) and policy in AGENTS


def make_agent(name: str, arguments: Mapping[str, Any] | None) -> Agent:
    known = [field.name for field in fields(AGENTS[name])]
    for unknown in sorted((arguments or {}).keys() - set(known)):
        raise unknown_name(f"argument of {name}:", unknown, known)
    return AGENTS[name](**(arguments or {}))
