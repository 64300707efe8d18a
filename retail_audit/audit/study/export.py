"""The runs in a study's folder, for `export`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from retail_audit.audit.study.levels import levels_of


def runs_of(stored: Mapping[str, Any], folder: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Each run's folder, after its condition, its repeat and its level of each factor."""
    conditions = stored["conditions"]
    for condition, levels in zip(conditions, levels_of([one["settings"] for one in conditions]), strict=True):
        for repeat, run in enumerate(condition["repeats"]):
            yield {"condition": condition["name"], **levels, "repeat": repeat}, folder / "runs" / run["run"]
