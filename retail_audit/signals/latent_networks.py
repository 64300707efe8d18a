"""The latent channel's price encoder: a GRU over the minutes before a decision. It needs torch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from retail_audit.core.arrays import Array, Floats
from retail_audit.signals.features import minute_features
from retail_audit.signals.forecasters.gru import feature_scale, scaled_features

WINDOW_MINUTES = 120
WIDTH = 256
_FEATURES = 7


class PriceEncoder(nn.Module):
    """Each of its `paths` is one stock-day's prices up to a decision, and never more."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(_FEATURES))
        self.gru = nn.GRU(_FEATURES, WIDTH, num_layers=2, dropout=0.1, batch_first=True)
        self.out = nn.Linear(WIDTH, WIDTH)

    def fit_scale(self, days: Floats) -> None:
        self.scale.copy_(torch.from_numpy(feature_scale(days)))

    def forward(self, paths: Sequence[Floats]) -> Tensor:
        """Early in the day a window is shorter. It is read to its own end, so what pads it has no effect."""
        windows = [_window(path) for path in paths]
        padded = np.zeros((len(windows), max(map(len, windows)), _FEATURES), dtype=np.float32)
        for row, window in zip(padded, windows, strict=True):
            row[: len(window)] = window
        states = self.gru(scaled_features(padded, self.scale))[0]
        return self.out(states[range(len(windows)), [len(window) - 1 for window in windows]])


def _window(path: Floats) -> Array:
    return minute_features(path[None])[0, -WINDOW_MINUTES:]
