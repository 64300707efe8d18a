"""A page as one HTML file, with no script and nothing to fetch."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from retail_audit.core.text import printable
from retail_audit.reports.drawing import render
from retail_audit.reports.page import Chart, Page
from retail_audit.reports.tables import cell_text


def as_html(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_inert,
    )
    environment.filters.update(image=_image, cell=cell_text, kind=lambda block: type(block).__name__)
    return environment.get_template("page.html").render(page=page)


def _inert(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _image(chart: Chart, narrow: bool = False) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(render(chart, "svg", narrow)).decode()
