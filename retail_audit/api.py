"""`score`, `compare`, `show`, `export` and `study`: each hands its run or file to the study that it belongs to."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import (
    BacktestPath,
    FilePath,
    IntradayPath,
    MarketPath,
    ProbePath,
    RecallPath,
    short_names,
    user_path,
)
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import (
    StudyName,
    changed_fields,
    given_record,
    refuse_inapplicable,
    require_study,
)
from retail_audit.core.settings.intraday import ScoreSettings

if TYPE_CHECKING:
    import pandas as pd

    from retail_audit.audit.score.compare import Comparison
    from retail_audit.audit.score.score import Score
    from retail_audit.audit.study.score import Study
    from retail_audit.backtest.compare import BacktestComparison
    from retail_audit.backtest.score.score import BacktestScore
    from retail_audit.backtest.study_score import BacktestStudy
    from retail_audit.market.compare import MarketComparison
    from retail_audit.market.score.score import MarketScore
    from retail_audit.probes.score.score import ProbeScore
    from retail_audit.recall.score.score import RecallScore
    from retail_audit.runner.dry_run import Preview
    from retail_audit.runner.study import StudyFile


# By the `study` in a run's manifest. Each package has `score(run, settings, report=, export_to=)` in score/score.py,
# `show(run, step=, memos=)` in run/show.py and `export(run, out)` in run/export.py.
_PACKAGES: dict[StudyName, str] = {
    "intraday": "audit",
    "backtest": "backtest",
    "market": "market",
    "probe": "probes",
    "recall": "recall",
}
# The options of `score` and `show` that only some studies take.
_APPLIES_TO: dict[str, set[StudyName]] = {
    "table": {"intraday", "market"},
    "placebo": {"intraday"},
    "policy": {"backtest"},
    "charts_to": {"intraday", "backtest"},
    **{name: {"intraday", "backtest", "recall"} for name in ("symbol", "date")},
    **{name: {"market"} for name in ("reference", "market", "trader")},
}
_COMPARED: dict[StudyName, str] = {"backtest": "backtests", "market": "market runs"}
_WRONG_RUN = "Check the run's path, or leave it out."


class _ScoreOptions(TypedDict, total=False):
    table: TableSettings | None
    placebo: FilePath | None
    report: FilePath | None
    export_to: FilePath | None
    reference: FilePath | Sequence[float] | None
    progress: bool


@overload
def score(source: IntradayPath, settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]) -> "Score": ...
@overload
def score(
    source: BacktestPath, settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]
) -> "BacktestScore": ...
@overload
def score(
    source: MarketPath, settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]
) -> "MarketScore": ...
@overload
def score(
    source: ProbePath, settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]
) -> "ProbeScore": ...
@overload
def score(
    source: RecallPath, settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]
) -> "RecallScore": ...
@overload
def score(
    source: FilePath, settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]
) -> "Score | BacktestScore | MarketScore | ProbeScore | RecallScore": ...
@overload
def score(
    source: "pd.DataFrame", settings: ScoreSettings | None = None, **options: Unpack[_ScoreOptions]
) -> "Score": ...
def score(
    source: "FilePath | pd.DataFrame",
    settings: ScoreSettings | None = None,
    *,
    table: TableSettings | None = None,
    placebo: FilePath | None = None,
    report: FilePath | None = None,
    export_to: FilePath | None = None,
    reference: FilePath | Sequence[float] | None = None,
    progress: bool = False,
) -> "Score | BacktestScore | MarketScore | ProbeScore | RecallScore":
    """Give the verdict on some decisions.

    An intraday run, an imported log or a table gives a `Score`, and each other kind of run a score of its own, such as
    a `BacktestScore`. A type checker cannot tell which from a plain path, so narrow the result with `isinstance`:

        result = score("runs/trend")
        if isinstance(result, Score):
            print(result.verdict, result.ex_ante.estimate)

    Args:
        source: A run's folder, or a table of `date, symbol, step, action, return` in a file or a data frame.
        settings: The interval method, the cost of a trade, and whether to train the slower controls.
        table: How a table is written, where that cannot be inferred.
        placebo: The same intraday run, generated on the placebo market.
        report: Where to write a self-contained HTML page.
        export_to: A folder for the report's figures (PNG, PDF) and tables (CSV, LaTeX).
        reference: For a market, a price path to compare with: a table of `round, price`, or the prices.
        progress: Show on standard error how far the training of the slower controls has got.
    """
    from retail_audit.reports.write import check_destinations

    settings, table = given_record("settings", settings, ScoreSettings), given_record("table", table, TableSettings)
    kind = _study_of(source)
    refuse_inapplicable(settings, kind, _WRONG_RUN)
    options = _given(kind, placebo=placebo, reference=reference, table=table if changed_fields(table) else None)
    if settings.full:
        options["progress"] = progress
    check_destinations(report, export_to)
    return _module(kind, "score.score").score(source, settings, report=report, export_to=export_to, **options)


class _CompareOptions(TypedDict, total=False):
    table: TableSettings | None
    report: FilePath | None
    export_to: FilePath | None
    policies: Sequence[str] | None
    reference: FilePath | Sequence[float] | None


@overload
def compare(
    sources: Sequence[IntradayPath], settings: ScoreSettings | None = None, **options: Unpack[_CompareOptions]
) -> "Comparison": ...
@overload
def compare(
    sources: Sequence[BacktestPath], settings: ScoreSettings | None = None, **options: Unpack[_CompareOptions]
) -> "BacktestComparison": ...
@overload
def compare(
    sources: Sequence[MarketPath], settings: ScoreSettings | None = None, **options: Unpack[_CompareOptions]
) -> "MarketComparison": ...
@overload
def compare(
    sources: "Sequence[FilePath | pd.DataFrame] | Mapping[str, FilePath | pd.DataFrame]",
    settings: ScoreSettings | None = None,
    **options: Unpack[_CompareOptions],
) -> "Comparison | BacktestComparison | MarketComparison": ...
def compare(
    sources: "Sequence[FilePath | pd.DataFrame] | Mapping[str, FilePath | pd.DataFrame]",
    settings: ScoreSettings | None = None,
    *,
    table: TableSettings | None = None,
    report: FilePath | None = None,
    export_to: FilePath | None = None,
    policies: Sequence[str] | None = None,
    reference: FilePath | Sequence[float] | None = None,
) -> "Comparison | BacktestComparison | MarketComparison":
    """Compare every two runs of one kind, on what the two share.

    Intraday runs, imported logs and decisions tables give a `Comparison`. Two logs are compared as accounts if either
    gives sizes or shorts. Backtests give a `BacktestComparison` of all their policies, so one backtest is enough:

        print(compare(["runs/named", "runs/blind"]))

    Market runs give a `MarketComparison`. A recorded one has a row for each of its models or treatments.

    Args:
        sources: A list, or a mapping from the names to show.
        settings: The interval method, its seed, and whether intraday actions were sampled.
        table: How the tables among them are written, where that cannot be inferred.
        report: Where to write an HTML page.
        export_to: A folder for the figures and tables as files.
        policies: For backtests, compare only these.
        reference: For markets, as for `score`.
    """
    from retail_audit.reports.write import check_destinations

    listed = (
        list(sources.values()) if isinstance(sources, Mapping) else sources if isinstance(sources, Sequence) else []
    )
    kinds = {_study_of(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else listed)}
    kind = next((kind for kind in _COMPARED if kind in kinds), None)
    if kind is None:
        _given("intraday", policy=policies or None, reference=reference)
        return _module("intraday", "score.compare").compare(
            sources, settings, table=table, report=report, export_to=export_to
        )
    if len(kinds) > 1:
        raise InputError(f"Only some of these are {_COMPARED[kind]}. Check each path, and give runs of one kind.")
    settings, table = given_record("settings", settings, ScoreSettings), given_record("table", table, TableSettings)
    refuse_inapplicable(settings, kind, _WRONG_RUN)
    options = _given(kind, policy=policies or None, reference=reference, table=table if changed_fields(table) else None)
    check_destinations(report, export_to)
    paths = [sources] if isinstance(sources, str | os.PathLike) else listed
    named = sources if isinstance(sources, Mapping) else dict(zip(short_names(paths), paths, strict=True))
    if chosen := options.pop("policy", None):
        options["policies"] = chosen.split(",") if isinstance(chosen, str) else chosen
    return _module(kind, "compare").compare(named, settings, report=report, export_to=export_to, **options)


def show(
    run: FilePath,
    *,
    symbol: str | None = None,
    date: str | None = None,
    step: int | None = None,
    charts_to: FilePath | None = None,
    policy: str | None = None,
    market: int | None = None,
    trader: int | None = None,
    memos: bool = False,
) -> str:
    """The transcript of the first episode that matches, as text that is safe to print.

    `charts_to` is a folder in which to save the charts that the model saw. `policy` chooses among a backtest's.
    In a market run, `market` and `trader` choose by number, and `step` is the round. With `memos`, each
    decision has only its memo, and no prompt or reply.
    """
    kind = _study_of(run)
    choices = _given(kind, symbol=symbol, date=date, charts_to=charts_to, policy=policy, market=market, trader=trader)
    if memos and charts_to is not None:
        raise InputError("--memos leaves out the prompts and their charts. Leave out --memos or --charts-to.")
    return _module(kind, "run.show").show(run, step=step, memos=memos, **choices)


def export(
    run: FilePath, out: FilePath | None = None, *, by: Literal["decision", "episode"] = "decision"
) -> "pd.DataFrame":
    """A run's decisions as a table, or those of every run in a study's folder. `score` reads an intraday run's.

    Args:
        run: A run's folder or a study's. A study's rows start with their condition and a column for each factor.
        out: A file that ends in .csv, .parquet or .jsonl.
        by: With "episode", a row sums up a stock-day, a stock-window, a trader in a market, a pair or a point.
    """
    from retail_audit.reports.export import write_stacked
    from retail_audit.runner.study import holds_study, stored_study

    if by not in ("decision", "episode"):
        raise unknown_name("--by", str(by), ["decision", "episode"])
    if not holds_study(folder := user_path(run)):
        module = _module(_study_of(run), "run.export")
        return module.export(run, out) if by == "decision" else module.export_episodes(run, out)
    with stored_study(folder) as stored:
        kind: StudyName = "market" if stored.get("study") == "market" else "backtest"
        module = _module("intraday", "study.export") if "conditions" in stored else _module(kind, "study")
        runs = list(module.runs_of(stored, folder))
    return write_stacked([(about, export(path, by=by)) for about, path in runs], out)


def _study_of(source: object) -> StudyName:
    """The study that made a run. All else goes to the intraday audit, which says what is wrong with it, if anything."""
    if isinstance(source, str | os.PathLike):
        with suppress(InputError, OSError):
            named = RunFolder(user_path(source)).read_manifest().get("study")
            return next((kind for kind in _PACKAGES if kind == named), "intraday")
    return "intraday"


def _module(kind: StudyName, module: str) -> ModuleType:
    """Import a module of a study's package."""
    return import_module(f"retail_audit.{_PACKAGES[kind]}.{module}")


