"""StockNet (Xu and Cohen, 2018): a recurrent variational model of prices and text. It needs torch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy, one_hot

from retail_audit.signals.forecasters.training import ACTIONS, DIRECTIONS, Network, Windows

_LATENT = 8
_AUXILIARY = 0.5  # The weight of all the earlier days' losses together, against 1 for the last day's.
_MASKED = -1e9


class _Decoded(NamedTuple):
    """Each day's logits of direction and KL divergence, the attention on the earlier days, and the action's logits."""

    directions: Tensor
    divergences: Tensor
    attention: Tensor
    action: Tensor


class StockNetwork(Network):
    """A latent driver of each day's move is inferred from the outcome in training, and from its prior otherwise.

    `text_width` is that of a document's vector, or 0 to run on prices alone.
    """

    def __init__(self, features: int, hidden: int, text_width: int) -> None:
        super().__init__()
        if text_width:
            self.message = nn.Sequential(nn.Linear(text_width, hidden), nn.Tanh())
            self.salience = nn.Linear(hidden, 1, bias=False)
            features += hidden
        self.gru = nn.GRU(features, hidden, batch_first=True)
        known = _LATENT + features + hidden
        self.prior, self.posterior = _gaussian(known, hidden), _gaussian(known + DIRECTIONS, hidden)
        self.generate = nn.Sequential(nn.Linear(known, hidden), nn.Tanh())
        self.earlier = nn.Linear(hidden, DIRECTIONS)
        self.information = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))
        self.dependency = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh())
        self.direction, self.action = nn.Linear(DIRECTIONS + hidden, DIRECTIONS), nn.Linear(hidden, ACTIONS)

    def forward(self, windows: Windows) -> tuple[Tensor, Tensor]:
        decoded = self._decode(windows, None)
        return decoded.directions[:, -1], decoded.action

    def loss(self, windows: Windows, rose: Tensor, actions: Tensor) -> Tensor:
        """Each day's variational bound, with the earlier days' weighted by the attention on them."""
        decoded = self._decode(windows, rose)
        bounds = cross_entropy(decoded.directions.transpose(1, 2), rose, reduction="none") + decoded.divergences
        auxiliary = (decoded.attention * bounds[:, :-1]).sum(dim=1)
        return (bounds[:, -1] + _AUXILIARY * auxiliary).mean() + cross_entropy(decoded.action, actions)

    def _market(self, windows: Windows) -> Tensor:
        """Each day's prices, beside its documents pooled by attention. A day without any has zeros."""
        if windows.texts is None:
            return windows.prices
        present, messages = windows.texts.any(dim=-1, keepdim=True), self.message(windows.texts)
        weights = self.salience(messages).masked_fill(~present, _MASKED).softmax(dim=2) * present
        return torch.cat([windows.prices, (weights * messages).sum(dim=2)], dim=-1)

    def _decode(self, windows: Windows, rose: Tensor | None) -> _Decoded:
        market = self._market(windows)
        states = self.gru(market)[0]
        seen = torch.cat([market, states], dim=-1)
        driver, drivers, divergences = torch.zeros(len(seen), _LATENT), [], torch.zeros(seen.shape[:2])
        for day in range(seen.shape[1]):
            known = torch.cat([driver, seen[:, day]], dim=1)
            prior = _normal(self.prior(known))
            if rose is None:
                driver = prior.mean
            else:
                posterior = _normal(self.posterior(torch.cat([known, one_hot(rose[:, day], DIRECTIONS)], dim=1)))
                driver, divergences[:, day] = posterior.rsample(), kl_divergence(posterior, prior).sum(dim=1)
            drivers.append(driver)
        signals = self.generate(torch.cat([torch.stack(drivers, dim=1), seen], dim=-1))
        before, last = signals[:, :-1], signals[:, -1]
        relevance = self.information(before)[..., 0] * (self.dependency(before) * last[:, None]).sum(dim=-1)
        attention, earlier = relevance.softmax(dim=1), self.earlier(before)
        hypotheses = (attention[..., None] * earlier.softmax(dim=-1)).sum(dim=1)
        directions = torch.cat([earlier, self.direction(torch.cat([hypotheses, last], dim=1))[:, None]], dim=1)
        # The action reads no driver, which in training has seen the outcome.
        return _Decoded(directions, divergences, attention, self.action(states[:, -1]))


def _gaussian(inputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, 2 * _LATENT))


def _normal(parameters: Tensor) -> Normal:
    mean, log_variance = parameters.chunk(2, dim=1)
    return Normal(mean, (log_variance / 2).exp(), validate_args=False)
