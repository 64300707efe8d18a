"""A backtest's run, opened for reading: its identity, and how far each episode has got."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.model import Usage
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.settings.fields import (
    archived_fields,
    changed_arguments,
    changed_settings,
    field_names,
    from_archive,
)
from retail_audit.core.settings.model import ModelSettings
from retail_audit.runner.progress import Progress

_FACTS: dict[str, Any] = {
    "sample_hash": str,
    "days_per_year": int,
    "token_prices": list | None,
    **dict.fromkeys(("skipped", "coverage", "biases", "warnings"), list),
}


@dataclass(frozen=True, kw_only=True)
class BacktestIdentity:
    """Everything that can change a decision or a fill, resolved."""

    settings: BacktestSettings
    conventions: Conventions
    policies: Sequence[PolicyEntry]
    selections: Sequence[Selection]
    data_hash: str
    model: ModelSettings | None = None
    model_code_hash: str | None = None

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        return cls(
            settings=from_archive(BacktestSettings, manifest["settings"]),
            conventions=Conventions(**manifest["conventions"]),
            policies=[PolicyEntry(**entry) for entry in manifest["policies"]],
            selections=[Selection(**one) for one in manifest["selections"]],
            data_hash=manifest["data_hash"],
            model=from_archive(ModelSettings, manifest["model"]) if manifest["model"] else None,
            model_code_hash=manifest["model_code_hash"],
        )

    def to_manifest(self) -> Manifest:
        fields = asdict(replace(self, selections=()))
        fields["settings"] = archived_fields(self.settings)
        fields["selections"] = [vars(one) for one in self.selections]
        fields["model"] = archived_fields(self.model) if self.model else None
        return FORMAT.sealed(fields)

    def episodes(self, skipped: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, PolicyEntry, Selection]]:
        """The episodes that are not skipped, numbered by policy and then by selection."""
        left_out = {(one["policy"], one["symbol"], one["start"]) for one in skipped}
        for place, entry in enumerate(self.policies):
            for number, selection in enumerate(self.selections, start=place * len(self.selections)):
                if (entry.label, selection.symbol, selection.start) not in left_out:
                    yield number, entry, selection

    def changes_from(self, archived: "BacktestIdentity") -> list[str]:
        """What differs besides the user's code, in the words of the command line."""
        changes = list(changed_settings(archived.settings, self.settings))
        if not changes and self.conventions != archived.conventions:
            changes.append("its conventions were defined otherwise")
        before, now = ([(entry.label, entry.name) for entry in side.policies] for side in (archived, self))
        if before != now:
            changes.append(f"its policies are {', '.join(label for label, _ in before)}")
        else:
            changes += self._changed_policies(archived)
        if self.model and archived.model:
            changes += (change.replace("--name", "--model") for change in changed_settings(archived.model, self.model))
        if (self.data_hash, self.selections) != (archived.data_hash, archived.selections):
            changes.append("its stocks, prices or documents differ")
        return changes

    def _changed_policies(self, archived: "BacktestIdentity") -> Iterator[str]:
        for old, new in zip(archived.policies, self.policies, strict=True):
            yield from (f"{new.label}'s {change}" for change in changed_arguments(old.args or {}, new.args or {}))
            if old.version != new.version:
                yield f"it has version {old.version} of {new.name}, and this release has {new.version}"
            elif new.version and old.args == new.args and old.code_hash != new.code_hash:
                yield f"{new.label}'s knowledge base has changed"

    def edited_since(self, archived: "BacktestIdentity") -> list[str]:
        """The user's policies, and their model function, whose code is not as it was."""
        pairs = zip(archived.policies, self.policies, strict=False)
        own = [(old, new) for old, new in pairs if old.name == new.name and not new.version]
        edited = [new.label for old, new in own if old.code_hash != new.code_hash]
        if self.model and archived.model and self.model_code_hash != archived.model_code_hash:
            edited.append(self.model.name)
        return edited


FORMAT = ManifestFormat(
    study="backtest",
    noun="a backtest run",
    parse=BacktestIdentity.from_manifest,
    hashed=lambda manifest: {name: manifest[name] for name in field_names(BacktestIdentity)},
    version=1,
    facts=_FACTS,
)


