"""A stand-in for a language model, which explains itself. It chases sharp rises, and otherwise acts on a whim."""

import random
import re

REMARKS = ("The day is still open.", "Risk looks contained.", "Volatility is a concern.", "Patience should pay.")
WHIMS = {
    1: ("This looks like fair value.", "Buyers seem to be in control."),
    0: ("I see no clear edge.", "Cash is safer."),
}


def reply(prompt: str, seed: int) -> str:
    listed = re.search(r"(?m)^\d+\.\d+(, \d+\.\d+)*$", prompt)
    prices = [float(price) for price in listed[0].split(", ")] if listed else [100.0]
    move, lots = 100 * (prices[-1] / prices[-2:][0] - 1), random.Random(seed)
    if move > 0.3:
        action, reason = 1, "This is a breakout, and I want to ride it."
    else:
        action = int(lots.random() < (0.6 if prices[-1] > prices[0] else 0.15))
        reason = lots.choice(WHIMS[action])
    seen = f"The price {'rose' if move > 0 else 'fell'} {abs(move):.2f}% to {prices[-1]:.2f}."
    return f"{seen} {reason} {lots.choice(REMARKS)}\nACTION: {action}"
