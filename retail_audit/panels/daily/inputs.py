"""The things that a user may give as a table: a file, a folder, a glob or a data frame."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import TableSettings
from retail_audit.panels.intraday.storage import is_saved_panel
from retail_audit.tables.column_names import Vocabulary
from retail_audit.tables.read import find_files, from_frame, read_tables
from retail_audit.tables.table import Table

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Sources: TypeAlias = Source | Sequence[Source]


def each_source(given: Sources | None) -> list[Source]:
    if given is None:
        return []
    if isinstance(given, Sequence) and not isinstance(given, str | bytes):
        return list(given)
    return [given]


def tables_in(source: Source, vocabulary: Vocabulary, settings: TableSettings | None = None) -> list[Table]:
    if isinstance(source, pd.DataFrame):
        return [from_frame(source, vocabulary, settings)]
    if source == "":
        raise InputError("The path is empty. Give a file or folder.")
    files = find_files(str(user_path(source)))
    if not (tables := [file for file in files if not is_saved_panel(file)]):
        raise InputError(f"{files[0]} is a saved panel, which keeps no price levels. Give the bars.")
    return read_tables(tables, vocabulary, settings)
