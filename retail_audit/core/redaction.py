"""Recognises keys and passwords, and keeps them out of messages and archives. No other module knows their look.

`is_secret` and `looks_random` also decide what the name of a command or URL agent leaves out, and that name is part
of a run's identity. To let a harmless setting be archived, add its name to `_HARMLESS_NAME` and leave those alone.
"""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

from retail_audit.core.text import one_line

_SURE_NAME = re.compile(
    r"api.?keys?(?![a-z])(?!.*(file|path|env|name)$)|(access|secret|private|auth).?keys?$|secret$|"
    r"passw(or)?d$|passphrase$|(?-i:pwd)$|credentials?$|authorization$",
    re.I,
)
_LIKELY_NAME = re.compile(r"(token|bearer)$", re.I)
_POSSIBLE_NAME = re.compile(r"(key|auth|pass|sig|signature)$", re.I)
_HINTING_NAME = re.compile(r"key|token|secret|passw|credential|auth", re.I)
_TOKEN_NAME = re.compile(r"(access|api|auth|bearer|hf|refresh|session).?token$", re.I)
_HARMLESS_NAME = re.compile(
    r"(^|[_-])((eos|bos|eot|pad|unk|sep|cls|mask|stop|start|end|think).?token|(cache|idempotency|run).?key)$", re.I
)
_NO_TOKEN = re.compile(r"(empty|none|null|auto|dummy|unused|)$|[~.]?/", re.I)  # A placeholder, or a path.
_NOT_A_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|\S{20,}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_VENDORS_KEY = re.compile(
    r"\b(?:sk-(?=[\w*-]*[\dA-Z*])[\w*-]{16,}|(?:hf_|ghp_|gsk_|xai-)[A-Za-z0-9]{16,}|AIza[\w-]{30,}|AKIA[A-Z0-9]{16})"
)
_KEY_SHAPE = re.compile(rf"{_VENDORS_KEY.pattern}|\bBearer [\w.~+/=-]{{12,}}|(?<=://)[^/\s:@]*:[^/\s]+(?=@)")
_MASKED_KEY = re.compile(r"\bsk-[\w-]*(?:\*|\.\.\.)[\w*.-]*")  # As a service quotes one that it has refused.
_QUERY_FIELD = re.compile(r"[?&]([\w-]+)=([^&\s]+)")
_SHORTEST = 6  # Anything shorter is a placeholder, and striking it out would mangle ordinary text.
_SHORTEST_INHERITED = 12
_STRUCK = "[key]"


def find_key(data: Any, allowed: Callable[[str], object] = lambda text: False, name: str = "") -> str | None:
    """Search JSON data at any depth for a key or password, by its name or by its look.

    Returns the name that it is under, which is safe to show, or None. Text that is `allowed` is never a key.
    """
    if isinstance(data, Mapping):
        if any(embeds_secret(inner) for inner in data):
            return _STRUCK
        holds_only_keys = is_secret(name, 1)  # As "credentials" does, whatever its parts are called.
        parts = [(name if holds_only_keys else inner, item) for inner, item in data.items()]
    elif isinstance(data, list):
        parts = [(name, item) for item in data]
    elif isinstance(data, str) and allowed(data):
        return None
    else:
        by_name = is_secret(name, data) and not _HARMLESS_NAME.search(name)
        if (
            isinstance(data, str) and _TOKEN_NAME.search(name) and not _NO_TOKEN.match(data)
        ):  # However short or plain it is.
            by_name = True
        return one_line(name) if by_name or (isinstance(data, str) and embeds_secret(data)) else None
    found = (find_key(item, allowed, inner) for inner, item in parts)
    return next((place for place in found if place is not None), None)


def is_secret(name: str, value: Any) -> bool:
    """Whether a named value seems to be a key or a password. `max_tokens=100` and `sort_key="return_20d"` are not."""
    if isinstance(value, bool) or value is None or value == "":
        return False
    if _SURE_NAME.search(name):
        return True
    if not isinstance(value, str):
        return False
    return bool(
        (_LIKELY_NAME.search(name) and _NOT_A_WORD.fullmatch(value) and value[0].isalnum())
        or (_POSSIBLE_NAME.search(name) and looks_random(value))
    )


def hints_at_secret(name: str) -> bool:
    """Whether a name could be a key's. This is for what may be left out of an archive at little cost."""
    return bool(_HINTING_NAME.search(name))


def embeds_secret(text: str) -> bool:
    """Whether some text holds a well-known kind of key, or an address with a password or a token."""
    return bool(_KEY_SHAPE.search(text)) or any(is_secret(*field) for field in _QUERY_FIELD.findall(text))


def looks_random(text: str) -> bool:
    """Whether some text, with no name to go by, has the look of a token."""
    return any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(text))


def login_forms(url: str) -> list[str]:
    """The password in an address, or else its user name, in each form that HTTP's basic authentication gives it."""
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if not (user or password):
        return []
    token = b64encode(f"{user}:{password}".encode()).decode()
    return [password or user, parts.password or parts.username or "", f"{user}:{password}", token, token.rstrip("=")]


class Secrets:
    """Strikes keys out of text: the `known` values, the keys in the environment, and any of a well-known kind.

    `doubtful` values might be secret. They are struck out of messages, and left in an agent's own memos. Each value is
    also known as an address, JSON or Python would spell it.
    """

    def __init__(self, known: Iterable[str] = (), doubtful: Iterable[str] = ()) -> None:
        inherited = [v for name, v in os.environ.items() if len(v) >= _SHORTEST_INHERITED and is_secret(name, v)]
        known = list(known)
        self._known = _longest_first([*known, *inherited])
        self._all = _longest_first([*known, *inherited, *doubtful])

    def scrub(self, text: str) -> str:
        """Strike the keys out of text that is to be archived."""
        return _VENDORS_KEY.sub(_STRUCK, _strike(text, self._known))

    def hide(self, text: str) -> str:
        """Strike the keys, and whatever might be one, out of text that is to be shown."""
        return _MASKED_KEY.sub(_STRUCK, _KEY_SHAPE.sub(_STRUCK, _strike(text, self._all)))

    def quote(self, text: str, limit: int = 300) -> str:
        """The start of `text` on one line and without keys, for a message."""
        return one_line(self.hide(text[: limit + 10_000]), limit)

    def within(self, data: Any) -> bool:
        """Whether some JSON data holds a key."""
        text = json.dumps(data)
        return bool(_VENDORS_KEY.search(text)) or any(json.dumps(secret)[1:-1] in text for secret in self._known)


def _longest_first(values: Iterable[str]) -> list[str]:
    spellings = {spelling for value in values if len(value) >= _SHORTEST for spelling in _spellings(value)}
    return sorted(spellings, key=lambda value: (-len(value), value))


def _spellings(value: str) -> list[str]:
    data, in_json = value.encode(errors="replace"), json.dumps(value)[1:-1]
    in_addresses = [quote(data), quote(data, safe=""), quote_plus(data)]
    return [value, *in_addresses, in_json, in_json.replace("/", "\\/"), repr(value)[1:-1]]


def _strike(text: str, values: Iterable[str]) -> str:
    for value in values:
        text = text.replace(value, _STRUCK)
    return text
