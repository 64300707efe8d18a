"""An intraday run, opened for reading."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.audit.run.identity import FORMAT, Identity
from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.panels.intraday.panel import Panel, closing_bars, labels, returns_between, steps_in
from retail_audit.panels.intraday.storage import SavedPanel

LABEL_TOLERANCE = 1e-12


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
    def planned_dates(self) -> int | None:
        """The dates in the sample, if the run may stop before their end because its verdict is clear."""
        return len(np.unique(self.outline.dates)) if self.identity.settings.until_clear else None

    @property
    def order(self) -> Ints:
        """The sample's rows as they were drawn. Dates take turns, so a run that stops early can still be scored.

        With --until-clear, they go date by date.
        """
        if self.identity.settings.until_clear:
            return np.lexsort((np.asarray(self.outline.draws), self.outline.dates))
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
