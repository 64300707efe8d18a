"""The commands that build an input for a policy: latent and knowledge."""

from pathlib import Path
from typing import Any

import click

import retail_audit as api
from retail_audit.cli import options
from retail_audit.cli.console import suggest_next
from retail_audit.cli.options import PATH
from retail_audit.core.settings.fields import from_flags

_out = click.option("--out", type=PATH, required=True, metavar="FILE.safetensors", help="The checkpoint to write.")
_device = click.option("--device", help="Where to train: cpu, cuda, cuda:1 or mps.  [default: a GPU if there is one]")


@click.group()
def latent() -> None:
    """Train a price encoder that gives a frozen model soft tokens to read."""


@latent.command()
@options.data
@_out
@options.settings(api.EncoderSettings)
@_device
@options.settings(api.BarSettings, "intraday")
def pretrain(data: str, out: Path, device: str | None, **flags: Any) -> None:
    """Pretrain the encoder on prices alone.

    Repeat the command to resume training that stopped.
    """
    settings, bars = from_flags(api.EncoderSettings, flags), from_flags(api.BarSettings, flags)
    api.pretrain_latent(data, out, settings=settings, bars=bars, device=device, progress=True)
    suggest_next("latent train --encoder {} ...", out)


@latent.command()
@options.data
@click.option("--encoder", type=PATH, required=True, help="The checkpoint that latent pretrain wrote.")
@click.option("--model", "name", required=True, help="The model that will read the tokens, as hf:NAME_OR_FOLDER.")
@_out
@options.settings(api.ChannelSettings)
@options.settings(api.ModelSettings, only=("price_list", "summary", "revision", "dtype"))
@_device
@options.settings(api.BarSettings, "intraday")
def train(data: str, encoder: Path, out: Path, device: str | None, **flags: Any) -> None:
    """Train the adapter between the encoder and a frozen model.

    Repeat the command to resume training that stopped.
    """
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
    suggest_next("generate --latent {} --reply action --after DATE ...", out)


@click.command()
@click.argument("folder", type=PATH)
@options.model(required=True)
@click.option("--out", type=PATH, required=True, metavar="FILE.json", help="The knowledge base to write.")
@click.option("--style", help="The investing style of every entry.  [default: the name of its file's subfolder]")
@options.settings(api.ModelSettings, "backtest", without=("input", "reply"))
@options.settings(api.BackendSettings, without=("embedding_price", "gateway"))
def knowledge(folder: Path, out: Path, style: str | None, **flags: Any) -> None:
    """Build FinHEAR's knowledge base from a folder of documents.

    FOLDER holds txt, Markdown, HTML and PDF files. Repeat the command to resume a build that stopped.
    """
    model, backend = from_flags(api.ModelSettings, flags), from_flags(api.BackendSettings, flags)
    api.build_knowledge(folder, out, model=model, style=style, backend=backend, progress=True)
    suggest_next("backtest --policy finhear --arg knowledge={} ...", out)
