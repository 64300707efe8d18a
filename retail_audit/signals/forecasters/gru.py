"""A GRU that reads a day minute by minute, and forecasts the next interval's return. It needs torch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from retail_audit.core.arrays import Array, Floats, Ints
from retail_audit.core.seeds import derive_seed
from retail_audit.signals.features import minute_features
from retail_audit.signals.forecasters.walk_forward import WalkForward

_HIDDEN = 32
_BATCH = 32
_EPOCHS = 10
_MOST_UPDATES = 100  # For each block. The network carries on from the block before.
_SCALE_FROM = 2000  # Stock-days that set the inputs' scale.
_CLIP = 5.0


def feature_scale(prices: Floats) -> Array:
    """The root mean square of each minute feature over some training days."""
    return np.sqrt(np.mean(minute_features(prices) ** 2, axis=(0, 1))).clip(1e-9)


def scaled_features(features: Array, scale: torch.Tensor) -> torch.Tensor:
    return (torch.from_numpy(features).to(scale.device) / scale).clamp(-_CLIP, _CLIP)


class _Forecaster(nn.Module):
    def __init__(self, prices: Floats, horizon: int) -> None:
        """Fix the scale of the inputs and of the target from `prices`, which are training days."""
        super().__init__()
        self.horizon = horizon
        self.input_scale = torch.from_numpy(feature_scale(prices))
        self.return_scale = max(float(self._returns(prices).std()), 1e-9)
        self.gru = nn.GRU(len(self.input_scale), _HIDDEN, batch_first=True)
        self.head = nn.Linear(_HIDDEN, 1)

    def forward(self, prices: Floats) -> torch.Tensor:
        inputs = scaled_features(minute_features(prices), self.input_scale)
        return self.head(self.gru(inputs)[0])[..., 0]

    def loss(self, prices: Floats) -> torch.Tensor:
        """The mean squared error over every minute that has a whole interval after it."""
        targets = torch.from_numpy(self._returns(prices) / self.return_scale).float().clamp(-_CLIP, _CLIP)
        return nn.functional.mse_loss(self(prices)[:, : -self.horizon], targets)

    def _returns(self, prices: Floats) -> Floats:
        return prices[:, self.horizon :] / prices[:, : -self.horizon] - 1


def forecast_with_gru(
    prices: Floats, horizon: int, date_index: Ints, seed: int, block_done: Callable[[], None] = lambda: None
) -> Floats:
    """The next return at every decision, learned from earlier dates. NaN on dates that only train."""
    decision_minutes = np.arange(horizon, prices.shape[1] - horizon + 1, horizon) - 1
    forecasts = np.full((len(prices), len(decision_minutes)), np.nan)
    random = np.random.default_rng(derive_seed(seed, "gru"))
    network = None
    for train, test in WalkForward().split(date_index, block_done):
        history = np.flatnonzero(train)
        if network is None:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(seed, "gru"))
                network = _Forecaster(prices[random.permutation(history)[:_SCALE_FROM]], horizon)
        optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3, weight_decay=0.05)
        for _ in range(min(_MOST_UPDATES, _EPOCHS * -(-len(history) // _BATCH))):
            optimiser.zero_grad()
            loss = network.loss(prices[random.choice(history, min(_BATCH, len(history)), replace=False)])
            torch.autograd.backward(loss)
            optimiser.step()
        with torch.no_grad():
            for rows in np.array_split(np.flatnonzero(test), 1 + test.sum() // 512):
                forecasts[rows] = network(prices[rows]).numpy()[:, decision_minutes] * network.return_scale
    return forecasts
