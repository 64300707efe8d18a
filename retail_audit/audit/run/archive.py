"""An intraday run, opened for reading: its identity, which is all that can change a decision, and its shard."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.core.arguments import spell_arguments
from retail_audit.core.arrays import Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.fields import (
    archived_fields,
    changed_arguments,
    changed_settings,
    field_names,
    from_archive,
)
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import one_line
from retail_audit.panels.intraday.panel import Panel, closing_bars, labels, returns_between, steps_in
from retail_audit.panels.intraday.storage import SavedPanel
from retail_audit.renderers.intraday_prompt import Prompt

LABEL_TOLERANCE = 1e-12
_SPELLED = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*")


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Everything that can change a decision, resolved: the sample's true size, the model's exact weights."""

    settings: RunSettings
    data_hash: str
    source_hash: str | None = None  # For a placebo run, the hash of the real sample.
    policy: str | None = None
    code_hash: str | None = None
    args: Mapping[str, Any] | None = None  # Of the policy or the model function. Keys appear as env:VARIABLE.
    model: ModelSettings | None = None
    prompt_version: int | None = None
    template_text: str | None = None  # The user's own template. The model's settings hold its hash.
    inputs_hash: str | None = None  # Of a published agent's knowledge base.

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> Self:
        """Read an identity. A setting that the manifest lacks takes its default, which is how the run was made."""
        stored = FORMAT.hashed(manifest)
        model = from_archive(ModelSettings, stored["model"]) if stored["model"] else None
        return cls(**{**stored, "settings": from_archive(RunSettings, stored["settings"]), "model": model})

    def to_manifest(self) -> Manifest:
        fields = {**asdict(self), "settings": archived_fields(self.settings)}
        fields["model"] = archived_fields(self.model) if self.model else None
        # Format 1 leaves these out where they are unset.
        optional = (fields, "args"), (fields, "inputs_hash"), (fields["settings"], "after")
        for record, name in (*optional, (fields["model"] or {}, "latent")):
            if not record.get(name):
                record.pop(name, None)
        return FORMAT.sealed(fields)

    @property
    def name(self) -> str:
        return name_with(self._subject, self.args)

    @property
    def _subject(self) -> str:
        if self.model and self.policy:
            return f"{self.policy} on {self.model.name}"
        return self.model.name if self.model else str(self.policy)

    def prompt(self, bar_minutes: int) -> Prompt:
        assert self.model and self.prompt_version
        return Prompt(self.model, self.settings, bar_minutes, self.prompt_version, self.template_text)

    def changes_from(self, archived: "Identity") -> list[str]:
        """What differs besides the user's code, in the words of the command line."""
        changes = list(changed_settings(archived.settings, self.settings))
        if self._subject != archived._subject:
            changes.append(f"it audits {archived._subject}, not {self._subject}")
        else:
            if self.model and archived.model:
                changes += changed_settings(archived.model, self.model)
            changes += changed_arguments(archived.args or {}, self.args or {})
            if self.inputs_hash != archived.inputs_hash and self.args == archived.args:
                changes.append("its knowledge base has changed")
            if self.policy and self.prompt_version != archived.prompt_version:
                changes.append(f"it has version {archived.prompt_version} of {self.policy}, not {self.prompt_version}")
        if self.data_hash != archived.data_hash:
            changes.append("its stock-days or their prices differ")
        return changes

    def is_edit_of(self, archived: "Identity") -> bool:
        """Whether the same policy or model has other code."""
        return self._subject == archived._subject and self.code_hash != archived.code_hash


FORMAT: ManifestFormat[Identity] = ManifestFormat(
    study="intraday",
    noun="a run of the intraday audit",
    parse=Identity.from_manifest,
    hashed=lambda manifest: {name: manifest[name] for name in field_names(Identity) if name in manifest},
    facts={"steps": int},
)


def name_with(subject: str, args: Mapping[str, Any] | None) -> str:
    return f"{subject} ({one_line(spell_arguments(args), 120)})" if args else subject


