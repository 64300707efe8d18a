"""Reads a URL agent's address: where to post, and what may be said of it."""

import ipaddress
import socket
from base64 import b64encode
from contextlib import suppress
from urllib.parse import parse_qsl, quote, unquote, urlsplit, urlunsplit

from retail_audit.core.errors import InputError
from retail_audit.core.redaction import is_secret, looks_random
from retail_audit.core.settings.intraday import is_address
from retail_audit.policies.external.command import seal

_RESERVED = "%/:@!$&'()*+,;=?"


class Address:
    """Its name leaves out the user, the password, the query, and any part of the path that looks like a token.

    A seal stands for what is left out, except the credentials, which may change between resumes.
    """

    def __init__(self, url: str) -> None:
        if not is_address(url) or " " in url:
            raise _not_an_address()
        parts = urlsplit(url)
        if "@" in parts.path + parts.fragment:  # As when a password holds a / or #, and so passes for a port.
            raise _not_an_address()
        host = parts.netloc.rpartition("@")[2]
        self.url = urlunsplit((parts.scheme, host, quote(parts.path, _RESERVED), quote(parts.query, _RESERVED), ""))
        self.is_local = _is_local(parts.hostname or "")
        self.headers = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "retail-audit"}
        self.keys: list[str] = []
        if "@" in parts.netloc:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            credentials = b64encode(f"{user}:{password}".encode()).decode()
            self.headers["Authorization"] = f"Basic {credentials}"
            self.keys += [password or user, parts.password or "", credentials]
        fields = parse_qsl(parts.query, keep_blank_values=True)
        segments = parts.path.split("/")
        tokens = [part for part in segments if looks_random(part)]
        as_sent = [field.partition("=")[2] for field in urlsplit(self.url).query.split("&") if field]
        for (name, value), sent in zip(fields, as_sent, strict=False):
            self.keys += [value, sent] if is_secret(name, value) or looks_random(value) else []
        self.keys += tokens
        self.doubtful = [*as_sent, *(value or name for name, value in fields)]
        path = "/".join("..." if part in tokens else part for part in segments)
        hidden = [*tokens, *(f"{name}={value}" for name, value in fields if not is_secret(name, value))]
        self.name = f"{parts.scheme}://{host}{path}{seal(hidden)}"


def _not_an_address() -> InputError:
    return InputError(  # It is not quoted, since it may hold a password.
        "The policy is not a usable web address. Give one like http://127.0.0.1:8000/decide, "
        "and percent-encode any space, any @ in its path, and any /, ? or # in its password."
    )


def _is_local(host: str) -> bool:
    host = host.rstrip(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # Short forms, such as 127.1.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
