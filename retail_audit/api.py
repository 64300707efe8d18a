"""`score`, `show` and `export`, for a run of any study."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import read_text, user_path
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.intraday import ScoreSettings

if TYPE_CHECKING:
    import pandas as pd

    from retail_audit.audit.score.evidence import Source

# Each has `score(run, settings, report=, export_to=)`, `show(run, **choice)` and `export(run, out)`.
_READERS = {
    "backtest": "retail_audit.backtest.run.export",
    "market": "retail_audit.market.run.reading",
}
if TYPE_CHECKING:
    from retail_audit.audit.run.dry_run import Preview
    from retail_audit.panels.intraday.build import Data


def score(
    source: "Source",
    settings: ScoreSettings | None = None,
    *,
    table: TableSettings | None = None,
    placebo: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    export_to: str | os.PathLike[str] | None = None,
    reference: str | os.PathLike[str] | Sequence[float] | None = None,
) -> Any:
    """Give the verdict on some decisions, as a `Score`, or as the record of the study that made the run.

    Args:
        source: A run's folder, or a table of `date, symbol, step, action, return` in a file or a data frame.
        settings: The interval method, the cost of a trade, and whether to train the slower controls.
        table: How a table is written, where that cannot be inferred.
        placebo: The same intraday run, generated on the placebo market.
        report: Where to write a self-contained HTML page.
        export_to: A folder for the report's figures (PNG, PDF) and tables (CSV, LaTeX).
        reference: For a market, a price path to compare with: a table of `round, price`, or the prices.
    """
    if market_only := _for_market(source, reference=reference):
        market_only["table"], table = table, None  # It says how the reference is written.
    if not (reader := _reader(source)):
        from retail_audit.audit.score import score as scoring

        return scoring.score(source, settings, table=table, placebo=placebo, report=report, export_to=export_to)
    settings = settings or ScoreSettings()
    unused = [name for name in ("full", "cost_bps", "effect_bps") if vars(settings)[name] != vars(ScoreSettings)[name]]
    unused += ["placebo"] * (placebo is not None) + [
        name for name, value in vars(table or TableSettings()).items() if value
    ]
    if unused:
        raise InputError(f"--{unused[0].replace('_', '-')} is only for the intraday audit. Leave it out.")
    return reader.score(source, settings, report=report, export_to=export_to, **market_only)


def show(
    run: str | os.PathLike[str],
    *,
    symbol: str | None = None,
    date: str | None = None,
    step: int | None = None,
    charts_to: str | os.PathLike[str] | None = None,
    policy: str | None = None,
    market: int | None = None,
    trader: int | None = None,
) -> str:
    """The transcript of the first episode that matches, as text that is safe to print.

    `charts_to` is a folder in which to save the charts that the model saw. `policy` chooses among a backtest's.
    In a market run, `market` and `trader` choose by number, and `step` is the round.
    """
    seat = _for_market(run, market=market, trader=trader)
    if reader := _reader(run):
        return reader.show(run, symbol=symbol, date=date, step=step, charts_to=charts_to, policy=policy, **seat)
    if policy is not None:
        raise InputError(f"--policy chooses among a backtest's policies, and {run} is not one. Omit it.")
    from retail_audit.audit.run import show as transcript

    return transcript.show(run, symbol=symbol, date=date, step=step, charts_to=charts_to)


def export(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """A run's decisions as a table. `out` may end in .csv, .parquet or .jsonl. `score` reads an intraday run's."""
    if reader := _reader(run):
        return reader.export(run, out)
    from retail_audit.audit.run import export as exporting

    return exporting.export(run, out)


def _for_market(source: object, **choices: Any) -> dict[str, Any]:
    """Those that were given, which only a market run takes."""
    given = {name: value for name, value in choices.items() if value is not None}
    if given and getattr(_reader(source), "__name__", None) != _READERS["market"]:
        raise InputError(f"--{next(iter(given))} is only for a market run. Check the run's path, or leave it out.")
    return given


def _reader(source: object) -> ModuleType | None:
    """None for whatever is not another study's run. The intraday audit says what is wrong with that, if anything."""
    if isinstance(source, str | os.PathLike):
        with suppress(InputError, OSError):
            study = RunFolder(user_path(source)).read_manifest().get("study")
            return import_module(_READERS[study]) if isinstance(study, str) and study in _READERS else None
    return None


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
