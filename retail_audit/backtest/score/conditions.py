"""What a policy was run as, and the name that tables give it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.score.results import BUY_AND_HOLD
from retail_audit.core.settings.backtest import EARLIER_STANDARD
from retail_audit.core.settings.fields import spelled
from retail_audit.core.text import one_line

Record = TypeVar("Record")

TERMS = (
    *("conventions", "cash", "fee_per_share", "min_fee", "max_fee", "fee_bps", "slippage_bps", "haircut"),
    *("risk_free", "as_traded"),
)
_HASHES = ("template", "code", "knowledge", "revision", "documents")


@dataclass(frozen=True)
class Condition:
    """A policy's `name` in tables, and the `facts` that set it apart from another. Repeats have the same."""

    name: str
    facts: Mapping[str, Any]
    stepped: bool = False

    @property
    def is_sampled(self) -> bool:
        """Whether it asks a model at a temperature above zero, or at whichever the service chooses."""
        temperature = self.facts.get("temperature", 0)
        return not self.facts["code"] if temperature is None else temperature > 0


def condition_of(run: BacktestRun, entry: PolicyEntry) -> Condition:
    identity, settings, name = run.identity, run.identity.settings, entry.label
    facts = {"policy": entry.name, **{f"arg {key}": value for key, value in (entry.args or {}).items()}}
    facts["knowledge" if entry.version else "code"] = entry.code_hash
    if entry.name != BUY_AND_HOLD:
        facts |= {
            "version": entry.version,
            **{key: getattr(settings, key) for key in ("shorts", "fractions", "history")},
        }
    if entry.reads:
        facts |= {"blind": settings.blind, "documents": run.sample.documents_hash}
    if entry.asks_model and (model := identity.model):
        facts |= {"model" if key == "name" else key: value for key, value in vars(model).items()}
        facts["code"] = identity.model_code_hash
        if entry.label == entry.name:
            short = model.name.partition(":")[2].rstrip("/").rpartition("/")[2] or model.name
            name = short if entry.name == "llm" else f"{entry.name} on {short}"
    facts |= {key: getattr(settings, key) for key in TERMS}
    if identity.conventions == EARLIER_STANDARD:
        facts["conventions"] = "earlier"
    return Condition(name, facts, entry.stepped)


def distinct_names(conditions: Sequence[Condition]) -> list[str]:
    """Each condition's name, followed by what sets it apart from any others of that name."""
    names = []
    for one in conditions:
        namesakes = [other.facts for other in conditions if other.name == one.name]
        keys = dict.fromkeys(key for facts in namesakes for key in facts)
        differing = [key for key in keys if any(facts.get(key) != one.facts.get(key) for facts in namesakes)]
        if one.facts.get("blind") and "blind" in differing and "documents" in differing:
            differing.remove("documents")
        words = ", ".join(_in_words(key, one.facts.get(key)) for key in differing)
        names.append(f"{one.name} ({words})" if words else one.name)
    return names


def _in_words(key: str, value: Any) -> str:
    word = spelled(key.removeprefix("arg "))
    if key == "blind":
        return "blind" if value else "named"
    if value is None or isinstance(value, bool):
        return word if value else f"no {word}"
    return f"{word} {str(value).removeprefix('sha256:')[:6] if key in _HASHES else one_line(str(value), 300)}"


def unique(names: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    """The names, with its suffix after each that is shared."""
    times = Counter(names)
    return [name if times[name] == 1 else f"{name} in {suffix}" for name, suffix in zip(names, suffixes, strict=True)]


def run_levels(provenances: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """By the label of each of a study's runs: that label, and the settings in which the runs differ."""
    settings = {label: provenance["backtest"] for label, provenance in provenances.items()}
    first, *others = settings.values()
    differing = [name for name in first if any(other[name] != first[name] for other in others)]
    return {label: {"run": label, **{name: own[name] for name in differing}} for label, own in settings.items()}


def relabelled(record: Record, names: Mapping[str, str]) -> Record:
    """A result, or a tuple of them, with other names for the policies in it."""
    found: Any = record
    if not names:
        return record
    if isinstance(record, tuple):
        found = tuple(relabelled(item, names) for item in record)
    elif is_dataclass(found) and not isinstance(found, type):
        changes: dict[str, Any] = {}
        for name, value in ((one.name, getattr(record, one.name)) for one in fields(found)):
            if name == "policy":
                changes[name] = names.get(value, value)
            elif name in ("tested", "superior") and value:
                changes[name] = tuple(names.get(policy, policy) for policy in value)
            else:
                changes[name] = relabelled(value, names)
        found = replace(found, **changes)
    return found
