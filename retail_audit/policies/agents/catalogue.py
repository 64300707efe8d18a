"""The published agents by name."""

from retail_audit.policies.agents.agent import Agent
from retail_audit.policies.agents.finagent import FinAgent
from retail_audit.policies.agents.finhear import FinHear
from retail_audit.policies.agents.finmem import FinMem

AGENTS: dict[str, type[Agent]] = {kind.name: kind for kind in (FinHear, FinMem, FinAgent)}
