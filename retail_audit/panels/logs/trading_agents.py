"""The final decisions that TradingAgents saves, one JSON file for each ticker and date."""

import glob
import re
import unicodedata
from datetime import date
from pathlib import Path

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, encodable
from retail_audit.panels.logs.log import FAILED, FLAT, HOLD, LONG, Log, records_of
from retail_audit.panels.logs.nested_json import json_file

KIND = "TradingAgents"
_PREFIX = "full_states_log_"
_CALLS = {"buy": LONG, "overweight": LONG, "hold": HOLD, "underweight": FLAT, "sell": FLAT}
_WORD = f"({'|'.join(_CALLS)})"
_LABEL = r"(?:\d\. *)?(?:final +)?(?:rating|(?:trad(?:e|ing) +)?decision|recommendation|transaction proposal)"
# The rating ends the line, or is set off from a remark. "Buy/Hold" and "Buy if it dips" are no rating.
_RATING = re.compile(rf"{_LABEL} *[:-] *{_WORD}(?:[.!]? *$|[.:] | *\(| [-\u2013\u2014] )", re.IGNORECASE)
_LABELLED = re.compile(rf"{_LABEL} *: *\S", re.IGNORECASE)
_MEMORY = (
    "TradingAgents' memory scores decisions on later days, which can leak the future into a backtest. "
    "Check that it ran with memory_log_path=None."
)


def find_logs(path: Path) -> list[Path]:
    """TradingAgents' files at, under or matching `path`."""
    matches = path.rglob(f"{_PREFIX}*") if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return sorted(file for file in matches if file.name.startswith(_PREFIX) and file.suffix == ".json")


def read_log(name: str, files: list[Path]) -> Log:
    found: dict[tuple[str, date], tuple[Path, str]] = {}
    for file in files:
        key, text = _decision(file)
        if (other := found.setdefault(key, (file, text)))[1] != text:
            raise InputError(
                f"{other[0]} and {file} are two decisions on one ticker and date. Import one run at a time."
            )
    symbols, dates = zip(*found, strict=True)
    texts = np.array([text for _, text in found.values()], dtype=object)
    calls = np.array([read_rating(text) for text in texts])
    failures = np.where(np.isnan(calls), "no clear rating", "")
    return Log(
        name=name,
        kind=KIND,
        records=records_of(np.array(symbols), np.array(dates, "datetime64[D]"), True, calls, texts, failures),
        notes=(
            f"Read {count(len(found), 'decision')} of {KIND}, of which {np.isnan(calls).sum():,} had no clear rating.",
        ),
        warnings=(_MEMORY,),
    )


def read_rating(text: str) -> float:
    """The call that a decision's text makes, or FAILED if it is unclear.

    A rating on the first line decides, since that is where TradingAgents puts its own. Otherwise every line that
    begins with a rating's label must say the same. A rating within a sentence or a quotation does not count.
    """
    plain = re.sub(r"[*_#`]", "", unicodedata.normalize("NFKC", text))
    lines = [line.strip() for line in plain.splitlines() if line.strip()]
    if len(lines) == 1 and (word := lines[0].rstrip(".").lower()) in _CALLS:
        return _CALLS[word]
    labelled = [line for line in lines if _LABELLED.match(line) or _RATING.match(line)]
    if labelled[:1] == lines[:1] and labelled and labelled[0].lower().startswith("rating"):
        labelled = labelled[:1]
    calls = {_CALLS[found[1].lower()] if (found := _RATING.match(line)) else FAILED for line in labelled}
    return calls.pop() if len(calls) == 1 else FAILED


def _decision(file: Path) -> tuple[tuple[str, date], str]:
    """A file's symbol, date and final decision. Older releases keep each state under its date."""
    written = file.stem.removeprefix(_PREFIX)
    try:
        day = date.fromisoformat(written[:10])
    except ValueError:
        raise InputError(f"{file} does not end in a date such as 2024-03-01. Rename or remove it.") from None
    state = json_file(file)
    state = state.get(written, state) if isinstance(state, dict) else None
    if not isinstance(state, dict) or "final_trade_decision" not in state:
        raise InputError(f"{file} has no final_trade_decision. Remove it, or give the files that {KIND} wrote.")
    symbol = str(state.get("company_of_interest") or file.resolve().parent.parent.name).strip()
    text = state["final_trade_decision"]
    return (symbol, day), encodable(text) if isinstance(text, str) else ""
