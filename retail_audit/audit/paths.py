"""The price paths behind some evidence, as they stood at each decision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from retail_audit.audit.evidence import Evidence
from retail_audit.core.arrays import BPS, Array, Bools, Floats, lagged
from retail_audit.panels.panel import minute_prices
from retail_audit.signals.features import at_decisions, tabular_features
from retail_audit.signals.rules import day_return, last_return


@dataclass(frozen=True, eq=False)
class Paths:
    """Decision t sees `prices[:, : t * horizon]`.

    A run has every minute. For a table the path is compounded from its returns, with one price for each
    step from the first decision on, and `known` is false where the return before a decision is missing.
    """

    prices: Floats
    horizon: int
    known: Bools

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        returns = evidence.decisions.returns_bps / BPS
        if evidence.run and evidence.panel is not None:
            return cls(minute_prices(evidence.panel), evidence.run.horizon, np.ones(returns.shape, dtype=bool))
        growth = np.pad(np.nan_to_num(1 + returns, nan=1), ((0, 0), (1, 0)), constant_values=1)
        levels = np.exp(np.log(growth.clip(1e-9)).cumsum(axis=1).clip(-50, 50))  # Finite even after a total loss.
        return cls(100 * levels, 1, np.isfinite(lagged(returns)))

    def signal(self, signal: Callable[[Floats, int], Array]) -> Array:
        return at_decisions(signal, self.prices, self.horizon, self.known.shape[1])

    @cached_property
    def levels(self) -> Floats:
        return self.signal(lambda prices, _: prices[:, -1])

    @cached_property
    def last_return(self) -> Floats:
        return np.where(self.known, self.signal(last_return), np.nan)

    @cached_property
    def day_return(self) -> Floats:
        return np.where(self.known, self.signal(lambda prices, _: day_return(prices)), np.nan)

    @cached_property
    def features(self) -> Array:
        return self.signal(tabular_features)
