"""A finished checkpoint, and the audits that it may be used in."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import count
from retail_audit.models.registry import split_name
from retail_audit.panels.intraday.panel import Panel

log = logging.getLogger(__name__)

ENCODER, CHANNEL = "price encoder", "latent channel"
_WRITERS = {ENCODER: "latent pretrain", CHANNEL: "latent train"}


def finished_checkpoint(path: Path, kind: str) -> Checkpoint:
    checkpoint = Checkpoint.read(path)
    if checkpoint.header["kind"] != kind:
        raise InputError(f"{path} is a {checkpoint.header['kind']}, not a {kind}. Give the --out of {_WRITERS[kind]}.")
    if checkpoint.header["status"] != "complete":
        raise InputError(f"{path} is not fully trained. Repeat its {_WRITERS[kind]} command.")
    return checkpoint


def check_sample(channel: Checkpoint, sample: Panel, horizon: int) -> None:
    """Refuse dates that the channel could have learnt from, or that came before some that it did."""
    last, trained_at = channel.header["last_date"], channel.header["settings"]["horizon"]
    if early := int(np.sum(sample.dates <= np.datetime64(last))):
        fix = "Give later data" if early == len(sample) else f"Pass --after {last}"
        raise InputError(
            f"The latent channel was trained on dates up to {last}, and the sample has "
            f"{count(early, 'stock-day')} on or before that. {fix}, or pretrain and train with an earlier --until."
        )
    if horizon != trained_at:
        log.warning("The latent channel was trained for a horizon of %d minutes, not %d.", trained_at, horizon)


def at_trained_revision(channel: Checkpoint, model: ModelSettings) -> ModelSettings:
    """The hub model that the channel was trained through, even if its main branch has moved on."""
    base = channel.header["model"]
    is_same = split_name(base["name"])[1] == split_name(model.name)[1] and not base["revision"].startswith("sha256:")
    return replace(model, revision=base["revision"]) if is_same and model.revision is None else model


def check_base_model(channel: Checkpoint, pinned: ModelSettings) -> None:
    """Refuse other weights than the channel was trained through. A revision identifies them on any back end."""
    base = channel.header["model"]
    if pinned.revision != base["revision"]:
        fix = "Give that model" if base["revision"].startswith("sha256:") else "Give that model, with that --revision"
        raise InputError(
            f"The latent channel was trained through {base['name']} at {base['revision']}, and means nothing to "
            f"{pinned.name} at {pinned.revision}. {fix}, or train a channel for this one."
        )