def _given(kind: StudyName, **options: Any) -> dict[str, Any]:
    """The options that are not None. One that belongs to another study is an error."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        require_study(changed_fields(value)[0] if name == "table" else name, _APPLIES_TO[name], kind, _WRONG_RUN)
    return given


def study(
    file: FilePath | Mapping[str, Any],
    out: FilePath,
    *,
    data: Any = None,
    members: Any = None,
    documents: Any = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
    redo_failed: bool = False,
) -> "Study | BacktestStudy | MarketComparison":
    """Run or resume every run in a study file, and compare them in a `Study`, `BacktestStudy` or `MarketComparison`.

    `out` gets a folder for each run, and study.html, study.json and the figures and tables as files.

    Args:
        file: The study, in TOML, or a dict with the same keys. A dict may also hold functions and data frames.
        out: Its folder.
        data, members, documents: Each takes the place of the file's. The last two are for a backtest.
        cluster, accept_code_change, progress, redo_failed: As for `generate`. The workers do each run in turn.

    Raises:
        RunStopped: As for `generate`. If a condition's replies could not be read, only after the rest are done.
    """
    from retail_audit.runner.lifecycle import execution_for

    module, read, sources = _read_study(file, data, members, documents)
    with execution_for(cluster, accept_code_change, progress, redo_failed) as how:
        return module.study(read, user_path(out), how, **sources)


def dry_run_study(
    file: FilePath | Mapping[str, Any], *, data: Any = None, members: Any = None, documents: Any = None
) -> "Preview":
    """What `study` would take from the start with these arguments."""
    module, read, sources = _read_study(file, data, members, documents)
    return module.dry_run_study(read, **sources)


def _read_study(
    file: FilePath | Mapping[str, Any], data: Any, members: Any, documents: Any
) -> tuple[ModuleType, "StudyFile", dict[str, Any]]:
    """Read a study file, and return the module that runs it, the file, and the sources that replace its own."""
    from retail_audit.runner.study import StudyFile

    read, given = StudyFile.of(file), {"data": data, "members": members, "documents": documents}
    sources = {name: source for name, source in given.items() if source is not None}
    if (name := read.content.get("study")) == "backtest":
        return _module("backtest", "study"), read, sources
    if name == "market":
        if sources:
            raise InputError(f"A study of markets has no use for --{min(sources)}. Leave it out.")
        return _module("market", "study"), read, {}
    if name is not None:
        raise unknown_name(f"study in {read.path}:", str(name), ["backtest", "market"], "An intraday study needs none.")
    if unused := sources.keys() - {"data"}:
        raise InputError(f'--{min(unused)} is for a backtest, and {read.path} has no study = "backtest". Leave it out.')
    last = data[-1] if isinstance(data, tuple) else data  # The last --data stands.
    return _module("intraday", "study.study"), read, {"data": last}
