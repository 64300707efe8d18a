"""The kinds of chart, and how one is rendered. Each takes its axes last, so a `partial` of it is a `Chart.draw`."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import one_line
from retail_audit.reports.page import Chart, Row

# Told apart under the common kinds of colour blindness.
BLUE, ORANGE, GREY, INK = "#1565a7", "#d1690a", "#6b7580", "#1c242c"
_PALE = "#a5adb6"
_PANEL_INCHES = 1.45
_MOST_POINTS = 600
WIDE_INCHES, NARROW_INCHES = 8.8, 4.3

_STYLE = {
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9.5,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecef",
    "pdf.fonttype": 42,
    "svg.hashsalt": "retail-audit",
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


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
        axes.annotate(row.value, (1, place), (38, 0), ha="right", weight=weight, **beside)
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


def _finish(axes: Any, labels: tuple[str, str], legend: bool) -> None:
    axes.set(xlabel=labels[0], ylabel=labels[1])
    if legend:
        add_legend(axes)


@dataclass(frozen=True, eq=False)
class Track:
    """A series by date, and what it is compared with."""

    title: str
    dates: Array
    values: Floats
    reference: Floats | None = None


def small_multiples(tracks: Sequence[Track], axis_label: str, placeholder: Any, *, growth: bool) -> None:
    """Panels on shared axes: `growth` on a log scale, and otherwise as percentages. It sets the figure's height."""
    figure = placeholder.figure
    placeholder.remove()
    most = 2 if figure.get_figwidth() < 6 else 4
    rows = math.ceil(len(tracks) / most)
    columns = math.ceil(len(tracks) / rows)
    figure.set_figheight(max(2.6, 0.5 + _PANEL_INCHES * rows))
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, track in zip(panels, tracks, strict=False):
        for values, colour in ((track.reference, _PALE), (track.values, BLUE)):
            if values is not None:
                kept = _outline(values)
                axes.plot(track.dates[kept], values[kept], color=colour, linewidth=1)
        axes.set_title(textwrap.fill(one_line(track.title, 48), 24), loc="left", fontsize=9.5)
        axes.tick_params(labelsize=8)
    for place in range(len(tracks), len(panels)):
        panels[place].remove()
        panels[place - columns].tick_params(labelbottom=True)
    _scale(panels[0], growth)
    figure.supylabel(axis_label, fontsize=9.5)


def _outline(values: Floats) -> Array:
    """The places that keep a long line's shape: its ends, and the highest and lowest point of each stretch."""
    width = math.ceil(2 * len(values) / _MOST_POINTS)
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    starts = np.arange(0, len(values), width)
    return np.unique([0, len(values) - 1, *starts + stretches.argmin(axis=1), *starts + stretches.argmax(axis=1)])


def _scale(axes: Any, growth: bool) -> None:
    from matplotlib import dates, ticker

    axes.margins(x=0.01)
    first, last = axes.get_xlim()
    years = (last - first) / 365
    if years > 2:
        step = next(step for step in (1, 2, 5, 10, 20, 50, 1000) if years / step <= 4.5)
        locator: Any = dates.YearLocator(step)  # type: ignore[no-untyped-call]
    else:
        locator = ticker.FixedLocator([first + share * (last - first) for share in (0.2, 0.8)])
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.DateFormatter("%Y" if years > 2 else "%Y-%m-%d"))  # type: ignore[no-untyped-call]
    if not growth:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        return
    axes.set_yscale("log", nonpositive="clip")
    low, high = axes.get_ylim()
    steps = (1.0,) if high / low > 50 else (1.0, 2.0, 5.0)
    even = ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=steps) if high / low > 5 else even)
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter("{x:,g}")


def heat_map(rows: Sequence[str], columns: Sequence[str], values: Floats, axes: Any) -> None:
    """Blue above zero and orange below, with each value written in. NaN is "n/a"."""
    from matplotlib.colors import LinearSegmentedColormap

    narrow = axes.figure.get_figwidth() < 6
    reach = float(np.clip(np.abs(np.nan_to_num(values)).max(), 0.5, 2))
    colours = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE])
    axes.pcolormesh(np.nan_to_num(values), cmap=colours, vmin=-reach, vmax=reach, edgecolors="white", linewidth=1)
    for (row, column), value in np.ndenumerate(values):
        text = "n/a" if np.isnan(value) else f"{round(value, 2) + 0.0:.2f}"
        axes.text(
            column + 0.5, row + 0.5, text, ha="center", va="center", color="white" if value > 0.7 * reach else INK
        )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, [one_line(row, 20 if narrow else 48) for row in rows])
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(False)


def render(chart: Chart, kind: str, narrow: bool = False) -> bytes:
    """The chart as an "svg", "png" or "pdf" file. Its title is left to the caption."""
    import matplotlib.style  # Only a report needs it.
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # A name in another script is drawn as boxes.
        width = WIDE_INCHES if chart.wide and not narrow else NARROW_INCHES
        figure = Figure(figsize=(width, chart.height_inches), layout="constrained")
        chart.draw(figure.subplots())
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=200, metadata=_UNDATED[kind])
    return file.getvalue()
