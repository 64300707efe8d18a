"""Scoring the paper's 13,710 stock-days of 23 decisions, against pandas groupby and scipy.stats.bootstrap.

python benchmarks/scoring.py [--dates 457]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Result, hardware, require, timed
from scipy import stats
from simulated_decisions import as_frame, write_run

import retail_audit as ra
from retail_audit.audit.score.evidence import read_evidence
from retail_audit.audit.score.sections import measure_controls
from retail_audit.audit.score.verdict import Estimator, measure_split
from retail_audit.core.arrays import Floats, Ints
from retail_audit.scorers.inference.intervals import BOOTSTRAP_DRAWS, bootstrap_draws

_NAMES = (
    *("timing_alpha", "timing_alpha_all", "ex_ante", "hindsight", "switch_timing"),
    *("shuffle_global", "shuffle_same_date"),
)
_BOOTSTRAP = ra.ScoreSettings(interval="bootstrap")
_REPEATS = 5


def baseline(frame: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    """Each estimate with its interval, for a table in order and with no gaps, which it does not check.

    It takes the short cuts that we do: shuffles by their exact expectation, and one bootstrap over sums by date.
    """
    rows = frame.assign(r=frame["return"] * 1e4, day=frame.groupby(["date", "symbol"]).ngroup())
    steps, days, moments = rows.step.max(), rows.groupby("day"), rows.groupby(["date", "step"])
    exposure, so_far = days.action.transform("mean"), days.action.cumsum()
    rows["centred"] = rows.action - exposure
    rows["switching"] = exposure.between(0, 1, inclusive="neither") / steps
    rows["alpha"] = rows.centred * rows.r
    rows["known"] = (rows.action - so_far / steps) * rows.r
    rows["loading"] = (days.r.cumsum() - rows.r) / steps
    rows["switch"] = (rows.action * rows.step - so_far) * rows.r / steps
    rows["same_date"] = rows.centred * (moments.r.transform("sum") - rows.r) / (moments.r.transform("size") - 1)
    by_step = moments[["action", "centred", "r", "loading", "switching", "alpha", "known", "switch", "same_date"]].sum()
    long, centred, earned, loading = (by_step[name].unstack().to_numpy() for name in by_step.columns[:4])
    by_date = by_step.iloc[:, 4:].groupby("date").sum().assign(n=rows.groupby("date").size() / steps).to_numpy()
    stocks, own_date = by_date[:, -1], (centred * earned).sum(axis=1)

    def statistics(dates: Ints) -> Floats:
        times = np.bincount(dates, minlength=len(by_date))
        switching, alpha, known, switch, same_date, n = times @ by_date
        usual = (times @ long - times[:, None] * long) / (n - times * stocks)[:, None]
        ex_ante = (known - times @ (usual * loading).sum(axis=1)) / n
        dealt = (times @ centred) @ (times @ earned) - (times**2 - times) @ own_date - alpha
        shuffles = dealt / (n - 1) / switching, same_date / switching
        return np.array([alpha / switching, alpha / n, ex_ante, alpha / n - ex_ante, switch / n, *shuffles])

    dates, random = np.arange(len(by_date)), np.random.default_rng(0)
    found = stats.bootstrap(
        (dates,), statistics, n_resamples=BOOTSTRAP_DRAWS, vectorized=False, method="percentile", rng=random
    )
    return dict(zip(_NAMES, zip(statistics(dates), *found.confidence_interval, strict=True), strict=True))


def like_for_like(frame: pd.DataFrame) -> dict[str, ra.Estimate]:
    """The part of `score` that the baseline matches. It still checks the table, and adds three controls."""
    evidence = read_evidence(frame)
    estimator = Estimator(_BOOTSTRAP)
    return vars(measure_split(evidence.decisions, estimator)) | measure_controls(evidence.decisions, estimator)


def afresh(work: Callable[[], Result]) -> tuple[float, Result]:
    """Timed without the draws of an earlier repeat."""
    return timed(lambda: (bootstrap_draws.cache_clear(), work())[1], _REPEATS)


def check(ours: dict[str, ra.Estimate], theirs: dict[str, tuple[float, float, float]]) -> None:
    """The two sides draw different dates. An end of an interval then differs by about 0.07 standard errors."""
    for name, (value, low, high) in theirs.items():
        found = ours[name]
        require(abs(found.estimate - value) < 1e-8, f"{name} is {found.estimate} and {value}")
        apart = max(abs(found.low - low), abs(found.high - high)) / found.standard_error
        require(apart < 0.3, f"the intervals of {name} are {apart:.2f} standard errors apart")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dates", type=int, default=457, help="of 30 stocks each")
    panel = ra.build_panel(f"sim:dates={parser.parse_args().dates},stocks=30,minutes=240")
    frame = as_frame(panel)
    print(hardware())
    slow, theirs = timed(lambda: baseline(frame), _REPEATS)
    alike, ours = afresh(lambda: like_for_like(frame))
    check(ours, theirs)
    with tempfile.TemporaryDirectory() as run:
        write_run(panel, Path(run))
        wholes = [afresh(lambda source=source: ra.score(source, _BOOTSTRAP)) for source in (frame, run)]
    for _, score in wholes:
        check(vars(score) | dict(score.controls), theirs)
    drawing, _ = afresh(lambda: bootstrap_draws(wholes[0][1].dates, 0))
    reading, _ = timed(lambda: read_evidence(frame), _REPEATS)
    print(f"Scoring {len(panel):,} x 23 decisions, with bootstrap intervals and the shuffles")
    print(f"  baseline {slow:.3f} s, ours {alike:.3f} s: {slow / alike:.1f}x")
    print(f"  Of ours, {reading:.3f} s to read the table and {drawing:.3f} s to draw dates")
    others = {
        "All of score, from the data frame": wholes[0][0],
        "All of score, from a run's folder": wholes[1][0],
        "All of score, from the data frame, with the jackknife": timed(lambda: ra.score(frame), _REPEATS)[0],
    }
    for name, seconds in others.items():
        print(f"  {name}: {seconds:.3f} s, {slow / seconds:.1f}x")


if __name__ == "__main__":
    main()
