"""The charts of a market experiment. Each takes its axes last, so a `partial` of it is a `Chart.draw`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.text import one_line
from retail_audit.reports.charts import BLUE, GREY, INK, ORANGE, Series, add_legend

_COLOURS = (BLUE, ORANGE, "#1b7a43", "#a8479b", INK, "#56b4e9", "#b59a00", GREY)
_MARKERS = "osD^vP"
_MOST_PATHS = 50


def price_paths(prices: Floats, volumes: Floats, values: Floats, reference: Floats | None, axes: Any) -> None:
    """Prices by round, with the volume below them. Both arrays are (markets, rounds)."""
    figure, rounds = axes.figure, np.arange(1, len(values) + 1)
    axes.remove()
    above, below = figure.subplots(2, sharex=True, height_ratios=[3.2, 1])
    if len(prices) > 1:
        lines = above.plot(rounds, prices[:_MOST_PATHS].T, color=BLUE, alpha=0.3, linewidth=0.9)
        lines[0].set_label("Each market" if len(prices) <= _MOST_PATHS else f"The first {_MOST_PATHS} markets")
        above.plot(rounds, prices.mean(axis=0), color=BLUE, linewidth=2.2, label="Mean price")
    else:
        above.plot(rounds, prices[0], "o-", color=BLUE, linewidth=2, markersize=4.5, label="Price")
        if (idle := volumes[0] == 0).any():
            hollow = {"color": BLUE, "markerfacecolor": "white", "markersize": 4.5}
            above.plot(rounds[idle], prices[0][idle], "o", label="A quote, with no trade", **hollow)
    above.plot(rounds, values, "--", color=INK, linewidth=1.1, label="Fundamental value")
    if reference is not None:
        above.plot(rounds, reference, ".-", color=ORANGE, linewidth=1.6, markersize=3, label="Reference")
    above.set(ylabel="Price", ylim=(0, 1.05 * above.get_ylim()[1]))
    add_legend(above, 2 if figure.get_figwidth() < 6 else 4)
    below.bar(rounds, volumes.mean(axis=0), 0.7, color=GREY)
    below.set(xlabel="Round", ylabel="Volume" if len(prices) == 1 else "Mean\nvolume", ylim=(0, None))
    below.locator_params(axis="x", integer=True, min_n_ticks=1)
    below.locator_params(axis="y", integer=len(prices) == 1, nbins=3)
    figure.align_ylabels()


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
    return _COLOURS[place % len(_COLOURS)]


def _marker(place: int) -> str:
    return _MARKERS[place % len(_MARKERS)]


def _label(name: str) -> str:
    return " " + one_line(name, 40)  # matplotlib hides a label that starts with an underscore.
