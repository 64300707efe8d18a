"""Passes one call on to the service, with its key, and pays for each try. Nothing else is ever connected to."""

import os
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import Any, Protocol

import httpx2

from retail_audit.core.errors import InputError
from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import Reply, archived_call
from retail_audit.core.settings.model import BackendSettings, is_address
from retail_audit.models.budget import UNCOUNTED, Billed, Purse, Till, Tokens
from retail_audit.models.gateway.parse_calls import BROKE_DOWN, MALFORMED, Asked, events_in, is_error, tokens_in
from retail_audit.models.gateway.routes import SERVICES, Route
from retail_audit.models.hosted.connection import Peer, ServerAddress
from retail_audit.models.hosted.services import Fault
from retail_audit.models.retry import Transient, retry

MOST_BYTES = 64 << 20  # Of a request or a response. A batch of the longest vectors takes a tenth of it.
LEFT = "the agent stopped reading"
ERROR = "error"
Headers = list[tuple[bytes, bytes]]
# These are about one connection, one caller's identity, or a body's form on the wire.
_NOT_PASSED_ON = {
    *(b"host", b"connection", b"keep-alive", b"upgrade", b"expect", b"te", b"trailer", b"transfer-encoding"),
    *(b"content-length", b"accept-encoding", b"cookie", b"set-cookie", b"location", b"alt-svc"),
    *(b"authorization", b"x-api-key", b"api-key", b"proxy-authorization", b"proxy-connection"),
}
_THE_AGENTS_OWN = (Fault.LENGTH, Fault.FILTERED, Fault.SETTING, Fault.NOT_FOUND)  # Errors that are about the request.


class Outlet(Protocol):
    """The way back to a caller."""

    def start(self, status: int, headers: Headers) -> None: ...

    def write(self, chunk: bytes) -> None: ...

    def end(self, whole: bool = True) -> None: ...


@dataclass(frozen=True)
class Call:
    """A caller's request. `stopping` is set once the caller has gone, or the run has."""

    method: str
    path: str
    query: bytes
    headers: Headers = field(repr=False)
    content: bytes = field(repr=False)
    outlet: Outlet
    stopping: Event = field(default_factory=Event)


@dataclass(frozen=True)
class Outcome:
    """What came of a call. A stream has been passed back already, and anything else is in `response`.

    Attributes:
        reply: None for a free call.
        broken: How a stream broke off, if it did.
        fault: What was wrong with the request, if the service refused it.
    """

    reply: Reply | None
    response: tuple[int, Headers, bytes] | None = None
    broken: str | None = None
    fault: Fault | None = None


