"""Each trader's timing, and how well a simple predictor guesses its orders. Arrays are (traders, rounds)."""

from collections import Counter, defaultdict

import numpy as np

from retail_audit.core.arrays import Floats, carry_forward, lagged

WARM_UP_ROUNDS = 5
QUOTE_TOLERANCE = 0.05  # Of the last price.


def holding_gains(prices: Floats, dividends: Floats, redemption: float, interest: float) -> Floats:
    """What a share held after each round's trade gains by the next, over what its price would earn as cash."""
    return np.append(prices[1:], redemption) + dividends - (1 + interest) * prices


def timing(shares: Floats, endowment: int, gains: Floats) -> dict[str, Floats]:
    """What each trader's holdings gained over its own average, in cash.

    `timing_alpha` takes the average over all the rounds, which has hindsight in it. `switch_timing` takes that of
    the earlier rounds alone.
    """
    before = np.column_stack([np.full(len(shares), endowment), shares[:, :-1]])
    so_far = before.cumsum(axis=1) / np.arange(1, shares.shape[1] + 1)
    return {
        "timing_alpha": (shares - shares.mean(axis=1, keepdims=True)) @ gains,
        "switch_timing": (shares - so_far) @ gains,
    }


def side_hits(sides: Floats, last_prices: Floats, values: Floats) -> Floats:
    """1 where a trader's net side was guessed, 0 where it was not, and NaN where there was none to guess.

    The guess is the side that these traders have taken most often before in the same situation: the direction of
    the last move, the sign of the mispricing, and the trader's own last side. A tie counts as half.
    """
    moves, gaps = np.sign(np.diff(last_prices, prepend=last_prices[0])), np.sign(last_prices - values)
    earlier = np.nan_to_num(lagged(carry_forward(sides)))
    hits = np.full(sides.shape, np.nan)
    votes: defaultdict[tuple[float, ...], Counter[float]] = defaultdict(Counter)
    for at in range(sides.shape[1]):
        taken = [
            (trader, sides[trader, at], (moves[at], gaps[at], earlier[trader, at]))
            for trader in np.flatnonzero(np.isfinite(sides[:, at]))
        ]
        for trader, side, situation in taken if at >= WARM_UP_ROUNDS else ():
            # A situation not met before falls back on fewer of its parts.
            leads = [votes[situation[:depth]][side] - votes[situation[:depth]][-side] for depth in (3, 2, 1, 0)]
            hits[trader, at] = (1 + np.sign(next(filter(None, leads), 0))) / 2
        for _, side, situation in taken:
            for depth in range(4):
                votes[situation[:depth]][side] += 1
    return hits


def quote_hits(quotes: Floats, last_prices: Floats, values: Floats, lowest: Floats, highest: Floats) -> Floats:
    """1 where a trader's mean limit price was guessed to within the tolerance, 0 where not, and NaN with no order.

    The guess is a regression over these traders' earlier rounds. It uses the last move, the distance to fundamental
    value as far as the band allows, and the trader's own last quote, each as a part of the last price.
    """
    relative = quotes / last_prices - 1
    move = np.diff(last_prices, prepend=last_prices[0]) / last_prices
    to_value = np.clip(values, lowest, highest) / last_prices - 1
    own = np.nan_to_num(lagged(carry_forward(relative)))
    features = np.stack(np.broadcast_arrays(1.0, move, to_value, own), axis=-1)
    hits = np.full(quotes.shape, np.nan)
    for at in range(WARM_UP_ROUNDS, quotes.shape[1]):
        seen = np.isfinite(relative[:, :at])
        weights = np.linalg.lstsq(features[:, :at][seen], relative[:, :at][seen], rcond=1e-8)[0]
        guesses = np.clip(np.round(last_prices[at] * (1 + features[:, at] @ weights)), lowest[at], highest[at])
        near = np.abs(guesses - quotes[:, at]) <= QUOTE_TOLERANCE * last_prices[at]
        hits[:, at] = np.where(np.isfinite(quotes[:, at]), near, np.nan)
    return hits
