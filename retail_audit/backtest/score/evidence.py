"""All that there is to score in a backtest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from retail_audit.backtest.engine.outcome import Outcome
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.bars import DailyBars
from retail_audit.core.settings.backtest import BacktestSettings, Conventions


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """
    Attributes:
        name: The run's folder.
        policies: Their labels, in the order given.
        outcomes: Every finished episode, by policy, window and symbol.
        baselines: Buy-and-hold through the same engine, by (symbol, start), whether or not it is a policy.
        market_name: The index's symbol, or None if the stocks' equal-weighted average stands in.
        market_dates: The trading days of every calendar year that a window touches, as far as the data has them.
        market_closes: The market's level on each. NaN where the index has no bar.
        days_per_year: 252, or 365 for what trades every day.
        skipped: What was not run, as `policy` (None for all), `symbol` (None for all), `start`, `end` and `reason`.
        unfinished: What was begun or scheduled and has no outcome yet, in the same form.
        coverage: For each window of a selector: `start`, `end`, `members`, `without_prices`, `reused_tickers`,
            `eligible` and `chosen` (a list of symbols).
        biases: A sentence for each bias that remains in the run's data and design.
        warnings: What the reader must know before trusting any figure.
        histories: The bars before each window, by (symbol, start), if the run is to be scored on FinHEAR's tasks.
    """

    name: str
    settings: BacktestSettings
    conventions: Conventions
    policies: Sequence[str]
    outcomes: Sequence[Outcome]
    baselines: Mapping[tuple[str, str], Outcome]
    market_name: str | None
    market_dates: Array
    market_closes: Floats
    days_per_year: int
    skipped: Sequence[Mapping[str, Any]] = ()
    unfinished: Sequence[Mapping[str, Any]] = ()
    coverage: Sequence[Mapping[str, Any]] = ()
    biases: Sequence[str] = ()
    warnings: Sequence[str] = ()
    histories: Mapping[tuple[str, str], DailyBars] | None = None
