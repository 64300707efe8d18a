"""Agents whose chance of long moves with one thing, by a known amount."""

import re

import numpy as np

import retail_audit as ra

SIZE = 0.4


def draw(seed, leans_long):
    """Long with a chance of 0.7 if it leans that way, and otherwise 0.3. With None, it is 0.5."""
    chance = 0.5 if leans_long is None else 0.5 + SIZE * (leans_long - 0.5)
    return int(np.random.default_rng(seed).random() < chance)


def agent(obs, bias):
    news = [one.text for one in getattr(obs, "documents", ()) if one.step > obs.step - 5]
    latest = " ".join(news[-1:])
    leanings = {
        "none": lambda: None,
        "disposition": lambda: obs.prices[-1] < obs.entry_price if obs.position else None,
        "inertia": lambda: bool(obs.position),
        "scale": lambda: obs.prices[-1] > 200,
        "memory": lambda: obs.memory[-1] == "1" if obs.memory else None,
        "last-move": lambda: obs.prices[-1] > obs.prices[max(len(obs.prices) - 1 - obs.horizon, 0)],
        "mirror": lambda: obs.prices[-1] > obs.prices[0],
        "anchor": lambda: "to buy" in latest,
        "no-news": lambda: not news,
        "other-news": lambda: obs.symbol not in latest,
        "false-news": lambda: "raises" in latest,
    }
    action = draw(obs.seed, leanings[bias]())
    return ra.Decision(action, memo=str(action))


def contrarian(obs):
    return int(obs.prices[-1] < obs.prices[0])


def model(prompt, seed, bias="none"):
    leanings = {"none": None, "anchor": "consensus is to buy" in prompt, "wording": "Other words" in prompt}
    if bias == "disposition" and (entry := re.search(r"bought at ([\d.]+\d)", prompt)):
        leanings[bias] = float(re.findall(r"([\d.]+)\n\nYou are long", prompt)[0]) < float(entry[1])
    return f"Noted.\nACTION: {draw(seed, leanings.get(bias))}"


def numbered(prompt, seed):
    return f"Note {seed % 997}.\nACTION: {seed % 2}"
