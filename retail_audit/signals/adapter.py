"""The latent channel's adapter: from a price embedding, through a short code, to soft tokens. It needs torch."""

import torch
from torch import Tensor, nn

from retail_audit.signals.latent_networks import WIDTH

RANK = 64


class Adapter(nn.Module):
    """Each token is a mixture of the `basis` words' embeddings or, if `free`, any vector of about their size."""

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
