"""Simulated inputs, and a slow, literal reading of the formulas to check the fast one against."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import retail_audit as ra
from retail_audit.core.model import Reply
from retail_audit.models.registry import BACK_ENDS
from retail_audit.panels.intraday.panel import labels
from retail_audit.scorers.decisions import Decisions
from retail_audit.signals.rules import RULES

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = "sim:dates=3,stocks=2,minutes=60"


def bars(symbols=("AAA",), dates=("2024-03-04",), hours=(("09:30", "15:59"),), every=1, seed=0):
    """Tidy random-walk bars, stamped at every `every` minutes of `hours`."""
    random = np.random.default_rng(seed)
    frames = []
    for date in dates:
        spans = [pd.date_range(f"{date} {first}", f"{date} {last}", freq=f"{every}min") for first, last in hours]
        times = spans[0].append(spans[1:])
        for symbol in symbols:
            close = (50 * np.cumprod(1 + random.normal(0, 0.001, len(times)))).round(4)
            frames.append(pd.DataFrame({"symbol": symbol, "timestamp": times, "close": close}))
    return pd.concat(frames, ignore_index=True)


def rule_decisions(panel, rule, horizon=10):
    """A rule's decisions, without an archive. `rule` is a name, or a function of (prices, horizon)."""
    returns = labels(panel, horizon)
    rule = RULES.get(rule, rule)
    actions = [rule(panel.prices[:, : step * horizon], horizon) for step in range(1, returns.shape[1] + 1)]
    return Decisions(panel.dates, panel.symbols, np.stack(actions, axis=1).astype(float), returns * 1e4)


def as_table(decisions):
    return pd.DataFrame(
        {
            "date": np.repeat(decisions.dates, decisions.steps).astype(str),
            "symbol": np.repeat(decisions.symbols, decisions.steps),
            "step": np.tile(np.arange(1, decisions.steps + 1), len(decisions)),
            "action": decisions.actions.ravel(),
            "return_bps": decisions.returns_bps.ravel(),
        }
    )


def rule_table(data, rule="trend", horizon=10):
    return as_table(rule_decisions(ra.build_panel(data), rule, horizon))


def ragged_table(seed, dates=5, steps=7):
    """Unequal dates, failed decisions and missing rows."""
    random = np.random.default_rng(seed)
    rows = [
        (
            f"2024-01-{date + 1:02}",
            f"S{stock}",
            step,
            random.choice([0, 1, np.nan], p=[0.4, 0.45, 0.15]),
            random.normal(0, 30),
        )
        for date in range(dates)
        for stock in range(random.integers(2, 5))
        for step in range(1, steps + 1)
        if random.random() > 0.1 or (date, stock) == (0, 0)
    ]
    return pd.DataFrame(rows, columns=["date", "symbol", "step", "action", "return_bps"])


def literal_scores(table, steps):
    """A, F and switch timing for each stock-day, by loops."""
    valid = table.dropna(subset="action")
    rows = []
    for (date, _), day in valid.groupby(["date", "symbol"]):
        p, r = (dict(zip(day.step, day[column], strict=True)) for column in ("action", "return_bps"))
        others = valid[valid.date != date]
        c = others.groupby("step").action.mean().reindex(range(1, steps + 1)).fillna(others.action.mean())
        u = {t: np.mean([p[s] if s in p and s <= t else c[s] for s in c.index]) for t in p}
        rows.append(
            {
                "date": date,
                "alpha": sum((p[t] - day.action.mean()) * r[t] for t in p),
                "ex_ante": sum((p[t] - u[t]) * r[t] for t in p),
                "switch_timing": sum(r[t] * (p[t] - p[s]) for t in p for s in p if s < t) / steps,
                "switching": day.action.nunique() == 2 and len(p) >= min(5, steps),
                "switches": np.abs(np.diff([p[t] for t in sorted(p)])).sum(),
            }
        )
    return pd.DataFrame(rows)


def journal(run):
    return [json.loads(line) for line in (Path(run) / "decisions.jsonl").read_text().splitlines()]


def manifest(run):
    return json.loads(Path(run, "manifest.json").read_text())


def by_cell(run):
    return sorted(journal(run), key=lambda record: (record["episode"], record["step"]))


class ScriptedModel:
    """Stands in for a model where a test needs chosen replies. `script` maps a request to text or a Reply."""

    def __init__(self, script):
        self.script = script
        self.requests = []

    def complete(self, requests):
        self.requests += requests
        replies = [self.script(request) for request in requests]
        replies = [reply if isinstance(reply, Reply) else Reply(reply) for reply in replies]
        return [
            replace(reply, probabilities={choice: float(choice == reply.text) for choice in request.choices})
            if request.choices and not reply.probabilities
            else reply
            for request, reply in zip(requests, replies, strict=True)
        ]

    def close(self):
        pass

    def install(self, monkeypatch):
        stand_in(monkeypatch, lambda *_: self)
        return self


def stand_in(monkeypatch, load, pinned=False):
    """Register `load` as the loader of every back end. Only if `pinned` are weights looked up."""
    monkeypatch.setitem(globals(), "_load", load)
    for prefix, real in list(BACK_ENDS.items()):
        scripted = replace(real, target=f"{__name__}:_load", weights=real.weights and pinned, packages=())
        monkeypatch.setitem(BACK_ENDS, prefix, scripted)
