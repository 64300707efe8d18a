"""Writes a page as HTML, and its parts as files of their own."""

import logging
import os
from pathlib import Path

from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing, user_path, write_text
from retail_audit.reports.page import Chart, Page
from retail_audit.reports.table_files import as_csv, as_latex

log = logging.getLogger(__name__)

Destination = str | os.PathLike[str] | None


def check_destinations(report: Destination, export_to: Destination) -> None:
    """Refuse a slip before the work is done, and before it can overwrite data."""
    if report is not None and (user_path(report).suffix.lower() not in (".html", ".htm") or user_path(report).is_dir()):
        raise InputError(f"--report is {report}. Give a file name that ends in .html.")
    if export_to is not None and user_path(export_to).is_file():
        raise InputError(f"--export-to is {export_to}, which is a file. Give a folder.")


def write_page(page: Page, report: Destination, export_to: Destination) -> None:
    if report is not None:
        from retail_audit.reports.html import as_html

        write_text(user_path(report), as_html(page))
        log.info("Wrote %s.", report)
    if export_to is not None:
        _export(page, user_path(export_to))
        log.info("Wrote the figures and tables to %s.", export_to)


def _export(page: Page, folder: Path) -> None:
    from retail_audit.reports.drawing import render

    for part in page.parts():
        if isinstance(part, Chart):
            for kind in ("png", "pdf"):
                with replacing(folder / f"figure-{part.key}.{kind}") as scratch:
                    scratch.write_bytes(render(part, kind))
        else:
            write_text(folder / f"table-{part.key}.csv", as_csv(part))
            write_text(folder / f"table-{part.key}.tex", as_latex(part))
