"""The agents that a scorecard is asked for, and how far each has got."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest
from retail_audit.core.errors import InputError
from retail_audit.core.seeds import digest
from retail_audit.core.settings.fields import StudyName, changed_fields, declaration
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.settings.scorecard import PART_NAMES, PartName
from retail_audit.models.budget import cost
from retail_audit.models.registry import split_name
from retail_audit.policies.catalogue import INTRADAY_RULES, STRATEGIES
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.policies.registry import policy_name
from retail_audit.runner.model_session import ModelChoice, given_model
from retail_audit.runner.spending import Bill

_PLAIN = "llm"  # The backtest's name for a model by itself.
_LONGEST_STEM = 60


@dataclass(frozen=True, kw_only=True)
class Entrant:
    """A policy, a model, or a built-in policy with the model that it asks."""

    name: str
    policy: Any = field(repr=False)
    model: ModelChoice | None
    args: Mapping[str, Any] | None
    backend: BackendSettings = field(repr=False)

    @property
    def is_own_code(self) -> bool:
        return not (self.policy is None or self.policy in STRATEGIES or self.policy in INTRADAY_RULES)

    def folder(self, out: Path) -> Path:
        """Its runs' place. The digest tells apart names that differ only in case or in punctuation."""
        stem = re.sub(r"[^a-z0-9]+", "-", self.name.lower())[-_LONGEST_STEM:].strip("-")
        return out / f"{stem or 'agent'}-{digest(self.name)[:4]}"

    def model_for(self, study: StudyName) -> ModelChoice | None:
        """Its model, without the settings that only other studies take."""
        return _for_study(self.model, study) if isinstance(self.model, ModelSettings) else self.model

    def backend_for(self, study: StudyName) -> BackendSettings:
        return _for_study(self.backend, study)


@dataclass
class Entry:
    """An agent's folder, the parts that it has finished, and why it has not finished each other one.

    `sends_orders` is set once the market has shown that it does not answer long or flat.
    """

    agent: Entrant
    home: Path
    finished: list[PartName] = field(default_factory=list)
    left_out: dict[PartName, str] = field(default_factory=dict)
    unfinished: dict[PartName, str] = field(default_factory=dict)
    sends_orders: bool = False

    def folder(self, part: PartName) -> RunFolder:
        return RunFolder(self.home / part)

    def stored(self, part: PartName) -> Manifest:
        """A part's manifest, which is empty if no command has begun it."""
        folder = self.folder(part)
        return folder.read_manifest() if folder.manifest.exists() else {}

    def spend(self, but: PartName | None = None) -> float:
        """What its runs have cost, counting every try, and the parts that are skipped this time too."""
        bills = (Bill(self.folder(part).bill) for part in PART_NAMES if part != but)
        return sum(cost(self.agent.backend, *bill.tokens) for bill in bills)


def entrants_of(
    policy: Any, model: Any, name: str | None, args: Mapping[str, Any] | None, backend: BackendSettings
) -> list[Entrant]:
    """One for each policy and each model. Built-in policies that ask a model are paired with every one."""
    policies, models = _listed(policy), _listed(model)
    if not policies and not models:
        raise InputError("There is nothing to score. Give a --model or a --policy.")
    asking = [one for one in policies if one in STRATEGIES and issubclass(STRATEGIES[one], ModelStrategy)]
    if asking and not models:
        raise InputError(f"--policy {asking[0]} needs a --model, as in hf:ibm-granite/granite-4.0-350m.")
    pairs = [(one, None) for one in policies if one not in asking]
    pairs += [(None if one == _PLAIN else one, asked) for asked in models for one in asking or [None]]
    if name is not None and (len(pairs) > 1 or not isinstance(name, str) or not name.strip()):
        raise InputError("--name takes some text, and is for one agent. To name several, give each its own command.")
    found = [
        Entrant(name=name or _name_of(one, asked), policy=one, model=asked, args=args, backend=backend)
        for one, asked in pairs
    ]
    if len({one.name for one in found}) < len(found):
        raise InputError("Two of these agents have the same name. Give each its own command and --name, and one --out.")
    return found


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _name_of(policy: Any, model: ModelChoice | None) -> str:
    if model is None:
        return policy_name(policy)
    settings, code = given_model(model)
    for unused in ("template", "latent"):
        if getattr(settings, unused) is not None:
            raise InputError(f"--{unused} suits one study only, so a scorecard takes none. Use generate or backtest.")
    short = code.name if code else split_name(settings.name)[1].rstrip("/").rpartition("/")[2]
    return short if policy is None else f"{policy} on {short}"


def _for_study(record: Any, study: StudyName) -> Any:
    fields = record.__dataclass_fields__
    others = [name for name in changed_fields(record) if study not in declaration(fields[name]).applies_to]
    return replace(record, **{name: fields[name].default for name in others})
