"""From whatever the user gives as data to a panel."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.bars.read import COLUMNS, read_bars
from retail_audit.panels.intraday import simulate as simulation
from retail_audit.panels.intraday.grid import panel_from_bars
from retail_audit.panels.intraday.panel import Panel
from retail_audit.panels.intraday.storage import is_saved_panel, load_panel, save_panel
from retail_audit.tables.read import find_files, from_frame, read_tables

Data: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Panel
PREFIXES = (simulation.PREFIX, yahoo.PREFIX)  # Data that is not a path.


def build_panel(data: Data, out: str | os.PathLike[str] | None = None, *, bars: BarSettings | None = None) -> Panel:
    """Turn bars into anonymised stock-days. `print(panel)` says what was kept and dropped.

    Args:
        data: A file, folder or glob of bars, a data frame of them, a saved panel, `yahoo:...` or `sim:...`.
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
    return name if name.startswith(PREFIXES) else Path(name).name or name


def load_bars(data: str | os.PathLike[str] | pd.DataFrame, settings: BarSettings) -> Bars:
    """Bars of any length, from a file, folder, glob, data frame or `yahoo:`. Saved panels are passed over."""
    if isinstance(data, pd.DataFrame):
        return read_bars([from_frame(data, COLUMNS, settings)], settings)
    if str(data).startswith(yahoo.PREFIX):
        return yahoo.yahoo_bars(str(data), settings)
    return _bars_in(find_files(str(user_path(data))), settings)


def _bars_in(files: list[Path], settings: BarSettings) -> Bars:
    if not (bar_files := [file for file in files if not is_saved_panel(file)]):
        raise InputError(f"{files[0]} is a saved panel, which keeps no times or price levels. Give the bars.")
    return read_bars(read_tables(bar_files, COLUMNS, settings), settings)


def _open(data: Data, settings: BarSettings) -> Panel:
    exchange = Exchange(settings.calendar, settings.timezone)
    if isinstance(data, Panel):
        dates, prices = data.dates.astype("datetime64[D]", copy=False), data.prices.astype(float, copy=False)
        panel = replace(data, dates=dates, prices=prices)
    elif isinstance(data, pd.DataFrame) or str(data).startswith(yahoo.PREFIX):
        return panel_from_bars(load_bars(data, settings), settings.min_coverage)
    elif str(data).startswith(simulation.PREFIX):
        panel = simulation.simulate(simulation.parse_market(str(data), exchange.usual_minutes()))
    else:
        files = find_files(str(user_path(data)))
        if not all(map(is_saved_panel, files)):
            return panel_from_bars(_bars_in(files, settings), settings.min_coverage)
        if len(files) > 1:
            raise InputError(f"{data} holds {len(files)} saved panels and no bars. Give one of them.")
        panel = load_panel(files[0])
    usual = vars(BarSettings(calendar=settings.calendar))
    for name in (name for name, value in vars(settings).items() if value != usual[name]):
        raise InputError(f"--{name.replace('_', '-')} applies only to bars. Leave it out, or give the bars.")
    return panel
