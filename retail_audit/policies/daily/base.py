"""The two kinds of built-in daily strategy. Each is a frozen record whose fields are its `--arg`s."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from retail_audit.core.arrays import Bools, Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.model import Model
from retail_audit.core.policy import Past, Policy
from retail_audit.core.settings.backtest import Conventions
from retail_audit.core.settings.fields import Settings
from retail_audit.core.settings.model import ModelSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """One stock's history and window. `first` is the place of the window's first bar.

    `cost` is roughly that of a trade at the history's last price, as a fraction of its value.
    """

    bars: DailyBars
    first: int
    conventions: Conventions
    seed: int = 0
    cost: float = 0.0
    fractions: bool = False
    shorts: bool = False


class Strategy(Settings, ABC):
    """A built-in daily strategy.

    Attributes:
        package_defaults: The arguments that differ under the FINSABER package's conventions.
        extra: The optional part of the installation that it needs.
        packages: The modules in that.
        version: Goes up when its logic or its prompts change, so that an old run is not continued by new ones.
    """

    package_defaults: ClassVar[Mapping[str, Any]] = {}
    version: ClassVar[int] = 1
    extra: ClassVar[str] = ""
    packages: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def history_needed(self) -> int:
        """The bars that must come before its first decision."""

    def read_inputs(self, home: Path | None) -> str | None:
        """Read any file that its arguments name, from `home` if the path is relative, and return a digest of it."""
        return None


class WindowStrategy(Strategy):
    """Works out a whole window at once. Tests hold each of its orders to the bars up to that order's close.

    Attributes:
        trains: Whether it needs history even where indicators warm up inside the window.
        package_sizing: How the account sizes its orders under the FINSABER package's conventions.
    """

    trains: ClassVar[bool] = False
    package_sizing: ClassVar[str] = "target"

    @abstractmethod
    def orders(self, stage: Stage) -> Floats:
        """A target for each bar of the window, or NaN for no order."""


class TrainedStrategy(WindowStrategy):
    """Is fitted once, on the history before its window."""

    trains = True

    def history_needed(self) -> int:
        return 120


class ModelStrategy(Strategy):
    """Asks a language model, one close at a time."""

    @abstractmethod
    def calls_per_decision(self, settings: ModelSettings) -> int:
        """The most model calls in one decision. With several, each reply is kept as it comes, for a resume."""

    def opening_calls(self) -> int:
        """The further calls in an episode's first decision."""
        return 0

    def keeps_replies(self, settings: ModelSettings) -> bool:
        return self.calls_per_decision(settings) + self.opening_calls() > 1

    @abstractmethod
    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy: ...

    @abstractmethod
    def explain(self, settings: ModelSettings, past: Past, charts_to: Path | None) -> Iterator[str]:
        """Lay out the last of some archived steps, and save its charts in any folder given."""


def buy_or_sell(buy: Bools, sell: Bools, size: float = 1.0, exit_to: float = 0.0) -> Floats:
    """Orders from signals. A buy comes first if both fall on one bar."""
    return np.where(buy, size, np.where(sell, exit_to, np.nan))
