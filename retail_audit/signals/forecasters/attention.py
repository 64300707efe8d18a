"""Two networks that attend over a window's days: ALSTM and Informer. They need torch."""

import torch
from torch import Tensor, nn

from retail_audit.signals.forecasters.training import ACTIONS, DIRECTIONS, Network, Windows

_HEADS = 2
_INFORMER_OWN_FEATURES = 3  # Its configuration counts a value, a mean and a scale before any other input.


class AttentiveLstm(Network):
    """An LSTM whose heads read its last state beside an attention-weighted mean of all its states."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, hidden), nn.Tanh())
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.attend = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))
        self.direction, self.action = nn.Linear(2 * hidden, DIRECTIONS), nn.Linear(2 * hidden, ACTIONS)

    def forward(self, windows: Windows) -> tuple[Tensor, Tensor]:
        states = self.lstm(self.embed(windows.prices))[0]
        attended = (self.attend(states).softmax(dim=1) * states).sum(dim=1)
        summary = torch.cat([attended, states[:, -1]], dim=1)
        return self.direction(summary), self.action(summary)


class InformerClassifier(Network):
    """Informer's encoder, from transformers: two layers of sparse attention, with distilling between them."""

    def __init__(self, features: int, hidden: int, window: int) -> None:
        from transformers.models.informer.modeling_informer import InformerConfig, InformerEncoder

        super().__init__()
        width = _HEADS * -(-hidden // _HEADS)
        self.encoder = InformerEncoder(
            InformerConfig(
                context_length=window,
                prediction_length=1,
                lags_sequence=[1],
                num_time_features=features - _INFORMER_OWN_FEATURES,
                d_model=width,
                encoder_ffn_dim=2 * width,
                encoder_attention_heads=_HEADS,
                encoder_layerdrop=0.0,  # Dropping a layer would skip its distilling too, and change the length.
                init_std=width**-0.5,  # At the usual 0.02, the positions drown out so few features.
            )
        )
        distilled = width * -(-window // 2)
        self.direction, self.action = nn.Linear(distilled, DIRECTIONS), nn.Linear(distilled, ACTIONS)

    def forward(self, windows: Windows) -> tuple[Tensor, Tensor]:
        summary = self.encoder(inputs_embeds=windows.prices).last_hidden_state.flatten(1)
        return self.direction(summary), self.action(summary)
