"""Gradient-boosted trees, through LightGBM."""

from collections.abc import Callable

import numpy as np

from retail_audit.core.arrays import Array, Floats, Ints
from retail_audit.core.seeds import derive_seed
from retail_audit.signals.forecasters.walk_forward import WalkForward

_ROUNDS = 100
_PARAMETERS = {
    "regression": {"learning_rate": 0.03, "num_leaves": 7, "min_data_in_leaf": 50, "feature_fraction": 0.7},
    "binary": {"learning_rate": 0.1, "num_leaves": 15, "min_data_in_leaf": 20},
}


def fit_trees(features: Array, targets: Floats, objective: str, seed: int) -> Callable[[Array], Floats]:
    """Fit on (rows, features). The result predicts for any array whose last axis is the features."""
    import lightgbm

    if np.ptp(targets) == 0:
        return lambda new: np.full(new.shape[:-1], targets[0])
    parameters = {
        **_PARAMETERS[objective],
        "objective": objective,
        "seed": derive_seed(seed, "trees") // 2,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "num_threads": 1,
        "verbosity": -1,
    }
    trees = lightgbm.train(parameters, lightgbm.Dataset(features, targets), _ROUNDS)
    return lambda new: np.reshape(trees.predict(new.reshape(-1, new.shape[-1]), num_threads=1), new.shape[:-1])


def forecast_with_trees(
    features: Array, returns: Floats, date_index: Ints, seed: int, block_done: Callable[[], None] = lambda: None
) -> Floats:
    """The next return at every decision, learned from earlier dates. NaN on dates that only train."""
    forecasts = np.full(returns.shape, np.nan)
    for train, test in WalkForward().split(date_index, block_done):
        targets = returns[train].ravel()
        targets = targets.clip(*np.percentile(targets, [1, 99]))
        predict = fit_trees(features[train].reshape(len(targets), -1), targets, "regression", seed)
        forecasts[test] = predict(features[test])
    return forecasts
