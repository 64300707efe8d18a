"""One chart for a model, against a fresh matplotlib figure of the same size and content. Both end as PNG bytes."""

import argparse
import io
from pathlib import Path

import numpy as np
from harness import report, require, timed
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from retail_audit.core.arrays import Floats
from retail_audit.renderers.line_chart import SIZE, draw_chart

LINE = "#1f5fa8"
DPI = 72  # So that a point is a pixel.


def with_matplotlib(prices: Floats) -> bytes:
    """Without pyplot or a layout engine, which would only slow it."""
    change, ago = (prices / prices[0] - 1) * 100, np.arange(len(prices))[::-1]
    margin = max(np.ptp(change), 0.05) * 0.06 + max(0.05 - np.ptp(change), 0) / 2
    figure = Figure(figsize=(SIZE[0] / DPI, SIZE[1] / DPI), dpi=DPI)
    axes = figure.add_axes((70 / SIZE[0], 52 / SIZE[1], 420 / SIZE[0], 298 / SIZE[1]))
    axes.plot(ago, change, color=LINE, linewidth=2, marker="o", markersize=7, markevery=[-1], clip_on=False)
    axes.set(xlim=(ago[0], 0), ylim=(change.min() - margin, change.max() + margin), axisbelow=True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda minutes, _: f"{minutes:g}" if minutes else "now")
    axes.yaxis.set_major_formatter(lambda percent, _: f"{percent:+g}%" if percent else "0%")
    axes.tick_params(length=0, labelsize=13)
    axes.grid(color="#e2e2e2")
    axes.axhline(0, color="#999999", linewidth=1, zorder=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.text(70 / SIZE[0], 0.935, "Change from the day's first price", size=13)
    figure.text(280 / SIZE[0], 0.03, "Trading minutes ago", size=13, ha="center")
    file = io.BytesIO()
    FigureCanvasAgg(figure).print_png(file)
    return file.getvalue()


def line_pixels(png: bytes) -> np.ndarray:
    """Where the picture is blue. All else in it is grey."""
    red, _, blue = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), dtype=int).transpose(2, 0, 1)
    return np.argwhere(blue - red > 60)


def furthest_apart(ours: bytes, theirs: bytes) -> float:
    """The furthest that a pixel of either line lies from the other line."""
    from scipy.spatial import KDTree

    lines = line_pixels(ours), line_pixels(theirs)
    return max(KDTree(one).query(other)[0].max() for one, other in (lines, lines[::-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=10, help="stock-days, each with a chart for each of 23 decisions")
    parser.add_argument("--save", type=Path, help="a folder for the last pair of images")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    days = 100 * np.exp(np.cumsum(random.normal(0, 1, (options.days + 1, 230)) * 0.001, axis=1))
    unmeasured, *series = [day[:minutes] for day in days for minutes in range(10, 231, 10)][22:]
    draw_chart(unmeasured, None), with_matplotlib(unmeasured)  # Each loads its font.
    # One pass, so that no chart has been seen before; in turns, so that both meet the same noise.
    our_seconds = their_seconds = gap = 0.0
    for start in range(0, len(series), 23):
        day = series[start : start + 23]
        seconds, ours = timed(lambda day=day: [draw_chart(prices, None) for prices in day])
        our_seconds += seconds
        seconds, theirs = timed(lambda day=day: [with_matplotlib(prices) for prices in day])
        their_seconds += seconds
        gap = max(gap, *map(furthest_apart, ours, theirs))
    require(gap <= 3, f"the two lines are up to {gap:.1f} pixels apart")
    if options.save:
        (options.save / "ours.png").write_bytes(ours[-1])
        (options.save / "matplotlib.png").write_bytes(theirs[-1])
    our_ms, their_ms = (1000 * seconds / len(series) for seconds in (our_seconds, their_seconds))
    report(
        f"One chart, over {len(series)} of them",
        f"{our_ms:.2f} ms; a fresh matplotlib figure {their_ms:.1f} ms; the lines lie within {gap:.1f} pixels",
        f"{their_ms / our_ms:.1f}x",
        "10x",
        their_ms >= 10 * our_ms,
    )


if __name__ == "__main__":
    main()
