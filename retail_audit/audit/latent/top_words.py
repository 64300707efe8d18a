"""The basis words that weigh most in each soft token, from a run's archived codes. It needs no torch."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import softmax

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.audit.run.archive import Run
from retail_audit.core.arrays import Floats
from retail_audit.core.text import count
from retail_audit.reports.page import Block
from retail_audit.reports.tables import Listing

_LISTED = 4
_BLOCK = 256


def word_weights(channel: Checkpoint, codes: Floats) -> Floats:
    """Each word's share of a mixture, or its cosine with a free vector, as (decisions, tokens, words)."""
    adapter, settings = channel.under("adapter."), channel.header["settings"]
    outputs = (codes @ adapter["up.weight"].T + adapter["up.bias"]).reshape(len(codes), settings["tokens"], -1)
    if not settings["free_vectors"]:
        return softmax(outputs, axis=-1)
    tokens, words = (rows / np.linalg.norm(rows, axis=-1, keepdims=True) for rows in (outputs, adapter["basis"]))
    return tokens @ words.T


def _top_words(channel: Checkpoint, weights: Floats) -> str:
    """One token's heaviest words."""
    shape = ".2f" if channel.header["settings"]["free_vectors"] else ".0%"
    heaviest = np.argsort(-weights, kind="stable")[:_LISTED]
    return ", ".join(f"{channel.header['words'][at]} {weights[at]:{shape}}" for at in heaviest)


def spoken_words(channel: Checkpoint, code: Sequence[float]) -> str:
    """One decision's tokens, a line each."""
    return "\n".join(_top_words(channel, weights) for weights in word_weights(channel, np.array([code]))[0])


def latent_blocks(run: Run, channel: Checkpoint) -> list[Block]:
    header, settings = channel.header, channel.header["settings"]
    if not settings["tokens"]:
        return ["The channel's tokens are disabled, so the model saw the plain prompt."]
    sums, counts = _sums(channel, run.records())
    rows = [
        (
            token + 1,
            *(_top_words(channel, sums[side, token] / counts[side]) if counts[side] else None for side in (1, 0)),
        )
        for token in range(settings["tokens"])
    ]
    words = f"{settings['words']} words"
    made = (
        f"Each is a free vector. Listed are the nearest of {words}, by mean cosine."
        if settings["free_vectors"]
        else f"Each is a mixture of {words}. Listed are those with the largest mean share."
    )
    return [
        f"An encoder read the last two hours of prices, and spoke to the model in {settings['tokens']} soft tokens. "
        f"It was {'trained further' if settings['train_encoder'] else 'frozen'} while they were learnt, on dates "
        f"from {header['first_date']} to {header['last_date']}. {made} A word was chosen for its effect on the "
        "model's answer, which need not follow from its meaning.",
        Listing(
            "latent-words",
            ["Token", f"Before {count(counts[1], 'long decision')}", f"Before {count(counts[0], 'flat decision')}"],
            rows,
        ),
    ]


def _sums(channel: Checkpoint, records: Iterable[Mapping[str, Any]]) -> tuple[Floats, list[int]]:
    """The words' summed weights before flat and before long decisions, and the numbers of these."""
    settings = channel.header["settings"]
    sums, counts = np.zeros((2, settings["tokens"], settings["words"])), np.zeros(2, dtype=int)
    valid = (record for record in records if record["action"] is not None and "latent" in record)
    while block := list(islice(valid, _BLOCK)):
        actions = [int(record["action"]) for record in block]
        np.add.at(sums, actions, word_weights(channel, np.array([record["latent"] for record in block])))
        np.add.at(counts, actions, 1)
    return sums, counts.tolist()
