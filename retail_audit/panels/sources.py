"""From whatever the user gives as data to a panel."""

import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.settings import BarSettings
from retail_audit.panels import simulation
from retail_audit.panels.bars import COLUMNS
from retail_audit.panels.grid import panel_from_bars
from retail_audit.panels.panel import Panel
from retail_audit.panels.reading import find_files, from_frame, read_table
from retail_audit.panels.sessions import Exchange
from retail_audit.panels.storage import is_saved_panel, load_panel, save_panel

Data: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Panel


def build_panel(data: Data, out: str | os.PathLike[str] | None = None, *, bars: BarSettings | None = None) -> Panel:
    """Turn bars into anonymised stock-days. `print(panel)` says what was kept and dropped.

    Args:
        data: A file, folder or glob of bars, a data frame of them, a saved panel, or `sim:...`.
        out: Where to save the panel. Only an earlier panel is overwritten.
        bars: How to read the bars.
    """
    if out is not None and Path(out).exists() and not is_saved_panel(Path(out)):
        raise InputError(f"{out} exists and is not a panel. Choose another --out.")
    if out is not None and Path(out).name == "sample.parquet" and Path(out).with_name("manifest.json").exists():
        raise InputError(f"{out} is part of a run. Choose another --out.")
    panel = _open(data, bars or BarSettings())
    if out is not None:
        save_panel(panel, Path(out))
    return panel


def describe_data(data: Data) -> str:
    """How a run's manifest names its data."""
    if isinstance(data, Panel | pd.DataFrame):
        return "data in memory"
    name = os.fspath(data)
    return name if name.startswith(simulation.PREFIX) else Path(name).name or name


def _open(data: Data, settings: BarSettings) -> Panel:
    if isinstance(data, Panel):
        return data
    if isinstance(data, pd.DataFrame):
        return panel_from_bars([from_frame(data)], settings)
    source = os.fspath(data)
    if source.startswith(simulation.PREFIX):
        minutes = Exchange(settings.calendar).usual_minutes()
        return simulation.simulate(simulation.parse_market(source, minutes))
    files = find_files(source)
    if len(files) == 1 and is_saved_panel(files[0]):
        if (settings.stamps, settings.timezone, settings.min_coverage) != (None, None, BarSettings.min_coverage):
            raise InputError(
                f"{source} is a saved panel, so its bars are already read. "
                "Leave out --stamps, --timezone and --min-coverage, or give the bars."
            )
        return load_panel(files[0])
    return panel_from_bars([read_table(file, COLUMNS) for file in files], settings)
