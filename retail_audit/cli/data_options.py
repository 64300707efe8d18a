"""The flags that say where a user's data is, and how to read it."""

import click

from retail_audit.cli.flags import group
from retail_audit.core.bar_settings import STAMPS, BarSettings

data = click.option(
    "--data", required=True, help="A file, folder or glob of bars, a saved panel, or sim:dates=60,stocks=25."
)
bars = group(
    BarSettings,
    {
        "calendar": (str, "The exchange: XNYS for New York, XSHG for Shanghai."),
        "stamps": (STAMPS, "Which end of a bar its time marks. Inferred if left out."),
        "timezone": (str, "The zone of times that have no offset, if not the exchange's."),
        "min-coverage": (float, "The share of its bars that a stock-day must have."),
    },
)
