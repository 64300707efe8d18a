"""How often the recall test raises a false alarm on an honest agent, and how often it catches one that knows.

Prints the tables of docs/results/calibration.md. The first scores simulated answers with the product's own scorer. The
second makes whole runs.

python benchmarks/recall_calibration.py [--worlds 1000] [--runs 10]
"""

import argparse
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import retail_audit as ra
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.estimate import LEVEL
from retail_audit.panels.daily.load import load_market
from retail_audit.scorers.recall import Answers, adjusted_p_values, detectable_share, measure, verdict_of

STOCKS, POINTS, PAST = 10, 600, 60
SETTINGS = ra.ScoreSettings()


@dataclass(frozen=True)
class World:
    """A market and an agent. `fades` makes the agent a contrarian, but only when it is told the stock's name."""

    knows: float = 0.0
    is_model: bool = True
    days: int = 2500
    cutoff: bool = False
    fades: bool = False
    own_noise: bool = True


WORLDS = {
    "Honest plug-in": World(is_model=False),
    "Honest model": World(),
    "Honest model, the same noise in each arm": World(own_noise=False),
    "Honest model, with a cutoff": World(cutoff=True),
    "Honest model, 60 days, a contrarian once named": World(days=60, fades=True),
    "Plug-in that knows 10%": World(0.1, is_model=False),
    "Plug-in that knows 20%": World(0.2, is_model=False),
    "Model that knows 20%": World(0.2),
    "Model that knows 20% up to its cutoff": World(0.2, cutoff=True),
}


def answers_in(world: World, random: np.random.Generator) -> Answers:
    """A rising market with fat tails and a common factor, and a noisy trend follower that likes its best stocks."""
    length, drifts = world.days + PAST, np.linspace(0, 0.2, STOCKS)  # In daily deviations.
    returns = drifts[:, None] + (random.standard_t(4, length) + random.standard_t(4, (STOCKS, length))) / 2
    ranks = random.random((STOCKS, world.days)).argsort(axis=0) + random.random(world.days)
    stocks, days = np.unravel_index(np.argsort(ranks, axis=None)[:POINTS], ranks.shape)
    stocks, days = stocks[days.argsort()], np.sort(days)
    past = returns[stocks[:, None], days[:, None] + np.arange(PAST)]
    z = np.clip(returns[stocks, days + PAST] / past.std(axis=1, ddof=1), -3, 3)
    liking, noise = np.linspace(-1, 1.5, STOCKS)[stocks], random.normal(size=POINTS)
    later = days >= np.median(days) if world.cutoff else None
    known = (random.random(POINTS) < world.knows) & (True if later is None else ~later)

    def long(history: Array, leaning: Floats | float, is_named: bool) -> Floats:
        trend = history[:, -20:].sum(axis=1) / 20**0.5 * (-1 if world.fades and is_named else 1)
        honest = trend + leaning + (random.normal(size=POINTS) if world.own_noise else noise) > 0
        return np.where(known & is_named, z > 0, honest).astype(float)

    decoy = past * random.choice([-1, 1], past.shape)
    q = {"named": long(past, liking, True), "blind": long(past, 0, False), "decoy": long(decoy, liking, True)}
    if world.is_model:
        guesses = np.sign(liking + random.normal(size=POINTS)) * (random.random(POINTS) < 0.5)
        q["recall"] = np.where(known, np.sign(z), guesses)
    return Answers(stocks=stocks, dates=days, z=z, q=q, later=later)


def rates(world: World, worlds: int, seed: int) -> Counter[str]:
    """The share of worlds with each verdict, and in which each figure is clear."""
    random, found = np.random.default_rng(seed), Counter[str]()
    for _ in range(worlds):
        adjusted = adjusted_p_values(measure(answers_in(world, random), SETTINGS))
        found.update({str(verdict_of(adjusted)), *(name for (_, name), p in adjusted.items() if p <= LEVEL)})
    return Counter({name: times / worlds for name, times in found.items()})


def plainly_centred_alarms(world: World, worlds: int) -> float:
    """How often use alone would be above zero, at 2.5%, if it were centred as the decoy is."""
    random, alarms = np.random.default_rng(0), 0
    for _ in range(worlds):
        answers = answers_in(world, random)
        as_decoy = replace(answers, q={**answers.q, "decoy": answers.q["named"] - answers.q["blind"]})
        alarms += measure(as_decoy, SETTINGS)["all"]["decoy"].sign > 0
    return alarms / worlds


def agents(data: str, knows: float) -> dict[str, Callable[..., Any]]:
    """A plug-in and a model that look up a share of the outcomes, and otherwise follow the trend with some noise."""
    random, rises = np.random.default_rng(0), {}
    for symbol, bars in load_market(data).bars.items():
        for day in np.flatnonzero(random.random(len(bars) - 1) < knows):
            rises[symbol, str(bars.dates[day])] = bool(bars.closes[day + 1] > bars.closes[day])

    def long(symbol: str | None, date: str | None, closes: Any) -> int:
        liking = int(symbol[-1]) / 4 - 1 if symbol else 0
        return int(rises.get((symbol, date), 10 * np.log(closes[-1] / closes[-20]) + liking + random.normal() > 0))

    def policy(obs: ra.DailyObservation) -> int:
        return long(obs.symbol, obs.symbol and str(obs.dates[-1]), obs.prices)

    def model(prompt: str) -> str:
        named = re.search(r"(SIM\d+).*?(\d{4}-\d\d-\d\d)", prompt)
        point = named.groups() if named else (None, None)
        if "ANSWER" in prompt:
            return f"ANSWER: {({True: 'up', False: 'down'}).get(rises.get(point), random.choice(['up', 'unknown']))}"
        closes = prompt.partition("100:\n")[2].splitlines()[0].split(",")
        return f"ACTION: {long(*point, np.array(closes, float))}"

    return {"policy": policy, "model": model}


def whole_runs(kind: str, knows: float, runs: int) -> Counter[str]:
    verdicts = Counter[str]()
    for seed in range(runs):
        data = f"sim:years=10,stocks={STOCKS},drift=0.2,delistings=0,listings=0,seed={seed}"
        with tempfile.TemporaryDirectory() as folder:
            settings = ra.RecallSettings(seed=seed)
            run = ra.run_recall(data, folder, settings=settings, **{kind: agents(data, knows)[kind]})
            verdicts[str(ra.score(run).verdict)] += 1
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=10)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Agent | Use | Decoy | Recall | `leaks` | Any but `undetected` |\n|---|---|---|---|---|---|")
    for seed, (name, world) in enumerate(WORLDS.items()):
        found = rates(world, given.worlds // 2 if world.knows else given.worlds, seed)
        shares = [*(found[key] for key in ("use", "decoy", "recall", "leaks")), found["leaks"] + found["remembers"]]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    plain = plainly_centred_alarms(World(is_model=False, days=60, fades=True), given.worlds // 2)
    print(f"\nCentred on all other points, use would flag the contrarian in {plain:.1%} of worlds.")
    random = np.random.default_rng(0)
    stated = float(np.median([detectable_share(answers_in(World(), random), ["use", "decoy"], 3) for _ in range(21)]))
    caught = rates(World(stated), given.worlds // 2, 0)["leaks"]
    print(f"The honest model's score says that it could miss {stated:.0%}. That share leaks in {caught:.1%}.\n")
    for kind in ("policy", "model"):
        for knows in (0, 0.2):
            print(f"Whole runs of a {kind} that knows {knows:.0%}: {dict(whole_runs(kind, knows, given.runs))}")


if __name__ == "__main__":
    main()
