"""Saves the charts of an archived decision, for `show`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from retail_audit.core.files import replacing
from retail_audit.core.model import hash_images


def save_charts(charts: Iterable[tuple[str, bytes, str | None]], step: int, folder: Path | None) -> Iterator[str]:
    """A line about each."""
    for role, png, archived_hash in charts:
        if folder is None:
            yield f"  Chart for {role}: pass --charts-to DIR to save it."
            continue
        with replacing(path := folder / f"chart-{step:03}-{role}.png") as scratch:
            scratch.write_bytes(png)
        redrawn = hash_images([png]) != archived_hash
        yield f"  Chart for {role}: {path}" + " It is redrawn by other libraries, and may differ a little." * redrawn
