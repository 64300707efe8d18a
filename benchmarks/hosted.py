"""Calls a second through `generate`, archive included, against a service that takes 100 ms, 64 calls at a time."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness import report, require, timed
from hosted_mock import LATENCY_SECONDS, SLOW_SECONDS, split_message

import retail_audit as ra

WIDTH, STOCKS = 64, 16
IDEAL = WIDTH / LATENCY_SECONDS
Records = dict[tuple[int, int], dict[str, Any]]


def mocks_rule(obs: ra.Observation) -> ra.Decision:
    """What the mock should answer, worked out with no prompt and no server."""
    before, now = (f"{price:.2f}" for price in obs.prices[[max(len(obs.prices) - 1 - obs.horizon, 0), -1]])
    return ra.Decision(int(float(now) > float(before)), memo=now)


def generated(data: str, **choice: Any) -> tuple[float, float, Records]:
    """The wall time and CPU time of one `generate`, and its archive by stock-day and step."""
    with tempfile.TemporaryDirectory() as folder:
        cpu = time.process_time()
        seconds, run = timed(lambda: ra.generate(data, Path(folder, "run"), **choice))
        cpu = time.process_time() - cpu
        lines = [json.loads(line) for line in (run / "decisions.jsonl").read_text().splitlines()]
    records = {(record["episode"], record["step"]): record for record in lines}
    require(len(records) == len(lines), "a decision was archived twice")
    return seconds, cpu, records


def through(back_end: str, url: str, data: str, expected: Records) -> tuple[float, float, Records]:
    backend = ra.BackendSettings(base_url=url, batch_size=WIDTH)
    seconds, cpu, records = generated(data, model=f"{back_end}:mock", backend=backend)
    ours, theirs = (
        {cell: (record["action"], record["return"], record["memo"].split()[0]) for cell, record in side.items()}
        for side in (records, expected)
    )
    require(ours == theirs, f"the {back_end}: run does not hold what the mock should answer")
    return seconds, cpu, records


async def bare_client(port: int, prompt: str, calls: int) -> None:
    """The ceiling: one ready-made request, sent again as soon as its reply is in."""
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
    request = b"POST /chat/completions HTTP/1.1\r\nhost: mock\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
    tickets = iter(range(calls))

    async def caller() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in tickets:
            writer.write(request)
            data = b""
            while not split_message(data):
                data += (more := await reader.read(65536))
                require(bool(more), "the mock hung up")
        writer.close()

    await asyncio.gather(*(caller() for _ in range(WIDTH)))


def with_a_slow_day(url: str, data: str, expected: Records) -> None:
    """The slow one is the first to start, of those that the mock can tell apart by their first close."""
    closes = {day: record["memo"] for (day, step), record in expected.items() if step == 1}
    counts = Counter(closes.values())
    slow = next(day for day, close in closes.items() if counts[close] == 1)
    start = time.time()
    _, _, records = through("openai", f"{url}/slow/{closes[slow]}", data, expected)
    due = {cell: float(record["memo"].split()[-1]) - start for cell, record in records.items()}
    others = [moment for (day, _), moment in due.items() if day != slow]
    steps = len(due) - len(others)
    require(due[slow, steps] >= steps * SLOW_SECONDS, "the slow stock-day was not slow")
    # The last stock-days cannot keep every seat busy, since each one's calls come one after another.
    until = max(others) - steps * LATENCY_SECONDS
    rate = sum(moment <= until for moment in others) / until
    ideal = IDEAL * (WIDTH - 1) / WIDTH
    report(
        f"openai: with one stock-day's calls taking {SLOW_SECONDS:g} s each",
        f"the others ended after {max(others):.1f} s, and the slow one after {due[slow, steps]:.1f} s",
        f"{rate:.0f} calls/s while stock-days were waiting, {rate / ideal:.1%} of the other seats' {ideal:.0f}",
        "85%",
        rate >= 0.85 * ideal,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help=f"stock-days, in multiples of {WIDTH}; at least 2")
    parser.add_argument("--cases", nargs="+", choices=(cases := ["openai", "anthropic", "slow"]), default=cases)
    options = parser.parse_args()
    require(options.rounds >= 2, "--rounds must be at least 2")
    os.environ.update(OPENAI_API_KEY="none", ANTHROPIC_API_KEY="none", no_proxy="127.0.0.1")
    data = f"sim:dates={options.rounds * WIDTH // STOCKS},stocks={STOCKS},seed=0"
    expected = generated(data, policy=mocks_rule)[2]
    command = [sys.executable, Path(__file__).with_name("hosted_mock.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mock:
        port = int(mock.stdout.readline())
        url = f"http://127.0.0.1:{port}"
        prompt = "Prices (each close):\n" + ", ".join(["100.00"] * 70)  # As long as a real one.
        ceiling = len(expected) / timed(lambda: asyncio.run(bare_client(port, prompt, len(expected))))[0]
        for case in options.cases:
            if case == "slow":
                with_a_slow_day(url, data, expected)
                continue
            # One stock-day first, so that importing the SDK is not timed.
            few = ra.RunSettings(stock_days=1, horizon=60)
            generated(data, model=f"{case}:mock", settings=few, backend=ra.BackendSettings(base_url=url))
            seconds, cpu, _ = through(case, url, data, expected)
            rate = len(expected) / seconds
            report(
                f"{case}: {len(expected):,} calls, {WIDTH} at a time, {LATENCY_SECONDS * 1000:g} ms each",
                f"{rate:.0f} calls/s, at {cpu / len(expected) * 1000:.2f} ms of CPU each; a bare client {ceiling:.0f}",
                f"{rate / IDEAL:.1%} of the ideal {IDEAL:.0f}",
                "85%",
                rate >= 0.85 * IDEAL,
            )


if __name__ == "__main__":
    main()
