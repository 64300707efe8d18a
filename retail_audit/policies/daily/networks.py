"""FinHEAR's supervised baselines: small networks with one head for the direction, and one for four trading actions."""

from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from retail_audit.core.arrays import Array, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import setting
from retail_audit.models.embeddings import DEFAULT_EMBEDDER, Embedder, load_encoder, split_embedder
from retail_audit.policies.daily.base import CLOSE, HOLD, LONG, SHORT, Stage, TrainedStrategy, WindowOrders, targets_of
from retail_audit.signals.features import candle_features, standardised

if TYPE_CHECKING:
    from retail_audit.signals.forecasters.training import Days, Network


@dataclass(frozen=True)
class NetworkStrategy(TrainedStrategy):
    """Trains on the history, and then reads the last `window` days at each close."""

    window: int = setting(5, min=2, max=60)
    hidden: int = setting(16, min=2, max=1024)
    epochs: int = setting(40, min=1, help="The most passes. It stops once the history's last fifth gains no more.")
    learning_rate: float = setting(5e-3, min=1e-12, max=1)

    extra = "agents"
    packages: ClassVar[tuple[str, ...]] = ("torch",)
    first_format = 3

    def orders(self, stage: Stage) -> Floats:
        return self.decide(stage).orders

    def decide(self, stage: Stage) -> WindowOrders:
        from retail_audit.signals.forecasters.training import Days, fit, own_randomness, predict

        prices = standardised(candle_features(stage.bars), slice(1, stage.first))
        days, history = Days(prices, self._texts(stage), self.window), stage.bars.closes[: stage.first]
        with own_randomness(stage.seed):
            network = self._network(days)
            fit(network, days, np.diff(history) > 0, action_labels(history), self.epochs, self.learning_rate)
            up, actions = predict(network, days, np.arange(stage.first, len(stage.bars)))
        return WindowOrders(targets_of(stage.shorts)[actions], up)

    def _texts(self, stage: Stage) -> Array | None:
        return None

    @abstractmethod
    def _network(self, days: "Days") -> "Network": ...


def action_labels(closes: Floats) -> Ints:
    """The action that each close but the last is labelled with, by the move to the next.

    The larger half of the moves are long or short. A smaller one is a hold if it goes the way of the move before it,
    and otherwise a close.
    """
    moves = np.diff(np.log(closes))
    large, goes_on = np.abs(moves) > np.median(np.abs(moves)), moves * np.concatenate([[0], moves[:-1]]) > 0
    return np.select([large & (moves > 0), large, goes_on], [LONG, SHORT, HOLD], CLOSE)


@dataclass(frozen=True)
class Alstm(NetworkStrategy):
    def _network(self, days: "Days") -> "Network":
        from retail_audit.signals.forecasters.attention import AttentiveLstm

        return AttentiveLstm(days.prices.shape[1], self.hidden)


@dataclass(frozen=True)
class Informer(NetworkStrategy):
    packages = ("torch", "transformers")

    def _network(self, days: "Days") -> "Network":
        from retail_audit.signals.forecasters.attention import InformerClassifier

        return InformerClassifier(days.prices.shape[1], self.hidden, self.window)


@dataclass(frozen=True)
class StockNet(NetworkStrategy):
    """Also reads each day's latest `documents`, if its history has any to learn from."""

    documents: int = setting(10, max=100)
    embedder: str = DEFAULT_EMBEDDER

    packages = ("torch", "transformers")

    def __post_init__(self) -> None:
        if split_embedder(self.embedder)[0] != "hf":
            raise InputError(f"embedder is {self.embedder}, and stocknet needs a local one. Give hf:NAME_OR_FOLDER.")
        super().__post_init__()

    @property
    def embeds(self) -> bool:
        return self.documents > 0

    def _texts(self, stage: Stage) -> Array | None:
        """Each day's documents as vectors, less the history's mean one. They are (days, documents, width)."""
        by_day = defaultdict(list)
        for document in stage.documents if self.documents else ():
            by_day[stage.first + document.step - 1].append(document.text)
        latest = {day: texts[-self.documents :] for day, texts in by_day.items()}
        if not (past := [text for day, texts in latest.items() if day < stage.first for text in texts]):
            return None
        embed = Embedder(load_encoder(self.embedder))
        usual = embed(past).mean(axis=0)  # These come first, since a vector's last digits depend on its batch.
        vectors = np.zeros((len(stage.bars), self.documents, len(usual)), np.float32)
        for day, texts in latest.items():
            vectors[day, : len(texts)] = embed(texts) - usual
        return vectors

    def _network(self, days: "Days") -> "Network":
        from retail_audit.signals.forecasters.stocknet import StockNetwork

        return StockNetwork(days.prices.shape[1], self.hidden, 0 if days.texts is None else days.texts.shape[-1])
