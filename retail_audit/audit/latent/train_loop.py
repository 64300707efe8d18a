"""A training loop that saves as it goes, and resumes to the weights that it would have reached unbroken."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.artifacts.folder import sole_writer
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.seeds import derive_seed
from retail_audit.core.text import count
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.progress import Meter

log = logging.getLogger(__name__)

_SAVE_SECONDS = 30.0
_WARM_UP = 0.05
_OPTIMISER = "optimiser."
_ONLY_FOR_TRAINING = (_OPTIMISER, "expander.")
_SHOWN_LOSSES = 25


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitting:
    """What to train, and for how long.

    Attributes:
        header: What the checkpoint says of its origin.
        module: All that is saved.
        rates: The peak learning rate of each part that learns.
        loss: Takes an update's number and its own random generator, and may depend on nothing else that changes.
        findings: Measures the trained module, for the header.
    """

    header: Mapping[str, Any]
    module: nn.Module
    rates: Mapping[nn.Module, float]
    updates: int
    loss: Callable[[int, np.random.Generator], Tensor]
    findings: Callable[[], Mapping[str, Any]] = dict


@contextmanager
def claimed(out: Path) -> Iterator[Checkpoint | None]:
    """Hold `out` against other trainings, and yield what it holds. One that never made an update is nothing."""
    with sole_writer(out, out.parent / f".{out.name}.lock"):
        try:
            earlier = Checkpoint.read(out) if out.exists() else None
        except InputError as error:
            raise InputError(f"{error} To train, choose another --out.") from error
        yield earlier if earlier and (earlier.header["losses"] or earlier.header["status"] == "complete") else None


def is_done(out: Path, earlier: Checkpoint | None, header: Mapping[str, Any]) -> bool:
    """Whether `out` already holds this training, complete. Any other checkpoint there is refused."""
    if earlier is None:
        return False
    if changes := _changes(earlier.header, header):
        raise InputError(
            f"{out} holds a different checkpoint: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )
    if done := earlier.header["status"] == "complete":
        log.info("%s is already complete.", out)
    return done


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    if before["kind"] != now["kind"]:
        return [f"it is a {before['kind']}"]
    changes = [
        f"--{name.replace('_', '-')} was {before[part][name]}, not {value}".replace("--name ", "--model ")
        for part in ("settings", "model")
        for name, value in now.get(part, {}).items()
        if before[part][name] != value
    ]
    others = {"data_hash": "its stock-days or their prices differ", "encoder": "its encoder differs"}
    return changes + [text for name, text in others.items() if before.get(name) != now.get(name)]


def fit(work: Fitting, out: Path, earlier: Checkpoint | None, progress: bool) -> Checkpoint:
    """Train with Adam, at a rate that rises at first and then falls in a line to zero."""
    optimiser = torch.optim.Adam([{"params": part.parameters(), "lr": rate} for part, rate in work.rates.items()])
    parameters = [parameter for part in work.rates for parameter in part.parameters()]
    losses: list[float] = _restore(work.module, optimiser, earlier) if earlier else []

    def save(**outcome: Any) -> Checkpoint:
        arrays = work.module.state_dict()
        for number, state in optimiser.state_dict()["state"].items():
            arrays |= {f"{_OPTIMISER}{number}.{name}": value for name, value in state.items()}
        if outcome["status"] == "complete":
            arrays = {name: value for name, value in arrays.items() if not name.startswith(_ONLY_FOR_TRAINING)}
        header = {**work.header, **outcome, "losses": list(losses)}
        checkpoint = Checkpoint.of(header, {name: value.cpu().numpy() for name, value in arrays.items()})
        checkpoint.write(out)
        return checkpoint

    save(status="training")  # A place that cannot be written to shows now.
    saved = time.monotonic()
    with (
        Interrupts() as interrupts,
        torch.random.fork_rng(),
        Meter(len(losses), work.updates, progress, "updates") as meter,
    ):
        try:
            for update in range(len(losses), work.updates):
                loss = _gradient(work, update, optimiser, parameters)
                interrupts.hold()
                share = min((update + 1) / (_WARM_UP * work.updates + 1), 1) * (1 - update / work.updates)
                for group, rate in zip(optimiser.param_groups, work.rates.values(), strict=True):
                    group["lr"] = rate * share
                optimiser.step()
                losses.append(round(loss, 5))
                if time.monotonic() - saved > _SAVE_SECONDS:
                    save(status="training")
                    saved = time.monotonic()
                interrupts.release()
                meter.show(len(losses), remark=f"loss {np.mean(losses[-_SHOWN_LOSSES:]):.3f}")
        except (KeyboardInterrupt, RunStopped) as error:
            interrupts.hold()
            if not interrupts.forced:  # A second signal may have cut an update in half.
                save(status="training")
            error.add_note(f"{out} holds the training so far. Repeat the command to resume.")
            raise
    return save(status="complete", **work.findings())


def _gradient(work: Fitting, update: int, optimiser: torch.optim.Optimizer, parameters: list[nn.Parameter]) -> float:
    seed = derive_seed(work.header["settings"]["seed"], "update", update)
    torch.manual_seed(seed)
    optimiser.zero_grad()
    try:
        loss = work.loss(update, np.random.default_rng(seed))
        torch.autograd.backward(loss)
    except (RuntimeError, MemoryError) as error:
        raise RunStopped(
            f"Training failed: {error}. If memory ran out, try another --device, or start again "
            "with a lower --batch-size."
        ) from error
    if not (loss.isfinite() and nn.utils.clip_grad_norm_(parameters, 1.0).isfinite()):
        raise InputError("Training met a number that is not finite. Start again with --dtype float32.")
    return loss.item()


def _restore(module: nn.Module, optimiser: torch.optim.Optimizer, earlier: Checkpoint) -> list[float]:
    module.load_state_dict({name: torch.tensor(earlier.arrays[name]) for name in module.state_dict()})
    states: dict[int, dict[str, Tensor]] = {}
    for key, array in earlier.under(_OPTIMISER).items():
        number, _, name = key.partition(".")
        states.setdefault(int(number), {})[name] = torch.tensor(array)
    optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
    log.info("Resuming after %s.", count(len(earlier.header["losses"]), "update"))
    return list(earlier.header["losses"])
