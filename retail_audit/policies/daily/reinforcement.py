"""Reinforcement learners from stable-baselines3. All but DQN have the settings of FINSABER's Table 8."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.fields import setting
from retail_audit.policies.daily.base import Stage, TrainedStrategy, WindowOrders
from retail_audit.signals.features import candle_features, standardised
from retail_audit.signals.indicators import macd, previous, rsi, sma, trailing

_ACTION_NOISE = 0.1
_LEAST_RATE = 1e-12
_FINHEAR_WINDOW = 5
_FINHEAR_DISCOUNT = 0.5


@dataclass(frozen=True)
class Learner(TrainedStrategy):
    """Trains on the history for `timesteps`, then acts on the window without learning or exploring."""

    learning_rate: float
    timesteps: int = setting(10_000, min=1)
    signed: bool = setting(False, help="Go short, if the run allows that.")
    window: int | None = setting(None, min=1, max=60, help="Read so many days' bars.", unset="today's indicators")
    discount: float = setting(0.99, max=1, help="What a reward is worth if it comes a day later.")

    extra, packages = "rl", ("gymnasium", "stable_baselines3")
    later_arguments = frozenset({"signed", "window", "discount"})
    options: ClassVar[Mapping[str, Any]]
    noisy: ClassVar[bool] = False
    four_actions: ClassVar[bool] = False

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        return {"signed": settings.shorts}

    def orders(self, stage: Stage) -> Floats:
        from retail_audit.policies.daily.gym_env import FourActionMarket, GymMarket, state_of
        from retail_audit.signals.forecasters.training import own_randomness

        scaled, past = self._inputs(stage)
        kind = FourActionMarket if self.four_actions else GymMarket
        market = kind(scaled[past], stage.bars.opens[past], stage.cost, stage.fractions, self.signed and stage.shorts)
        targets = [0.0]
        with own_randomness(stage.seed):
            agent = self._trained(market, stage, self.discount)
            for row in scaled[stage.first :]:
                action, _ = agent.predict(state_of(row, targets[-1]), deterministic=True)
                targets.append(market.target_of(action, targets[-1]))
        return np.array(targets[1:])

    def _inputs(self, stage: Stage) -> tuple[Floats, slice]:
        """Each bar's features, and the rows of the history that have them all."""
        if self.window is None:
            features = _features(stage.bars)
        else:
            features = np.hstack([trailing(column, self.window) for column in candle_features(stage.bars).T])
        past = slice(int(np.isnan(features).any(axis=1).argmin()), stage.first)
        return standardised(features, past), past

    def _trained(self, market: Any, stage: Stage, discount: float) -> Any:
        import stable_baselines3
        from stable_baselines3.common.noise import NormalActionNoise

        options = {**self.options, "gamma": discount, "learning_rate": self.learning_rate}
        if self.noisy:
            options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, _ACTION_NOISE))
        algorithm = getattr(stable_baselines3, type(self).__name__)
        agent = algorithm("MlpPolicy", market, seed=stage.seed, device="cpu", **options)
        agent.set_logger(stable_baselines3.common.logger.Logger(None, []))  # The usual one leaves a folder behind.
        return agent.learn(self.timesteps)


@dataclass(frozen=True)
class ForecastingLearner(Learner):
    """One of FinHEAR's baselines. With `forecast`, a second agent is trained, and is rewarded for being right."""

    forecast: bool = False

    later_arguments = Learner.later_arguments | {"forecast"}

    def decide(self, stage: Stage) -> WindowOrders:
        from retail_audit.policies.daily.gym_env import DirectionGame, state_of
        from retail_audit.signals.forecasters.training import own_randomness

        if not self.forecast:
            return super().decide(stage)
        scaled, past = self._inputs(stage)
        with own_randomness(stage.seed):
            game = DirectionGame(scaled[past], stage.bars.closes[past])
            agent = self._trained(game, stage, discount=0.0)  # A forecast changes nothing that follows it.
            said, _ = agent.predict(np.stack([state_of(row, 0.0) for row in scaled[stage.first :]]), deterministic=True)
        return WindowOrders(self.orders(stage), said == 1)


@dataclass(frozen=True)
class A2C(Learner):
    learning_rate: float = setting(1e-5, min=_LEAST_RATE, max=1)
    options: ClassVar[dict[str, Any]] = {"ent_coef": 0.1, "vf_coef": 0.5, "max_grad_norm": 0.5, "gae_lambda": 0.95}


@dataclass(frozen=True)
class PPO(ForecastingLearner):
    learning_rate: float = setting(2.5e-4, min=_LEAST_RATE, max=1)
    options: ClassVar[dict[str, Any]] = {"batch_size": 64, "ent_coef": 0.1, "clip_range": 0.2, "gae_lambda": 0.95}

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        """In a run with shorts it is FinHEAR's baseline, and otherwise FINSABER's."""
        if not settings.shorts:
            return {}
        return {"signed": True, "forecast": True, "window": _FINHEAR_WINDOW, "discount": _FINHEAR_DISCOUNT}


@dataclass(frozen=True)
class DQN(ForecastingLearner):
    """Chooses among long, short, hold and close."""

    learning_rate: float = setting(5e-4, min=_LEAST_RATE, max=1)
    signed: bool = True
    window: int | None = setting(_FINHEAR_WINDOW, min=1, max=60)
    discount: float = setting(_FINHEAR_DISCOUNT, max=1)
    forecast: bool = True

    options: ClassVar[dict[str, Any]] = {
        "batch_size": 128,
        "buffer_size": 100_000,
        "train_freq": 16,
        "target_update_interval": 500,
        "exploration_fraction": 0.5,
    }
    four_actions, first_format = True, 3
    later_arguments: ClassVar[frozenset[str]] = frozenset()

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        return {}


@dataclass(frozen=True)
class SAC(Learner):
    learning_rate: float = setting(2e-2, min=_LEAST_RATE, max=1)
    options: ClassVar[dict[str, Any]] = {"batch_size": 256, "learning_starts": 100, "ent_coef": 0.1, "tau": 0.005}
    noisy = True


@dataclass(frozen=True)
class TD3(Learner):
    learning_rate: float = setting(3e-2, min=_LEAST_RATE, max=1)
    options: ClassVar[dict[str, Any]] = {
        "tau": 0.005,
        "policy_delay": 2,
        "target_policy_noise": 0.5,
        "target_noise_clip": 0.5,
    }
    noisy = True


def _features(bars: DailyBars) -> Floats:
    """The inputs for each bar, as ratios, since a network cannot carry what it learnt to another price level."""
    closes, volumes = bars.closes, np.log1p(np.nan_to_num(bars.volumes))
    line, signal = macd(closes)
    levels = [previous(closes), bars.opens, bars.highs, bars.lows, sma(closes, 10), sma(closes, 30), line, signal]
    return np.column_stack([*(level / closes for level in levels), rsi(closes), volumes - sma(volumes, 30)])
