"""The flags that say where a user's data is, and how to read it."""

import click

from retail_audit.cli.flags import group
from retail_audit.core.bar_settings import DATE_ORDERS, DECIMALS, STAMPS, BarSettings, TableSettings

_TABLE_FLAGS = {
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
bars = group(
    BarSettings,
    {
        "calendar": (str, "The exchange (XNYS, XSHG, 24/7), or hours (09:00-17:30). XNYS unless the bars differ."),
        "stamps": (STAMPS, "Which end of a bar its time marks. Inferred if left out."),
        "timezone": (str, "The zone of times that have no offset, if not the exchange's."),
        "min-coverage": (float, "The share of its bars that a stock-day must have."),
        **_TABLE_FLAGS,
    },
)
