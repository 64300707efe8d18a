"""The flags that say where a user's data is, and how to read it."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import click

from retail_audit.cli.flags import Command, group
from retail_audit.core.settings.data import (
    DATE_ORDERS,
    DECIMALS,
    LOG_KINDS,
    LOG_STAMPS,
    STAMPS,
    BarSettings,
    LogSettings,
    TableSettings,
)

_CLOCK_FLAGS: dict[str, tuple[Any, str]] = {
    "calendar": (str, "The exchange (XNYS, XSHG, 24/7), or hours (09:00-17:30). XNYS unless the bars differ."),
    "stamps": (STAMPS, "Which end of a bar its time marks. Inferred if left out."),
    "timezone": (str, "The zone of times that have no offset, if not the exchange's."),
}
_TABLE_FLAGS: dict[str, tuple[Any, str]] = {
    "columns": (str, "Which column is which (close=Last), or all of them in order for a file with no header."),
    "date-order": (DATE_ORDERS, "How to read a date such as 03/04/2024. Inferred if left out."),
    "decimal": (DECIMALS, "The decimal mark. Inferred if left out."),
    "separator": (str, "The character between cells, or tab or space. Inferred if left out."),
    "encoding": (str, "A text file's encoding, such as gbk. Inferred if left out."),
}

data = click.option(
    "--data",
    required=True,
    help="A file, folder or glob of bars, a saved panel, yahoo:AAPL,MSFT or sim:dates=60,stocks=25.",
)
table = group(TableSettings, _TABLE_FLAGS)
prices = group(BarSettings, _CLOCK_FLAGS | _TABLE_FLAGS)
bars = group(
    BarSettings,
    {**_CLOCK_FLAGS, "min-coverage": (float, "The share of its bars that a stock-day must have."), **_TABLE_FLAGS},
)
log = group(
    LogSettings,
    {
        "kind": (LOG_KINDS, "What the log's rows are. Inferred if left out."),
        "stamps": (LOG_STAMPS, "Whether a time is the decision's own, or that of the bar seen before it."),
        "until": (str, "The last date on which the agent ran, if after its last record."),
        "timezone": (str, "The zone of the log's times, if not the exchange's."),
        **{flag: (kind, f"As --{flag}, for the log.") for flag, (kind, _) in _TABLE_FLAGS.items()},
    },
    prefix="log-",
)


def point_in_time(command: Command) -> Command:
    text = "A table of dated news, filings or market-wide texts, for a backtest. May be repeated."
    command = click.option("--documents", multiple=True, metavar="FILE", help=text)(command)
    text = "A table of each symbol's spells in an index, for a backtest's selectors."
    return click.option("--members", metavar="FILE", help=text)(command)


def log_settings(flags: Mapping[str, Any]) -> LogSettings:
    return LogSettings(**{field.name: flags[f"log_{field.name}"] for field in fields(LogSettings)})
