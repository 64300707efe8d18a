"""Fetches a repository's archive at its pinned commit, and keeps only the files that the audit reads."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Callable
from fnmatch import fnmatchcase
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from retail_audit import InputError
from studies.field.sources import Source

GITHUB = "https://codeload.github.com"
_TIMEOUT_SECONDS = 120


def download(
    source: Source, records: Path, host: str, files: tuple[str, ...], derive: Callable[[Path], None] | None = None
) -> None:
    """Fill the source's folder under `records`. It appears whole or not at all, so a later run can trust it.

    Args:
        host: Where GitHub's archives are served.
        files: Glob patterns for the files to keep. Each must match one at least.
        derive: Makes further files from those, in the folder that it is given.
    """
    url = f"{host.rstrip('/')}/{source.repository}/tar.gz/{source.commit}"
    records.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=records, prefix=".fetching-") as scratch:
        folder = Path(scratch) / "files"
        try:
            matched = _unpack(url, folder, files)
        except (OSError, EOFError, ValueError, HTTPException, tarfile.TarError, zlib.error) as error:
            raise InputError(f"Could not fetch {url}: {error}. Try again, or give a copy with --records.") from error
        if missing := [pattern for pattern in files if pattern not in matched]:
            raise InputError(f"The archive at {url} has no {missing[0]}. Give a copy with --records.")
        if derive:
            derive(folder)
        folder.rename(source.folder(records))


def _unpack(url: str, folder: Path, patterns: tuple[str, ...]) -> set[str]:
    """Stream the archive, write the plain files that match, and return the patterns that did."""
    matched = set()
    # tarfile's own decompression would take an archive that is cut short for a whole one.
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as reply,
        gzip.open(reply) as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        for member in archive:
            parts = PurePosixPath(member.name).parts[1:]
            wanted = {pattern for pattern in patterns if fnmatchcase("/".join(parts), pattern)}
            if not wanted or ".." in parts or not member.isfile() or not (content := archive.extractfile(member)):
                continue
            path = folder.joinpath(*parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            matched |= wanted
        stream.read()  # gzip compares its checksum only at the very end.
    return matched
