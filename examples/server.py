"""An agent behind a URL: python examples/server.py 8000, then retail-audit check http://127.0.0.1:8000"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Agent(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        """Long while the price is within 0.1% of the day's high, as in breakout.py."""
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prices = request["observation"]["prices"]
        body = json.dumps({"protocol": 1, "action": int(prices[-1] >= 0.999 * max(prices))}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """A line for each request would flood the terminal."""


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Agent)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
