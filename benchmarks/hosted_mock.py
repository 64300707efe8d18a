"""A lean loopback service for hosted.py. It prints its port, and stops when its standard input closes.

It goes long when a prompt's last price is above the one before. A URL that starts /slow/PRICE/ makes it slow for
the stock-day whose second listed price is PRICE.
"""

import asyncio
import json
import re
import sys
import time
from typing import Any

LATENCY_SECONDS, SLOW_SECONDS = 0.1, 2.0
_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)


def split_message(data: bytes) -> tuple[bytes, bytes] | None:
    """The head and body of an HTTP message, once all of it has come."""
    head, blank, body = data.partition(b"\r\n\r\n")
    return (head, body) if blank and len(body) >= int(_LENGTH.search(head)[1]) else None


def answer(path: str, prompt: str) -> tuple[float, dict[str, Any]]:
    """The wait, and the reply. Its memo has the last price seen and the time at which the reply is due."""
    prices = prompt.partition("):\n")[2].partition("\n")[0].split(", ")
    wait = SLOW_SECONDS if path.startswith(f"/slow/{prices[1]}/") else LATENCY_SECONDS
    text = f"{prices[-1]} at {time.time() + wait:.3f}\nACTION: {int(float(prices[-1]) > float(prices[-2]))}"
    if path.endswith("/messages"):
        usage = {"input_tokens": len(prompt) // 2, "output_tokens": 12}
        return wait, {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": usage}
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return wait, {"choices": [choice], "usage": {"prompt_tokens": len(prompt) // 2, "completion_tokens": 12}}


class Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport, self._data = transport, b""

    def data_received(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        arrived = loop.time()
        self._data += data
        if message := split_message(self._data):
            (head, body), self._data = message, b""
            wait, reply = answer(head.split()[1].decode(), json.loads(body)["messages"][0]["content"])
            content = json.dumps({"model": "mock", **reply}).encode()
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(content)
            loop.call_at(arrived + wait, self._transport.write, head + content)


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=256)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
