"""Draws charts with matplotlib, which needs no screen and keeps none of these settings."""

import io
import warnings

from retail_audit.reports.charts import GREY, INK
from retail_audit.reports.page import Chart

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
