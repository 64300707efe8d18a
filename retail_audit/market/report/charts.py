"""The charts of a market experiment. Each takes its axes last, so a `partial` of it is a `Chart.draw`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.text import one_line
from retail_audit.market.score.results import ErrorsByRound
from retail_audit.reports.charts import BLUE, GREY, INK, ORANGE, PALETTE, Series, add_legend

_MARKERS = "osD^vP"
_MOST_PATHS = 50

Line = tuple[str, Floats]  # A name, and a price for each round.


def price_paths(prices: Floats, volumes: Floats, values: Floats, reference: Line | None, axes: Any) -> None:
    """Prices by round, with any volumes below them. Both arrays are (markets, rounds)."""
    figure, rounds = axes.figure, np.arange(1, len(values) + 1)
    above = below = axes
    if len(volumes):
        axes.remove()
        above, below = figure.subplots(2, sharex=True, height_ratios=[3.2, 1])
    if len(prices) > 1:
        lines = above.plot(rounds, prices[:_MOST_PATHS].T, color=BLUE, alpha=0.3, linewidth=0.9)
        lines[0].set_label("Each market" if len(prices) <= _MOST_PATHS else f"The first {_MOST_PATHS} markets")
        above.plot(rounds, prices.mean(axis=0), color=BLUE, linewidth=2.2, label="Mean price")
    else:
        above.plot(rounds, prices[0], "o-", color=BLUE, linewidth=2, markersize=4.5, label="Price")
        if len(volumes) and (idle := volumes[0] == 0).any():
            hollow = {"color": BLUE, "markerfacecolor": "white", "markersize": 4.5}
            above.plot(rounds[idle], prices[0][idle], "o", label="A quote, with no trade", **hollow)
    _finish_prices(above, values, reference, ORANGE)
    if len(volumes):
        below.bar(rounds, volumes.mean(axis=0), 0.7, color=GREY)
        below.set(ylabel="Volume" if len(volumes) == 1 else "Mean\nvolume", ylim=(0, None))
        below.locator_params(axis="y", integer=len(volumes) == 1, nbins=3)
    _by_rounds(below)
    figure.align_ylabels()


def mean_paths(paths: Mapping[str, Floats], values: Floats | None, reference: Line | None, axes: Any) -> None:
    """The mean price of each of several runs, by round."""
    for place, (name, prices) in enumerate(paths.items()):
        style = {"color": _colour(place), "marker": _marker(place), "markersize": 3.5, "linewidth": 1.5}
        axes.plot(np.arange(1, len(prices) + 1), prices, label=_label(name), **style)
    _finish_prices(axes, values, reference, GREY)
    _by_rounds(axes)


def _finish_prices(axes: Any, values: Floats | None, reference: Line | None, colour: str) -> None:
    if values is not None:
        axes.plot(np.arange(1, len(values) + 1), values, "--", color=INK, linewidth=1.1, label="Fundamental value")
    if reference:
        name, prices = reference
        axes.plot(np.arange(1, len(prices) + 1), prices, ".-", color=colour, linewidth=1.6, markersize=3, label=name)
    axes.set(ylabel="Price", ylim=(0, 1.05 * axes.get_ylim()[1]))
    add_legend(axes, 2 if axes.figure.get_figwidth() < 6 else 4)


def _by_rounds(axes: Any) -> None:
    axes.set_xlabel("Round")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def errors_by_round(
    panels: Mapping[str, Mapping[str, ErrorsByRound]], names: Sequence[str], what: str, axes: Any
) -> None:
    """A panel for each horizon, with each type's "mean" error, or its "median" in a band between the quartiles."""
    figure = axes.figure
    axes.remove()
    grid = figure.subplots(math.ceil(len(panels) / 2), min(len(panels), 2), sharex=True, squeeze=False).ravel()
    lines = {}
    for panel, (title, kinds) in zip(grid, panels.items(), strict=False):
        for name, errors in kinds.items():
            middle, low, high = (np.array(getattr(errors, part), dtype=float) for part in (what, "q1", "q3"))
            rounds, colour = np.arange(1, len(middle) + 1), _colour(names.index(name))
            if what == "median":
                panel.fill_between(rounds, low, high, color=colour, alpha=0.15, linewidth=0)
            [lines[_label(name)]] = panel.plot(rounds, middle, ".-", color=colour, linewidth=1.3, markersize=2)
        panel.axhline(0, color=INK, linewidth=0.8, zorder=1)
        panel.set_title(title, loc="left", fontsize=9.5)
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    for unused in grid[len(panels) :]:
        unused.remove()
    figure.supxlabel("Round in which the forecast was made", fontsize=9.5)
    figure.supylabel("Price minus forecast", fontsize=9.5)
    columns = 2 if figure.get_figwidth() < 6 else 4
    figure.legend(list(lines.values()), list(lines), loc="outside upper left", ncols=columns, frameon=False)


def strips(groups: Mapping[str, Floats], mark: float, axis_label: str, axes: Any) -> None:
    """A dot for each value and a bar at each group's mean, with a dashed line at `mark`."""
    for place, values in enumerate(groups.values()):
        heights = place + np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
        dots = {"markersize": 4, "markeredgewidth": 0, "rasterized": len(values) > 2000}
        axes.plot(values, heights, "o", color=_colour(place), alpha=0.8 if len(values) < 50 else 0.4, **dots)
        axes.vlines(values.mean(), place - 0.33, place + 0.33, color=INK, linewidth=2, zorder=3)
    axes.axvline(mark, color=GREY, linestyle="--", linewidth=1)
    width = 16 if axes.figure.get_figwidth() < 6 else 30
    axes.set_yticks(range(len(groups)), [textwrap.fill(one_line(name, 3 * width), width) for name in groups])
    axes.set(ylim=(len(groups) - 0.5, -0.5), xlabel=axis_label)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.tick_params(axis="y", length=0)


def by_horizon(horizons: Sequence[int], series: Sequence[Series], axis_label: str, axes: Any) -> None:
    """Each series' estimates and intervals, side by side at each horizon."""
    for place, one in enumerate(series):
        x = np.arange(len(horizons)) + 0.5 * (place - (len(series) - 1) / 2) / len(series)
        axes.vlines(x, one.column("low"), one.column("high"), color=_colour(place), linewidth=1.4)
        axes.plot(x, one.column("estimate"), _marker(place), color=_colour(place), label=_label(one.label))
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.set_xticks(range(len(horizons)), list(map(str, horizons)))
    axes.set(xlabel="Rounds ahead", ylabel=axis_label, xlim=(-0.5, len(horizons) - 0.5))
    add_legend(axes, 1 if axes.figure.get_figwidth() < 6 else 3)


def clouds(groups: Mapping[str, tuple[Floats, Floats]], labels: tuple[str, str], axes: Any) -> None:
    """A dot for each trader. The x values are shares."""
    for place, (name, (x, y)) in enumerate(groups.items()):
        dots = {"markersize": 4, "markeredgewidth": 0, "rasterized": len(x) > 2000, "label": _label(name)}
        axes.plot(100 * x, y, _marker(place), color=_colour(place), alpha=0.8 if len(x) < 50 else 0.45, **dots)
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(-3, 103))
    add_legend(axes, 1)


def _colour(place: int) -> str:
    return PALETTE[place % len(PALETTE)]


def _marker(place: int) -> str:
    return _MARKERS[place % len(_MARKERS)]


def _label(name: str) -> str:
    return " " + one_line(name, 40)  # matplotlib hides a label that starts with an underscore.
