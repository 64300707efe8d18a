"""Reads users' paths and text files, and writes files so that none is ever left half written."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NewType

from retail_audit.core.errors import InputError

FilePath = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")
# These tell a type checker which study made a run, and so what `score` returns. At run time each is a `Path`.
IntradayPath = NewType("IntradayPath", Path)
BacktestPath = NewType("BacktestPath", Path)
MarketPath = NewType("MarketPath", Path)
ProbePath = NewType("ProbePath", Path)
RecallPath = NewType("RecallPath", Path)


def user_path(given: FilePath) -> Path:
    """A path as the user gave it, with `~` expanded."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Expected a path, and got a {type(given).__name__}. Give a file or folder.")
    return Path(os.path.expanduser(given))  # noqa: PTH111  (Path.expanduser raises on a name like "~notes".)


def short_names(sources: Sequence[object]) -> list[str]:
    """Each path's last part, or as much more as tells them apart. Anything else is a numbered table."""
    numbered = enumerate(sources, start=1)
    paths = [Path(one if isinstance(one, str | os.PathLike) else f"table {at}") for at, one in numbered]
    for names in ([path.resolve().name for path in paths], [str(path) for path in paths]):
        if len(set(names)) == len(names):
            return names
    return [f"{path} ({at})" for at, path in enumerate(paths, start=1)]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block succeeds."""
    scratch = path.parent / f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """Read a user's small text file, whichever system wrote it. `most_bytes` is a whole number of MiB."""
    import chardet

    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1) if most_bytes else file.read()
        if most_bytes and len(data) > most_bytes:
            raise InputError(f"{path} is over the limit of {most_bytes >> 20} MiB. Check the path, or split the file.")
        text = data.decode(
            chardet.detect(data, include_encodings=_ENCODINGS, no_match_encoding=None)["encoding"] or "utf-8"
        )
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, data: Any) -> None:
    """Write a result as `--json` prints it."""
    write_text(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path, or free some space.")


def unreadable(path: FilePath, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}. Check the path.")
