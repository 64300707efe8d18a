"""Who trades: the user's choice checked and pinned, and then started."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from numbers import Integral
from threading import Event
from typing import Any, Self

from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.errors import InputError
from retail_audit.core.market import Traders
from retail_audit.core.model import Model, Reply, Request
from retail_audit.core.settings.market import MODEL_FIELDS, MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.market.run.archive import Experiment, TraderType
from retail_audit.models.budget import Capped
from retail_audit.models.registry import load_model, pin_model
from retail_audit.models.retry import Retrying
from retail_audit.policies.market.llm import Addressed, ModelTraders
from retail_audit.policies.market.loading import LoadedTrader, load_trader
from retail_audit.renderers.market_prompt import MARKET_PROMPT_VERSION

log = logging.getLogger(__name__)

_MOST_TRADERS = 10_000
_EXAMPLE = "as in --traders fundamental=10 trend-chaser=10"


def parse_traders(pairs: Iterable[str]) -> dict[str, int]:
    """Read each NAME=COUNT. A bad one is not quoted, since a command or an address may hold a key."""
    traders: dict[str, int] = {}
    for place, pair in enumerate(pairs, start=1):
        name, _, number = (part.strip() for part in pair.rpartition("="))
        if not (name and number.isascii() and number.isdigit() and len(number) < 10):
            raise InputError(f"Item {place} of --traders is not of the form NAME=COUNT. Write it {_EXAMPLE}.")
        if name in traders:
            raise InputError(f"Item {place} of --traders repeats an earlier name. Give it once, with the total.")
        traders[name] = int(number)
    return traders


@dataclass(frozen=True)
class Roster:
    """`loaded` matches the experiment's trader types."""

    experiment: Experiment
    loaded: tuple[LoadedTrader, ...]
    backend: BackendSettings

    @classmethod
    def of(
        cls,
        traders: Mapping[Any, int],
        settings: MarketSettings,
        backend: BackendSettings,
        args: Mapping[str, Any] | None,
        archived: Experiment | None,
    ) -> Self:
        """Weights and wording that the user left open are those of the `archived` run."""
        _check_counts(traders)
        args = archivable_arguments(args)
        loaded = tuple(load_trader(spec, settings, backend, args) for spec in traders)
        _refuse_unused(loaded, settings, backend, args)
        earlier = {kind.name: kind.model for kind in archived.traders} if archived else {}
        kinds = []
        for place, (one, number) in enumerate(zip(loaded, traders.values(), strict=True)):
            namesakes = sum(other.name == one.name for other in loaded[:place])
            name = f"{one.name} ({namesakes + 1})" if namesakes else one.name
            model = one.model and pin_model(one.model, one.backend, earlier.get(name))
            kinds.append(TraderType(name=name, count=int(number), code_hash=one.code_hash, model=model))
        version = archived.prompt_version if archived else MARKET_PROMPT_VERSION
        if version > MARKET_PROMPT_VERSION:
            raise InputError(f"The run uses prompt version {version}, which this release lacks. Upgrade retail-audit.")
        experiment = Experiment(settings=settings, traders=tuple(kinds), args=args, prompt_version=version)
        return cls(experiment, loaded, backend)

    def start(self, stack: ExitStack, stopping: Event, spent: float) -> list[Traders]:
        """Load the models and start the agents. `spent` is what the run has cost so far."""
        experiment, cap = self.experiment, self.backend.max_cost
        hosted = _Switchboard()
        paid: Model = hosted if cap is None else Capped(hosted, self.backend, cap, spent)
        started = []
        for kind, one in zip(experiment.traders, self.loaded, strict=True):
            if one.start:
                started.append(one.start(stack, stopping))
                continue
            assert kind.model
            if not one.function:
                log.info("Loading %s%s.", kind.name, f" ({kind.model.dtype})" if kind.model.dtype else "")
            model: Model = stack.enter_context(closing(one.function or load_model(kind.model, one.backend)))
            if is_paid(one):
                hosted.models[kind.model.name] = Retrying(model, self.backend.retries, stopping)
                model = paid
            started.append(ModelTraders(model, kind.model, experiment.settings, experiment.prompt_version))
        return started


def is_paid(trader: LoadedTrader) -> bool:
    return "max_cost" in trader.uses


class _Switchboard:
    """The hosted models as one, so that they can share a cap."""

    def __init__(self) -> None:
        self.models: dict[str, Model] = {}

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        assert isinstance(requests[0], Addressed)
        return self.models[requests[0].model].complete(requests)


def _check_counts(traders: Mapping[Any, int]) -> None:
    if not isinstance(traders, Mapping):
        raise InputError(f'traders is a {type(traders).__name__}. Give counts by name, as in {{"noise": 20}}.')
    for number in traders.values():
        if isinstance(number, bool) or not isinstance(number, Integral) or number < 1:
            raise InputError(f"A count of traders is {number!r}. Give a whole number, 1 or more.")
    if not 2 <= (total := sum(traders.values())) <= _MOST_TRADERS:
        raise InputError(f"The market has {count(total, 'trader')}. Give from 2 to {_MOST_TRADERS:,}, {_EXAMPLE}.")


def _refuse_unused(
    loaded: Sequence[LoadedTrader], settings: MarketSettings, backend: BackendSettings, args: Mapping[str, Any] | None
) -> None:
    used = frozenset[str]().union(*(one.uses for one in loaded))
    backend.refuse_unused("This mix of traders", used)
    given = [name for name in MODEL_FIELDS if getattr(settings, name) != getattr(MarketSettings, name)]
    for name in [*given, *["arg"] * bool(args)]:
        if name not in used:
            raise InputError(f"This mix of traders has no use for --{name.replace('_', '-')}. Leave it out.")
