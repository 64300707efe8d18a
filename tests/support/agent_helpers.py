"""Outside agents for tests, and what a stateful one should decide."""

import json
import shlex
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from helpers import SMALL, by_cell

import retail_audit as ra

# It counts in its state the decisions at which the price stood above 100, and is long when the count is odd.
DECIDE = """
def decide(request):
    count = (request["state"] or 0) + (request["observation"]["prices"][-1] > 100)
    return {"id": request["id"], "action": count % 2, "state": count}
"""
LOOP = """
for line in sys.stdin:
    request = json.loads(line)
    step, reply = request["observation"]["step"], decide(request)
    with open("asked", "a") as asked:
        asked.write(line)
    {each}
    print(json.dumps(reply))
"""
_names = {}
exec(DECIDE, _names)
decide = _names["decide"]


def expected_actions():
    """From the prices alone, in the order of `by_cell`."""
    return ((ra.build_panel(SMALL).prices[:, 9:50:10] > 100).cumsum(axis=1) % 2).ravel().tolist()


def actions(run):
    return [record["action"] for record in by_cell(run)]


def command(each="pass", first="", last="", flags=""):
    """Writes agent.py in the working folder. `each` runs before each reply, and may change `reply`."""
    source = f"import json, os, signal, subprocess, sys, time\n{DECIDE}\n{first}\n{LOOP.format(each=each)}\n{last}"
    Path("agent.py").write_text(source)
    return f"cmd:{shlex.quote(sys.executable)} -S agent.py {flags}"


def asked():
    return [json.loads(line) for line in Path("asked").read_text().splitlines()]


def generate(cli, policy, *flags, status=0):
    return cli("generate", "--data", SMALL, "--out", "run", "--policy", policy, *flags, status=status).stderr


def holds(folder, text):
    return any(text.encode() in path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@contextmanager
def serving(respond=lambda request, handler: decide(request)):
    """A loopback server. `respond` gives a reply, or (status, body, headers), or None if it has done the writing."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            with suppress(OSError):
                if (given := server.respond(request, self)) is None:
                    return
                status, body, headers = given if isinstance(given, tuple) else (200, json.dumps(given), {})
                self.send_response(status)
                for name, value in {"Content-Length": len(body.encode()), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.respond, server.done = [], respond, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.done.set()
            server.shutdown()
