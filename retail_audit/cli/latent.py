"""The `retail-audit latent` commands."""

import shlex
from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import data_options
from retail_audit.cli.console import note
from retail_audit.cli.flags import group
from retail_audit.cli.options import MODEL_FLAGS
from retail_audit.core.settings.fields import from_flags

_PATH = click.Path(path_type=Path)
_UNTIL = {"until": (str, "The last date to learn from, as 2024-03-01. Only later dates can be audited.")}
_SEED = {"seed": (int, "Fixes every random choice.")}
_out = click.option("--out", type=_PATH, required=True, metavar="FILE.safetensors", help="The checkpoint.")
_device = click.option("--device", help="cpu, cuda, cuda:1 or mps.  [default: a GPU if there is one]")


@click.group()
def latent() -> None:
    """Train a price encoder that speaks to a frozen model in soft tokens."""


@latent.command()
@data_options.data
@_out
@group(
    api.EncoderSettings,
    {
        **_UNTIL,
        "stocks": (int, "Learn from a seeded choice of this many stocks."),
        "epochs": (int, "Passes over the stock-days."),
        "batch-size": (int, "Windows of prices in each update."),
        **_SEED,
    },
)
@_device
@data_options.bars
def pretrain(data: str, out: Path, device: str | None, **flags: Any) -> None:
    """Pretrain the encoder on prices alone. Repeat the command to resume."""
    settings, bars = from_flags(api.EncoderSettings, flags), from_flags(api.BarSettings, flags)
    api.pretrain_latent(data, out, settings=settings, bars=bars, device=device, progress=True)
    note(f"Done. Next: retail-audit latent train --encoder {shlex.quote(str(out))} ...")


@latent.command()
@data_options.data
@click.option("--encoder", type=_PATH, required=True, help="What `latent pretrain` wrote.")
@click.option("--model", "name", required=True, help="The model to speak to, as hf:NAME_OR_FOLDER.")
@_out
@group(
    api.ChannelSettings,
    {
        **_UNTIL,
        "tokens": (int, "Soft tokens in each prompt: 2, 8 or 16. With 0 the channel is disabled."),
        "words": (int, "The size of the word basis: 92 or 492."),
        "free-vectors": (bool, "Let a token be any vector, and not only a mixture of words."),
        "train-encoder": (bool, "Let the encoder learn too."),
        "horizon": (int, "Minutes between decisions."),
        "updates": (int, "Steps of the optimiser."),
        "batch-size": (int, "Decisions in each update."),
        "learning-rate": (float, "Adam's, at its peak."),
        **_SEED,
    },
)
@group(api.ModelSettings, {flag: MODEL_FLAGS[flag] for flag in ("price-list", "summary", "revision", "dtype")})
@_device
@data_options.bars
def train(data: str, encoder: Path, out: Path, device: str | None, **flags: Any) -> None:
    """Train the adapter through a frozen model. Repeat the command to resume."""
    api.train_latent(
        data,
        out,
        encoder=encoder,
        model=from_flags(api.ModelSettings, flags),
        settings=from_flags(api.ChannelSettings, flags),
        bars=from_flags(api.BarSettings, flags),
        device=device,
        progress=True,
    )
    note(f"Done. Next: retail-audit generate --latent {shlex.quote(str(out))} --reply action --after DATE ...")
