"""The sections of a score that train models: signal overlap and the counterparty test."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np

from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.audit.score.sections import Estimates
from retail_audit.audit.score.verdict import Estimator
from retail_audit.controls.counterparty import accuracy, predict_actions, trade_against
from retail_audit.controls.signal_overlap import forecast_correlation, project
from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.errors import InputError, missing_extra
from retail_audit.core.estimate import Estimate
from retail_audit.panels.intraday.panel import labels
from retail_audit.runner.progress import Meter
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import CORRELATION, SHARE, without_interval
from retail_audit.signals.forecasters.gbdt import forecast_with_trees
from retail_audit.signals.forecasters.walk_forward import WalkForward

log = logging.getLogger(__name__)

_OVERLAP = ("correlation", "timing", "residual_timing", "share_kept", "ex_ante", "residual_ex_ante")
_PREDICTORS = ("usual_action", "repeat_last", "prices", "prices_and_actions")
_COUNTERPARTY = ("accuracy", "gain_over_repeat", "gain_over_usual", "earnings", "break_even_cost")
_NO_EARLIER_DATE = "needs an earlier {date} to train on"


@contextmanager
def _training(what: str, decisions: Decisions, visible: bool) -> Iterator[Callable[[], None]]:
    """Say what is being trained, and yield what to call after each block of dates."""
    log.info("Training %s.", what)
    blocks = sum(1 for _ in WalkForward().split(decisions.date_index))
    with Meter(0, blocks, visible and blocks > 0, "blocks of dates") as meter:
        yield lambda: meter.show(meter.done + 1)


def require_lightgbm() -> None:
    try:
        import lightgbm  # noqa: F401
    except (ImportError, OSError) as error:
        raise InputError(
            f"--full needs LightGBM, which did not load ({type(error).__name__}). Install it and an OpenMP "
            "runtime: libgomp on Linux, libomp on macOS."
        ) from error


def measure_overlap(
    evidence: Evidence, paths: PricePaths, estimator: Estimator, progress: bool = False
) -> dict[str, Estimates]:
    """A row for each signal, on the stock-days that it covers, and one for all that could be had at once."""
    decisions = evidence.decisions
    signals: dict[str, Floats | str] = {"reversal": -np.nan_to_num(paths.last_return)}
    signals |= _forecasts(evidence, paths, estimator, progress)
    rows = {}
    for name, signal in signals.items():
        if isinstance(signal, str):
            rows[name] = dict.fromkeys((*_OVERLAP, "forecast_correlation"), Estimate(reason=signal))
            continue
        covered = np.isfinite(signal.sum(axis=1))
        skill = forecast_correlation(decisions.take(covered), signal[covered])
        reason = "the signal never varies" if decisions.scored[covered].any() else "no valid decision has this signal"
        rows[name] = _overlap(decisions, [signal], estimator)
        rows[name]["forecast_correlation"] = estimator.estimate(skill, reason, CORRELATION)
    present = [signal for signal in signals.values() if not isinstance(signal, str)]
    alone = dict.fromkeys(_OVERLAP, Estimate(reason="needs a second signal"))
    return rows | {"all": _overlap(decisions, present, estimator) if len(present) > 1 else alone}


def _forecasts(evidence: Evidence, paths: PricePaths, estimator: Estimator, progress: bool) -> dict[str, Floats | str]:
    """Each learned forecast, or why there is none."""
    decisions, names, seed = evidence.decisions, ("gbdt", "gru"), estimator.settings.seed
    if evidence.run is None or evidence.episodes is None:
        return dict.fromkeys(names, "needs a generated run's minute prices")
    if not decisions.switching.any():
        return dict.fromkeys(names, estimator.why_no_timing(decisions))
    if len(decisions.date_starts) < 2:
        return dict.fromkeys(names, estimator.words.fill(_NO_EARLIER_DATE))
    with _training("the tree forecast", decisions, progress) as block_done:
        returns_bps = labels(evidence.run.sample, paths.horizon)[evidence.episodes] * BPS
        trees = forecast_with_trees(paths.features, returns_bps, decisions.date_index, seed, block_done)
    if find_spec("torch") is None:
        log.warning("%s", missing_extra("The neural forecast", "local"))  # It has a path, so no report shows it.
        return {"gbdt": trees, "gru": 'needs torch, from the "local" extra'}
    from retail_audit.signals.forecasters.gru import forecast_with_gru

    with _training("the neural forecast", decisions, progress) as block_done:
        neural = forecast_with_gru(paths.prices, paths.horizon, decisions.date_index, seed, block_done)
    return {"gbdt": trees, "gru": neural}


def _overlap(decisions: Decisions, signals: Sequence[Floats], estimator: Estimator) -> Estimates:
    covered = np.isfinite(np.sum(signals, axis=(0, 2)))
    decisions = decisions.take(covered)
    if not decisions.switching.any():
        return dict.fromkeys(_OVERLAP, Estimate(reason=estimator.why_no_timing(decisions)))
    projection = vars(project(decisions, [signal[covered] for signal in signals]))
    found = {name: estimator.estimate(projection[name], estimator.needs_two_dates) for name in _OVERLAP}
    found["correlation"] = one = estimator.estimate(projection["correlation"], estimator.needs_two_dates, CORRELATION)
    if len(signals) > 1:  # It is above zero even with no overlap at all.
        found["correlation"] = without_interval(one, "a fit is always above zero, so it is not tested")
    if not found["timing"].sign and not estimator.planned_dates:
        found["share_kept"] = Estimate(reason="the timing itself cannot be told from zero")
    return found


def measure_counterparty(
    decisions: Decisions, paths: PricePaths, estimator: Estimator, progress: bool = False
) -> dict[str, Estimates]:
    def absent(reason: str) -> dict[str, Estimates]:
        return {name: dict.fromkeys(_COUNTERPARTY, Estimate(reason=reason)) for name in _PREDICTORS}

    if not decisions.varies:
        return absent(estimator.why_no_timing(decisions))
    with _training("the predictors of the policy's next action", decisions, progress) as block_done:
        guesses = predict_actions(decisions, paths.features, paths.levels, estimator.settings.seed, block_done)
    tested = np.isfinite(guesses["prices"]).all(axis=1) & decisions.scored
    if not tested.any():
        return absent(estimator.words.fill(_NO_EARLIER_DATE))
    later = decisions.take(tested)
    hits = {name: accuracy(later, guess[tested]) for name, guess in guesses.items()}
    rows = {}
    for name in _PREDICTORS:
        guess = guesses[name][tested]
        earnings, break_even = (
            estimator.estimate(part, f"needs two {estimator.words.date}s after training")
            for part in trade_against(later, guess)
        )
        if np.ptp(guess[later.valid]) == 0:
            earnings = break_even = Estimate(reason="the guess never changes")
        elif earnings.estimate is not None and earnings.estimate <= 0:
            break_even = Estimate(reason="it earns nothing before costs")
        rows[name] = {
            "accuracy": estimator.estimate(hits[name], "", SHARE),
            "gain_over_repeat": estimator.estimate(hits[name] - hits["repeat_last"], "", CORRELATION),
            "gain_over_usual": estimator.estimate(hits[name] - hits["usual_action"], "", CORRELATION),
            "earnings": earnings,
            "break_even_cost": break_even,
        }
    return rows
