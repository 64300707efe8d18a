"""What the hosted back ends share: calling an SDK, sorting a service's errors, and keeping keys out of everything."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2
import jsonschema

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import FINISHED, OFF_SCHEMA, TOO_LONG, Reply, Request
from retail_audit.core.redaction import Secrets
from retail_audit.models.budget import most_tokens
from retail_audit.models.retry import Transient

Body = dict[str, Any]
_BILLING = re.compile(r"insufficient_quota|billing_(not_active|error)|credit.balance|spend_limit|usage_limit_exceeded")
_LENGTH = re.compile(r"context.(length|size|window)|maximum (model )?length|prompt is too long")
_RATE = re.compile(r"rate.limit|per.minute")
_SURELY_FITS = 1000  # Tokens, at a high estimate.
_SHORTEST_SECRET = 8  # Shorter keys are placeholders, and striking them out would mangle replies.


class HostedModel(ABC):
    """A model behind a service's SDK. Many threads may call it at once, and `Transient` asks one to try again."""

    key_variable: str

    def __init__(self, sdk: ModuleType, client: Any, name: str) -> None:
        self._sdk = sdk
        self._client = client
        self._certificates = httpx2.create_ssl_context()  # What each copy would load for itself, and slowly.
        self._copies: list[Any] = []
        self._idle: list[Any] = []
        self._name = name
        self._longest_answered = 0
        address = urlsplit(str(client.base_url))
        self._host = address.netloc.rpartition("@")[2]
        candidates = [client.api_key, getattr(client, "auth_token", None), unquote(address.password or "")]
        candidates += client.default_query.values()
        self._secrets = Secrets(secret for secret in candidates if secret and len(secret) >= _SHORTEST_SECRET)

    @abstractmethod
    def _body(self, request: Request) -> Body:
        """The call's JSON."""

    @abstractmethod
    def _create(self, client: Any, body: Body) -> Any:
        """Have the SDK make the call, and return its raw response."""

    @abstractmethod
    def _adapt(self, request: Request, body: Body, status: int, complaint: str) -> bool:
        """Whether the service refused a field of our own choosing, which later bodies will do without."""

    @abstractmethod
    def _read(self, request: Request, body: Any) -> Reply:
        """The reply in a response's JSON."""

    def close(self) -> None:
        for client in (self._client, *self._copies):
            client.close()

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._finish(request, self._call(request)) for request in requests]

    def _call(self, request: Request) -> Reply:
        if request.prefill:
            raise InputError("A hosted model cannot be given the start of its reply.")
        body = self._body(request)
        # The SDK's own errors can quote a key, so none is chained to ours.
        try:
            response = self._send(body)
        except (self._sdk.APITimeoutError, httpx2.TimeoutException):
            problem: Exception | None = Transient(f"{self._host} timed out")
        except (self._sdk.APIConnectionError, httpx2.RequestError, OSError):
            problem = Transient(f"the connection to {self._host} failed")
        except (ValueError, TypeError, self._sdk.APIError) as error:
            problem = InputError(f"The request could not be made: {self._quote(error)}. Check the model's settings.")
        else:
            if response.is_success:
                return self._answered(request, response)
            if self._adapt(request, body, response.status_code, str(_complaint(response))):
                return self._call(request)
            problem = self._error_for(response, request)
        if problem:
            raise problem
        return Reply(None, TOO_LONG)

    def _send(self, body: Body) -> httpx2.Response:
        """The service's response, whatever its status.

        Each call under way has its own copy of the client, since a shared one looks over all its connections twice
        a call.
        """
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._client.copy(http_client=self._sdk.DefaultHttpxClient(verify=self._certificates))
            self._copies.append(client)
        try:
            return self._create(client, body).http_response
        except self._sdk.APIStatusError as error:
            return error.response
        finally:
            self._idle.append(client)

    def _answered(self, request: Request, response: httpx2.Response) -> Reply:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            reply = self._read(request, json.loads(response.content))
            self._longest_answered = max(self._longest_answered, most_tokens(request))
            return reply
        raise Transient(f"{self._host} sent something other than a model's reply")

    def _error_for(self, response: httpx2.Response, request: Request) -> Exception | None:
        """What to raise for an HTTP error; None if the prompt was too long."""
        status, body = response.status_code, str(complaint := _complaint(response)).lower()
        said = f"{self._host} answered {status} ({self._quote(_message(complaint))})"
        if status == 402 or (status < 500 and _BILLING.search(body)):
            return RunStopped(f"{said}. The account is out of credit or over its limit. Top it up.")
        if status in (401, 403):
            return InputError(f"{said}. Check the key in {self.key_variable}.")
        if status in (408, 409, 429, 499) or (status >= 500 and status != 501) or _RATE.search(body):
            return Transient(said, _retry_after(response.headers))
        if status == 413 or _LENGTH.search(body):
            # A server whose calls share one context says the same when it is merely busy.
            fits = most_tokens(request) <= max(_SURELY_FITS, 0.8 * self._longest_answered)
            return Transient(said) if fits else None
        if status == 404:
            return InputError(f'{said}. Check the model\'s name, "{self._name}", and --base-url.')
        return InputError(f"{said}. Check the model's name and settings. A null in --options leaves a field out.")

    def _finish(self, request: Request, reply: Reply) -> Reply:
        """The reply with keys struck out, and checked against its schema, which not every server enforces."""
        text, served_by, reasoning = (
            self._secrets.scrub(one) if one else one for one in (reply.text, reply.served_by, reply.reasoning)
        )
        reply = replace(reply, text=text, served_by=served_by, reasoning=reasoning)
        if request.schema is not None and text and reply.stop_reason == FINISHED:
            try:
                jsonschema.validate(json.loads(text), request.schema)
            except (ValueError, jsonschema.ValidationError):
                return replace(reply, stop_reason=OFF_SCHEMA)
        return reply

    def _quote(self, detail: object) -> str:
        return self._secrets.quote(str(detail)).rstrip(".")


def address_of(base_url: str | None) -> dict[str, Any]:
    """An SDK's arguments for a base URL. Left in it, a query would have the call's path joined to its end."""
    base, _, query = (base_url or "").partition("?")
    return {"base_url": base or None, "default_query": dict(parse_qsl(query, keep_blank_values=True))}


def with_options(fields: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """The user's options on top of our fields. A null removes one."""
    return {name: value for name, value in {**fields, **request.options}.items() if value is not None}


def whole_number(value: Any) -> int:
    """A token count, or 0 where a server gives none."""
    return value if type(value) is int and value > 0 else 0


def _complaint(response: httpx2.Response) -> Any:
    """An error's JSON, without what a gateway puts around it, or else its text."""
    try:
        body = json.loads(response.text)
    except ValueError:
        return response.text.strip()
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
