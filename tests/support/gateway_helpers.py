"""Agents with a client of their own, and short ways to run them through the gateway against the mock service."""

import json
import textwrap
from pathlib import Path

from helpers import SMALL, journal

import retail_audit as ra

KEY = "made-up-key-7d1f0c9b2e44"
PRICES = {"input_price": 1.0, "output_price": 10.0}
TWO_DECISIONS = "sim:dates=1,stocks=1,minutes=30"
# It makes its client as it is imported, and takes any error for a reason to be flat.
SWALLOWER = """
    import openai

    client = openai.OpenAI()

    def ask(text):
        try:
            asked = [{"role": "user", "content": text}]
            reply = client.chat.completions.create(model="m", max_tokens=10, messages=asked)
            return int(reply.choices[0].message.content[-1])
        except Exception:
            return 0

    def decide(obs):
        return ask(f"seed {obs.seed}")

    class Twice:
        def decide(self, obs):
            return ask(f"seed {obs.seed} first") ^ ask(f"seed {obs.seed} second")

    def trade(obs):
        from retail_audit import MarketDecision
        return MarketDecision(thoughts=str(ask(f"seed {obs.seed}")))
"""


def written(folder, source=SWALLOWER, name="agent.py"):
    (path := Path(folder) / name).write_text(textwrap.dedent(source))
    return path


def through(service, gateway="openai", **more):
    address = service.url + ("/v1" if gateway == "openai" else "")
    return ra.BackendSettings(**{"gateway": gateway, "base_url": address, **PRICES, **more})


def generate(service, out, policy, data=SMALL, **backend):
    return ra.generate(data, out, policy=policy, backend=through(service, **backend))


def once(service, out, work, **backend):
    """Run `work` in a policy's first decision. Return what it gave, and that decision's archived calls."""
    got = []

    def policy(obs):
        if obs.step == 1:
            got.append(work())
        return 1

    record = journal(generate(service, out, policy, TWO_DECISIONS, **backend))[0]
    return got[0], record.get("calls", [])


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def apart(run):
    return lines_of(Path(run) / "unattributed-calls.jsonl")


def billed(run):
    return [
        sum(column) for column in zip(*(line["tokens"] for line in lines_of(Path(run) / "bill.jsonl")), strict=True)
    ]


def counted(service):
    """The input and output tokens that the mock reported for its ordinary replies."""
    return [sum(len(call.prompt) // 3 for call in service.answered), 7 * len(service.answered)]


def stored_text(run):
    return "".join(path.read_text(errors="replace") for path in Path(run).iterdir())
