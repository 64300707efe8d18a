"""A loopback server that speaks OpenAI's and Anthropic's protocols, and fails on request."""

import json
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP, HANG = object(), object()


@dataclass
class Response:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Stream:
    """Raw bytes: `start`, and then `more` every so many `seconds` for as long as the caller listens."""

    start: bytes
    more: bytes
    seconds: float
    status = None


@dataclass
class Events:
    """Server-sent events. An item may instead be a function, which is called at that point of the stream."""

    items: list
    status = 200


@dataclass
class Call:
    number: int
    anthropic: bool
    body: dict
    headers: dict
    time: float
    path: str
    content: bytes

    @property
    def prompt(self):
        contents = [message["content"] for message in self.body["messages"]]
        return "\n".join(content if isinstance(content, str) else content[-1]["text"] for content in contents)

    def says(self, text, ending=None, tokens=None, **more):
        """A reply in the caller's protocol. `more` goes into OpenAI's choice."""
        used = len(self.prompt) // 3 if tokens is None else tokens
        if self.anthropic:
            content = [] if text is None else [{"type": "text", "text": text}]
            usage = {"input_tokens": used - 5, "cache_read_input_tokens": 5, "output_tokens": 7}
            body = {"type": "message", "content": content, "stop_reason": ending or "end_turn", "usage": usage}
        else:
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": ending or "stop", **more}
            body = {"choices": [choice], "usage": {"prompt_tokens": used, "completion_tokens": 7}}
        return Response(200, {"model": "mock-1", **body})

    def trades(self):
        """A reply that depends on the whole prompt, and on nothing else."""
        mark = zlib.crc32(self.prompt.encode())
        return self.says(f"Thought {mark}.\nACTION: {mark % 2}")


def error(status, kind="error", message="Something is wrong.", code=None, **headers):
    body = {"type": "error", "error": {"type": kind, "message": message, "code": code}}
    return Response(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


class Service:
    """`behave` takes a Call, and gives a Response, a Stream, Events, DROP, HANG, or None for an ordinary trade."""

    def __init__(self):
        self.behave = lambda call: None
        self.calls, self.answered = [], []
        self._lock, self.closed = threading.Lock(), threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            self._server.shutdown()
            self._server.server_close()

    def respond(self, path, content, headers):
        body = json.loads(content or "{}")
        with self._lock:
            call = Call(len(self.calls) + 1, "/messages" in path, body, headers, time.monotonic(), path, content)
            self.calls.append(call)
        response = self.behave(call) or call.trades()
        if response is HANG:
            self.closed.wait(30)
            return DROP
        if response is not DROP and response.status == 200:
            self.answered.append(call)
        return response


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        """Without the name lookup."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        response = self.server.service.respond(self.path, body, {k.lower(): v for k, v in self.headers.items()})
        if response is DROP:
            return
        if isinstance(response, Stream):
            with suppress(OSError):
                self.wfile.write(response.start)
                while not self.server.service.closed.wait(response.seconds):
                    self.wfile.write(response.more)
            return
        if isinstance(response, Events):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
                for item in response.items:
                    if callable(item):
                        item()
                    elif isinstance(item, str):
                        self.wfile.write(f"data: {item}\n\n".encode())
                    else:
                        name = f"event: {item['type']}\n" if "type" in item else ""
                        self.wfile.write(f"{name}data: {json.dumps(item)}\n\n".encode())
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        with suppress(OSError):
            self.send_response(response.status)
            for name, value in {"content-type": "application/json", "content-length": len(content)}.items():
                self.send_header(name, response.headers.pop(name, value))
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *details):
        pass
