"""A probe's folder: the arms that it asks, in its manifest, and a journal of their answers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.fields import changed_settings, field_names, from_archive
from retail_audit.core.settings.probe import ProbeSettings
from retail_audit.runner.progress import Progress

ASKINGS = 2  # Of each arm. Asking k of arm a is the episode numbered ASKINGS * a + k.


@dataclass(frozen=True, kw_only=True)
class PlannedTest:
    """A test, as the numbers of its first and second arm for each decision."""

    name: str
    pairs: Sequence[Sequence[int]]
    code_hash: str | None = None


@dataclass(frozen=True, kw_only=True)
class ProbeIdentity:
    """Everything that can change a probe's answers.

    Attributes:
        subject_hash: Of the probed run's identity, and of the archived steps that the arms rest on.
        policy: The name of its policy.
        arms: The date, the symbol and the step of the decision that each is an arm of.
    """

    settings: ProbeSettings
    subject_hash: str
    policy: str
    tests: Sequence[PlannedTest]
    arms: Sequence[Sequence[Any]]
    template_text: str | None = None

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        stored = FORMAT.hashed(manifest)
        tests = [PlannedTest(**test) for test in stored["tests"]]
        return cls(**{**stored, "settings": from_archive(ProbeSettings, stored["settings"]), "tests": tests})

    def to_manifest(self) -> Manifest:
        return FORMAT.sealed(asdict(self))

    def changes_from(self, archived: "ProbeIdentity") -> list[str]:
        """What differs, in the words of the command line."""
        changes = list(changed_settings(archived.settings, self.settings))
        before, now = ([test.name for test in side.tests] for side in (archived, self))
        if before != now:
            changes.append(f"its tests are {', '.join(before)}")
        elif edited := [
            new.name for old, new in zip(archived.tests, self.tests, strict=True) if old.code_hash != new.code_hash
        ]:
            changes.append(f"the code of {edited[0]} has changed")
        if not changes and self.to_manifest()["identity_hash"] != archived.to_manifest()["identity_hash"]:
            changes.append("it probes another run or policy, or that run has gone on since")
        return changes


FORMAT = ManifestFormat(
    study="probe",
    noun="a probe",
    parse=ProbeIdentity.from_manifest,
    hashed=lambda manifest: {name: manifest[name] for name in field_names(ProbeIdentity)},
    version=1,
    facts={"source": str, "asks_model": bool, "keeps_state": bool, "served_by": list, "left_out": dict},
)


@dataclass(frozen=True)
class ProbeRun:
    folder: RunFolder
    manifest: Mapping[str, Any]
    identity: ProbeIdentity

    @classmethod
    def open(cls, path: FilePath) -> Self:
        folder = RunFolder(user_path(path))
        return cls(folder, *FORMAT.read(folder))

    def records(self) -> Iterator[dict[str, Any]]:
        """The answers so far, each checked against the manifest."""
        waiting = set(range(ASKINGS * len(self.identity.arms)))
        for line, record in read_journal(self.folder.journal):
            number, action, chance = record.get("episode"), record.get("action", "absent"), record.get("probability")
            is_answer = all(one is None or (type(one) in (int, float) and abs(one) <= 1) for one in (action, chance))
            if type(number) is not int or number not in waiting or not is_answer:
                raise InputError(
                    f"{self.folder.journal} line {line} is no new answer of this probe. Restore the file from a copy, "
                    "or cut it off before that line and repeat the probe command."
                )
            waiting.remove(number)
            yield record


class Answers(Progress):
    """A probe's progress, with its records by number."""

    def __init__(self, run: ProbeRun) -> None:
        super().__init__(ASKINGS * len(run.identity.arms))
        self.records: dict[int, Mapping[str, Any]] = {}
        self.failures: Counter[str] = Counter()
        for record in run.records():
            self.add(record)

    def add(self, record: Mapping[str, Any]) -> None:
        self.records[record["episode"]] = record
        self.done += 1
        self.add_calls(record.get("calls", ()))
        if record["action"] is None:
            self.failed += 1
            self.failures[str(record.get("failure"))] += 1

    def of_arm(self, arm: int) -> list[Mapping[str, Any] | None]:
        return [self.records.get(ASKINGS * arm + asking) for asking in range(ASKINGS)]
