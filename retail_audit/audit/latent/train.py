"""`latent train`: the adapter learns to turn the encoder's embedding into soft tokens for one frozen model."""

from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.audit.latent.checkpoint import CHANNEL, ENCODER, finished_checkpoint
from retail_audit.audit.latent.dataset import provenance, up_to
from retail_audit.core.errors import InputError, require_extra
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import changed_fields, given_record
from retail_audit.core.settings.latent import ChannelSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.registry import pin_model, require_packages, split_name, with_defaults
from retail_audit.panels.intraday.build import Data, build_panel
from retail_audit.panels.intraday.panel import Panel, steps_in

# What of a model's settings training takes.
MODEL_SETTINGS = ("name", "price_list", "summary", "revision", "dtype")


def train_latent(
    data: Data,
    out: FilePath,
    *,
    encoder: FilePath,
    model: str | ModelSettings,
    settings: ChannelSettings | None = None,
    bars: BarSettings | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Path:
    """Train a latent channel through a frozen model, and return its checkpoint's path. Repeat the call to resume.

    Args:
        encoder: What `pretrain_latent` wrote.
        model: An `hf:` model. Of its settings, `price_list`, `summary`, `revision` and `dtype` apply.
        settings: The variant, the dates and the length of training.
        data, out, bars, device, progress: As for `pretrain_latent`.

    Example:
        >>> channel = train_latent("bars.csv", "channel.safetensors", encoder="encoder.safetensors", model="hf:NAME")
    """
    settings, bars = given_record("settings", settings, ChannelSettings), given_record("bars", bars, BarSettings)
    model = ModelSettings(name=model) if isinstance(model, str) else model
    if not isinstance(model, ModelSettings):
        raise InputError(f"model is a {type(model).__name__}. Give its name, or a retail_audit.ModelSettings.")
    require_extra("The latent channel", "local", "torch")
    from retail_audit.audit.latent.channel_loss import channel_fitting
    from retail_audit.audit.latent.train_loop import claimed, fit, is_done

    path = user_path(out)
    pretrained = finished_checkpoint(user_path(encoder), ENCODER)
    if settings.until and (seen := pretrained.header["last_date"]) > settings.until:
        raise InputError(
            f"The encoder learnt from dates up to {seen}, which is past --until. "
            f"Pretrain another with --until {settings.until}."
        )
    with claimed(path) as earlier:
        model = _pinned(model, device, earlier)
        if user_path(split_name(model.name)[1]).resolve() == path.parent.resolve():
            raise InputError(
                f"{path} would alter the model's folder, which is known by its digest. Choose another --out."
            )
        history = up_to(build_panel(data, bars=bars), settings.until)
        steps_in(history, settings.horizon)
        header = _header(history, settings, model, pretrained)
        if is_done(path, earlier, header):
            return path
        if settings.tokens:
            fit(channel_fitting(history, header, pretrained, model, device), path, earlier, progress)
        else:
            Checkpoint.of({**header, "status": "complete", "losses": []}, {}).write(path)
    return path


def _header(history: Panel, settings: ChannelSettings, model: ModelSettings, pretrained: Checkpoint) -> dict[str, Any]:
    header = {
        "kind": CHANNEL,
        "settings": asdict(settings),
        "model": {name: getattr(model, name) for name in MODEL_SETTINGS},
        "encoder": pretrained.digest,
        "words": files(__package__).joinpath("words.txt").read_text(encoding="utf-8").split()[: settings.words],
        **provenance(history),
    }
    for name, widest in (("first_date", min), ("last_date", max)):  # The encoder has seen its own dates.
        header[name] = widest(header[name], pretrained.header[name])
    return header


def _pinned(model: ModelSettings, device: str | None, earlier: Checkpoint | None) -> ModelSettings:
    if split_name(model.name)[0] != "hf":
        raise InputError("Training needs a model's gradients, so give it as hf:NAME. The result runs on vllm: too.")
    for name in changed_fields(model):
        if name not in MODEL_SETTINGS and (name != "reply" or model.reply != "action"):
            raise InputError(f"Training asks for the action alone, so it has no use for {name}. Leave it out.")
    require_packages(model.name)
    backend = BackendSettings(device=device)
    before = ModelSettings(**earlier.header["model"]) if earlier and earlier.header["kind"] == CHANNEL else None
    pinned = pin_model(with_defaults(replace(model, reply="action"), backend), backend, before)
    # Small gradients vanish in float16, so it is used only if asked for.
    return replace(pinned, dtype="float32") if pinned.dtype == "float16" and not model.dtype else pinned
