"""Whether answers go with the outcomes that followed them. docs/method/recall.md has the formulas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from retail_audit.core.arrays import Array, Bools, Floats, Ints, divide
from retail_audit.core.estimate import LEVEL, Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.inference.intervals import estimate, without_interval
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.inference.statistic import Ratio, Statistic, ratio

RecallVerdict = Literal["leaks", "remembers", "undetected"]
FIGURES = ("use", "decoy", "recall")
FEWEST_DATES = 20
_ON_OTHERS = ("decoy", "recall")
_POWER = 0.8
FEWEST_POINTS = 3  # Of one stock. With two, each point's product would be a copy of the other's.
_DECIMALS = 6  # A model that is all but sure of every answer would otherwise have a standard error that rounds to 0.
_SHARES = np.arange(1, 101) / 100
# Figures by name, for each period: "all", and with a cutoff "before", "after" and "difference".
Figures = Mapping[str, Mapping[str, Estimate]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Answers:
    """A recall test's points, in order of date.

    Attributes:
        stocks: Each point's stock, as a number.
        dates: Each point's date.
        z: Its outcome.
        q: Its answer in each arm that was run, which is NaN if it failed or is still to come.
        later: Whether it comes after the cutoff, if there is one.
    """

    stocks: Ints
    dates: Array
    z: Floats
    q: Mapping[str, Floats]
    later: Bools | None = None

    def of(self, figure: str) -> Floats:
        return self.q["named"] - self.q["blind"] if figure == "use" else self.q[figure]

    def terms(self, figure: str, among: Bools | None = None) -> tuple[Floats, Floats]:
        """Each point's product of q and z, both centred within its stock, and its weight, which is 0 if it has none."""
        q = self.of(figure).round(_DECIMALS)
        valid = np.isfinite(q) if among is None else np.isfinite(q) & among
        products, weights = np.zeros((2, len(q)))
        for stock in np.unique(self.stocks[valid]):
            if len(rows := np.flatnonzero(valid & (self.stocks == stock))) >= FEWEST_POINTS:
                centred = _centred_on_others if figure in _ON_OTHERS else _centred_in_time
                products[rows], weights[rows] = centred(q[rows], self.z[rows])
        return products, weights

    def statistic(self, figure: str, among: Bools | None = None) -> Ratio:
        products, weights = self.terms(figure, among)
        if figure in _ON_OTHERS and (n := np.count_nonzero(weights)):
            # Each stock's mean ties its terms together, which resampling dates cannot see. So widen their scatter.
            usual, free = products.sum() / n, n - len(np.unique(self.stocks[weights > 0]))
            products = usual + (products - usual) * np.sqrt(n / free)
        day = np.unique(self.dates, return_inverse=True)[1]
        totals, sizes, counts = (
            np.bincount(day, one).astype(float) for one in (products * weights, weights, weights > 0)
        )
        return replace(ratio(totals, sizes), counts=counts)


def _centred_on_others(q: Floats, z: Floats) -> tuple[Floats, Floats]:
    return (q - q.mean()) * (z - z.mean()) * (len(q) / (len(q) - 1)) ** 2, np.ones(len(q))


def _centred_in_time(q: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Centre q on earlier points and z on later ones, and weigh each product by its precision.

    A real history holds the outcomes of earlier points. Centred on those, an answer that merely fades the last move
    would seem to know the next.
    """
    earlier, later = np.arange(len(q)), np.arange(len(q))[::-1]
    usual_q, usual_z = divide(q.cumsum() - q, earlier, 0), divide(z.sum() - z.cumsum(), later, 0)
    return (q - usual_q) * (z - usual_z), earlier / (earlier + 1) * later / (later + 1)


def measure(answers: Answers, settings: ScoreSettings) -> dict[str, dict[str, Estimate]]:
    """Each figure for each period. On each side of a cutoff, points are centred on that side's alone."""
    figures: dict[str, dict[str, Estimate]] = {}
    for name in FIGURES:
        if name == "recall" and name not in answers.q:
            continue
        parts: dict[str, Statistic] = {"all": answers.statistic(name)}
        if answers.later is not None:
            before, after = answers.statistic(name, ~answers.later), answers.statistic(name, answers.later)
            parts |= {"before": before, "after": after, "difference": before - after}
        found = {period: estimate(part, settings, "too few points have an answer") for period, part in parts.items()}
        for period, one in found.items():
            fewest = min(found["before"].dates, found["after"].dates) if period == "difference" else one.dates
            thin = without_interval(one, f"an interval needs {FEWEST_DATES} dates")
            figures.setdefault(period, {})[name] = thin if fewest < FEWEST_DATES else one
    return figures


def adjusted_p_values(figures: Figures) -> dict[tuple[str, str], float]:
    """One-sided p-values against zero, by period and figure, with Holm's correction over all of them."""
    tests = {
        (period, name): found.p_value / 2 if (found.estimate or 0) > 0 else 1 - found.p_value / 2
        for period, own in figures.items()
        for name, found in own.items()
        if period != "difference" and found.p_value is not None
    }
    return {test: p for test, p in zip(tests, holm(list(tests.values())), strict=True) if p is not None}


def verdict_of(adjusted: Mapping[tuple[str, str], float]) -> RecallVerdict | None:
    """The verdict, which is None if nothing is clear and neither use nor decoy could be tested."""
    clear = {name for (_, name), p in adjusted.items() if p <= LEVEL}
    if clear:
        return "remembers" if clear == {"recall"} else "leaks"
    return "undetected" if any(name != "recall" for _, name in adjusted) else None


def detectable_share(answers: Answers, names: Sequence[str], tests: int) -> float | None:
    """The least share of known outcomes that one of these figures would show 80% of the time, among so many `tests`.

    To know an outcome is to give its sign in every arm that has the symbol and the date. Such answers take the
    place of that share of the real ones, which mixes the two variances. None if even all of them might be missed.
    With a cutoff it is a share of the outcomes up to then, since a model can know no others.
    """
    among = None if answers.later is None else ~answers.later
    rises = (answers.z > 0).astype(float)
    right = {"named": rises, "decoy": rises, "recall": 2 * rises - 1}
    knowing = replace(answers, q={arm: np.where(np.isnan(q), q, right.get(arm, q)) for arm, q in answers.q.items()})
    shares: list[float] = []
    for name in names:
        real, best = (estimate(one.statistic(name, among), ScoreSettings(), "") for one in (answers, knowing))
        if real.dates < FEWEST_DATES or None in (real.standard_error, best.standard_error):
            continue
        gain, spreads = best.estimate or 0, np.square([real.standard_error or 0, best.standard_error or 0])
        # The two kinds of answer also differ in their means, most of all where it always gives the same one.
        rows = answers.terms(name, among)[1] > 0
        apart = pd.Series(knowing.of(name) - answers.of(name))[rows].groupby(answers.stocks[rows]).transform("mean")
        between = (gain**2 + np.mean((apart * answers.z[rows]) ** 2)) / real.n
        variances = (1 - _SHARES) * spreads[0] + _SHARES * spreads[1] + _SHARES * (1 - _SHARES) * between
        needed = (stdtrit(real.dates - 1, 1 - LEVEL / tests) + ndtri(_POWER)) * np.sqrt(variances)
        shares += _SHARES[_SHARES * gain > needed][:1].tolist()
    return min(shares, default=None)
