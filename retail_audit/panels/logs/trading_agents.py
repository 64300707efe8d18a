"""The final decisions that TradingAgents saves, in each of the layouts that its releases have had."""

import glob
import re
import unicodedata
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, encodable, one_line
from retail_audit.panels.logs.log import FAILED, FLAT, HOLD, LONG, Log, records_of
from retail_audit.panels.logs.nested_json import json_file
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.archives import unpack
from retail_audit.tables.formats.text import as_utf8

KIND = "TradingAgents"
_Decisions: TypeAlias = Iterator[tuple[str, date, str]]  # Each one's symbol, date and text.

_STATES = re.compile(r"full_states_log(?:_(.*))?\.json")
_MEMORY_FILE = "trading_memory.md"
_MEMORY_ENTRY = re.compile(
    r"^\[([\d-]{10}) \| ([^|\n]+) \|[^\n]*\]\s+DECISION:\s(.*?)(?=^REFLECTION:|<!-- ENTRY_END -->|\Z)",
    re.MULTILINE | re.DOTALL,
)
_MEMORY = (
    "TradingAgents' memory scores decisions on later days, which can leak the future into a backtest. "
    "Check that it ran with memory_log_path=None."
)

_CALLS = {
    **dict.fromkeys(("buy", "buying", "overweight", "买入", "买进", "買入", "買進", "增持"), LONG),
    **dict.fromkeys(("hold", "holding", "持有"), HOLD),
    **dict.fromkeys(("sell", "selling", "underweight", "卖出", "賣出", "减持", "減持"), FLAT),
}
_WORD = rf"(?<![a-z])({'|'.join(_CALLS)})(?![a-z])"
_OPENING = re.compile(rf"[\[【「\"']?(?:(?:to|an?|strong|maintain) +|强烈|建议|继续|维持|谨慎)*{_WORD}(.*)")
_REMARK = re.compile(r"[.:;!] |[.!]$|[。(\u2013\u2014]| - ")
_REJECTED = re.compile(rf"(?:\b(?:not|don't|rather than|instead of) (?:an? )?|而非|而不是|不要?){_WORD}")
_NO_CALL = re.compile(r"^(?:-[a-z]| off\b| side\b|价|信号)|\b(?:or|not|no|puts|calls)\b|n't|[?或不]")
_CONDITION = re.compile(
    r"\b(?:if|unless|when|once|only)\b|\bon (?:a |the |any )?(?:dip|pullback|weakness)|如果|若|逢|回调"
)

_START = r"^[^\w>\-+•|\"'\u201c]*(?:\d[.)] *|[一二三四五六七八九十]、)?"  # A quotation or a bullet is another's view.
_WHOSE = r"(?:my|our|your|the|final|overall|clear|and|actionable|investment|trad(?:e|ing)|(?:judge|\w+ manager)(?:'s)?)"
_LABEL = (
    rf"(?:(?:{_WHOSE},? +)*(?:rating|decision|recommendation|transaction proposal)"
    r"|(?:我的)?(?:(?:最[终終]|投[资資]|交易)+(?:建[议議]|提案|[决決]定)|(?:最[终終]|投[资資]|交易)*(?:评级|評級|[决決]策)))"
)
_LABELLED = re.compile(rf"{_START}({_LABEL}) *([:\-\u2013\u2014]) *(\S.*)")
_LOOSER = rf"(?:{_LABEL}|(?:{_WHOSE} +)*(?:verdict|action)|(?:操作)?建议)"
_STATED = (
    re.compile(rf"{_START}{_LOOSER}(?: (?:for|on) [^:\n]{{1,40}})? *[:\n]\s*(.+)", re.MULTILINE),
    re.compile(
        r"(?:\bi (?:\w+ly |therefore )?recommend|\bmy (?:final )?(?:recommendation|decision) is"
        r"|我的?(?:最终)?建议是?):? *(?=(.+))"
    ),
)


def find_logs(path: Path) -> list[Path]:
    """TradingAgents' files at, under or matching `path`. Its memory repeats the others, and serves only alone."""
    matches = path.rglob("*") if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = sorted(file for file in matches if _STATES.fullmatch(file.name) or file.suffix == ".md")
    results = [file for file in files if file.suffix == ".json" or _is_report(file)]
    dated = [file for file in results if file.suffix == ".json" or _dated_folder(file)]
    return dated or [file for file in files if file.name == _MEMORY_FILE] or results


