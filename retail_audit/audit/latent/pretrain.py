"""`latent pretrain`: the price encoder learns from prices alone, with no label and no language model."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retail_audit.audit.latent.dataset import provenance, some_paths, up_to
from retail_audit.core.errors import InputError, require_extra
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.latent import EncoderSettings
from retail_audit.panels.intraday.build import Data, build_panel
from retail_audit.panels.intraday.panel import Panel, minute_prices, take

if TYPE_CHECKING:
    from retail_audit.audit.latent.train_loop import Fitting

log = logging.getLogger(__name__)

_WINDOWS = 4  # From each stock-day in an epoch. At 120 minutes each, they about cover a day.
_RATE = 0.001
_SCALE_FROM = 2000
_FEWEST_DIRECTIONS = 4


def pretrain_latent(
    data: Data,
    out: FilePath,
    *,
    settings: EncoderSettings | None = None,
    bars: BarSettings | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Path:
    """Pretrain the price encoder with VICReg, and return its checkpoint's path. Repeat the call to resume.

    Args:
        data: As for `generate`.
        out: A new file, or one that holds this same training.
        settings: The dates, stocks and epochs.
        bars: How to read the bars.
        device: "cpu", "cuda", "cuda:1" or "mps". None takes a GPU if there is one.
        progress: Show the loss and the time left on standard error.

    Example:
        >>> encoder = pretrain_latent("bars.csv", "encoder.safetensors", settings=EncoderSettings(until="2023-12-31"))
    """
    settings, bars = given_record("settings", settings, EncoderSettings), given_record("bars", bars, BarSettings)
    require_extra("The latent channel", "local", "torch")
    from retail_audit.audit.latent.train_loop import claimed, fit, is_done
    from retail_audit.models.local.devices import choose_device

    path, place = user_path(out), choose_device(device)
    with claimed(path) as earlier:
        history = _some_stocks(up_to(build_panel(data, bars=bars), settings.until), settings)
        header = {"kind": "price encoder", "settings": asdict(settings), **provenance(history)}
        if not is_done(path, earlier, header):
            found = fit(_fitting(history, settings, header, place), path, earlier, progress).header["spread"]
            log.info("The embeddings spread over %.0f of 256 directions.", found["effective_rank"])
            if found["effective_rank"] < _FEWEST_DIRECTIONS:
                log.warning("They have collapsed. Check that the prices move, or give more stock-days.")
    return path


def _some_stocks(panel: Panel, settings: EncoderSettings) -> Panel:
    symbols = sorted(set(panel.symbols), key=lambda symbol: derive_seed(settings.seed, "stocks", symbol))
    chosen = set(symbols[: settings.stocks])
    if len(panel := take(panel, np.array([symbol in chosen for symbol in panel.symbols]))) < 2:
        raise InputError("There is only one stock-day to learn from. Give more data, or a later --until.")
    return panel


def _fitting(history: Panel, settings: EncoderSettings, header: dict[str, Any], device: Any) -> "Fitting":
    import torch

    from retail_audit.audit.latent.train_loop import Fitting
    from retail_audit.signals.latent_networks import WIDTH, PriceEncoder, expander, spread, vicreg_loss, view

    def seeded(*purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(settings.seed, *purpose))

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(settings.seed, "encoder"))
        encoder, head = PriceEncoder(), expander(WIDTH)
    both = torch.nn.ModuleDict({"encoder": encoder, "expander": head}).to(device)
    encoder.fit_scale(minute_prices(history, seeded("scale").permutation(len(history))[:_SCALE_FROM]))
    windows = _WINDOWS * len(history)
    batches = -(-windows // settings.batch_size)

    def loss(update: int, random: np.random.Generator) -> torch.Tensor:
        epoch, batch = divmod(update, batches)
        paths = some_paths(history, random, seeded("epoch", epoch).permutation(windows)[batch::batches] // _WINDOWS)
        return vicreg_loss(*(head(encoder([view(path, random) for path in paths])) for _ in range(2)))

    @torch.no_grad()
    def findings() -> dict[str, Any]:
        return {"spread": spread(encoder.eval()(some_paths(history, seeded("spread"))))}

    updates = settings.epochs * batches
    return Fitting(header=header, module=both, rates={both: _RATE}, updates=updates, loss=loss, findings=findings)
