"""Sends a service's calls through its SDK's HTTP client, at little cost in CPU however many are under way."""

import json
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import httpx2

Body = dict[str, Any]
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


class _Envelope(NamedTuple):
    """All of a request but its body."""

    url: httpx2.URL
    headers: httpx2.Headers
    extensions: dict[str, Any]


class Sender:
    """`create` makes a call with an SDK's client, and returns the SDK's raw response.

    Each call under way has an HTTP client to itself, since a shared one looks over all its connections twice a call.
    An SDK spends half its time wrapping a body in the same URL and headers, so once two calls have had the same
    envelope, it is reused. If it varies, as with a trace's id, the SDK goes on making every call.
    """

    def __init__(self, sdk: ModuleType, client: Any, create: Callable[[Any, Body], Any]) -> None:
        self._sdk = sdk
        self._client = client
        self._create = create
        self._certificates = httpx2.create_ssl_context()  # What each HTTP client would load for itself, and slowly.
        self._opened: list[httpx2.Client] = []
        self._idle: list[httpx2.Client] = []
        # By the names of a body's fields, on which an SDK's headers may depend.
        self._latest: dict[tuple[str, ...], _Envelope] = {}
        self._settled: dict[tuple[str, ...], _Envelope] = {}

    def close(self) -> None:
        for client in (self._client, *self._opened):
            client.close()

    def send(self, body: Body) -> httpx2.Response:
        """The response, whatever its status. If there is none, the error may be the SDK's or its HTTP library's."""
        content = _dumps(body).encode()
        try:
            http = self._idle.pop()
        except IndexError:
            self._opened.append(http := self._sdk.DefaultHttpxClient(verify=self._certificates))
        try:
            if not (envelope := self._settled.get(tuple(body))):
                return self._through_sdk(http, body, content)
            return http.send(httpx2.Request("POST", content=content, cookies=http.cookies, **envelope._asdict()))
        finally:
            self._idle.append(http)

    def _through_sdk(self, http: httpx2.Client, body: Body, content: bytes) -> httpx2.Response:
        had_cookies = bool(http.cookies)  # They expire, so they must stay out of an envelope.
        try:
            response = self._create(self._client.copy(http_client=http), body).http_response
        except self._sdk.APIStatusError as error:
            return error.response
        request, fields = response.request, tuple(body)
        if not (had_cookies or response.history) and request.content == content:
            envelope = _Envelope(request.url, request.headers.copy(), request.extensions)
            del envelope.headers["content-length"]
            if envelope == self._latest.get(fields):
                self._settled[fields] = envelope
            self._latest[fields] = envelope
        return response
