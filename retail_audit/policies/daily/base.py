"""The two kinds of built-in daily strategy. Each is a frozen record whose fields are its `--arg`s."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from retail_audit.core.arrays import Bools, Floats
from retail_audit.core.daily import DailyBars, Document
from retail_audit.core.model import Model
from retail_audit.core.policy import Past, Policy
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.settings.fields import Settings, changed_fields
from retail_audit.core.settings.model import ModelSettings

LONG, SHORT, HOLD, CLOSE = range(4)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """One stock's history and window. `first` is the place of the window's first bar.

    `cost` is roughly that of a trade at the history's last price, as a fraction of its value.
    `documents` are there only for a strategy that reads them. One of step 1 can be read at the bar `first`.
    """

    bars: DailyBars
    first: int
    conventions: Conventions
    seed: int = 0
    cost: float = 0.0
    fractions: bool = False
    shorts: bool = False
    documents: tuple[Document, ...] = ()


class WindowOrders(NamedTuple):
    """A target for each bar of a window, or NaN for no order, and any forecasts that the next close is `up`."""

    orders: Floats
    up: Bools | None = None


class Strategy(Settings, ABC):
    """A built-in daily strategy.

    Attributes:
        package_defaults: The arguments that differ under the FINSABER package's conventions.
        extra: The optional part of the installation that it needs.
        packages: The modules in that.
        later_arguments: Those added since it was first released. The default of each is what it did without it, and is
            not archived, so a stored run that lacks one still means what it did.
        first_format: The earliest version of the backtest's format whose readers know it.
    """

    package_defaults: ClassVar[Mapping[str, Any]] = {}
    later_arguments: ClassVar[frozenset[str]] = frozenset()
    first_format: ClassVar[int] = 1
    extra: ClassVar[str] = ""
    packages: ClassVar[tuple[str, ...]] = ()

    @property
    def version(self) -> int:
        """Goes up when its logic or its prompts change, so that an old run is not continued by new ones."""
        return 1

    @property
    def embeds(self) -> bool:
        """Whether it uses the embedder that its argument `embedder` names."""
        return False

    @abstractmethod
    def history_needed(self) -> int:
        """The bars that must come before its first decision."""

    def history_wanted(self) -> int:
        """The bars that its whole training period takes, if it can make do with fewer."""
        return self.history_needed()

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        """What a new backtest sets its `later_arguments` to, unless the user does."""
        return {}

    def arguments(self) -> dict[str, Any]:
        """Its arguments, as they are archived."""
        unused = self.later_arguments.difference(changed_fields(self))
        return {name: value for name, value in asdict(self).items() if name not in unused}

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

    def decide(self, stage: Stage) -> WindowOrders:
        """Its orders, with its forecasts if it makes any."""
        return WindowOrders(self.orders(stage))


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

    def opening_calls(self, history: int) -> int:
        """The further calls in the first decision of an episode with so many bars of history."""
        return 0

    def keeps_replies(self, settings: ModelSettings) -> bool:
        return self.calls_per_decision(settings) + self.opening_calls(self.history_wanted()) > 1

    @abstractmethod
    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy: ...

    @abstractmethod
    def explain(self, settings: ModelSettings, past: Past, charts_to: Path | None) -> Iterator[str]:
        """Lay out the last of some archived steps, and save its charts in any folder given."""


def targets_of(shorts: bool) -> Floats:
    """The order for each of `LONG`, `SHORT`, `HOLD` and `CLOSE`. Without `shorts`, a short is flat."""
    return np.array([1.0, -1.0 if shorts else 0.0, np.nan, 0.0])


def buy_or_sell(buy: Bools, sell: Bools, size: float = 1.0, exit_to: float = 0.0) -> Floats:
    """Orders from signals. A buy comes first if both fall on one bar."""
    return np.where(buy, size, np.where(sell, exit_to, np.nan))
