"""A trained latent channel: from observations to the soft tokens that a model is shown. It needs torch."""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from retail_audit.core.arrays import Array
from retail_audit.core.policy import Observation
from retail_audit.core.settings.latent import ChannelSettings
from retail_audit.signals.latent_networks import Adapter, PriceEncoder

_CODE_DECIMALS = 3


class LatentChannel(nn.Module):
    def __init__(self, basis: Tensor, settings: ChannelSettings) -> None:
        super().__init__()
        self.encoder = PriceEncoder()
        self.adapter = Adapter(basis, settings.tokens, settings.free_vectors)

    @classmethod
    def restored(cls, weights: Mapping[str, Array], settings: ChannelSettings) -> Self:
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        with torch.random.fork_rng(devices=[]):
            channel = cls(tensors["adapter.basis"], settings)
        channel.load_state_dict(tensors)
        return channel.eval()

    def forward(self, observations: Sequence[Observation]) -> Tensor:
        return self.adapter(self._codes(observations))

    @torch.inference_mode()
    def speak(self, observations: Sequence[Observation]) -> list[tuple[list[float], Array]]:
        """Each decision's code and soft tokens. The code is rounded first, so the archive holds all that made them."""
        codes = self._codes(observations).double().round(decimals=_CODE_DECIMALS)
        return [(code.tolist(), self.adapter(code[None].float())[0].numpy()) for code in codes]

    def _codes(self, observations: Sequence[Observation]) -> Tensor:
        return self.adapter.code(self.encoder([obs.prices for obs in observations]))