def read_log(name: str, files: list[Path]) -> Log:
    """Read one decision for each ticker and date. A saved state stands in place of a report on the same day."""
    found: dict[tuple[str, date], tuple[Path, str]] = {}
    for file in sorted(files, key=lambda one: one.suffix != ".json"):
        read = _from_states if file.suffix == ".json" else _from_report if _is_report(file) else _from_memory
        for symbol, day, text in read(file):
            other, earlier = found.setdefault((symbol, day), (file, text))
            if earlier != text and other.suffix == file.suffix:
                raise InputError(
                    f"{other} and {file} hold two decisions on {one_line(symbol)} for {day}. Import one run at a time."
                )
    if not found:
        raise InputError(f"{files[0]} holds no decision. Give the files that {KIND} wrote.")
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
    begins with a rating's label must say the same. With no such line, so must every looser statement, such as
    "I recommend selling". A quotation does not count.
    """
    plain = re.sub(r"[*_#`]", "", unicodedata.normalize("NFKC", text)).replace("\u2019", "'").lower()
    lines = [line.strip() for line in plain.splitlines() if line.strip()]
    if len(lines) == 1 and (word := lines[0].rstrip(".。")) in _CALLS:
        return _CALLS[word]
    calls = []
    for place, line in enumerate(lines):
        if (found := _LABELLED.match(line)) and (found[2] == ":" or _OPENING.match(found[3])):
            calls.append(_call(found[3]))
            if place == 0 and found[1].endswith(("rating", "评级", "評級")):
                break
    calls = calls or list(_stated_calls("\n".join(line for line in lines if not line.startswith(">"))))
    return calls[0] if len(set(calls)) == 1 else FAILED


def _stated_calls(text: str) -> Iterator[float]:
    for found in (found for pattern in _STATED for found in pattern.finditer(text)):
        before = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        quoted = before.count('"') % 2 or before.count("\u201c") > before.count("\u201d")
        if _OPENING.match(found[1]) and not quoted:
            yield FAILED if _CONDITION.search(re.split(r"\. |。", before)[-1]) else _call(found[1])


def _call(words: str) -> float:
    """The rating that some words begin with. It fails if they go on to deny it, offer another, or set a condition."""
    if not (found := _OPENING.match(words)):
        return FAILED
    call, clause = _CALLS[found[1]], _REMARK.split(found[2])[0]
    clause = _REJECTED.sub(lambda rejected: "" if _CALLS[rejected[1]] != call else rejected[0], clause)
    # "Sell the holding" names no second rating.
    others = {_CALLS[word] for word in re.findall(_WORD, clause) if word != "holding"} - {call}
    return FAILED if others or _NO_CALL.search(clause) or (call != HOLD and _CONDITION.search(clause)) else call


def _from_states(file: Path) -> _Decisions:
    """Saved states: every date in one file, or in later releases a file for each, which may repeat the rest."""
    content, written = json_file(file), file.stem.removeprefix("full_states_log").removeprefix("_")
    states: dict[str, Any] = content if isinstance(content, dict) else {written: None}
    if written:
        states = {written: states.get(written, states)}
    elif "final_trade_decision" in states:
        states = {str(states.get("trade_date")): states}
    for when, state in states.items():
        if not isinstance(state, dict) or "final_trade_decision" not in state:
            raise InputError(f"{file} has no final_trade_decision. Remove it, or give the files that {KIND} wrote.")
        symbol = str(state.get("company_of_interest") or file.resolve().parent.parent.name).strip()
        text = state["final_trade_decision"]
        yield symbol, _day(when, file), encodable(text) if isinstance(text, str) else ""


def _is_report(file: Path) -> bool:
    return file.name == "final_trade_decision.md" or file.parts[-2:] == ("5_portfolio", "decision.md")


def _dated_folder(file: Path) -> Path | None:
    return next((one for one in file.resolve().parents[:3] if re.fullmatch(r"\d{4}-\d\d-\d\d", one.name)), None)


def _from_report(file: Path) -> _Decisions:
    """The command line's report. Until the manager decides, it holds an analyst's view, which is no decision."""
    if not (folder := _dated_folder(file)):
        raise InputError(
            f"{file} does not say which date it decides on. Give the folder in which {KIND} keeps "
            "TICKER/DATE/reports, or move each report under TICKER/DATE, as in AAPL/2024-03-01."
        )
    text = re.split(r"(?m)^#+ Portfolio Manager(?: Decision)?:? *$", _text(file))[-1].strip()
    yield folder.parent.name, _day(folder.name, file), "" if re.match(r"#+ \w+ Analyst Analysis", text) else text


def _from_memory(file: Path) -> _Decisions:
    """The memory's decisions, without their tags, which say Hold for whatever was unclear, or later reflections."""
    for when, symbol, text in _MEMORY_ENTRY.findall(_text(file)):
        yield symbol.strip(), _day(when, file), text.strip()


def _text(file: Path) -> str:
    return "".join(as_utf8(blob, Reading({})).whole().decode() for blob in unpack(file, []))


def _day(written: str, file: Path) -> date:
    try:
        return date.fromisoformat(written[:10])
    except ValueError:
        raise InputError(
            f'{file} is for "{one_line(written)}", which is no date such as 2024-03-01. Fix or remove it.'
        ) from None
