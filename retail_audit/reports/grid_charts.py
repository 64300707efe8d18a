"""Charts laid out as grids: a small panel for each of many series, and a heat map."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.text import one_line
from retail_audit.reports.charts import BLUE, GREEN, INK, ORANGE, outline
from retail_audit.reports.tables import MINUS

_PALE = "#a5adb6"
_PANEL_INCHES = 1.45


@dataclass(frozen=True, eq=False)
class Track:
    """A series by date, and what it is compared with."""

    title: str
    dates: Array
    values: Floats
    reference: Floats | None = None


def small_multiples(tracks: Sequence[Track], axis_label: str, placeholder: Any, *, growth: bool) -> None:
    """Panels on shared axes: `growth` on a log scale, and otherwise as percentages."""
    panels = _grid([track.title for track in tracks], axis_label, placeholder)
    for axes, track in zip(panels, tracks, strict=True):
        for values, colour in ((track.reference, _PALE), (track.values, BLUE)):
            if values is not None:
                kept = outline(values)
                axes.plot(track.dates[kept], values[kept], color=colour, linewidth=1)
    _scale(panels[0], growth)


def through_the_year(
    years: Sequence[tuple[str, Mapping[str, tuple[Array, Floats]]]], names: Sequence[str], label: str, placeholder: Any
) -> None:
    """A panel of percentages for each titled calendar year. It has a line for each of `names`, the first in grey."""
    from matplotlib import lines, ticker

    panels = _grid([title for title, _ in years], label, placeholder, extra_inches=0.5)
    colours = dict(zip(names, (_PALE, BLUE, ORANGE, GREEN), strict=False))
    for axes, (_, series) in zip(panels, years, strict=True):
        for name, (dates, values) in series.items():
            axes.plot((dates - dates.astype("datetime64[Y]")).astype(int), values, color=colours[name], linewidth=1)
    panels[0].set_xticks([0, 90, 181, 273], ["Jan", "Apr", "Jul", "Oct"])
    panels[0].set_xlim(0, 365)
    panels[0].yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    figure, keys = panels[0].figure, [lines.Line2D([], [], color=colour) for colour in colours.values()]
    columns = 2 if figure.get_figwidth() < 6 else 4
    labels = [one_line(name, 28) for name in colours]
    figure.legend(keys, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8.5)


def _grid(titles: Sequence[str], axis_label: str, placeholder: Any, extra_inches: float = 0.0) -> list[Any]:
    """Titled panels on shared axes, in place of the placeholder. It sets the figure's height."""
    figure = placeholder.figure
    placeholder.remove()
    most = 2 if figure.get_figwidth() < 6 else 4
    rows = math.ceil(len(titles) / most)
    columns = math.ceil(len(titles) / rows)
    figure.set_figheight(max(2.6, 0.5 + _PANEL_INCHES * rows) + extra_inches)
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(textwrap.fill(one_line(title, 48), 24), loc="left", fontsize=9.5)
        axes.tick_params(labelsize=8)
    for place in range(len(titles), len(panels)):
        panels[place].remove()
        panels[place - columns].tick_params(labelbottom=True)
    figure.supylabel(axis_label, fontsize=9.5)
    return list(panels[: len(titles)])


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
        text = "n/a" if np.isnan(value) else f"{round(value, 2) + 0.0:.2f}".replace("-", MINUS)
        axes.text(
            column + 0.5, row + 0.5, text, ha="center", va="center", color="white" if value > 0.7 * reach else INK
        )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, [one_line(row, 20 if narrow else 48) for row in rows])
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(False)
