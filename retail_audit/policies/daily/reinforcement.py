"""Reinforcement learners from stable-baselines3, with the settings of FINSABER's Table 8."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.core.daily import DailyBars
from retail_audit.core.settings.fields import setting
from retail_audit.policies.daily.base import Stage, TrainedStrategy
from retail_audit.signals.indicators import macd, previous, rsi, sma

_WIDEST_FEATURE = 5.0  # In deviations.
_ACTION_NOISE = 0.1
_LEAST_RATE = 1e-12


@dataclass(frozen=True)
class Learner(TrainedStrategy):
    """Trains on the history for `timesteps`, then acts on the window without learning or exploring."""

    learning_rate: float
    timesteps: int = setting(10_000, min=1)

    extra, packages = "rl", ("gymnasium", "stable_baselines3")
    options: ClassVar[Mapping[str, Any]]
    noisy: ClassVar[bool] = False

    def orders(self, stage: Stage) -> Floats:
        from retail_audit.policies.daily.gym_env import GymMarket, state_of, target_of

        features = _features(stage.bars)
        ready = int(np.isnan(features).any(axis=1).argmin())
        past = slice(ready, stage.first)
        scaled = divide(features - features[past].mean(axis=0), features[past].std(axis=0), fill=0)
        scaled = scaled.clip(-_WIDEST_FEATURE, _WIDEST_FEATURE)
        targets = [0.0]
        with _own_randomness():
            agent = self._trained(GymMarket(scaled[past], stage.bars.opens[past], stage.cost, stage.fractions), stage)
            for row in scaled[stage.first :]:
                action, _ = agent.predict(state_of(row, targets[-1]), deterministic=True)
                targets.append(target_of(action, stage.fractions))
        return np.array(targets[1:])

    def _trained(self, market: Any, stage: Stage) -> Any:
        import stable_baselines3
        from stable_baselines3.common.noise import NormalActionNoise

        options = {**self.options, "gamma": 0.99, "learning_rate": self.learning_rate}
        if self.noisy:
            options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, _ACTION_NOISE))
        algorithm = getattr(stable_baselines3, type(self).__name__)
        agent = algorithm("MlpPolicy", market, seed=stage.seed, device="cpu", **options)
        agent.set_logger(stable_baselines3.common.logger.Logger(None, []))  # The usual one leaves a folder behind.
        return agent.learn(self.timesteps)


@dataclass(frozen=True)
class A2C(Learner):
    learning_rate: float = setting(1e-5, min=_LEAST_RATE, max=1)
    options: ClassVar[dict[str, Any]] = {"ent_coef": 0.1, "vf_coef": 0.5, "max_grad_norm": 0.5, "gae_lambda": 0.95}


@dataclass(frozen=True)
class PPO(Learner):
    learning_rate: float = setting(2.5e-4, min=_LEAST_RATE, max=1)
    options: ClassVar[dict[str, Any]] = {"batch_size": 64, "ent_coef": 0.1, "clip_range": 0.2, "gae_lambda": 0.95}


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


@contextmanager
def _own_randomness() -> Iterator[None]:
    """Restore the global generators, which the library seeds, and use one thread so that its sums repeat."""
    import torch

    states, threads = (random.getstate(), np.random.get_state()), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_num_threads(threads)