@dataclass(frozen=True, eq=False)
class BacktestRun:
    """An opened run."""

    folder: RunFolder
    manifest: Mapping[str, Any]
    identity: BacktestIdentity
    sample: Sample

    @classmethod
    def open(cls, path: FilePath) -> Self:
        folder = RunFolder(user_path(path))
        manifest, identity = FORMAT.read(folder)
        return cls(folder, manifest, identity, Sample.load(folder, manifest["sample_hash"]))

    def episodes(self) -> Iterator[tuple[int, PolicyEntry, Selection]]:
        return self.identity.episodes(self.manifest["skipped"])


@dataclass
class EpisodeLog:
    """What the journal holds of one episode.

    Attributes:
        steps: The decisions that the episode takes.
        orders: Those made so far. None is a failed decision, or no order from a strategy that is not stepped.
        records: Its records in full, while it is unfinished or if they were asked for.
        views: FinHEAR's forecast (1 or -1) and its score over the softmax temperature, by step.
        breakdown: The record of the error that it last stopped on, unless it has gone on since.
    """

    entry: PolicyEntry
    selection: Selection
    steps: int
    orders: list[float | None] = field(default_factory=list)
    records: list[Mapping[str, Any]] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)
    views: dict[int, tuple[int, float]] = field(default_factory=dict)
    breakdown: Mapping[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return len(self.orders) == self.steps


class EpisodeLogs(Progress):
    """A backtest's progress, episode by episode. `keep` names episodes whose records are to be held in full."""

    def __init__(self, run: BacktestRun, keep: Collection[int] = ()) -> None:
        steps = {one: len(run.sample.window(one, run.identity.conventions)) - 1 for one in run.identity.selections}
        self.logs = {number: EpisodeLog(entry, one, steps[one]) for number, entry, one in run.episodes()}
        super().__init__(sum(log.steps for log in self.logs.values()))
        self.run = run
        self.decided: Counter[str] = Counter()  # By policy, as are the failures.
        self.failures: dict[str, Counter[str]] = {entry.label: Counter() for entry in run.identity.policies}
        self.served_by: set[str] = set()
        self._keep = keep
        for line, record in read_journal(run.folder.journal):
            try:
                _check(record, self.logs[record["episode"]])
                self.add(record)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{run.folder.journal} line {line} does not follow from the run's earlier decisions. "
                    "Restore the file from a copy, or cut it off before that line and repeat the backtest command."
                ) from error

    def add(self, record: Mapping[str, Any]) -> None:
        log = self.logs[record["episode"]]
        log.breakdown = record if "error" in record else None
        if log.breakdown:
            return
        orders, calls = record["orders"] if "orders" in record else [record["action"]], record.get("calls", ())
        log.orders += orders
        self.done += len(orders)
        self.decided[log.entry.label] += len(orders)
        for usage in (log.usage, self.usage):
            usage.add(calls)
        self.served_by.update(call["served_by"] for call in calls if call.get("served_by"))
        if log.entry.stepped and orders == [None]:
            self.failed += 1
            for failures in (log.failures, self.failures[log.entry.label]):
                failures[str(record.get("failure"))] += 1
        if log.entry.asks_model and "logit" in (state := record.get("state", ())):
            log.views[record["step"]] = 1 if state["direction"] == "up" else -1, float(state["logit"])
        log.records.append(record)
        if log.finished and record["episode"] not in self._keep:
            log.records.clear()


def _check(record: Mapping[str, Any], log: EpisodeLog) -> None:
    follows = record["step"] == len(log.orders) + 1 <= log.steps and record["symbol"] == log.selection.symbol
    if not follows or record["policy"] != log.entry.label:
        raise ValueError
    if "error" in record:
        return
    orders = [record["action"]] if log.entry.stepped else record["orders"]
    whole = "orders" not in record if log.entry.stepped else len(orders) == log.steps
    if not whole or not all(order is None or -1 <= order <= 1 for order in set(orders)):
        raise ValueError
