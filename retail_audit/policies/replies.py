"""Reads a model's reply. Whatever has no clear final action is a failure, never a flat."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

from retail_audit.core.daily import ForecastDecision
from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import OFF_SCHEMA, TOKEN_LIMIT, UNUSABLE, Reply
from retail_audit.core.policy import Decision
from retail_audit.core.text import encodable

EMPTY = "empty reply"
UNFINISHED_THINKING = "thinking never ended"
CUT_OFF = "cut off by the token limit"
NO_ACTION = "no ACTION line"
UNCLEAR = "the last ACTION line is unclear"
NOT_ALLOWED = "a position that the run does not allow"

SCHEMA = {
    "type": "object",
    "properties": {"memo": {"type": "string"}, "action": {"type": "integer", "enum": [1, 0]}},
    "required": ["memo", "action"],
    "additionalProperties": False,
}

_THINKING_TAG = re.compile(r"<(/?)(?:think|thinking)>|\[(/?)THINK\]", re.IGNORECASE)
_ACTION_LINE = re.compile(r"ACTION\s*:\s*(1|0|LONG|FLAT)\s*[.\u3002]?", re.IGNORECASE)
_ACTION_START = re.compile(r"ACTION\s*:", re.IGNORECASE)
_POSITION_LINE = re.compile(
    r"ACTION\s*:\s*(?:([+\-\u2212]?(?:\d{1,3}(?:\.\d+)?|\.\d+))\s*(%?)|(LONG|FLAT|SHORT))\s*[.\u3002]?", re.IGNORECASE
)
_FORECAST_LINE = re.compile(r"FORECAST\s*:\s*(UP|DOWN)\s*[.\u3002]?", re.IGNORECASE)
_SIDES = {"LONG": 1, "FLAT": 0, "SHORT": -1}
_EMPHASIS = str.maketrans("", "", "*_")


def without_thinking(text: str) -> str | None:
    """The text outside thinking blocks, or None if one never closes.

    A closing tag with no opening one ends a block that the chat template opened.
    """
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _THINKING_TAG.finditer(text):
        if tag.group(1) or tag.group(2):
            kept = kept if thinking else []
            start, thinking = tag.end(), False
        elif not thinking:
            kept.append(text[start : tag.start()])
            thinking = True
    return None if thinking else "\n".join([*kept, text[start:]]).strip()


def parse_reply(reply: Reply) -> Decision:
    """Read a free-text reply. The last line that holds only an action decides, and the other lines are the memo.

    A reply cut off by the token limit counts only if it ends on that line. Had it gone on, an
    earlier action line might have been a draft or a quotation.
    """
    return _last_action(reply, _ACTION_LINE, lambda found: int(_is_long(found)))


def parse_sized_reply(reply: Reply, shorts: bool, fractions: bool) -> Decision:
    """Read a free-text reply whose action is a signed position. Its FORECAST lines count if they agree."""
    decision = _last_action(reply, _POSITION_LINE, _position)
    lines = (_FORECAST_LINE.fullmatch(_bare(line)) for line in (decision.memo or "").splitlines())
    said = {found[1].casefold() for found in lines if found}
    return _sized(decision, said.pop() if len(said) == 1 else None, shorts, fractions)


def parse_sized_json(reply: Reply, memo: str | None, shorts: bool, fractions: bool) -> Decision:
    """Read JSON with a signed `action`, a `forecast`, and a `memo` unless that came in an earlier call."""
    if reply.stop_reason not in UNUSABLE:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            answer = read_json(reply.text or "")
            if type(answer["action"]) in (int, float) and answer.get("forecast") in ("up", "down", None):
                decision = Decision(answer["action"], (answer["memo"].strip() if memo is None else memo) or None)
                return _sized(decision, answer.get("forecast"), shorts, fractions)
    return Decision(None, failure=parse_json_reply(reply).failure or OFF_SCHEMA)


def _sized(decision: Decision, direction: str | None, shorts: bool, fractions: bool) -> Decision:
    if (action := decision.action) is None:
        return decision
    if not (-shorts <= action <= 1 and (fractions or action == int(action))):
        return Decision(None, failure=NOT_ALLOWED)
    return ForecastDecision(int(action) if action == int(action) else action, decision.memo, direction=direction)


def _position(found: re.Match[str]) -> float:
    number, percent, word = found.groups()
    return _SIDES[word.upper()] if word else float(number.replace("\u2212", "-")) / (100 if percent else 1)


def _last_action(reply: Reply, line: re.Pattern[str], action_of: Callable[[re.Match[str]], float]) -> Decision:
    if reply.stop_reason in UNUSABLE:
        return Decision(None, failure=reply.stop_reason)
    cut_off = reply.stop_reason == TOKEN_LIMIT
    text = without_thinking(reply.text or "")
    if not text:
        return Decision(None, failure=CUT_OFF if cut_off else UNFINISHED_THINKING if text is None else EMPTY)
    lines = text.splitlines()
    later: set[float | None] = set()  # What the ACTION lines below this one, which do not parse, seem to say.
    for index in [len(lines) - 1] if cut_off else reversed(range(len(lines))):
        bare = _bare(lines[index])
        if found := line.fullmatch(bare):
            if later - {action_of(found)}:
                return Decision(None, failure=UNCLEAR)
            memo = "\n".join(lines[:index] + lines[index + 1 :]).strip()
            return Decision(action_of(found), memo or None)
        if _ACTION_START.match(bare):
            later.add(action_of(begun) if (begun := line.match(bare)) else None)
    return Decision(None, failure=CUT_OFF if cut_off else NO_ACTION)


def parse_json_reply(reply: Reply) -> Decision:
    if reply.stop_reason in UNUSABLE:
        return Decision(None, failure=reply.stop_reason)
    try:
        answer = read_json(reply.text or "")
        if type(answer["action"]) in (int, float) and answer["action"] in (0, 1):
            return Decision(int(answer["action"]), answer["memo"].strip() or None)
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    return Decision(None, failure=CUT_OFF if reply.stop_reason == TOKEN_LIMIT else OFF_SCHEMA if reply.text else EMPTY)


def read_memo(reply: Reply) -> tuple[str | None, str | None]:
    """A note or memo written ahead of the action, less any ACTION line; or else why there is none.

    One that is cut short still serves.
    """
    if reply.stop_reason in UNUSABLE or reply.text is None:
        return None, reply.stop_reason if reply.stop_reason in UNUSABLE else EMPTY
    text = without_thinking(reply.text)
    if text is None:
        return None, UNFINISHED_THINKING
    memo = "".join(line for line in text.splitlines(keepends=True) if not _ACTION_LINE.fullmatch(_bare(line)))
    return encodable(memo.strip()), None  # No prompt can hold a lone surrogate.


def parse_choice(reply: Reply) -> Decision:
    """The answer to a request for the action alone: one digit, or a first line that is an ACTION line."""
    if reply.stop_reason in UNUSABLE:
        return Decision(None, failure=reply.stop_reason)
    lines = [_bare(line) for line in (without_thinking(reply.text or "") or "").splitlines()]
    if lines in (["1"], ["0"]):
        lines = [f"ACTION: {lines[0]}"]
    found = _ACTION_LINE.fullmatch(lines[0]) if lines else None
    if not found:
        return Decision(None, failure=NO_ACTION if lines else parse_reply(reply).failure)
    if any(_ACTION_START.match(line) and line != lines[0] for line in lines):
        return Decision(None, failure=UNCLEAR)
    return Decision(int(_is_long(found)), probability=(reply.probabilities or {}).get("1"))


def _bare(line: str) -> str:
    return unicodedata.normalize("NFKC", line).translate(_EMPHASIS).strip()


def _is_long(action: re.Match[str]) -> bool:
    return action.group(1).upper() in ("1", "LONG")
