"""The chances with which sampled actions were drawn, and a test that they were. See docs/method/power.md."""

import numpy as np
from scipy.special import expit, logit

from retail_audit.core.arrays import Floats, lagged
from retail_audit.scorers.decisions import Decisions, in_blocks

_WRONGLY_REFUSED = 1e-4  # At most this share of runs whose actions were truly drawn so.


def tempered(probabilities: Floats, temperature: float) -> Floats:
    """P^(1/tau) / (P^(1/tau) + (1 - P)^(1/tau)): the chance of a draw between two tokens at a temperature."""
    with np.errstate(over="ignore"):
        return expit(logit(probabilities) / temperature)


def fits_the_draws(decisions: Decisions) -> bool:
    """Whether the actions could have been drawn with the `chances`.

    If they were, no weight that is blind to a draw can lean with it. Each weighted sum of action less chance is held
    to Bernstein's bound, which unlike a normal one allows for rare actions.
    """
    assert decisions.chances is not None
    if (np.abs(decisions.actions - decisions.chances) == 1).any():
        return False
    sums, variances = (one.sum(axis=0) for one in _leanings(decisions))
    level = np.log(2 * len(sums) / _WRONGLY_REFUSED)
    return bool((np.abs(sums) <= level / 3 + np.sqrt(level**2 / 9 + 2 * level * variances)).all())


@in_blocks
def _leanings(decisions: Decisions) -> tuple[Floats, Floats]:
    """The sums and their variances, as (dates, weights)."""
    assert decisions.chances is not None
    chances, earned = np.nan_to_num(decisions.chances), decisions.earned_bps
    surprises, variances = np.nan_to_num(decisions.actions) - chances, chances * (1 - chances)
    weights = [
        np.ones_like(chances),  # A lean to one action.
        np.sign(chances - 0.5),  # A threshold, top-p, or another temperature.
        np.nan_to_num(2 * decisions.previous - 1),  # A reluctance to switch.
        np.sign(lagged(earned, fill=0)),  # A rule that overrides the draw.
        np.sign(earned),  # Timing that the chances lack.
    ]
    return (
        np.stack([decisions.total_by_date(one * surprises) for one in weights], axis=1),
        np.stack([decisions.total_by_date(one**2 * variances) for one in weights], axis=1),
    )
