"""The gateway's server on 127.0.0.1, and the environment that leads a client to it.

There is one server and one token for the process, because a client that was made as a module was imported keeps
both, from run to run. Calls are passed on only while a run has its session open.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, MutableMapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from threading import Lock, Thread
from typing import Any

import uvicorn

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import BackendSettings
from retail_audit.models.budget import Till
from retail_audit.models.gateway.ledger import Record
from retail_audit.models.gateway.relay import MOST_BYTES, Call, Headers
from retail_audit.models.gateway.routes import SERVICES, VERSION
from retail_audit.models.gateway.session import Session, is_among, refuse

Event = MutableMapping[str, Any]
HOST = "127.0.0.1"
_KEY_HEADERS = (b"authorization", b"x-api-key")
_IDLE_SECONDS = 3600  # Far longer than a client keeps a connection, so that none is closed as it is reused.
_STALLED_SECONDS = 1.0  # A caller that leaves a stream after such a silence has timed out, and not had enough.


class Gateway:
    """Listens from when it is made until the process ends."""

    def __init__(self) -> None:
        self.token = f"sk-gateway-{secrets.token_hex(24)}"
        self.session: Session | None = None
        self._early_calls: int | None = None  # Counted while a policy is being imported.
        self._in_use = Lock()
        listener = socket.create_server((HOST, 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = f"http://{HOST}:{listener.getsockname()[1]}"
        quiet: dict[str, Any] = {"log_config": None, "log_level": "critical", "access_log": False}
        bare: dict[str, Any] = {"proxy_headers": False, "server_header": False, "date_header": False, "ws": "none"}
        config = uvicorn.Config(
            self._handle, interface="asgi3", lifespan="off", timeout_keep_alive=_IDLE_SECONDS, **quiet, **bare
        )
        Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()

    @contextmanager
    def serving(
        self, backend: BackendSettings, till: Till, keep: Callable[[Record], None], insists: bool = False
    ) -> Iterator[Session]:
        """Pass calls on during the block. The arguments are a `Session`'s."""
        if not self._in_use.acquire(blocking=False):
            raise InputError("Another run in this process is using the gateway. Give each a process of its own.")
        try:
            with closing(Session(backend, till, keep, self.token, insists)) as self.session:
                yield self.session
        finally:
            self.session = None
            self._in_use.release()

    def real_keys(self, service_name: str) -> list[str]:
        """The user's own keys for a service, as long as nothing is `advertised` in their place."""
        return [os.environ.get(name, "").strip() for name in SERVICES[service_name].key_variables]

    @contextmanager
    def advertised(self, service_name: str) -> Iterator[None]:
        """Have the service's usual variables lead here during the block, and hold no real key."""
        service = SERVICES[service_name]
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        changes = {
            **dict.fromkeys(service.address_variables, self.address + VERSION.removesuffix(service.version)),
            **dict.fromkeys(service.key_variables),
            service.key_variable: self.token,
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if direct == "*" else ",".join(filter(None, [direct, HOST]))),
        }
        before = {name: os.environ.get(name) for name in changes}
        try:
            _set_variables(changes)
            yield
        finally:
            _set_variables(before)

    @contextmanager
    def importing(self, service_name: str) -> Iterator[None]:
        """Let the block make clients, but no call: there may be no run yet to charge it to, or only a dry one."""
        self._early_calls = 0
        try:
            with self.advertised(service_name):
                yield
        finally:
            early, self._early_calls = self._early_calls, None
            if early:
                raise InputError(
                    "The policy calls its service as it is imported, before there is a run to charge that to. "
                    "Move the call into its function or class, or run it as a cmd: agent."
                )

    async def _handle(
        self, scope: Event, receive: Callable[[], Awaitable[Event]], send: Callable[[Event], Awaitable[None]]
    ) -> None:
        outlet, session = _Outlet(), self.session
        offered = [value.removeprefix(b"Bearer ") for name, value in scope["headers"] if name in _KEY_HEADERS]
        if not is_among(offered, [self.token]):
            if session:
                session.turn_away(offered)
            refuse(outlet, 401, "The call lacks the run's token.")
        elif self._early_calls is not None or not session:
            if self._early_calls is not None:
                self._early_calls += 1
            refuse(outlet, 403, "No run is under way.")
        elif (content := await _body(receive)) is None:
            return
        elif len(content) > MOST_BYTES:
            session.ledger.stop(InputError(f"The policy sent a request over {MOST_BYTES >> 20} MiB. Send less."))
            refuse(outlet, 413, f"The request is over {MOST_BYTES >> 20} MiB.")
        else:
            path = scope["path"].removeprefix(VERSION)
            call = Call(scope["method"], path, scope["query_string"], scope["headers"], content, outlet)
            entry = session.admit(call)
            Thread(target=session.serve, args=(call, entry), daemon=True).start()
            passing, leaving = asyncio.ensure_future(outlet.pass_to(send)), asyncio.ensure_future(receive())
            await asyncio.wait([passing, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not passing.done():
                silence = time.monotonic() - outlet.last_sent
                if not outlet.started or silence > _STALLED_SECONDS:
                    session.give_up(entry, silence)
                call.stopping.set()
            passing.cancel()
            leaving.cancel()
            return
        await outlet.pass_to(send)


class _Outlet:
    """Carries a response from the thread that has it to the server's loop."""

    def __init__(self) -> None:
        self.started = False
        self.last_sent = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()

    def start(self, status: int, headers: Headers) -> None:
        self._put({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, chunk: bytes) -> None:
        self._put({"type": "http.response.body", "body": chunk, "more_body": True})

    def end(self, whole: bool = True) -> None:
        """End the response. If it is not `whole` the connection is cut, so that the caller can tell."""
        if whole:
            self._put({"type": "http.response.body"})
        self._put(None)

    async def pass_to(self, send: Callable[[Event], Awaitable[None]]) -> None:
        with suppress(OSError):
            while event := await self._events.get():
                await send(event)
                self.started, self.last_sent = True, time.monotonic()

    def _put(self, event: Event | None) -> None:
        self._loop.call_soon_threadsafe(self._events.put_nowait, event)


async def _body(receive: Callable[[], Awaitable[Event]]) -> bytes | None:
    """A request's body, read only until it has passed the limit. None if the caller hangs up first."""
    content = bytearray()
    while (event := await receive())["type"] == "http.request":
        content += event.get("body", b"")
        if not event.get("more_body") or len(content) > MOST_BYTES:
            return bytes(content)
    return None


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@cache
def gateway_of(process: int) -> Gateway:
    return Gateway()