@dataclass(frozen=True, eq=False)
class Run:
    """An opened run. The sample's prices are read, and checked against their hash, only when they are asked for."""

    folder: RunFolder
    manifest: Mapping[str, Any]
    identity: Identity
    saved: SavedPanel

    @classmethod
    def open(cls, path: FilePath) -> Self:
        folder = RunFolder(user_path(path))
        return cls.of(folder, *FORMAT.read(folder))

    @classmethod
    def of(
        cls, folder: RunFolder, manifest: Mapping[str, Any], identity: Identity, sample: Panel | None = None
    ) -> Self:
        """Open a run whose manifest is known. `sample` is the run's sample, if the caller has just saved it."""
        saved = SavedPanel.open(folder.sample)
        if saved.outline.draws is None or saved.digest != identity.data_hash:
            raise InputError(f"{folder.sample} is not the sample that this run was made on. Restore it from a copy.")
        run = cls(folder, manifest, identity, saved)
        if sample is not None:
            vars(run)["sample"] = sample
        return run

    @cached_property
    def sample(self) -> Panel:
        return self.saved.load()

    @property
    def outline(self) -> Panel:
        """The sample without its prices."""
        return self.saved.outline

    @property
    def horizon(self) -> int:
        return self.identity.settings.horizon

    @property
    def steps(self) -> int:
        return steps_in(self.outline, self.horizon)

    @property
    def order(self) -> Ints:
        """The sample's rows as they were drawn. Dates take turns, so a run that stops early can still be scored."""
        return np.argsort(np.asarray(self.outline.draws))

    @cached_property
    def channel(self) -> Checkpoint | None:
        """The run's own copy of its latent channel."""
        if not (self.identity.model and self.identity.model.latent):
            return None
        if (
            not self.folder.channel.exists()
            or (found := Checkpoint.read(self.folder.channel)).digest != self.identity.model.latent
        ):
            raise InputError(f"{self.folder.channel} is not this run's latent channel. Copy its --latent file there.")
        return found

    def labels(self) -> Floats:
        if "sample" in vars(self):
            return labels(self.sample, self.horizon)
        closes = closing_bars(self.outline, self.horizon)
        return self.saved.map(lambda prices: returns_between(prices[:, closes]))

    def records(self) -> Iterator[dict[str, Any]]:
        """The archived decisions, each checked against the sample and the steps before it."""
        if not self.folder.journal.exists():
            return
        returns = self.labels()
        finished = [0] * len(self.outline)
        for line, record in read_journal(self.folder.journal):
            episode, step, label = record.get("episode"), record.get("step"), record.get("return")
            if type(episode) is not int or type(step) is not int or not 0 <= episode < len(finished):
                problem = "names no stock-day and step of this run"
            elif step != finished[episode] + 1 or step > returns.shape[1]:
                problem = f"holds step {step} of a stock-day that stood at step {finished[episode]}"
            elif record.get("action", "absent") not in (0, 1, None):
                problem = "has an action other than 1, 0 or null"
            elif type(label) is not float or not math.isclose(
                label, returns[episode, step - 1], abs_tol=LABEL_TOLERANCE
            ):
                problem = "has a return that the run's prices do not give"
            else:
                finished[episode] = step
                yield record
                continue
            raise InputError(
                f"{self.folder.journal} line {line} {problem}. Restore the file from a copy, or cut it off "
                "before that line and repeat the generate command."
            )


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, from 1. Its folder holds the whole sample, and has the whole run's identity."""

    index: int
    count: int

    def __str__(self) -> str:
        return f"shard {self.index} of {self.count}"

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Read "I/N" or (I, N)."""
        is_pair = isinstance(given, tuple | list) and all(isinstance(part, Integral) for part in given)
        text = "/".join(map(str, given)) if is_pair else given
        found = _SPELLED.fullmatch(text) if isinstance(text, str) else None
        if not found or not int(found[2]):
            raise InputError(f'--shard is "{one_line(str(given))}". Give I/N, with I from 1 to N, as in --shard 2/8.')
        index, count = map(int, found.groups())
        if not 1 <= index <= count:
            raise InputError(
                f"--shard is {index}/{count}, and shards are numbered from 1 to {count}. "
                f"In a SLURM array, use --array=1-{count}."
            )
        return cls(index, count)

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> Self | None:
        """The shard that a manifest describes, if it is one."""
        if (field := manifest.get("shard")) is None:
            return None
        try:
            return cls.parse((field["index"], field["count"]))
        except (InputError, KeyError, TypeError) as error:
            shown = one_line(str(field))
            raise InputError(f"The run's manifest gives its shard as {shown}. Restore it from a copy.") from error


def rows_of(shard: Shard | None, sample: Panel) -> Bools:
    """Which of a sample's rows are the shard's to decide. Stored shards depend on this, so it never changes.

    Each date's stock-days are dealt out in the order of their draw, so every shard has an even share of every date.
    """
    rows = np.full(len(sample), shard is None)
    if shard:
        rows[np.lexsort((np.asarray(sample.draws), sample.dates))[shard.index - 1 :: shard.count]] = True
    return rows
