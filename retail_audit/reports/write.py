"""Writes a page as HTML, and its parts as files of their own."""

import base64
import csv
import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, replacing, user_path, write_text
from retail_audit.core.text import count, printable, spreadsheet_text
from retail_audit.reports.drawing import render
from retail_audit.reports.frames import plain_rows
from retail_audit.reports.latex import as_latex
from retail_audit.reports.page import Chart, Page
from retail_audit.reports.tables import Listing, Table, cell_text
from retail_audit.reports.terms import with_definitions

log = logging.getLogger(__name__)

Destination = FilePath | None


def as_html(page: Page, template: str = "page.html", **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_inert,
    )
    environment.filters.update(image=_image, cell=cell_text, kind=lambda block: type(block).__name__)
    return environment.get_template(template).render(page=with_definitions(page), **values)


def _inert(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _image(chart: Chart, narrow: bool = False) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(render(chart, "svg", narrow)).decode()


def as_csv(table: Table | Listing) -> str:
    """A table as CSV, with a number or a text in each cell. Numbers are unrounded."""
    columns, body = plain_rows(table)
    rows = [columns, *body]
    text = io.StringIO()
    csv.writer(text).writerows([spreadsheet_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def check_destinations(report: Destination, export_to: Destination) -> None:
    """Refuse a wrong --report or --export-to before the work is done, and before it can overwrite data."""
    if report is not None and (user_path(report).suffix.lower() not in (".html", ".htm") or user_path(report).is_dir()):
        raise InputError(f"--report is {report}. Give a file name that ends in .html.")
    if export_to is not None and user_path(export_to).is_file():
        raise InputError(f"--export-to is {export_to}, which is a file. Give a folder.")


def write_page(build: Callable[[], Page], report: Destination, export_to: Destination) -> None:
    """Write a page as HTML, and its parts as files. It is built only if either is asked for."""
    if report is None and export_to is None:
        return
    page = build()
    if report is not None:
        write_text(user_path(report), as_html(page))
        log.info("Wrote %s.", report)
    if export_to is not None:
        _export(page, user_path(export_to))
        log.info("Wrote the figures and tables to %s.", export_to)


def _export(page: Page, folder: Path) -> None:
    titles: dict[str, str] = {}
    for part in page.parts():
        if isinstance(part, Chart):
            files = {f"figure-{part.key}.{kind}": render(part, kind) for kind in ("png", "pdf")}
        else:
            files = {f"table-{part.key}.csv": as_csv(part).encode(), f"table-{part.key}.tex": as_latex(part).encode()}
        for name, content in files.items():
            with replacing(folder / name) as scratch:
                scratch.write_bytes(content)
            titles[name] = part.title or (", ".join(part.columns) if isinstance(part, Listing) else "")
    rows = [(name, title, page.title, page.subtitle) for name, title in titles.items()]
    write_text(folder / "index.csv", as_csv(Listing("index", ["file", "shows", "report", "sample"], rows)))
    earlier = {path.name for pattern in ("figure-*.p??", "table-*.csv", "table-*.tex") for path in folder.glob(pattern)}
    if stale := sorted(earlier - titles.keys()):
        log.warning(
            "%s also holds %s from an earlier export, such as %s. index.csv lists those that belong to this one.",
            folder,
            count(len(stale), "file"),
            stale[0],
        )
