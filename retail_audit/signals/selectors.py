"""Ranks stocks for a window (FINSABER, appendix B.2). Each selector is given only the bars before that window."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from retail_audit.core.daily import DailyBars
from retail_audit.core.seeds import derive_seed

Pasts = Mapping[str, DailyBars]

_MOMENTUM_BARS, _SKIPPED_BARS = 100, 21
_VOLATILITY_BARS, _WEEK = 21, 5
_YEAR, _FINCON_BARS = 252, 504
_TOO_ALIKE = 0.7
BARS_NEEDED = {"random": 1, "momentum": _MOMENTUM_BARS + 1, "low-volatility": _VOLATILITY_BARS, "fincon": _YEAR + 1}


def is_eligible(selector: str, past: DailyBars) -> bool:
    """Whether a stock has enough bars, and they vary. A price that never moves is a stale quote."""
    needed = BARS_NEEDED[selector]
    return len(past) >= needed and (needed == 1 or bool(np.ptp(past.closes[-needed:]) > 0))


def select(selector: str, pasts: Pasts, top: int, seed: int, risk_free: float) -> list[str]:
    """The best of the eligible `pasts`, in order. Ties go by symbol."""
    if selector == "fincon":
        return _fincon(pasts, top, risk_free) if pasts else []
    if selector == "random":  # By a hash, so that one more candidate displaces at most one choice.
        scores = {symbol: float(derive_seed(seed, symbol)) for symbol in pasts}
    elif selector == "momentum":
        scores = {s: past.closes[-1 - _SKIPPED_BARS] / past.closes[-1 - _MOMENTUM_BARS] for s, past in pasts.items()}
    else:
        scores = {symbol: -_weekly_volatility(past) for symbol, past in pasts.items()}
    return _best(scores, top)


def _best(scores: Mapping[str, float], top: int) -> list[str]:
    return sorted(scores, key=lambda symbol: (-scores[symbol], symbol))[:top]


def _weekly_volatility(past: DailyBars) -> float:
    levels = np.log(past.closes[-_VOLATILITY_BARS:])
    return float((levels[_WEEK:] - levels[:-_WEEK]).std(ddof=1))


def _fincon(pasts: Pasts, top: int, risk_free: float) -> list[str]:
    """Choose by Sharpe ratio times (1 - mean correlation), or greedily for low correlation if those are too alike."""
    recent = {symbol: past[-_FINCON_BARS - 1 :] for symbol, past in pasts.items()}
    returns = pd.DataFrame({s: pd.Series(b.closes[1:] / b.closes[:-1] - 1, b.dates[1:]) for s, b in recent.items()})
    sharpes = (returns.mean() - risk_free / _YEAR) / returns.std()
    correlations = returns.corr().mask(np.eye(len(pasts), dtype=bool))
    chosen = _best((sharpes * (1 - correlations.mean().fillna(0))).to_dict(), top)
    if not correlations.loc[chosen, chosen].mean().mean() > _TOO_ALIKE:
        return chosen
    chosen = _best(sharpes.to_dict(), 1)
    while len(chosen) < min(top, len(pasts)):
        chosen += _best((-correlations.loc[chosen].drop(columns=chosen).mean().fillna(0)).to_dict(), 1)
    return chosen
