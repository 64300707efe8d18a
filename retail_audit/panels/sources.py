"""From whatever the user gives as data to a panel."""

import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from retail_audit.core.bar_settings import BarSettings
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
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
    path = None if out is None else user_path(out)
    if path and path.exists() and not is_saved_panel(path):
        raise InputError(f"{path} exists and is not a panel. Choose another --out.")
    if path and path.name == "sample.parquet" and path.with_name("manifest.json").exists():
        raise InputError(f"{path} is part of a run. Choose another --out.")
    panel = _open(data, bars or BarSettings())
    if path:
        save_panel(panel, path)
    return panel


def describe_data(data: Data) -> str:
    """How a run's manifest names its data."""
    if isinstance(data, Panel | pd.DataFrame):
        return "data in memory"
    name = os.fspath(data)
    return name if name.startswith(simulation.PREFIX) else Path(name).name or name


def _open(data: Data, settings: BarSettings) -> Panel:
    exchange = Exchange(settings.calendar)
    if isinstance(data, pd.DataFrame):
        return panel_from_bars([from_frame(data)], settings)
    if isinstance(data, Panel):
        panel = data
    elif str(data).startswith(simulation.PREFIX):
        panel = simulation.simulate(simulation.parse_market(str(data), exchange.usual_minutes()))
    else:
        files = find_files(str(user_path(data)))
        if bar_files := [file for file in files if not is_saved_panel(file)]:
            return panel_from_bars([read_table(file, COLUMNS) for file in bar_files], settings)
        if len(files) > 1:
            raise InputError(f"{data} holds {len(files)} saved panels and no bars. Give one of them.")
        panel = load_panel(files[0])
    if settings != BarSettings(calendar=settings.calendar):
        raise InputError(
            "--stamps, --timezone and --min-coverage apply only to bars. Leave them out, or give the bars."
        )
    return panel
