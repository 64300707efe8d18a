"""Talks to a URL agent: one POST for each decision."""

import ipaddress
import json
import socket
import urllib.request
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from queue import Empty, SimpleQueue
from ssl import SSLCertVerificationError, create_default_context
from threading import Event, Thread
from typing import Any, NamedTuple
from urllib.error import URLError
from urllib.parse import parse_qsl, quote, unquote, urlsplit, urlunsplit

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT
from retail_audit.core.redaction import Secrets, is_secret, login_forms, looks_random
from retail_audit.core.settings.model import BackendSettings, is_address
from retail_audit.core.user_code import LONGEST_WAIT_SECONDS, Unanswered, timed_out
from retail_audit.models.retry import RATE_ADVICE, Transient, retry
from retail_audit.policies.external.command import digest_suffix
from retail_audit.policies.external.protocol import read_object

_RESERVED = "%/:@!$&'()*+,;=?"
BATCH_SIZE = 4  # The simplest servers queue only five connections.


class Address:
    """An agent's URL, with a name that is safe to archive.

    The name leaves out the user, the password, the query, and any part of the path that looks like a token.
    A digest stands for what is left out, except the credentials, which may change between resumes.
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
        self.keys = login_forms(url)
        if "@" in parts.netloc:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            credentials = b64encode(f"{user}:{password}".encode()).decode()
            self.headers["Authorization"] = f"Basic {credentials}"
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
        self.name = f"{parts.scheme}://{host}{path}{digest_suffix(hidden)}"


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


class _Response(NamedTuple):
    status: int
    retry_after: float | None
    body: bytes | None  # None if it is over the limit.


class HttpTransport:
    """Posts requests to a URL agent, and retries outages and rate limits.

    A time-out is not retried, since the agent may still be at work.
    """

    broken = False

    def __init__(self, address: Address, secrets: Secrets, backend: BackendSettings, stopping: Event) -> None:
        self._address = address
        self._name = address.name
        self._secrets = secrets
        self._retries = backend.retries
        self._timeout = min(backend.timeout, LONGEST_WAIT_SECONDS)
        self._stopping = stopping
        self._reached = False
        # With these handlers alone, a redirect is a response like any other, and is not followed.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler({} if address.is_local else None))
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.UnknownHandler())
        if address.url.startswith("https:") or not address.is_local:  # A proxy may itself use TLS.
            self._opener.add_handler(urllib.request.HTTPSHandler(context=create_default_context()))

    def ask(self, number: int, request: bytes, when: str) -> Mapping[str, Any]:
        crash: _AgentCrashed | None = None  # What the latest try ended in, if it was that.

        def attempt() -> str:
            nonlocal crash
            crash = None
            try:
                return self._attempt(request, when)
            except _AgentCrashed as error:
                crash = error
                raise

        try:
            text = retry(attempt, self._retries, self._stopping)
        except RunStopped as error:
            if crash:  # It is up, and may answer the next request.
                raise RunStopped(f"{crash}. Look for an exception in the agent's log.") from None
            raise Unanswered(str(error)) from None
        if (reply := read_object(text.encode())) is None:
            shown = self._secrets.quote(text, 80)
            raise InputError(f'{self._name} answered "{shown}" {when}. Answer with JSON, as in {{"action": 1}}.')
        if reply.get("id", number) != number:
            shown = self._secrets.quote(json.dumps(reply["id"]), 40)
            raise InputError(f"{self._name} answered request {number} with the id {shown} {when}. Echo the request's.")
        return reply

    def close(self) -> None:
        """No connection outlives its request."""

    def _attempt(self, request: bytes, when: str) -> str:
        """The body of one good response."""
        status, retry_after, body = self._post_in_time(request, when)
        self._reached = True
        if body is None and status == 200:
            raise InputError(f"{self._name} sent a reply over {REPLY_LIMIT} {when}. Send a shorter memo or state.")
        text = (body or b"").decode(errors="replace")
        if status == 200:
            return text
        if 300 <= status < 400:
            raise InputError(f"{self._name} answered {status}, and redirects are not followed. Give the final address.")
        said = f"{self._name} answered {status}" + (f" ({self._secrets.quote(text.strip(), 200)})" if text else "")
        if status == 500:
            raise _AgentCrashed(f"{said} {when}", retry_after)
        if status == 429:
            raise Transient(f"{said} {when}", retry_after, advice=RATE_ADVICE)
        if status == 408 or (status >= 500 and status != 501):
            raise Transient(f"{said} {when}", retry_after)
        if status == 402:
            raise RunStopped(f"{said} {when}. Top up its account.")
        fix = "Check the credentials in the address." if status in (401, 403) else "It must answer a POST with 200."
        raise InputError(f"{said} {when}. {fix}")

    def _post_in_time(self, request: bytes, when: str) -> _Response:
        """Post a request within the time-out. It is timed from outside, as a socket's restarts with every byte."""
        outcomes: SimpleQueue[_Response | BaseException] = SimpleQueue()
        Thread(target=lambda: outcomes.put(self._post(request)), daemon=True).start()
        try:
            outcome = outcomes.get(timeout=self._timeout)
        except Empty:
            outcome = TimeoutError()
        if isinstance(outcome, _Response):
            return outcome
        if isinstance(outcome, TimeoutError):
            raise timed_out(self._name, self._timeout, when)
        reason = self._secrets.quote(getattr(outcome, "strerror", None) or str(outcome) or type(outcome).__name__, 120)
        if isinstance(outcome, SSLCertVerificationError):
            raise InputError(f"{self._name} is not trusted: {reason}. Name its certificate in SSL_CERT_FILE.")
        if not self._reached:
            raise Unanswered(f"Cannot reach {self._name}: {reason}. Check that it is running, and the address.")
        raise Transient(f"the connection to {self._name} failed {when} ({reason})")

    def _post(self, request: bytes) -> _Response | BaseException:
        post = urllib.request.Request(self._address.url, request, self._address.headers)
        try:
            with self._opener.open(post, timeout=self._timeout) as response:
                body = None if (response.length or 0) > MOST_REPLY_BYTES else response.read(MOST_REPLY_BYTES + 1)
                if body is not None and response.length:
                    return IncompleteRead(body, response.length)
                fits = body is not None and len(body) <= MOST_REPLY_BYTES
                return _Response(response.status, _seconds(response.headers["Retry-After"]), body if fits else None)
        except URLError as error:
            return error.reason if isinstance(error.reason, BaseException) else error
        except (OSError, HTTPException, ValueError) as error:
            return error


class _AgentCrashed(Transient):
    """Status 500, which is how most servers report an exception in their own code."""


def _seconds(header: str | None) -> float | None:
    with suppress(ValueError):
        if (seconds := float(header or "")) >= 0:
            return seconds
    return None
