"""VICReg (Bardes, Ponce and LeCun, 2022): two views of a path embed alike, and embeddings spread out."""

import numpy as np
import torch
from torch import Tensor, nn

from retail_audit.core.arrays import Floats

_INVARIANCE, _VARIANCE, _COVARIANCE = 25.0, 25.0, 1.0
_NOISE = 0.25  # Of the path's own typical one-minute move.
_STRETCH = 0.1


def expander(width: int) -> nn.Module:
    """The loss is taken after this network, which is not kept. Without it, a short training narrows the encoder."""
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
