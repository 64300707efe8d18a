"""What a user chooses, as small frozen records that check themselves."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from retail_audit.core.errors import InputError, unknown_name

STAMPS = ("start", "end")
REPLY_MODES = ("free", "forced", "action")
PRICE_LISTS = ("closes", "minutes")
DTYPES = ("float32", "bfloat16", "float16")
INTERVALS = ("jackknife", "bootstrap")


def check_whole(record: Any, name: str, least: int) -> None:
    """Require a whole number in a field of a frozen record, and store it as a plain int."""
    value = getattr(record, name)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{_spelled(name)} is {value!r}. Give a whole number, {least} or more.")
    object.__setattr__(record, name, int(value))


def check_number(record: Any, name: str, least: float, most: float = math.inf) -> None:
    """Require a finite number in a field of a frozen record, and store it as a plain float."""
    value = getattr(record, name)
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{_spelled(name)} is {value!r}. Give a number {span}.")
    object.__setattr__(record, name, float(value))


def _check_choice(record: Any, name: str, choices: tuple[str, ...]) -> None:
    value = getattr(record, name)
    if value not in choices:
        raise unknown_name(f"{_spelled(name)} setting", str(value), choices)


def _spelled(name: str) -> str:
    return name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class BarSettings:
    """How bars become stock-days.

    Attributes:
        calendar: An exchange_calendars name, such as XNYS or XSHG.
        stamps: Whether a bar's time is its "start" or its "end". None infers it.
        timezone: The zone of times written without one. None means the exchange's own.
        min_coverage: The share of its bars that a stock-day must have.
    """

    calendar: str = "XNYS"
    stamps: str | None = None
    timezone: str | None = None
    min_coverage: float = 0.9

    def __post_init__(self) -> None:
        if self.stamps is not None:
            _check_choice(self, "stamps", STAMPS)
        check_number(self, "min_coverage", 0, 1)


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The sample and the condition that a policy is run under.

    Attributes:
        horizon: Minutes between decisions.
        stock_days: The size of a seeded sample, spread over dates. None takes every stock-day.
        seed: Fixes the sample and every random choice.
        memory: How many of its earlier memos a policy sees. With any value, 0 included, a model
            writes a note before each decision. None turns memory off.
        placebo: Give every return a random sign first, which leaves nothing to predict.
    """

    horizon: int = 10
    stock_days: int | None = None
    seed: int = 0
    memory: int | None = None
    placebo: bool = False

    def __post_init__(self) -> None:
        check_whole(self, "horizon", 1)
        check_whole(self, "seed", 0)
        if self.stock_days is not None:
            check_whole(self, "stock_days", 1)
        if self.memory is not None:
            check_whole(self, "memory", 0)


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """A language model, and how it is asked.

    Attributes:
        name: `hf:NAME_OR_FOLDER`.
        reply: "free" (a memo and an ACTION line), "forced" (a memo, then the likelier action) or
            "action" (the likelier action alone).
        price_list: List each interval's close ("closes") or every minute ("minutes").
        summary: Add a sentence that states the last interval's move. The paper has none.
        max_tokens: The limit on each written reply.
        temperature: 0 is greedy.
        revision: A branch, tag or commit on the model hub. None takes the main branch.
        dtype: None picks the fastest type that the hardware supports.
        batch_size: Stock-days stepped together. It may change when a run resumes.
    """

    name: str
    reply: str = "free"
    price_list: str = "closes"
    summary: bool = False
    max_tokens: int = 160
    temperature: float = 0.0
    revision: str | None = None
    dtype: str | None = None
    batch_size: int = 16

    def __post_init__(self) -> None:
        _check_choice(self, "reply", REPLY_MODES)
        _check_choice(self, "price_list", PRICE_LISTS)
        if self.dtype is not None:
            _check_choice(self, "dtype", DTYPES)
        check_whole(self, "max_tokens", 1)
        check_whole(self, "batch_size", 1)
        check_number(self, "temperature", 0)


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """How decisions are scored.

    Attributes:
        interval: "jackknife", or the paper's "bootstrap". Both cluster by date.
        seed: Fixes the bootstrap's draws and the learned models.
        full: Add what needs training: signal overlap and the counterparty test.
        cost_bps: The cost of each buy and each sale, for net returns.
        effect_bps: The ex-ante effect for which to work out the dates needed.
    """

    interval: str = "jackknife"
    seed: int = 0
    full: bool = False
    cost_bps: float = 5.0
    effect_bps: float = 10.0

    def __post_init__(self) -> None:
        _check_choice(self, "interval", INTERVALS)
        check_whole(self, "seed", 0)
        check_number(self, "cost_bps", 0, 10_000)
        check_number(self, "effect_bps", 0.001)
