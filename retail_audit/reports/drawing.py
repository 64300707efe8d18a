"""Draws a chart as a file. matplotlib is imported only then."""

import io

from retail_audit.reports.page import Chart

_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def render(chart: Chart, kind: str, narrow: bool = False) -> bytes:
    """The chart as an "svg", "png" or "pdf" file. Its title is left to the caption."""
    from retail_audit.reports.figure import ReportFigure, house_style

    file = io.BytesIO()
    with house_style():
        ReportFigure.of(chart, narrow).savefig(file, format=kind, dpi=200, metadata=_UNDATED[kind])
    return file.getvalue()
