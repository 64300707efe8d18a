"""A chart as a matplotlib figure, which needs no screen and changes none of the user's settings."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import matplotlib.style
from matplotlib.figure import Figure

from retail_audit.reports.charts import GREY, INK
from retail_audit.reports.page import Chart

_WIDE_INCHES, _NARROW_INCHES = 8.8, 4.3
_SCREEN_DPI = 110
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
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


@contextmanager
def house_style(reset: bool = True) -> Iterator[None]:
    """Our settings, on top of matplotlib's defaults or, without `reset`, of the user's own."""
    with matplotlib.style.context(["default", _STYLE] if reset else _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # A name in another script is drawn as boxes.
        yield


class ReportFigure(Figure):
    """A figure that looks the same whenever it is saved, and shows in a notebook without pyplot."""

    @classmethod
    def of(cls, chart: Chart, narrow: bool = False) -> Self:
        """Draw a chart. Its title is the figure's label, since a paper puts it in the caption."""
        width = _WIDE_INCHES if chart.wide and not narrow else _NARROW_INCHES
        with house_style():
            figure = cls(figsize=(width, chart.height_inches), layout="constrained")
            figure.set_label(chart.title)
            chart.draw(figure.subplots())
        return figure

    def savefig(self, *args: Any, **options: Any) -> None:
        with house_style(reset=False):  # Ticks are made, and fonts embedded, only now.
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=_SCREEN_DPI)
        return file.getvalue()
