"""`study`, for markets: reads its file, holds or reads each run's markets, and sets them side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import field_names, from_flags
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.market.compare import MarketComparison, compare_runs
from retail_audit.market.record.import_market import NOT_OF_RECORDS, import_market
from retail_audit.market.run.dry_run import preview_of
from retail_audit.market.run.run_market import work_for
from retail_audit.market.run.traders import Roster
from retail_audit.market.score.reference import read_reference
from retail_audit.reports.result import publish
from retail_audit.runner.dry_run import Preview
from retail_audit.runner.lifecycle import Execution
from retail_audit.runner.study import StudyFile, StudyRun, execute_all, located_at, run_name, write_study

_SHARED = {"study", "max_cost", "reference"}
_OF_RECORDS = {"recorded", "only"} | field_names(TableSettings)
_KEYS = _SHARED | _OF_RECORDS | field_names(MarketSettings, BackendSettings) | {"name", "traders", "args"}


@dataclass
class _Runs:
    """A study's runs in the file's order, by their folders' names. A record is the arguments of `import_market`."""

    reference: Any
    names: list[str] = field(default_factory=list)
    rosters: dict[str, Roster] = field(default_factory=dict)
    records: dict[str, dict[str, Any]] = field(default_factory=dict)


def _read(file: StudyFile) -> _Runs:
    """Each [[run]] table is one run. A top-level key is a default for the runs that have a use for it."""
    top, tables = file.split("run", _KEYS, _SHARED)
    with located_at(file.path):
        reference = top.get("reference")
        runs = _Runs(reference if isinstance(reference, list | None) else file.source("reference", reference))
    for place, table in tables:
        with located_at(place):
            keys = {**top, **table}
            name = run_name(table.get("name", None if len(tables) > 1 else "market"), runs.names)
            runs.names.append(name)
            if ("traders" in keys) == ("recorded" in keys):
                raise InputError('give either traders, as in traders = { noise = 20 }, or recorded = "orders.csv".')
            if "recorded" in keys:
                runs.records[name] = _record(file, top, table)
                continue
            if idle := table.keys() & _OF_RECORDS:
                raise InputError(f"{min(idle)} applies only to a recorded market. Leave it out.")
            settings, backend = from_flags(MarketSettings, keys), from_flags(BackendSettings, keys)
            defaults = top.keys() - table.keys()
            runs.rosters[name] = Roster.of(
                keys["traders"], settings, backend, keys.get("args"), file.path.parent, defaults
            )
            if runs.reference is not None:
                read_reference(runs.reference, settings.rounds, None)  # A slip in it must not wait for the calls.
    return runs


def _record(file: StudyFile, top: Mapping[str, Any], table: Mapping[str, Any]) -> dict[str, Any]:
    keys = {**{name: value for name, value in top.items() if name not in NOT_OF_RECORDS}, **table}
    if idle := table.keys() & (field_names(BackendSettings) | {"args"}):
        raise InputError(f"a recorded market has no use for {min(idle)}. Leave it out.")
    given, only = keys["recorded"], keys.get("only", [])
    if not all(isinstance(name, str) for name in (only if isinstance(only, list) else [only])):
        raise InputError(f"only is {only!r}. Give a name in quotes, or a list of them.")
    return {
        "record": [file.source("recorded", one) for one in (given if isinstance(given, list) else [given])],
        "only": only,
        "settings": from_flags(MarketSettings, keys),
        "table": from_flags(TableSettings, keys),
    }


def study(file: StudyFile, out: Path, how: Execution) -> MarketComparison:
    """Run or resume every market in a study file, and compare them."""
    runs, played = _read(file), []
    for name, roster in runs.rosters.items():
        with located_at(f"{file.path}, run {name}"):
            folder = RunFolder(out / name)
            played.append(StudyRun(name, work_for(roster, folder, how.driver), folder))
    for name, record in runs.records.items():
        with located_at(f"{file.path}, run {name}"):
            import_market(out=out / name, **record)
    execute_all(played, how, ())
    found = compare_runs({name: out / name for name in runs.names}, ScoreSettings(), runs.reference, None)
    result = publish(replace(found, name=file.path.stem), out / "study.html", out)
    write_study(result.to_dict(), out)
    return result


def dry_run_study(file: StudyFile) -> Preview:
    """What the whole study would take from the start. A record takes nothing."""
    return preview_of(*_read(file).rosters.values())


def runs_of(stored: Mapping[str, Any], folder: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Each run's folder, after its name."""
    for name in dict.fromkeys(row["run"] for row in stored["table"]):
        yield {"run": name}, folder / name
