"""The kinds of chart. Each takes its axes last, so a `partial` of it is a `Chart.draw`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import one_line
from retail_audit.reports.tables import MINUS, Row

# Told apart under the common kinds of colour blindness.
BLUE, ORANGE, GREY, INK = "#1565a7", "#d1690a", "#6b7580", "#1c242c"
GREEN, PURPLE = "#2a9d8f", "#b565a7"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, INK, "#56b4e9", "#a68b00", GREY)
LEGEND_LINE_INCHES = 0.19  # What each line of a legend adds to the height of its chart.
_MARKERS = "os^Dv<>p"  # So that lines are told apart in print too.
_MOST_POINTS = 600
_LOG_FROM = 30


@dataclass(frozen=True)
class Series:
    label: str
    estimates: Sequence[Estimate]
    colour: str = BLUE

    def column(self, name: str) -> Floats:
        return np.array([getattr(found, name) for found in self.estimates], dtype=float)


def forest_height(groups: Sequence[Sequence[Row]]) -> float:
    return 0.7 + 0.33 * sum(map(len, groups)) + 0.15 * len(groups)


def forest(groups: Sequence[Sequence[Row]], axis_label: str, axes: Any) -> None:
    """A dot and an interval for each row, with a gap between groups."""
    narrow = axes.figure.get_figwidth() < 6
    rows = [row for group in groups for row in group]
    places = np.arange(len(rows)) + 0.5 * np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    for place, row in zip(places, rows, strict=True):
        found, colour = row.estimate, BLUE if row.main else GREY
        if found.low is not None:
            axes.plot([found.low, found.high], [place, place], color=colour, linewidth=2.2)
        if found.estimate is not None:
            axes.plot(found.estimate, place, "o", color=colour, markersize=7 if row.main else 5)
        beside = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "va": "center"}
        weight = "bold" if row.main else "normal"
        axes.annotate(row.value.replace("-", MINUS), (1, place), (38, 0), ha="right", weight=weight, **beside)
    axes.set_yticks(places, [textwrap.fill(one_line(row.label, 64), 22 if narrow else 44) for row in rows])
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set(weight="bold" if row.main else "normal", fontsize=8 if narrow else 9.5, linespacing=0.95)
    axes.set(ylim=(places[-1] + 0.6, -0.6), xlabel=axis_label)
    axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=4 if narrow else 8)


def curves(
    x: Sequence[float], series: Sequence[Series], labels: tuple[str, str], axes: Any, *, shares: bool = False
) -> None:
    """Lines with 95% bands. `shares` are drawn from 0% to 100%."""
    scale = 100 if shares else 1
    for one in series:
        low, high, middle = (scale * one.column(name) for name in ("low", "high", "estimate"))
        axes.fill_between(x, low, high, color=one.colour, alpha=0.15, linewidth=0)
        axes.plot(x, middle, "o-", color=one.colour, label=one.label, markersize=4 if len(x) < 15 else 2)
    if shares:
        axes.set_ylim(-4, 104)
    else:
        axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    _finish(axes, labels, len(series) > 1)


def against_levels(
    levels: Sequence[float | None], series: Sequence[Series], labels: tuple[str, str], axes: Any
) -> None:
    """Lines with 95% intervals over a setting's rising levels. A first level of None is "off", and stands apart."""
    numbers = np.array([level for level in levels if level is not None], dtype=float)
    is_log = numbers[0] > 0 and numbers[-1] / numbers[0] > _LOG_FROM
    places = np.log(numbers) if is_log else numbers
    span, off = places[-1] - places[0], len(levels) - len(numbers)
    places = np.append([places[0] - span / 5] * off, places)
    gap = min(span / 60, np.diff(places).min() / (len(series) + 1))
    for number, (one, marker) in enumerate(zip(series, _MARKERS, strict=False)):
        x, y = places + gap * (number - (len(series) - 1) / 2), one.column("estimate")
        joined = np.flatnonzero(np.isfinite(y[off:])) + off
        axes.vlines(x, one.column("low"), one.column("high"), color=one.colour, linewidth=1.1)
        axes.plot(x[joined], y[joined], color=one.colour, linewidth=1.4)
        axes.plot(x, y, marker, color=one.colour, markersize=4.5, label=one.label)
    ticks = [0]
    for at in range(1, len(places)):
        if places[at] - places[ticks[-1]] > span / 14:
            ticks.append(at)
    axes.set_xticks(places[ticks], ["off" if levels[at] is None else f"{levels[at]:g}" for at in ticks])
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    _finish(axes, (labels[0] + (" (log scale)" if is_log else ""), labels[1]), len(series) > 1, 1)


