"""The price paths behind some evidence, as they stood at each decision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from retail_audit.audit.score.evidence import Evidence
from retail_audit.core.arrays import BPS, Array, Bools, Floats
from retail_audit.panels.intraday.panel import minute_prices, take
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.signals.features import at_decisions, tabular_features
from retail_audit.signals.rules import day_return, last_return


@dataclass(frozen=True, eq=False)
class PricePaths:
    """The price at each decision, which is all that the built-in rules and the fingerprint read.

    For a run, `closes` has minute 1's ahead of these. For a table the path is compounded from its returns,
    and `known` is false where the return before a decision is missing.
    """

    evidence: Evidence
    closes: Floats
    known: Bools

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        known = np.ones(evidence.logged.shape, dtype=bool)
        if evidence.closes is not None:
            return cls(evidence, evidence.closes, known)
        known[:, 0], known[:, 1:] = False, np.isfinite(evidence.decisions.returns_bps[:, :-1])
        return cls(evidence, _compounded(evidence.decisions), known)

    def __getitem__(self, rows: slice) -> Self:
        """Some rows' signals. Ask the whole for `prices` and `features`."""
        return replace(self, closes=self.closes[rows], known=self.known[rows])

    @property
    def horizon(self) -> int:
        return self.evidence.run.horizon if self.evidence.run else 1

    def signal(self, signal: Callable[[Floats, int], Array]) -> Array:
        """A signal of the day's first price and those at decisions."""
        return at_decisions(signal, self.closes, 1, self.closes.shape[1] - 1)[:, -self.known.shape[1] :]

    @property
    def levels(self) -> Floats:
        return self.closes[:, -self.known.shape[1] - 1 : -1]

    @property
    def last_return(self) -> Floats:
        return np.where(self.known, self.signal(last_return), np.nan)

    @property
    def day_return(self) -> Floats:
        return np.where(self.known, self.signal(lambda prices, _: day_return(prices)), np.nan)

    @cached_property
    def prices(self) -> Floats:
        """The paths of which decision t sees `[:, : t * horizon]`. For a run, this loads every minute of the sample."""
        run, episodes = self.evidence.run, self.evidence.episodes
        return self.closes if run is None or episodes is None else minute_prices(take(run.sample, episodes))

    def prices_of(self, rows: list[int]) -> Floats:
        """A few rows of `prices`, without loading the others."""
        run, episodes = self.evidence.run, self.evidence.episodes
        return self.closes[rows] if run is None or episodes is None else minute_prices(run.saved.take(episodes[rows]))

    @cached_property
    def features(self) -> Array:
        return at_decisions(tabular_features, self.prices, self.horizon, self.known.shape[1])


@in_blocks
def _compounded(decisions: Decisions) -> Floats:
    growth = np.ones((len(decisions), decisions.steps + 1))
    np.copyto(growth[:, 1:], 1 + decisions.returns_bps / BPS, where=~np.isnan(decisions.returns_bps))
    return 100 * np.exp(np.log(growth.clip(1e-9)).cumsum(axis=1).clip(-50, 50))  # Finite even after a total loss.