class Relay:
    """The one service, as `backend` and the environment name it now. Many threads may call it at once."""

    def __init__(self, backend: BackendSettings, till: Till, token: str) -> None:
        assert backend.gateway
        self.service = service = SERVICES[backend.gateway]
        keys = {header: os.environ.get(name, "").strip() for name, header in service.key_variables.items()}
        self.keys = [key for key in keys.values() if key]
        given = backend.base_url or next(filter(None, map(os.environ.get, service.address_variables)), None)
        if not (given or self.keys):
            raise InputError(f"The gateway needs {service.key_variable}, or the --base-url of your own server.")
        if given and not is_address(given):
            raise InputError(f"{service.address_variables[0]} is not a web address. Fix it, or give --base-url.")
        if not all(key.isascii() and key.isprintable() for key in self.keys):
            raise InputError(f"{service.key_variable} has characters that no key has. Set it again.")
        self._address = address = ServerAddress.of(given or service.address)
        self._login = {
            header: f"Bearer {key}" if header == "authorization" else key for header, key in keys.items() if key
        }
        self.peer = Peer(address.host, address.secrets([*self.keys, token]), service.key_variable, backend.timeout)
        self._backend = backend
        self._till = till
        unlimited = httpx2.Limits(max_connections=None)
        self._client = httpx2.Client(
            auth=address.login, timeout=self.peer.timeout, follow_redirects=False, limits=unlimited
        )

    def close(self) -> None:
        self._client.close()

    def send(self, call: Call, route: Route, asked: Asked) -> Outcome:
        """Make the call, and again if the service has trouble. Raises an `AuditError` if the run must stop."""
        if not route.read:
            return retry(lambda: self._try(call, route)[0], self._backend.retries, call.stopping)
        most = Tokens(embedding=asked.most_input) if route.embeds else Tokens(asked.most_input, asked.most_output)
        purse = Purse(self._till, self._backend.max_cost is not None, call.stopping)
        attempt = partial(purse.pay, partial(self._try, call, route), lambda: most)
        return retry(attempt, self._backend.retries, call.stopping)

    def record(self, route: Route, asked: Asked, reply: Reply) -> dict[str, Any]:
        """A call as the archive holds it, with keys struck out. Tokens that the service did not count are estimated."""
        scrub = self.peer.secrets.scrub
        call = archived_call(reply, prompt_hash=asked.request.prompt_hash(), prompt=asked.prompt, options=asked.options)
        if not reply.input_tokens and reply.stop_reason != ERROR:
            written = tokens_in(f"{reply.reasoning or ''} {reply.text or ''}") - tokens_in("")
            call |= {"input_tokens": asked.most_input, "output_tokens": written, "estimated": True}
        if route.embeds:
            call |= {"embedding_tokens": call["input_tokens"], "input_tokens": 0, "output_tokens": 0}
        return {name: scrub(value) if isinstance(value, str) else value for name, value in call.items()}

    def _try(self, call: Call, route: Route) -> tuple[Outcome, Billed]:
        url = httpx2.URL(self._address.bare.rstrip("/") + self.service.version + call.path)
        query = httpx2.QueryParams(call.query.decode("latin-1")).merge(self._address.query)
        headers = httpx2.Headers(_passed_on(call.headers))
        headers.update(self._login)
        request = self._client.build_request(call.method, url, params=query, headers=headers, content=call.content)
        deadline = time.monotonic() + self.peer.timeout
        try:
            with closing(self._client.send(request, stream=True)) as response:
                chunks = _bounded(response, deadline)
                if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
                    outcome = self._streamed(call, route, response, chunks)
                else:
                    outcome = self._whole(route, response, b"".join(chunks))
        except httpx2.RequestError as error:
            problem = self.peer.unanswered(error)
        else:
            return outcome, _billed(route, outcome.reply)
        raise problem  # Outside the handler, since the client's own errors can quote a key.

    def _whole(self, route: Route, response: httpx2.Response, content: bytes) -> Outcome:
        status, headers, peer = response.status_code, _passed_back(response), self.peer
        if 300 <= status < 400:
            raise InputError(f"{peer.host} answered {status}, and the gateway follows no redirect. Check --base-url.")
        if not response.is_success:
            complaint = peer.complaint(httpx2.Response(status, headers=headers, content=content))
            if route.read and complaint.fault is Fault.NOT_FOUND:
                raise InputError(f"{complaint.said}. Check the model that the agent names, and --base-url.")
            if complaint.fault not in _THE_AGENTS_OWN:
                raise peer.error_for(complaint, "", "--base-url", "")
            reply = Reply(complaint.said, ERROR) if route.read else None
            without_keys = peer.secrets.hide(content.decode(errors="replace")).encode()
            return Outcome(reply, (status, headers, without_keys), fault=complaint.fault)
        try:
            reply = route.read([read_json(content)]) if route.read else None
        except MALFORMED:
            raise Transient(f"{peer.host} sent something other than a model's reply", billed=UNCOUNTED) from None
        if reply and reply.stop_reason == BROKE_DOWN:
            raise Transient(f"{peer.host} gave up on a reply", billed=_billed(route, reply))
        return Outcome(reply, (status, headers, content))

    def _streamed(self, call: Call, route: Route, response: httpx2.Response, chunks: Iterable[bytes]) -> Outcome:
        """Pass a stream back as it comes. Once some of it has gone, the call cannot be tried again from here."""
        stream, reply, host = bytearray(), Reply(None, ""), self.peer.host
        broken = f"{host} ended a stream before its reply was finished"
        try:
            for chunk in chunks:
                if not stream:
                    call.outlet.start(response.status_code, _passed_back(response))
                stream += chunk
                call.outlet.write(chunk)
                if call.stopping.is_set():
                    break
        except (httpx2.RequestError, Transient) as error:
            if not stream:
                raise
            broken = str(error if isinstance(error, Transient) else self.peer.unanswered(error))
        else:
            if not stream:
                raise Transient(f"{host} sent an empty stream", billed=UNCOUNTED)
            if self._backend.assume_finished:
                broken = ""
        events = list(events_in(bytes(stream)))
        with suppress(*MALFORMED):
            reply = route.read(events) if route.read else reply
        # A client hangs up at an error event, which must not pass for its having read enough.
        if reply.stop_reason == BROKE_DOWN or any(map(is_error, events)):
            return Outcome(replace(reply, stop_reason=BROKE_DOWN), broken=f"{host} gave up on a reply")
        if reply.stop_reason or not broken:
            return Outcome(reply)
        if call.stopping.is_set():
            return Outcome(replace(reply, stop_reason=LEFT))
        return Outcome(replace(reply, stop_reason=BROKE_DOWN), broken=broken)


def _bounded(response: httpx2.Response, deadline: float) -> Iterable[bytes]:
    """A response's chunks. The client's own time-out restarts with each, so it bounds no whole call."""
    size = 0
    for chunk in response.iter_bytes():
        size += len(chunk)
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The call took too long.")
        if size > MOST_BYTES:
            raise Transient(f"a response went over the limit of {MOST_BYTES >> 20} MiB", billed=UNCOUNTED)
        yield chunk


def _billed(route: Route, reply: Reply | None) -> Billed:
    if reply is None or reply.stop_reason == ERROR:
        return Tokens()
    if not reply.input_tokens:
        return UNCOUNTED
    return Tokens(embedding=reply.input_tokens) if route.embeds else Tokens(reply.input_tokens, reply.output_tokens)


def _passed_on(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _NOT_PASSED_ON]


def _passed_back(response: httpx2.Response) -> Headers:
    """Its headers, for a body that has been unpacked."""
    return [(name, value) for name, value in _passed_on(response.headers.raw) if name.lower() != b"content-encoding"]
