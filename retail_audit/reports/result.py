"""The base of every public result: its short repr, its display in a notebook, its data frames and its figures."""

import html
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, is_dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar, get_args, get_type_hints

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import AuditError, InputError, unknown_name
from retail_audit.core.estimate import Result
from retail_audit.core.text import one_line, printable
from retail_audit.reports.frames import Record, estimates_in, flattened, holds_records, plain_rows
from retail_audit.reports.page import Chart, Page
from retail_audit.reports.write import Destination, as_html, write_page

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LONGEST_GIST = 200


class Reported(Result):
    """A result with a report. A subclass says what its page is, by `_page` or through `publish`.

    It may also set `_ROWS`, the field whose records are the rows of `to_frame()`, and override `_gist`.
    """

    __slots__ = ("_build_page",)
    _build_page: Callable[[], Page]
    _ROWS: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        cls.__repr__ = Reported.__repr__  # type: ignore[method-assign]  # Or `dataclass` would write a long one.

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {one_line(self._gist(), _LONGEST_GIST)}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fields alone, and not the decisions behind the page."""
        return vars(self)

    def _gist(self) -> str:
        """The result in a few words."""
        name, summary = getattr(self, "name", ""), getattr(self, "summary", ())
        return ": ".join(filter(None, [one_line(name, 60), summary[0].rstrip(".") if summary else ""]))

    def _page(self) -> Page:
        """The report. Override this where the fields alone are enough to build it."""
        if not hasattr(self, "_build_page"):
            raise InputError(
                f"This {type(self).__name__} was copied or unpickled, so it lacks the decisions behind its report. "
                "Score the run again, or use to_frame()."
            )
        return self._build_page()

    def _repr_html_(self) -> str:
        try:
            page = self._page()
            return as_html(page, "notebook.html", parts=_keys(page))
        except (AuditError, OSError):  # The run has gone, or the result came from a pickle.
            return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(printable(str(self)))}</pre>'

    def to_frame(self, rows: str | None = None) -> "pd.DataFrame":
        """The result as a data frame of unrounded figures, named by their JSON keys.

        A row is one of the things that the result compares, such as a condition or a policy, or else one estimate.
        `rows` chooses another list of records in the result:

            study.to_frame()[["name", "ex_ante", "ex_ante_low", "ex_ante_high"]]
            comparison.to_frame("pairs")
        """
        import pandas as pd

        rows = rows or self._ROWS
        if rows is None and (estimates := dict(estimates_in(self))):
            index = pd.Index(list(estimates), name="measure")
            return _numeric(pd.DataFrame([asdict(one) for one in estimates.values()], index), ["method", "reason"])
        records = self._records(rows)
        return _numeric(pd.DataFrame(records)) if records else pd.DataFrame(columns=_columns_of(type(self), str(rows)))

    def _records(self, rows: str | None) -> list[Record]:
        """The rows of `to_frame(rows)`. Without `rows`, the result is one row."""
        if rows is None:
            return [flattened(self)]
        lists = {field.name: getattr(self, field.name) for field in fields(self)}
        if not holds_records(lists.get(rows)) and lists.get(rows) != ():
            raise unknown_name("list of records", str(rows), [name for name in lists if holds_records(lists[name])])
        return [flattened(record) for record in lists[rows]]

    def tables(self) -> "dict[str, pd.DataFrame]":
        """Each table of the report as a data frame, with the name and the columns of its exported CSV file."""
        import pandas as pd

        plain = {part.key: plain_rows(part) for part in self._page().parts() if not isinstance(part, Chart)}
        return {key: _numeric(pd.DataFrame(rows, columns=columns)) for key, (columns, rows) in plain.items()}

    def figures(self) -> "dict[str, Figure]":
        """Each chart of the report as a new matplotlib figure, by the name of its exported file.

        Example:
            result.figures()["forest"].savefig("forest.pdf")
        """
        from retail_audit.reports.figure import ReportFigure

        return {part.key: ReportFigure.of(part) for part in self._page().parts() if isinstance(part, Chart)}


AnyReported = TypeVar("AnyReported", bound=Reported)


class OpenedRun(Protocol):
    @property
    def folder(self) -> RunFolder: ...
    @property
    def manifest(self) -> Mapping[str, Any]: ...


def publish(
    result: AnyReported,
    report: Destination,
    export_to: Destination,
    build: Callable[[], Page] | None = None,
    reads: OpenedRun | None = None,
) -> AnyReported:
    """Write a result's page and files where they were asked for, and return the result.

    `build` makes a page that needs more than the result's fields. The result keeps it, and calls it at most once.
    `reads` is any run whose files it goes back to, which by then may have been moved or replaced.
    """
    if build is not None:
        object.__setattr__(result, "_build_page", cache(partial(_built, build, reads)))
    write_page(result._page, report, export_to)
    return result


def _built(build: Callable[[], Page], run: OpenedRun | None) -> Page:
    if run is not None:
        now = run.folder.read_manifest() if run.folder.manifest.is_file() else {}
        if any(now.get(key) != run.manifest.get(key) for key in ("identity_hash", "created", "redone")):
            raise InputError(f"{run.folder.path} no longer holds the run that was scored. Score the run again.")
    return build()


def _columns_of(result: type, rows: str) -> list[str]:
    """The fields of the records that an empty list would hold."""
    record = next(iter(get_args(get_type_hints(result)[rows])), None)
    return [field.name for field in fields(record)] if is_dataclass(record) else []


def _keys(page: Page) -> dict[str, list[str]]:
    """The names that `tables()` and `figures()` would give."""
    keys: dict[str, list[str]] = {}
    for part in page.parts():
        keys.setdefault("figures" if isinstance(part, Chart) else "tables", []).append(part.key)
    return keys


def _numeric(frame: "pd.DataFrame", texts: list[str] | None = None) -> "pd.DataFrame":
    """A column with nothing in it is one of missing numbers, so that arithmetic on it works."""
    empty = [name for name, is_empty in frame.isna().all().items() if is_empty and name not in (texts or ())]
    return frame.astype(dict.fromkeys(empty, float))
