"""The way to one service, for models and embedders: calling its SDK, wording its errors, and keeping keys out."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from threading import Event, Thread
from types import ModuleType
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.json_nesting import read_json
from retail_audit.core.redaction import Secrets, login_forms
from retail_audit.core.user_code import LONGEST_WAIT_SECONDS
from retail_audit.models.budget import UNCOUNTED
from retail_audit.models.hosted.http_client import Line, open_line
from retail_audit.models.hosted.services import Fault, fault_of
from retail_audit.models.retry import RATE_ADVICE, Transient

_SHORTEST_SECRET = 8  # Shorter keys are placeholders, and striking them out would mangle replies.
_WATCH_SECONDS = 0.1
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


@dataclass(frozen=True)
class Complaint:
    """An HTTP error. `text` is all of it in lower case, to be searched, and `said` is fit to show."""

    fault: Fault
    text: str
    said: str
    retry_after: float | None


@dataclass(frozen=True, repr=False)
class ServerAddress:
    """An address in parts. Left in it, a query would have a call's path joined to it, and a password be logged."""

    whole: str
    bare: str
    query: dict[str, str]
    login: tuple[str, str] | None

    @classmethod
    def of(cls, url: str) -> Self:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        login = unquote(parts.username or ""), unquote(parts.password or "")
        return cls(url, bare, dict(parse_qsl(parts.query, keep_blank_values=True)), login if any(login) else None)

    @property
    def host(self) -> str:
        return urlsplit(self.bare).netloc

    def secrets(self, keys: Iterable[str]) -> Secrets:
        """These keys, and any in the address."""
        logins = login_forms(self.whole)
        known = (key for key in (*keys, *self.query.values(), *logins) if len(key) >= _SHORTEST_SECRET)
        return Secrets(known, doubtful=logins)


class Peer:
    """A service as messages speak of it: what its errors mean, and what to do about them."""

    def __init__(self, host: str, secrets: Secrets, key_variable: str, timeout: float) -> None:
        self.host = host
        self.secrets = secrets
        self.timeout = min(timeout, LONGEST_WAIT_SECONDS)
        self._key_variable = key_variable

    def error_for(self, complaint: Complaint, name: str, address: str, fix: str) -> Exception:
        """What to raise. `name` is the model's, `address` is where its server was given, and `fix` is for a setting."""
        said = complaint.said
        match complaint.fault:
            case Fault.BILLING:
                return RunStopped(f"{said}. The account is out of credit or over its limit. Top it up, or raise that.")
            case Fault.KEY:
                return InputError(f"{said}. Check the key in {self._key_variable}.")
            case Fault.RATE:
                return Transient(said, complaint.retry_after, advice=RATE_ADVICE)
            case Fault.OUTAGE:
                return Transient(said, complaint.retry_after)
            case Fault.NOT_FOUND:
                return InputError(f'{said}. Check the model\'s name, "{name}", and {address}.')
        return InputError(f"{said}. {fix}")

    def quote(self, detail: object) -> str:
        return self.secrets.quote(str(detail)).rstrip(".")

    def unanswered(self, cause: BaseException) -> Transient:
        if isinstance(cause, _NEVER_SENT):
            return Transient(f"the connection to {self.host} failed", advice="Check that it is up, and its address.")
        if isinstance(cause, httpx2.TimeoutException):
            advice = "If it is only slow, raise --timeout."
            return Transient(f"{self.host} timed out after {self.timeout:g} s", billed=UNCOUNTED, advice=advice)
        return Transient(f"the connection to {self.host} failed during a call", billed=UNCOUNTED)

    def complaint(self, response: httpx2.Response) -> Complaint:
        status, body = response.status_code, _error_in(response)
        said, text = f"{self.host} answered {status} ({self.quote(_message(body))})", str(body).lower()[:10_000]
        return Complaint(fault_of(status, text), text, said, _retry_after(response.headers))


class Connection(Peer):
    """A service behind its SDK. Many threads may call it at once.

    Each call under way has its own copy of the client, since a shared one looks over all its connections twice a call.

    Args:
        sdk: The service's library.
        make_client: Its client's class, with the key given.
        key_variable: Where the key is from.
        base_url: The server's address, if it is not the SDK's default.
        timeout: The most seconds for a whole call.
        most_bytes: A longer response is read no further.
    """

    def __init__(
        self,
        sdk: ModuleType,
        make_client: Callable[..., Any],
        key_variable: str,
        base_url: str | None,
        timeout: float,
        most_bytes: int,
    ) -> None:
        self._sdk = sdk
        self._most_bytes = most_bytes
        address, timeout = ServerAddress.of(base_url or ""), min(timeout, LONGEST_WAIT_SECONDS)
        self._login = address.login
        self._client = client = make_client(
            base_url=address.bare or None, default_query=address.query, timeout=timeout, max_retries=0
        )
        secrets = address.secrets([client.api_key, getattr(client, "auth_token", None) or ""])
        super().__init__(urlsplit(str(client.base_url)).netloc, secrets, key_variable, timeout)
        self._certificates = httpx2.create_ssl_context()  # What each copy would load for itself, and slowly.
        self._lines: list[Line] = []
        self._idle: list[Any] = []
        self._closed = Event()
        Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        for client in (self._client, *self._lines):
            client.close()

    def send(self, create: Callable[[Any], Any]) -> bytes | Complaint:
        """Have `create` make a call with a client, and give the body of the raw response, or the error in it."""
        try:
            response = self._response(create)
        except (self._sdk.APIConnectionError, httpx2.RequestError, OSError) as error:
            problem: Exception = self.unanswered(error.__cause__ or error)
        except (ValueError, TypeError, self._sdk.APIError) as error:
            problem = InputError(f"The request could not be made: {self.quote(error)}. Check the model's settings.")
        else:
            return response.content if response.is_success else self.complaint(response)
        raise problem  # Outside the handler, since the SDK's own errors can quote a key, and must not be chained.

    def _response(self, create: Callable[[Any], Any]) -> httpx2.Response:
        try:
            client = self._idle.pop()
        except IndexError:
            line = open_line(self._sdk, self.timeout, self._most_bytes, self._certificates, self._login)
            self._lines.append(line)
            client = self._client.copy(http_client=line)
        try:
            return create(client).http_response
        except self._sdk.APIStatusError as error:
            return error.response
        finally:
            self._idle.append(client)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            for line in self._lines:
                line.cut_if_late()


def _error_in(response: httpx2.Response) -> Any:
    """An error's JSON, without what a gateway puts around it, or else its text."""
    try:
        body = read_json(response.text)
    except ValueError:
        return response.text.strip()
    if isinstance(body, list) and len(body) == 1:  # Gemini's
        body = body[0]
    return body["error"] if isinstance(body, dict) and isinstance(body.get("error"), dict) else body


def _message(body: Any) -> Any:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    return body


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for header, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if not math.isnan(seconds := float(headers[header]) / scale):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, TypeError):
        return max((parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds(), 0)
    return None
