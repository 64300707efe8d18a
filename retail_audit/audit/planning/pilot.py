"""A pilot's decisions as a guide to a larger run: how noisy they are, and whether they can be trusted for that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.noise import Noise, ex_ante_terms, paired_terms
from retail_audit.scorers.inference.power import ENOUGH_SWITCHES, dates_to_detect, hardly_switches

FEWEST_DATES = 10  # Below it, intervals are rough.
_FEWEST_PILOT_DATES = 3
_ROUNDING_BPS = 1e-9
_LARGER = "Run a larger pilot, or change the prompt or the temperature so that the policy trades."


@dataclass(frozen=True)
class Pilot:
    """The noise of one run's ex-ante timing, or of the difference between two.

    Attributes:
        foresight_bps: The effect if every return had gone the way of the position.
        has_pairs: Whether enough dates have two stocks to show how stocks move together.
    """

    noise: Noise
    foresight_bps: float
    has_pairs: bool

    @classmethod
    def of(cls, sides: Sequence[Decisions], names: Sequence[str]) -> Self:
        """From one or two runs' decisions on the same stock-days, each of which has a valid decision."""
        if (dates := len(sides[0].date_starts)) < _FEWEST_PILOT_DATES:
            raise InputError(
                f"The pilot has {count(dates, 'date')} to go by, which cannot show the noise. Give it ten or more."
            )
        for name, side in zip(names, sides, strict=True):
            if reason := hardly_switches(side, strict=True):
                raise InputError(f"Nothing can be planned from {one_line(name)}: {reason}. {_LARGER}")
        terms, *other = (ex_ante_terms(side.expected) for side in sides)
        foresight = np.abs(terms).sum() + sum(np.abs(one).sum() for one in other)
        if other:
            _require_disagreement(*sides)
            terms = paired_terms(terms, other[0])
            if sides[0].steps == sides[1].steps:
                foresight = np.abs(terms).sum()
        if np.count_nonzero(sides[0].total_by_date(np.abs(terms)) > _ROUNDING_BPS) < _FEWEST_PILOT_DATES:
            raise InputError(
                "Nothing can be planned from this pilot: its prices or chances hardly vary. Run a larger one."
            )
        pairs = np.count_nonzero(sides[0].by_date(sides[0].scored) > 1)
        return cls(Noise.of(sides[0], terms), float(foresight / len(terms)), bool(pairs >= _FEWEST_PILOT_DATES))

    def dates_needed(self, effect_bps: float, stocks: int) -> int | None:
        return dates_to_detect(effect_bps, math.sqrt(self.noise.variance(stocks)), FEWEST_DATES)

    def range_of_dates(self, effect_bps: float, stocks: int) -> tuple[int | None, int | None]:
        """The likely range of `dates_needed`."""
        if (variances := self.noise.variance_range(stocks)) is None:
            return None, None
        low, high = (dates_to_detect(effect_bps, math.sqrt(one), FEWEST_DATES) for one in variances)
        return low, high


def _require_disagreement(first: Decisions, second: Decisions) -> None:
    """Two runs that nearly always agree have a small error only because they have hardly been seen to differ."""
    if first.steps != second.steps:
        return
    differing = int((np.abs(first.expected.actions - second.expected.actions) > 1e-3).sum())
    if differing < ENOUGH_SWITCHES:
        raise InputError(
            f"Nothing can be planned from these pilots: they differ in only {count(differing, 'decision')}. "
            "Run larger ones, or conditions that are further apart."
        )
