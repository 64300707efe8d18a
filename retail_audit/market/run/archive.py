"""A market run's folder: its manifest, and a journal of every trader's turn and every round's close."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.market import TEXTS, MarketDecision, Order, Turn
from retail_audit.core.model import Usage
from retail_audit.core.seeds import digest
from retail_audit.core.settings.changes import changed_arguments, changed_settings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.market.engine.market import Market

STUDY = "market"
MARKET_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class TraderType:
    """Some traders of one kind. A model's settings are resolved."""

    name: str
    count: int
    code_hash: str | None = None
    model: ModelSettings | None = None


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Everything that can change a market, and the number of markets, which cannot."""

    settings: MarketSettings
    traders: tuple[TraderType, ...]
    args: Mapping[str, Any] | None
    prompt_version: int

    @property
    def seats(self) -> list[TraderType]:
        return [kind for kind in self.traders for _ in range(kind.count)]

    @property
    def name(self) -> str:
        return " ".join(f"{kind.name}={kind.count}" for kind in self.traders)

    def new_market(self, number: int) -> Market:
        return Market(self.settings, number, [kind.model is not None for kind in self.seats])

    def to_manifest(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"study": STUDY, "market_version": MARKET_VERSION, "identity_hash": _identity_hash(fields), **fields}

    def changes_from(self, archived: "Experiment") -> list[str]:
        """What differs besides the traders' code, in the words of the command line."""
        markets = min(self.settings.markets, archived.settings.markets)  # More may be added.
        weights: dict[str, Any] = {"revision": None, "dtype": None}  # These are compared as resolved.
        now = replace(self.settings, markets=markets, **weights)
        changes = list(changed_settings(replace(archived.settings, **weights), now))
        if self.name != archived.name:
            return [*changes, f"--traders was {archived.name}, not {self.name}"]
        for before, kind in zip(archived.traders, self.traders, strict=True):
            if before.model and kind.model and not changes:
                changes += changed_settings(before.model, kind.model)
        return [*changes, *changed_arguments(archived.args or {}, self.args or {})]


@dataclass(frozen=True)
class MarketRun:
    folder: RunFolder
    manifest: Mapping[str, Any]
    experiment: Experiment

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = RunFolder(user_path(path))
        manifest = folder.read_manifest()
        if manifest.get("study") != STUDY:
            raise InputError(f"{folder.path} holds a run that is not a market. Choose another --out.")
        if isinstance(version := manifest.get("market_version"), int) and version > MARKET_VERSION:
            raise InputError(
                f"{folder.path} has market format {version}, and this release reads up to {MARKET_VERSION}. "
                "Upgrade retail-audit."
            )
        try:
            traders = [
                TraderType(**{**kind, "model": kind["model"] and ModelSettings(**kind["model"])})
                for kind in manifest["traders"]
            ]
            experiment = Experiment(
                settings=MarketSettings(**manifest["settings"]),
                traders=tuple(traders),
                args=manifest["args"],
                prompt_version=manifest["prompt_version"],
            )
            whole = isinstance(manifest["code_changes"], list) and isinstance(manifest["packages"], dict)
            if not whole or manifest["identity_hash"] != _identity_hash(manifest):
                raise folder.damaged()
        except (KeyError, TypeError, InputError) as error:
            raise folder.damaged() from error
        return cls(folder, manifest, experiment)

    def markets(self) -> Iterator[Market]:
        """Each market that has begun, played again from its traders' turns. The last may be unfinished."""
        market, begun = self.experiment.new_market(1), False
        for line, record in read_journal(self.folder.journal):
            if market.done:
                yield market
                market = self.experiment.new_market(market.number + 1)
            try:
                begun = _replay(market, record) and market.number <= self.experiment.settings.markets
            except (KeyError, TypeError, ValueError, AttributeError):
                begun = False
            if not begun:
                raise InputError(
                    f"{self.folder.journal} line {line} does not follow from the manifest and the lines before it. "
                    "Restore the run from a copy, or cut the file off before that line and repeat the market command."
                )
        if begun:
            yield market


def _identity_hash(fields: Mapping[str, Any]) -> str:
    """Of the fields as they were written, so that a later release's new settings leave it true."""
    identity = {name: fields[name] for name in ("traders", "args", "prompt_version")}
    return digest({**identity, "settings": {**fields["settings"], "markets": 1}})


def turn_record(market: Market, trader: int, turn: Turn) -> dict[str, Any]:
    decision = turn.decision
    place = {"market": market.number, "stage": market.stage, "round": market.round, "trader": trader}
    optional = {**{name: getattr(decision, name) for name in TEXTS}, "call": turn.call, "state": turn.state}
    present = {name: value for name, value in optional.items() if value is not None}
    return {**place, "orders": decision.orders, "forecasts": decision.forecasts, **present}


def add_usage(usage: Usage, market: Market) -> None:
    usage.add(turn.call for own in market.accounts.values() for _, turn in own.past if turn.call)


def _replay(market: Market, record: Mapping[str, Any]) -> bool:
    """Whether the record is one that could come next."""
    if (record["market"], record["stage"], record["round"]) != (market.number, market.stage, market.round):
        return False
    if "trader" not in record:
        return not market.waiting and market.close_round() == record
    orders = tuple(Order(*order) for order in record["orders"])
    forecasts = {int(ahead): float(price) for ahead, price in record["forecasts"].items()}
    texts, call = {name: record.get(name) for name in TEXTS}, record.get("call")
    Usage().add([call] if call else [])  # It raises for a call that has lost its counts.
    market.take(record["trader"], Turn(MarketDecision(orders, forecasts, **texts), call, record.get("state")))
    return all(isinstance(text, str | None) for text in texts.values())
