"""The counterparty test: whether another trader could anticipate the policy, and whether that would pay."""

from collections.abc import Callable

import numpy as np

from retail_audit.core.arrays import Array, Floats, divide, lagged
from retail_audit.scorers.behaviour import open_profit
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.statistic import Statistic, mean
from retail_audit.scorers.timing import ex_ante, expected_exposure, usual_actions
from retail_audit.signals.forecasters.gbdt import fit_trees
from retail_audit.signals.forecasters.walk_forward import WalkForward


def predict_actions(
    decisions: Decisions, features: Array, levels: Floats, seed: int, block_done: Callable[[], None] = lambda: None
) -> dict[str, Floats]:
    """Each predictor's guess of every action, learned from earlier dates. NaN on dates that only train.

    Args:
        decisions: The actions to learn and to guess.
        features: Past-only price features, as (stock-days, steps, features).
        levels: The price at each decision.
        seed: Fixes the learner.
        block_done: Called after each block of dates.
    """
    inputs = {"prices": features, "prices_and_actions": np.concatenate([features, _history(decisions, levels)], axis=2)}
    guesses = {name: np.full(decisions.actions.shape, np.nan) for name in ("usual_action", "repeat_last", *inputs)}
    for train, test in WalkForward().split(decisions.date_index, block_done):
        known = decisions.valid & train[:, None]
        if not known.any():
            continue
        guesses["usual_action"][test] = decisions.actions[known].mean() > 0.5
        guesses["repeat_last"][test] = decisions.position[test]
        for name, columns in inputs.items():
            guesses[name][test] = (
                fit_trees(columns[known], decisions.actions[known], "binary", seed)(columns[test]) > 0.5
            )
    return guesses


def accuracy(decisions: Decisions, guesses: Floats) -> Statistic:
    return mean(decisions, guesses == decisions.actions, decisions.valid)


def trade_against(decisions: Decisions, guesses: Floats) -> tuple[Statistic, Statistic]:
    """What the opposite of the guess earns, and the cost of a trade at which that is gone.

    The position is the opposite action less its expected exposure. That is known in time, so the earnings
    are ex-ante timing, with no hindsight in them. A trade is one unit bought or sold.
    """
    against = 1 - guesses
    usual = usual_actions(decisions, against)[decisions.date_index]
    position = np.where(decisions.valid, against - expected_exposure(decisions, usual, against), 0)
    trades = np.abs(np.diff(position, axis=1, prepend=0, append=0)).sum(axis=1)
    earnings = ex_ante(decisions, against)
    return earnings, earnings / mean(decisions, trades, decisions.scored)


def _history(decisions: Decisions, levels: Floats) -> Array:
    """What an observer of the policy's earlier actions knows at each step."""
    position, step = decisions.position, np.arange(decisions.steps)
    changed = np.maximum.accumulate(np.where(position != lagged(position, fill=0), step, 0), axis=1)
    exposure = divide(position.cumsum(axis=1), step)
    columns = [
        position,
        lagged(position),
        lagged(position, 2),
        step - changed,
        exposure,
        open_profit(decisions, levels),
    ]
    return np.stack(columns, axis=2).astype(np.float32)
