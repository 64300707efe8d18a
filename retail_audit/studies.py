"""`study`, for a file of intraday conditions or of backtests."""

import os
import tomllib
from typing import TYPE_CHECKING, Any

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import read_text, user_path

if TYPE_CHECKING:
    from retail_audit.audit.run.dry_run import Preview
    from retail_audit.panels.intraday.build import Data


def study(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: Any = None,
    members: Any = None,
    documents: Any = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
) -> Any:
    """Run or resume every run in a study file, and compare them in a `Study` or a `BacktestStudy`.

    `out` gets a folder for each run, and study.html, study.json and the figures and tables as files.

    Args:
        file: The study, in TOML.
        out: Its folder.
        data: Takes the place of the file's `data`.
        members: The same, for a backtest's `members`.
        documents: The same, for a backtest's `documents`.
        cluster: As for `generate`. Its workers do each run in turn.
        accept_code_change: Resume although a policy's code was edited. The runs record that.
        progress: Show each run's rate and time left on standard error.

    Raises:
        RunStopped: As for `generate`. If a condition's replies could not be read, only after the rest are done.
    """
    given = {"data": data, "members": members, "documents": documents}
    sources = {name: source for name, source in given.items() if source is not None}
    if content := _backtests_in(file):
        from retail_audit.backtest.study import study as backtests

        return backtests.study(
            user_path(file),
            content,
            user_path(out),
            sources,
            cluster=cluster,
            accept_code_change=accept_code_change,
            progress=progress,
        )
    if unused := sources.keys() - {"data"}:
        raise InputError(f'--{min(unused)} is for a backtest, and {file} has no study = "backtest". Leave it out.')
    from retail_audit.audit.study import study as intraday

    return intraday.study(
        file, out, data=_one(data), cluster=cluster, accept_code_change=accept_code_change, progress=progress
    )


def dry_run_study(file: str | os.PathLike[str], *, data: "Data | None" = None) -> "Preview":
    """What a whole intraday study would take from the start."""
    if _backtests_in(file):
        raise InputError("--dry-run is for intraday studies. A backtest counts its calls as it starts: set max_cost.")
    from retail_audit.audit.study import study as intraday

    return intraday.dry_run_study(file, data=_one(data))


def _backtests_in(file: str | os.PathLike[str]) -> dict[str, Any] | None:
    try:
        content = tomllib.loads(read_text(path := user_path(file)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Fix the file.") from error
    if content.get("study", "backtest") != "backtest":
        raise unknown_name(f"study in {path}:", str(content["study"]), ["backtest"], "An intraday study needs none.")
    return content if "study" in content else None


def _one(data: Any) -> Any:
    """A repeated flag's last value stands."""
    return data[-1] if isinstance(data, tuple) else data
