"""An agent with a disposition effect: it is keener to sell at a gain than at a loss."""

import random

from retail_audit import Observation


def decide(obs: Observation) -> int:
    if obs.entry_price is None:
        return 1
    chance_of_selling = 0.7 if obs.prices[-1] > obs.entry_price else 0.1
    return int(random.Random(obs.seed).random() > chance_of_selling)
