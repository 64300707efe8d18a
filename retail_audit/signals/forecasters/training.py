"""The one training loop of the daily networks, and what it asks of each. It needs torch."""

import copy
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import RunStopped

DIRECTIONS, ACTIONS = 2, 4
_BATCH = 64
_HELD_OUT = 0.2
_PATIENCE = 6  # Epochs without a better loss on the days that are held out.


class Windows(NamedTuple):
    """A batch of windows, oldest day first.

    Attributes:
        prices: (windows, days, features).
        texts: (windows, days, documents, width). A day with fewer documents is filled up with zeros.
    """

    prices: Tensor
    texts: Tensor | None


class Network(nn.Module):
    """Reads windows, and gives the logits of the next close's direction and of the trading action."""

    def loss(self, windows: Windows, rose: Tensor, actions: Tensor) -> Tensor:
        """What training lowers. `rose` has a label for every day of each window, and `actions` one for its last."""
        return heads_loss(self(windows), rose, actions)


def heads_loss(logits: tuple[Tensor, Tensor], rose: Tensor, actions: Tensor) -> Tensor:
    return cross_entropy(logits[0], rose[:, -1]) + cross_entropy(logits[1], actions)


@dataclass(frozen=True, eq=False)
class Days:
    """What is known at each close: a row of `prices` features, and any documents' vectors."""

    prices: Floats
    texts: Array | None
    window: int

    def rows(self, last_days: Ints) -> Ints:
        return last_days[:, None] + np.arange(1 - self.window, 1)

    def ending_on(self, last_days: Ints) -> Windows:
        rows = self.rows(last_days)
        texts = None if self.texts is None else torch.from_numpy(self.texts[rows]).float()
        return Windows(torch.from_numpy(self.prices[rows]).float(), texts)


def fit(network: Network, days: Days, rose: Bools, actions: Ints, epochs: int, learning_rate: float) -> None:
    """Train on the days that have labels, and keep the weights that did best on the latest fifth of them."""
    labelled = np.arange(days.window, len(actions))
    training, held_out = np.split(labelled, [round(len(labelled) * (1 - _HELD_OUT))])

    def labels(last_days: Ints) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(rose[days.rows(last_days)]).long(), torch.from_numpy(actions[last_days]).long()

    optimiser = torch.optim.AdamW(network.parameters(), lr=learning_rate, fused=True)
    best, best_epoch, weights = math.inf, 0, None
    for epoch in range(epochs):
        network.train()
        shuffled = training[torch.randperm(len(training)).numpy()]
        for batch in np.array_split(shuffled, math.ceil(len(shuffled) / _BATCH)):
            optimiser.zero_grad()
            torch.autograd.backward(network.loss(days.ending_on(batch), *labels(batch)))
            optimiser.step()
        if (loss := float(heads_loss(_logits(network, days, held_out), *labels(held_out)))) < best:
            best, best_epoch, weights = loss, epoch, copy.deepcopy(network.state_dict())
        if epoch - best_epoch >= _PATIENCE:
            break
    if weights is None:
        raise RunStopped("The network's loss is not a number. Give it a lower learning_rate.")
    network.load_state_dict(weights)


def predict(network: Network, days: Days, last_days: Ints) -> tuple[Bools, Ints]:
    """Whether each next close is expected to be higher, and the likeliest action."""
    directions, actions = _logits(network, days, last_days)
    return directions.argmax(dim=1).numpy() == 1, actions.argmax(dim=1).numpy()


def _logits(network: Network, days: Days, last_days: Ints) -> tuple[Tensor, Tensor]:
    network.eval()
    with torch.no_grad():
        return network(days.ending_on(last_days))


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Seed torch, and use one thread so that its sums repeat. Every global generator is restored afterwards."""
    states, threads = (random.getstate(), np.random.get_state()), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_num_threads(threads)
