"""Loads a log with the reader that suits it: AI-Trader's, TradingAgents' or the one for tables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import TypeAlias

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import LogSettings, TableSettings
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.logs import ai_trader, trading_agents
from retail_audit.panels.logs import table as table_log
from retail_audit.panels.logs.log import Log

LogSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_TABLE_FLAGS = "|".join(field.name.replace("_", "-") for field in fields(TableSettings))


def load_log(source: LogSource, exchange: Exchange, settings: LogSettings) -> Log:
    if isinstance(source, pd.DataFrame):
        with _naming_log_flags():
            return table_log.read_log("a data frame", source, exchange, settings)
    path = user_path(source)
    name = path.resolve().name
    own_file = next(filter(ai_trader.is_log, (path, path / "position.jsonl", path / "position/position.jsonl")), None)
    if own_file:
        log = ai_trader.read_log(own_file.resolve())
    elif files := trading_agents.find_logs(path):
        log = trading_agents.read_log(name, files)
    else:
        with _naming_log_flags():
            log = table_log.read_log(name, path, exchange, settings)
        return replace(log, notes=tuple(map(_with_log_flags, log.notes)))
    for flag, value in vars(settings).items():
        if value and flag not in ("until", "stamps"):
            raise InputError(f"--log-{flag.replace('_', '-')} does not apply to a log of {log.kind}. Leave it out.")
    return log


def _with_log_flags(message: str) -> str:
    """The table reader's advice, with a log's flags in place of those for bars."""
    return re.sub(rf"(?<= )--({_TABLE_FLAGS})\b", r"--log-\1", message)


@contextmanager
def _naming_log_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_with_log_flags(str(error))) from error
