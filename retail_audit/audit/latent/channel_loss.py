"""What `latent train` minimises: how far the frozen model's answers are from the next returns' signs."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.audit.latent.dataset import some_paths
from retail_audit.audit.latent.train_loop import Fitting
from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.book import SHOWN_DECIMALS
from retail_audit.core.errors import InputError
from retail_audit.core.policy import Observation
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.latent import ChannelSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.hf.soft_tokens import FrozenModel
from retail_audit.models.local.devices import choose_device
from retail_audit.models.registry import located
from retail_audit.panels.intraday.panel import Panel, labels, minute_prices
from retail_audit.policies.intraday.latent import LatentChannel
from retail_audit.policies.intraday.llm import Trader
from retail_audit.renderers.intraday_prompt import Prompt

log = logging.getLogger(__name__)

_ENCODER_SHARE = 0.1  # Of the learning rate, since the encoder has already learnt.
_CLIP = 3.0


def channel_fitting(
    history: Panel, header: Mapping[str, Any], pretrained: Checkpoint, model: ModelSettings, device: str | None
) -> Fitting:
    """Set up a channel's training.

    The loss is the cross-entropy of the model's answer against the next return's sign, weighted by its size.
    At its minimum, long is the likelier answer just where the expected return is above average.
    """
    settings, place = ChannelSettings(**header["settings"]), choose_device(device)
    returns = _standardised(labels(history, settings.horizon))
    decisions = settings.updates * settings.batch_size
    log.info("Training meets %s decisions, %.0f%% of their number.", f"{decisions:,}", 100 * decisions / returns.size)
    log.info("Loading %s (%s).", model.name, model.dtype)
    frozen = FrozenModel.load(*located(model), place)
    channel = _new_channel(frozen.embed_words(header["words"]), settings, pretrained, history)
    trader = Trader(Prompt(model, RunSettings(horizon=settings.horizon), history.bar_minutes))
    steps, horizon = returns.shape[1], settings.horizon

    def loss(update: int, random: np.random.Generator) -> Tensor:
        rows, columns = _batch(update, returns.shape, settings)
        days = minute_prices(history, rows).round(SHOWN_DECIMALS)
        seen = [
            Observation(prices=day[: step * horizon].copy(), step=step, steps=steps, horizon=horizon)
            for day, step in zip(days, (columns + 1).tolist(), strict=True)
        ]
        log_odds = frozen.log_odds([next(trader.converse(obs)) for obs in seen], channel(seen))
        outcome = torch.tensor(returns[rows, columns], dtype=torch.float32, device=place)
        return nn.functional.binary_cross_entropy_with_logits(log_odds, (outcome > 0).float(), outcome.abs())

    rates: dict[nn.Module, float] = {channel.adapter: settings.learning_rate}
    if settings.train_encoder:
        rates[channel.encoder] = _ENCODER_SHARE * settings.learning_rate
    return Fitting(header=header, module=channel, rates=rates, updates=settings.updates, loss=loss)


def _standardised(returns: Floats) -> Floats:
    """Returns clipped, centred and scaled to mean size 1, so always long gains nothing, and a guess scores log 2."""
    returns = returns.clip(-_CLIP * returns.std(), _CLIP * returns.std())
    returns -= returns.mean()
    if not returns.any():
        raise InputError("The returns never vary, so there is nothing to learn. Give other data.")
    return returns / np.abs(returns).mean()


def _new_channel(basis: Tensor, settings: ChannelSettings, pretrained: Checkpoint, history: Panel) -> LatentChannel:
    seed = derive_seed(settings.seed, "adapter")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        channel = LatentChannel(basis, settings).to(basis.device)
    channel.encoder.load_state_dict({name: torch.tensor(array) for name, array in pretrained.under("encoder.").items()})
    with torch.no_grad():
        channel.adapter.fit_scale(channel.encoder.eval()(some_paths(history, np.random.default_rng(seed))))
    channel.encoder.train(settings.train_encoder).requires_grad_(settings.train_encoder)
    return channel


def _batch(update: int, shape: tuple[int, ...], settings: ChannelSettings) -> tuple[Ints, Ints]:
    """The stock-days and steps of one update.

    Each row of the batch walks through one stock-day after another, so that the model's cache of its prompt is
    reused. The rows are at different times of day.
    """
    days, steps = shape
    lanes = np.arange(settings.batch_size)
    turns, columns = np.divmod(update + lanes * steps // len(lanes), steps)
    rounds, places = np.divmod(turns * len(lanes) + lanes, days)
    orders = {
        number: np.random.default_rng(derive_seed(settings.seed, "days", number)).permutation(days)
        for number in set(rounds.tolist())
    }
    return np.array([orders[number][place] for number, place in zip(rounds, places, strict=True)]), columns
