"""The latent channel's networks: the price encoder, its VICReg loss, and the adapter. They need torch."""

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
RANK = 64
_INVARIANCE, _VARIANCE, _COVARIANCE = 25.0, 25.0, 1.0
_NOISE = 0.25  # Of the path's own typical one-minute move.
_STRETCH = 0.1


class PriceEncoder(nn.Module):
    """A GRU over the minutes before a decision. Each path is one stock-day's prices up to it, and never more."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(_FEATURES))
        self.gru = nn.GRU(_FEATURES, WIDTH, num_layers=2, dropout=0.1, batch_first=True)
        self.out = nn.Linear(WIDTH, WIDTH)

    def fit_scale(self, days: Floats) -> None:
        self.scale.copy_(torch.from_numpy(feature_scale(days)))

    def forward(self, paths: Sequence[Floats]) -> Tensor:
        """Embed each path. A short one is read to its own end, so what pads it has no effect."""
        windows = [_window(path) for path in paths]
        padded = np.zeros((len(windows), max(map(len, windows)), _FEATURES), dtype=np.float32)
        for row, window in zip(padded, windows, strict=True):
            row[: len(window)] = window
        states = self.gru(scaled_features(padded, self.scale))[0]
        return self.out(states[range(len(windows)), [len(window) - 1 for window in windows]])


def _window(path: Floats) -> Array:
    return minute_features(path[None])[0, -WINDOW_MINUTES:]


class Adapter(nn.Module):
    """Turns an embedding into soft tokens.

    Each is a mixture of the `basis` words' embeddings or, if `free`, any vector of about their size.
    """

    basis: Tensor
    centre: Tensor
    deviation: Tensor

    def __init__(self, basis: Tensor, tokens: int, free: bool) -> None:
        super().__init__()
        self._tokens, self._free = tokens, free
        self.register_buffer("basis", basis)
        self.register_buffer("centre", torch.zeros(WIDTH))
        self.register_buffer("deviation", torch.ones(WIDTH))
        self.down = nn.Linear(WIDTH, RANK, bias=False)
        self.up = nn.Linear(RANK, tokens * basis.shape[1 if free else 0])
        nn.init.normal_(self.up.bias)  # So that the tokens start out unlike each other.

    def fit_scale(self, embeddings: Tensor) -> None:
        self.centre.copy_(embeddings.mean(0))
        self.deviation.copy_(embeddings.std(0).clamp(min=1e-4))

    def code(self, embeddings: Tensor) -> Tensor:
        return self.down((embeddings - self.centre) / self.deviation)

    def forward(self, codes: Tensor) -> Tensor:
        """The soft tokens, as (decisions, tokens, the model's width)."""
        outputs = self.up(codes).unflatten(1, (self._tokens, -1))
        return outputs * self.basis.square().mean().sqrt() if self._free else outputs.softmax(-1) @ self.basis


def expander(width: int) -> nn.Module:
    """The network that feeds the loss, and is not kept. Without it, a short training narrows the encoder."""
    wide = 2 * width
    hidden = [
        (nn.Linear(size, wide), nn.BatchNorm1d(wide, track_running_stats=False), nn.ReLU()) for size in (width, wide)
    ]
    return nn.Sequential(*hidden[0], *hidden[1], nn.Linear(wide, wide, bias=False))


def view(path: Floats, random: np.random.Generator) -> Floats:
    """The path with its moves stretched a little, and noise added to each."""
    moves = np.diff(np.log(path), prepend=np.log(path[0]))
    noise = _NOISE * np.sqrt(np.mean(moves**2)) * random.standard_normal(len(moves))
    return np.exp(np.cumsum((moves + noise) * np.exp(_STRETCH * random.standard_normal())))


def vicreg_loss(first: Tensor, second: Tensor) -> Tensor:
    loss = _INVARIANCE * nn.functional.mse_loss(first, second)
    for embeddings in (first, second):
        covariance = torch.cov(embeddings.T)
        variance = covariance.diagonal()
        loss = loss + _VARIANCE / 2 * torch.relu(1 - (variance + 1e-4).sqrt()).mean()
        loss = loss + _COVARIANCE * (covariance.square().sum() - variance.square().sum()) / len(variance)
    return loss


def spread(embeddings: Tensor) -> dict[str, float]:
    """Signs of a collapse: the mean deviation of a coordinate, and the number of directions in effective use.

    The second is the exponential of the entropy of the singular values' shares (Roy and Vetterli, 2007).
    """
    centred = (embeddings - embeddings.mean(0)).cpu().double()
    sizes = torch.linalg.svdvals(centred)
    entropy = torch.special.entr(sizes / sizes.sum().clamp(min=1e-30)).sum()
    return {"deviation": float(centred.std(0).mean()), "effective_rank": float(entropy.exp())}
