"""An SDK's HTTP client, with bounds on a whole call: on its time, and on the size of its response."""

import math
import socket
import time
from contextlib import closing, suppress
from functools import cache
from ssl import SSLContext
from types import ModuleType
from typing import Any

import httpx2

_CONNECTED = ("connect_tcp.complete", "start_tls.complete")


class Line(httpx2.Client):
    """Makes one call at a time. A response is read only until it has passed `most_bytes`.

    A socket's own time-out restarts with every byte, so another thread must call `cut_if_late` now and then.
    """

    def __init__(self, seconds: float, most_bytes: int, **options: Any) -> None:
        super().__init__(**options, event_hooks={"response": [_skip_redirects_body]})
        self._seconds = seconds
        self._most_bytes = most_bytes
        self._deadline = math.inf
        self._sockets: list[socket.socket] = []

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        request.extensions["trace"] = self._note_socket
        self._deadline = deadline = time.monotonic() + self._seconds
        try:
            response = self._read(request, options)
            if time.monotonic() < deadline:  # A body with no stated length seems whole when its socket is cut.
                return response
        except httpx2.TransportError as error:
            if time.monotonic() < deadline or isinstance(error, httpx2.ConnectTimeout):
                raise
        finally:
            self._deadline = math.inf
        raise httpx2.ReadTimeout("The call took too long.", request=request)

    def cut_if_late(self) -> None:
        for one in self._sockets:
            if time.monotonic() > self._deadline:
                with suppress(OSError):
                    socket.socket.shutdown(one, socket.SHUT_RDWR)  # TLS's own method is not safe from another thread.

    def _read(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        content, options["stream"] = bytearray(), True
        with closing(super().send(request, **options)) as response:
            length = response.headers.get("content-length", "")
            is_packed = "content-encoding" in response.headers or "transfer-encoding" in response.headers
            if length.isdigit() and int(length) <= self._most_bytes and not is_packed:
                response.read()
                return response
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > self._most_bytes:
                    break
        response.headers.pop("content-encoding", None)
        return httpx2.Response(response.status_code, headers=response.headers, content=bytes(content), request=request)

    def _note_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(_CONNECTED):
            still_open = [one for one in self._sockets if one.fileno() >= 0]
            self._sockets = [*still_open, details["return_value"].get_extra_info("socket")]


def _skip_redirects_body(response: httpx2.Response) -> None:
    """The library would read all of it, however long."""
    if response.has_redirect_location and isinstance(response.stream, httpx2.SyncByteStream):
        response.stream.close()
        response.stream = httpx2.ByteStream(b"")


def open_line(
    sdk: ModuleType, seconds: float, most_bytes: int, certificates: SSLContext, auth: tuple[str, str] | None
) -> Line:
    """A line with the SDK's own defaults for proxies, redirects and keeping a connection alive."""
    return _line_class(sdk)(seconds, most_bytes, verify=certificates, auth=auth)


@cache
def _line_class(sdk: ModuleType) -> type[Line]:
    return type(Line.__name__, (Line, sdk.DefaultHttpxClient), {})