def bars(x: Sequence[float], series: Series, labels: tuple[str, str], axes: Any) -> None:
    """Bars with 95% intervals, around an event at zero. Those before it are paler."""
    for bar, place in zip(axes.bar(x, series.column("estimate"), 0.75, color=series.colour), x, strict=True):
        bar.set_alpha(0.4 if place < 0 else 1)
    axes.vlines(x, series.column("low"), series.column("high"), color=INK, linewidth=1)
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.axvline(0, color=INK, linewidth=0.8, linestyle="--")
    axes.use_sticky_edges = False
    _finish(axes, labels, False)


def scatter(points: Mapping[str, tuple[Estimate, Estimate]], labels: tuple[str, str], axes: Any) -> None:
    """Named points, each with its interval on both axes."""
    for name, (x, y) in points.items():
        faint = {"color": BLUE, "alpha": 0.25, "linewidth": 1}
        axes.plot([x.low, x.high], [y.estimate] * 2, [x.estimate] * 2, [y.low, y.high], **faint)
        axes.plot(x.estimate, y.estimate, "o", color=BLUE, markersize=5)
        axes.annotate(one_line(name), (x.estimate, y.estimate), (4, 4), textcoords="offset points")
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
    _finish(axes, labels, False)


def dated_dots(dates: Array, series: Sequence[tuple[str, Floats, str]], labels: tuple[str, str], axes: Any) -> None:
    """A dot for each date, evenly spaced. A series is a label, values and a colour."""
    for label, values, colour in series:
        axes.plot(values, "o", color=colour, label=label, markersize=5 if len(dates) < 40 else 3, alpha=0.85)
    ticks = np.unique(np.linspace(0, len(dates) - 1, 3).round().astype(int))
    axes.set_xticks(ticks, dates[ticks].astype(str))
    axes.margins(x=0.08)
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    _finish(axes, labels, True)


def lines(times: Array, series: Sequence[tuple[str, Floats, str]], axis_label: str, axes: Any) -> None:
    """A line for each series over evenly spaced steps, so that nights take no room. The first is drawn on top."""
    narrow = axes.figure.get_figwidth() < 6
    for place, (label, values, colour) in enumerate(series):
        kept = outline(values)
        style = {"linewidth": 1.1, "zorder": 2} if place else {"linewidth": 1.6, "zorder": 3}
        axes.plot(kept, values[kept], color=colour, label=label, marker="" if len(times) > 1 else "o", **style)
    ticks = np.unique(np.linspace(0, len(times) - 1, 3 if narrow else 5).round().astype(int))
    unit = "D" if times[-1] - times[0] > np.timedelta64(5, "D") else "m"
    axes.set_xticks(ticks, [text.replace("T", "\n") for text in times[ticks].astype(f"M8[{unit}]").astype(str)])
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.yaxis.set_major_formatter("{x:,.10g}")
    _finish(axes, ("", axis_label), True, 3 if narrow else 6)


def outline(values: Floats) -> Array:
    """The places that keep a long line's shape: its ends, and the highest and lowest point of each stretch."""
    width = math.ceil(2 * len(values) / _MOST_POINTS)
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    starts = np.arange(0, len(values), width)
    return np.unique([0, len(values) - 1, *starts + stretches.argmin(axis=1), *starts + stretches.argmax(axis=1)])


def shaded_path(x: Array, prices: Floats, edges: Array, actions: Floats, labels: tuple[str, str], axes: Any) -> None:
    """A price path. Step i spans `edges[i]` to `edges[i + 1]`, and is shaded if long, hatched if without an action."""
    axes.plot(x, prices, color=INK, linewidth=1.1)
    kinds: dict[str, tuple[Array, dict[str, Any]]] = {
        "Long": (actions == 1, {"facecolor": BLUE, "alpha": 0.2}),
        "Failed or missing": (np.isnan(actions), {"facecolor": "none", "edgecolor": ORANGE, "hatch": "////"}),
    }
    for label, (steps, style) in kinds.items():
        bounds = edges[np.flatnonzero(np.diff(steps, prepend=False, append=False))].reshape(-1, 2)
        for index, (start, end) in enumerate(bounds):
            axes.axvspan(start, end, label=None if index else label, linewidth=0, **style)
    axes.margins(x=0.01)
    axes.ticklabel_format(axis="y", useOffset=False)
    _finish(axes, labels, not (actions == 0).all())


def add_legend(axes: Any, columns: int = 2) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, borderpad=0, borderaxespad=0.3)


def _finish(axes: Any, labels: tuple[str, str], legend: bool, columns: int = 2) -> None:
    axes.set(xlabel=labels[0], ylabel=labels[1])
    if legend:
        add_legend(axes, columns)
