"""A recall test's folder: its manifest, the bars that it used, and a journal with a line for each answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.backtest.run.archive import BacktestIdentity
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.run.sample import Sample
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.settings.fields import archived_fields, changed_settings, field_names, from_archive
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.recall.run.arms import TRADING_ARMS, Arm, Asking
from retail_audit.recall.run.points import Point, history_of
from retail_audit.runner.progress import Progress

VERSION = 1
# These are always written. A setting that is added later is written only when it is not at its default.
_FIRST_SETTINGS = "points cutoff horizon_days history_days symbols start end shorts fractions keep_jumps seed"


@dataclass(frozen=True, kw_only=True)
class RecallIdentity:
    """Everything that can change an answer. `question_version` is that of the recall arm's prompt."""

    settings: RecallSettings
    policy: PolicyEntry
    model: ModelSettings | None
    model_code_hash: str | None
    template_text: str | None
    question_version: int
    data_hash: str
    points: Sequence[Point]

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        parsed: dict[str, Any] = {
            "settings": from_archive(RecallSettings, manifest["settings"]),
            "policy": PolicyEntry(**manifest["policy"]),
            "model": from_archive(ModelSettings, manifest["model"]) if manifest["model"] else None,
            "points": [Point(*point) for point in manifest["points"]],
        }
        return cls(**(_hashed(manifest) | parsed))

    def to_manifest(self) -> Manifest:
        model = archived_fields(self.model) if self.model else None
        settings = {name: getattr(self.settings, name) for name in _FIRST_SETTINGS.split()}
        written = {"settings": settings | archived_fields(self.settings), "policy": asdict(self.policy), "model": model}
        return FORMAT.sealed(vars(self) | written)

    @property
    def name(self) -> str:
        if not self.model:
            return self.policy.label
        return self.model.name if self.policy.name == "llm" else f"{self.policy.label} on {self.model.name}"

    @property
    def arms(self) -> tuple[Arm, ...]:
        return (*TRADING_ARMS, "recall") if self.model else TRADING_ARMS

    @property
    def episodes(self) -> range:
        """Their numbers, by point and then by arm."""
        return range(len(self.points) * len(self.arms))

    def place(self, episode: int) -> tuple[Point, Arm]:
        return self.points[episode // len(self.arms)], self.arms[episode % len(self.arms)]

    def asking(self, episode: int, sample: Sample) -> Asking:
        (point, arm), settings = self.place(episode), self.settings
        seed = derive_seed(settings.seed, "recall", episode // len(self.arms))
        return Asking(episode, arm, point, history_of(sample, point, settings.history_days), settings, seed)

    def changes_from(self, archived: "RecallIdentity") -> list[str]:
        """What differs besides the user's code, in the words of the command line."""
        changes = list(changed_settings(archived.settings, self.settings))
        if not changes and (self.data_hash, self.points) != (archived.data_hash, archived.points):
            changes.append("its stocks or prices differ")
        if self.question_version != archived.question_version:
            changes.append("its recall arm was worded otherwise")
        return [*changes, *self._subject.changes_from(archived._subject)]

    def edited_since(self, archived: "RecallIdentity") -> list[str]:
        return self._subject.edited_since(archived._subject)

    @property
    def _subject(self) -> BacktestIdentity:
        """Who is asked, as a backtest of nothing, so that the two have one rule for what is the same policy."""
        return BacktestIdentity(
            settings=BacktestSettings(),
            conventions=Conventions(),
            policies=[self.policy],
            selections=(),
            data_hash="",
            model=self.model,
            model_code_hash=self.model_code_hash,
        )


def _hashed(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {name: manifest[name] for name in field_names(RecallIdentity)}


FORMAT = ManifestFormat(
    study="recall",
    noun="a recall test",
    parse=RecallIdentity.from_manifest,
    hashed=_hashed,
    version=VERSION,
    facts={"data": str, "warnings": list},
)


class RecallRun(Progress):
    """An opened run, with its `records` by episode, and its `failures` by arm and reason."""

    def __init__(self, folder: RunFolder, manifest: Manifest, identity: RecallIdentity) -> None:
        super().__init__(len(identity.episodes))
        self.folder, self.manifest, self.identity = folder, manifest, identity
        self.sample = Sample.load(folder, identity.data_hash)
        self.records: dict[int, Mapping[str, Any]] = {}
        self.answered: Counter[Arm] = Counter()
        self.failures: dict[Arm, Counter[str]] = {arm: Counter() for arm in identity.arms}
        for line, record in read_journal(folder.journal):
            try:
                self._check(record)
                self.add(record)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise InputError(
                    f"{folder.journal} line {line} is not an answer that the run lacked. Restore the file from a "
                    "copy, or cut it off before that line and repeat the recall command."
                ) from error

    @classmethod
    def open(cls, path: FilePath) -> Self:
        folder = RunFolder(user_path(path))
        return cls(folder, *FORMAT.read(folder))

    def add(self, record: Mapping[str, Any]) -> None:
        self.records[record["episode"]] = record
        self.done += 1
        self.answered[record["arm"]] += 1
        self.add_calls(record.get("calls", ()))
        if record["action"] is None:
            self.failed += 1
            self.failures[record["arm"]][str(record.get("failure"))] += 1

    def _check(self, record: Mapping[str, Any]) -> None:
        if record["episode"] not in self.identity.episodes or record["episode"] in self.records:
            raise ValueError
        point, arm = self.identity.place(record["episode"])
        if (record["symbol"], record["date"], record["arm"]) != (point.symbol, point.date, arm):
            raise ValueError
        if record["action"] is not None and not all(-1 <= one <= 1 for one in (record["action"], *self.read(record))):
            raise ValueError

    def read(self, record: Mapping[str, Any]) -> tuple[float, float]:
        """A valid answer's q, and how far it claims to know: P(up) + P(down) in the recall arm, and otherwise 1.

        A model's probabilities stand for its answer where there are any. Any other policy is judged by what it does.
        """
        if record["arm"] != "recall":
            return record.get("probability", record["action"]) if self.identity.model else record["action"], 1.0
        if chances := record["calls"][0].get("probabilities"):
            return chances["up"] - chances["down"], 1 - chances["unknown"]
        return record["action"], abs(record["action"])
