"""What a user chooses when training the latent channel."""

from dataclasses import dataclass
from typing import Literal

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import Day, Settings, same_as, setting
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import LARGEST_BATCH


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(Settings):
    """How the price encoder is pretrained. The defaults are the paper's."""

    until: Day | None = setting(
        None,
        help="The last date to learn from, as 2024-03-01. Only later dates can be audited.",
        unset="the last in the data",
    )
    stocks: int = setting(60, min=1, help="Learn from a random choice of this many stocks.")
    epochs: int = setting(
        8, min=1, help="Passes over the stock-days. Each takes four windows of prices from every one."
    )
    batch_size: int = setting(512, min=8, limit=LARGEST_BATCH, help="Windows of prices in each update.")
    seed: int = setting(0, help="The seed for every random choice.")


@dataclass(frozen=True, kw_only=True)
class ChannelSettings(Settings):
    """How the adapter is trained through a frozen model."""

    until: Day | None = same_as(EncoderSettings, "until")
    tokens: Literal[0, 2, 8, 16] = setting(8, help="Soft tokens in each prompt: 2, 8 or 16. 0 turns the channel off.")
    words: Literal[92, 492] = setting(92, help="How many words a soft token is a mixture of: 92 or 492.")
    free_vectors: bool = setting(False, help="Let a soft token be any vector, and not only a mixture of words.")
    train_encoder: bool = setting(False, help="Train the encoder as well as the adapter.")
    horizon: int = same_as(RunSettings, "horizon")
    updates: int = setting(400, min=1, help="The number of optimiser steps.")
    batch_size: int = setting(16, min=1, limit=LARGEST_BATCH, help="Decisions in each update.")
    learning_rate: float = setting(0.003, min=1e-6, max=1, help="The peak learning rate of the Adam optimiser.")
    seed: int = same_as(EncoderSettings, "seed")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tokens and (self.free_vectors or self.train_encoder):
            raise InputError("With --tokens 0 nothing is trained. Leave out --free-vectors and --train-encoder.")
