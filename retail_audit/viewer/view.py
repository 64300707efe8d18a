"""`view`: from runs, or a study's folder, to one page."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.phrases.phrases import checked_phrases
from retail_audit.audit.phrases.report import ACTION_NOTE, TIMING_NOTE
from retail_audit.audit.phrases.results import PhrasesFields
from retail_audit.audit.run.name import name_in
from retail_audit.audit.score.compare import by_given_names
from retail_audit.audit.study.export import runs_of
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, short_names, user_path, write_text
from retail_audit.core.text import attribute_warnings, count, one_line, printable
from retail_audit.runner.study import stored_study
from retail_audit.viewer.content import Reading
from retail_audit.viewer.page import page_of

log = logging.getLogger(__name__)

# By the `study` in a run's manifest. Each module has `read(path)`. All else goes to the reader of stock-days.
_READERS = {"backtest": "backtest", "market": "market", "probe": "probe", "recall": "recall"}
_FEW_RUNS = 4  # With more, some verdict or phrase would be clear by luck, so the page gives none.
_LEAST_MB, _MOST_MB = 0.2, 200


def view(
    runs: FilePath | Sequence[FilePath] | Mapping[str, FilePath],
    out: FilePath,
    *,
    phrases: Sequence[str] = (),
    max_mb: float = 15,
) -> Path:
    """Write one offline page on which to browse some runs, and return its path.

        view(["runs/text", "runs/chart"], "runs.html")

    Args:
        runs: A run of any kind, a table of decisions, or a study's folder. Or several, as a list or as a mapping from
            the names to show. Episodes of the same stock and dates can be laid over each other.
        out: The file to write, ending in .html.
        phrases: Those to set against timing, in the memos of an intraday run or a log. With none, the commonest.
        max_mb: The most that it may take. Runs that need more are sampled, and the page says so.
    """
    path = user_path(out)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--out is {out}. Give a file name that ends in .html.")
    if isinstance(max_mb, bool) or not isinstance(max_mb, Real) or not _LEAST_MB <= float(max_mb) <= _MOST_MB:
        raise InputError(f"--max-mb is {max_mb!r}. Give a number from {_LEAST_MB} to {_MOST_MB}.")
    given, wanted = _named(runs), checked_phrases(phrases)
    readings, unread = _readings(given)
    groups = [
        (": ".join(filter(None, [name if len(readings) > 1 else "", group.condition])) or name, group)
        for name, reading in readings.items()
        for group in reading.groups
        if len(group.places)
    ]
    if not groups:
        listed = ", ".join(map(str, given.values()))
        raise InputError(" ".join(unread[:3]) or f"{listed} holds no decisions yet. Repeat the command that made it.")
    page, notices = page_of({**_about(given, readings, wanted), "notices": unread}, groups, float(max_mb))
    write_text(path, page)
    for notice in notices:
        log.warning("%s", notice)
    log.info("Wrote %s.", out)
    return path


def _named(runs: object) -> dict[str, Path]:
    if isinstance(runs, Mapping):
        named = {str(name): user_path(run) for name, run in runs.items()}
    else:
        listed: Any = runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
        named = _by_name([user_path(run) for run in listed])
    if not named:
        raise InputError("There is nothing to view. Give a run, or a study's folder.")
    return named


def _by_name(paths: Sequence[Path]) -> dict[str, Path]:
    return by_given_names(dict(zip(short_names(paths), paths, strict=True)), lambda path: name_in(_manifest(path)))


def _manifest(path: Path) -> dict[str, Any]:
    """A run's manifest, which is empty for a table or a study's folder."""
    return RunFolder(path).read_manifest() if RunFolder(path).manifest.is_file() else {}


def _readings(given: Mapping[str, Path]) -> tuple[dict[str, Reading], list[str]]:
    """Each run by its name, and a notice for each run in a study's folder that cannot be read."""
    readings, notices = {}, []
    for name, path in given.items():
        if not (inside := _runs_in(path)):
            readings[name] = _read(path)
        for label, run in inside.items():
            try:
                readings[f"{name}: {label}" if len(given) > 1 else label] = _read(run)
            except InputError as error:
                notices.append(printable(f"{label} is left out. {error}"))
    return readings, notices


def _read(path: Path) -> Reading:
    study = _manifest(path).get("study")
    return import_module(f"{__package__}.readers.{_READERS.get(str(study), 'stock_days')}").read(path)


def _runs_in(folder: Path) -> dict[str, Path]:
    """The runs of a study's folder, by the names of their conditions where an intraday study has stored those."""
    if RunFolder(folder).manifest.exists():
        return {}
    manifests = sorted([*folder.glob("[!.]*/manifest.json"), *folder.glob("runs/[!.]*/manifest.json")])
    left, named = _by_name([manifest.parent for manifest in manifests]), {}
    with suppress(InputError), stored_study(folder) as stored:
        is_repeated = {about["condition"] for about, _ in runs_of(stored, folder) if about["repeat"]}
        for about, path in runs_of(stored, folder):
            name = str(about["condition"]) + (
                f", repeat {about['repeat'] + 1}" if about["condition"] in is_repeated else ""
            )
            if name not in named and path.name in left:
                named[name] = left.pop(path.name)
    return named | left


def _about(given: Mapping[str, Path], readings: Mapping[str, Reading], wanted: Sequence[str]) -> dict[str, Any]:
    """What the page says of the runs as wholes. Of many runs it gives only the warnings."""
    is_few, summaries, warned, phrases = len(readings) <= _FEW_RUNS, [], [], []
    for name, reading in readings.items():
        if is_few and reading.phrases and (found := reading.phrases(wanted)).phrases:
            phrases.append({"condition": printable(name), **_phrases(found)})
        try:
            score = reading.score()
        except InputError as error:
            warned.append((name, [f"There is no score. {error}"]))
            continue
        verdict, sentences = getattr(score, "verdict", None), list(map(printable, score.summary))
        summaries.append({"name": printable(name), "verdict": verdict, "sentences": sentences})
        warned.append((name, list(score.warnings)))
    if wanted and not phrases:
        raise InputError(
            f"--phrase needs the memos of an intraday run or a log, and at most {_FEW_RUNS} runs. Leave it out."
        )
    subjects = ", ".join(dict.fromkeys(reading.subject for reading in readings.values()))
    return {
        "title": one_line(" and ".join(given) if len(given) < 3 else count(len(given), "run"), 120),
        "subtitle": one_line(subjects, 200),
        "runs": len(readings),
        "summaries": summaries if is_few else [],
        "warnings": list(map(printable, attribute_warnings(warned))),
        "phrases": phrases,
    }


def _phrases(found: PhrasesFields) -> dict[str, Any]:
    rows = [{**row, "phrase": printable(row["phrase"])} for row in found.to_dict()["phrases"]]
    return {
        "memos": found.memos,
        "summary": found.summary,
        "rows": rows,
        "notes": [ACTION_NOTE, TIMING_NOTE],
        "warnings": list(map(printable, found.warnings)),
    }
