"""A scripted model and a word-counting embedder for the published agents."""

import json
import re
import zlib

import numpy as np
import pandas as pd
from helpers import ScriptedModel, by_cell

import retail_audit as ra
from retail_audit.core.model import Reply

MODEL = "hf:scripted"
_ROLES = {
    "You study": "trend",
    "You interpret": "event",
    "You apply": "expertise",
    "You judge": "risk",
    "You review a wrong": "refinement",
    "You maintain": "rewriting",
    "Summarise this": "latest",
    "Summarise what": "past",
    "You explain the price": "prices",
    "You review your own": "trades",
    "Explain that move": "training",
    "Here is a passage": "knowledge",
    "Rate how much each": "importance",
    "Which three broad": "questions",
    "You reflect on": "insight",
    "analyst of a team": "analyst",
    "In a rehearsal": "review",
    "It rehearsed twice": "comparison",
    "You keep the belief": "belief",
}


def prompt_of(request):
    return request.messages[0].text


def role_of(request):
    return next((role for mark, role in _ROLES.items() if mark in prompt_of(request)), "decision")


def count_words(texts):
    vectors = np.zeros((len(texts), 4096))
    for row, text in enumerate(texts):
        for word in re.findall(r"\w+", text.lower()):
            vectors[row, zlib.crc32(word.encode()) % 4096] += 1
    return vectors


def filled(schema, prompt, role="text"):
    """A reply that depends on the whole prompt, and repeats every planted word in it."""
    mark, planted = zlib.crc32(prompt.encode()), " ".join(sorted(set(re.findall(r"PLANT\w+", prompt))))
    reply = {}
    for name, part in schema["properties"].items():
        if "enum" in part:
            reply[name] = part["enum"][mark % len(part["enum"])]
        else:
            reply[name] = part["items"]["enum"][:1] if "items" in part else f"{role}-{name} {mark} the price {planted}"
    return reply


class Scripted(ScriptedModel):
    """`says` maps a role to the fields that it gives, or to a function of the prompt that gives those or a Reply."""

    def __init__(self, monkeypatch, **says):
        super().__init__(self._reply)
        self.says, self.embedded = says, []
        self.install(monkeypatch)
        monkeypatch.setattr("retail_audit.policies.agents.base.load_encoder", lambda name: self._encode)

    def prompts(self, role=None):
        return [prompt_of(request) for request in self.requests if role in (None, role_of(request))]

    def _encode(self, texts):
        self.embedded += texts
        return count_words(texts)

    def _reply(self, request):
        role, prompt = role_of(request), prompt_of(request)
        said = self.says.get(role, {})
        said = said(prompt) if callable(said) else said
        if isinstance(said, Reply):
            return said
        if request.schema is None:
            return Reply(f"Because.\nFORECAST: up\nACTION: {zlib.crc32(prompt.encode()) % 2}")
        text = json.dumps(filled(request.schema, prompt, role) | (said or {}))
        return Reply(text, input_tokens=len(prompt), output_tokens=len(text))


_HOLIDAYS = ["2021-01-18", "2021-02-15", "2021-04-02", "2021-05-31"]
DAYS = pd.bdate_range("2021-01-04", "2021-06-30", freq="C", holidays=_HOLIDAYS).strftime("%Y-%m-%d")
FIRST = 25  # The place of the first decision.


def stock(moves=(), symbol="AAA", seed=0):
    """A random walk, but for the given moves, of which the first follows the first decision."""
    changes = np.random.default_rng(seed).normal(0, 0.01, len(DAYS))
    changes[FIRST + 1 : FIRST + 1 + len(moves)] = moves
    closes = 50 * np.cumprod(1 + changes)
    opens = np.concatenate([[50], closes[:-1]])
    prices = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes), "close": closes}
    return pd.DataFrame({"date": DAYS, "symbol": symbol, **prices, "adj_close": closes, "volume": 1000})


def run(out, policy, steps, data=None, *, args=None, documents=(), model=MODEL, first=FIRST, **terms):
    """The records of a backtest of so many decisions. FinHEAR and FinAgent train only if `args` say so."""
    if "finhear" in str(policy) or "finagent" in str(policy):
        args = {"training": 0, **(args or {})}
    data = stock() if data is None else data
    terms = {"shorts": True, "fractions": True, "symbols": list(data.symbol.unique()), **terms}
    settings = ra.BacktestSettings(start=DAYS[first], end=DAYS[first + steps], **terms)
    ra.run_backtest(data, out, policy=policy, model=model, args=args, settings=settings, documents=documents)
    return by_cell(out)


def knowledge_file(path, *entries):
    listed = [dict(zip(("query", "knowledge", "style"), entry, strict=False)) for entry in entries]
    path.write_text(json.dumps({"format": "retail-audit-knowledge", "version": 1, "entries": listed}))
    return str(path)


def roles(record):
    return [call["role"] for call in record["calls"]]


def stored_backtest(out, later):
    """The command behind the fixtures baselines-v1 and, with the `later` policies, baselines-v3."""
    policies = ["ppo", "llm-cot", "finhear", "finmem", "finagent"]
    args = {"training": 2, "timesteps": 1}
    if later:
        policies += ["generative-agent", "fincon", "alstm"]
        args |= {"reflect_at": 12, "passes": 2}
    news = pd.DataFrame({"symbol": "AAA", "published": DAYS[116:122], "text": "Made-up news."})
    settings = ra.BacktestSettings(start=DAYS[120], end=DAYS[123], shorts=True, fractions=True)
    ra.run_backtest(stock(), out, policy=policies, model=MODEL, args=args, settings=settings, documents=[news])
