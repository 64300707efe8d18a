"""What a user chooses when training the latent channel."""

from dataclasses import dataclass
from datetime import date

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import check_date, check_number, check_switches, check_whole

TOKENS = (0, 2, 8, 16)
WORDS = (92, 492)


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """How the price encoder is pretrained. The defaults are the paper's.

    Attributes:
        until: The last date to learn from. None takes every date.
        stocks: Learn from a seeded choice of this many stocks.
        epochs: Passes over the stock-days, each of which takes four windows from every one.
        batch_size: Windows in each update.
        seed: Fixes every random choice.
    """

    until: str | date | None = None
    stocks: int = 60
    epochs: int = 8
    batch_size: int = 512
    seed: int = 0

    def __post_init__(self) -> None:
        check_date(self, "until")
        for name, least in (("stocks", 1), ("epochs", 1), ("batch_size", 8), ("seed", 0)):
            check_whole(self, name, least)


@dataclass(frozen=True, kw_only=True)
class ChannelSettings:
    """How the adapter is trained through a frozen model.

    Attributes:
        until: The last date to learn from. None takes every date.
        tokens: The soft tokens in each prompt: 2, 8 or 16. With 0 the channel is disabled.
        words: The size of the word basis: 92 or 492.
        free_vectors: Let a token be any vector, and not only a mixture of words.
        train_encoder: Let the encoder learn too.
        horizon: Minutes between decisions.
        updates: Steps of the optimiser.
        batch_size: Decisions in each.
        learning_rate: Adam's, at its peak.
        seed: Fixes every random choice.
    """

    until: str | date | None = None
    tokens: int = 8
    words: int = 92
    free_vectors: bool = False
    train_encoder: bool = False
    horizon: int = 10
    updates: int = 400
    batch_size: int = 16
    learning_rate: float = 0.003
    seed: int = 0

    def __post_init__(self) -> None:
        check_date(self, "until")
        check_switches(self, "free_vectors", "train_encoder")
        check_number(self, "learning_rate", 1e-6, 1)
        for name, least in (
            ("tokens", 0),
            ("words", 1),
            ("horizon", 1),
            ("updates", 1),
            ("batch_size", 1),
            ("seed", 0),
        ):
            check_whole(self, name, least)
        for name, choices in (("tokens", TOKENS), ("words", WORDS)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)}. Choose from: {', '.join(map(str, choices))}.")
        if not self.tokens and (self.free_vectors or self.train_encoder):
            raise InputError("With --tokens 0 nothing is trained. Leave out --free-vectors and --train-encoder.")
