"""The verdict's false alarms when positions carry over from one week to the next, as in an imported log.

Later weeks' actions then depend on this week's returns, so the usual action c is not quite free of hindsight.
Prints a table of docs/results/calibration.md.
"""

import numpy as np
from calibration import JACKKNIFE, print_table

from retail_audit.core.seeds import derive_seed
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import estimate
from retail_audit.scorers.timing import ex_ante

WORLDS, STEPS, WARM_UP = 1000, 5, 20
SAMPLES = ((6, 20), (12, 1), (12, 10), (50, 1), (50, 10))
RULES = {"up over 5 days": 5, "up over 20 days": 20, "up since the log began": None}


def null_world(weeks: int, stocks: int, lookback: int | None, world: int) -> Decisions:
    random, days = np.random.default_rng(derive_seed("carried", weeks, stocks, world)), WARM_UP + weeks * STEPS
    returns = 50 * random.standard_t(4, days) + 75 * random.standard_t(4, (stocks, days))
    levels = returns.cumsum(axis=1) - returns
    before = levels[:, WARM_UP - lookback : -lookback] if lookback else levels[:, WARM_UP - 1 : WARM_UP]
    by_week = [
        values.reshape(stocks, weeks, STEPS).swapaxes(0, 1).reshape(-1, STEPS).astype(float)
        for values in (levels[:, WARM_UP:] > before, returns[:, WARM_UP:])
    ]
    return Decisions(np.repeat(np.arange(weeks), stocks), np.tile(np.arange(stocks), weeks), *by_week)


def cell(weeks: int, stocks: int, lookback: int | None) -> str:
    worlds = (null_world(weeks, stocks, lookback, world) for world in range(WORLDS))
    found = [estimate(ex_ante(decisions), JACKKNIFE, "") for decisions in worlds if decisions.has_both.any()]
    lean = np.mean([one.estimate / one.standard_error for one in found])
    return f"{np.mean([one.sign != 0 for one in found]):.1%} ({lean:+.2f})"


if __name__ == "__main__":
    header = ["Long when", *(f"{weeks} weeks, {stocks} stock{'s' * (stocks > 1)}" for weeks, stocks in SAMPLES)]
    print_table(header, [[rule, *(cell(*sample, days) for sample in SAMPLES)] for rule, days in RULES.items()])
