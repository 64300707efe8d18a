"""FinAgent's two charts. They are drawn in percent and in bars ago, so they give away no price level or date."""

from typing import Any

import numpy as np
from PIL import Image

from retail_audit.core.arrays import Floats
from retail_audit.renderers.line_chart import SIZE, encode_png

_UP, _DOWN, _LINE, _GRID = "#15803d", "#c62828", "#1f5fa8", "#e2e2e2"
_DPI = 100


def draw_candles(opens: Floats, highs: Floats, lows: Floats, closes: Floats, *, unit: str) -> bytes:
    opens, highs, lows, closes = (_percent(prices, closes[0]) for prices in (opens, highs, lows, closes))
    figure, [axes] = _figure(["Price, from the first close"], len(closes), unit)
    ago, colours = np.arange(len(closes))[::-1], np.where(closes >= opens, _UP, _DOWN).tolist()
    axes.use_sticky_edges = False
    axes.vlines(ago, lows, highs, colors=colours, linewidth=1.2)
    axes.bar(ago, closes - opens, 0.6, opens, color=colours, edgecolor=colours)
    return _png(figure)


def draw_trades(closes: Floats, positions: Floats, *, before: float, unit: str) -> bytes:
    """Chart the price with buys and sales, over the profit.

    `positions` were held from each close but the last to the next, and `before` until the first.
    """
    figure, [price, profit] = _figure(["Price, with buys and sales", "Profit"], len(closes), unit)
    ago, level = np.arange(len(closes))[::-1], _percent(closes, closes[0])
    price.plot(ago, level, color=_LINE)
    trades = np.diff(positions, prepend=before)
    for chosen, marker, colour in ((trades > 0, "^", _UP), (trades < 0, "v", _DOWN)):
        price.scatter(ago[:-1][chosen], level[:-1][chosen], s=90, marker=marker, color=colour, zorder=3)
    worth = np.cumprod([1, *(1 + positions * (closes[1:] / closes[:-1] - 1))])
    profit.plot(ago, _percent(worth, 1), color=_LINE)
    return _png(figure)


def _percent(prices: Floats, base: float) -> Floats:
    return (100 * (prices / base - 1)).round(4)


def _figure(titles: list[str], bars: int, unit: str) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    figure = Figure((SIZE[0] / _DPI, SIZE[1] / _DPI), _DPI, facecolor="white")
    figure.subplots_adjust(left=0.16, right=0.97, top=0.92, bottom=0.13, hspace=0.3)
    panels = list(figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=11)
        axes.grid(color=_GRID)
        axes.set_axisbelow(True)
        axes.yaxis.set_major_formatter(lambda value, _: f"{round(value, 6) + 0:+g}%")
    panels[-1].set(xlim=(bars - 0.4, -0.6), xticks=range(0, bars, 1 + bars // 8), xlabel=f"{unit.capitalize()}s ago")
    return figure, panels


def _png(figure: Any) -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return encode_png(Image.frombytes("RGBA", size, pixels).convert("RGB"))
