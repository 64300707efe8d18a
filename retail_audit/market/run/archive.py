"""A market run's folder: its manifest, and a journal of every trader's turn and every round's close."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.market import TEXTS, MarketDecision, Order, Turn
from retail_audit.core.model import Usage
from retail_audit.core.seeds import digest
from retail_audit.core.settings.fields import (
    archived_fields,
    changed_arguments,
    changed_settings,
    field_names,
    from_archive,
)
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.market.engine.market import TRADING, Market, schedule
from retail_audit.market.record.markets import Record, RecordedMarket
from retail_audit.renderers.market_prompt import MarketPrompt

# Format 1 holds one market after another. In format 2 their lines may be mixed, and there may be a template.
# Format 3 is for a record of an experiment held elsewhere, and has a line for each market.
IN_TURN, SIDE_BY_SIDE, RECORDED = 1, 2, 3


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
    template_text: str | None = None  # The user's own template. The settings hold its hash.
    record: Record | None = None  # Where its markets came from, if they were not played here. It then has no traders.

    @property
    def prompt(self) -> MarketPrompt:
        return MarketPrompt(self.settings, self.prompt_version, self.template_text)

    @property
    def seats(self) -> list[TraderType]:
        return [kind for kind in self.traders for _ in range(kind.count)]

    @property
    def name(self) -> str:
        if self.record:
            return self.record.name
        return " ".join(f"{kind.name}={kind.count}" for kind in self.traders)

    @property
    def rounds(self) -> list[tuple[str, int]]:
        """Each stage and round of a market."""
        return schedule(self.settings, any(kind.model for kind in self.traders))

    @property
    def turns(self) -> int:
        """The number of decisions in a market. Only models take a turn in a stage without trading."""
        models = sum(kind.count for kind in self.traders if kind.model)
        return sum(len(self.seats) if stage in TRADING else models for stage, _ in self.rounds)

    def new_market(self, number: int) -> Market:
        return Market(self.settings, number, [kind.model is not None for kind in self.seats])

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        traders = [
            TraderType(**{**kind, "model": from_archive(ModelSettings, kind["model"]) if kind["model"] else None})
            for kind in manifest["traders"]
        ]
        return cls(
            settings=from_archive(MarketSettings, manifest["settings"]),
            traders=tuple(traders),
            args=manifest["args"],
            prompt_version=manifest["prompt_version"],
            template_text=manifest.get("template_text"),
            record=Record.from_manifest(manifest["record"]) if "record" in manifest else None,
        )

    def to_manifest(self) -> Manifest:
        traders = [
            {**vars(kind), "model": archived_fields(kind.model) if kind.model else None} for kind in self.traders
        ]
        fields = {**asdict(self), "settings": archived_fields(self.settings), "traders": traders}
        for name in ("template_text", "record"):
            if fields[name] is None:
                del fields[name]
        return FORMAT.sealed(fields)

    def changes_from(self, archived: "Experiment") -> list[str]:
        """What differs besides the traders' code, in the words of the command line."""
        if archived.record:
            return ["it was made with --recorded"]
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


def _hashed(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """What the identity hash covers, which is all of the experiment but its number of markets."""
    return {
        **{name: manifest[name] for name in field_names(Experiment) if name in manifest},
        "settings": {**manifest["settings"], "markets": 1},
    }


FORMAT = ManifestFormat(
    study="market", noun="a market run", parse=Experiment.from_manifest, hashed=_hashed, version=RECORDED
)


@dataclass(frozen=True)
class MarketRun:
    folder: RunFolder
    manifest: Mapping[str, Any]
    experiment: Experiment

    @classmethod
    def open(cls, path: FilePath) -> Self:
        folder = RunFolder(user_path(path))
        return cls(folder, *FORMAT.read(folder))

    def recorded_markets(self) -> Iterator[RecordedMarket]:
        """Each market of a run that was made from a record, in order. Any other run has none."""
        if not (record := self.experiment.record):
            return
        lines = [line for _, line in read_journal(self.folder.journal)]
        if digest(list(map(digest, lines))) != record.markets_hash:
            raise InputError(
                f"{self.folder.journal} is not as it was written. Restore it from a copy, or read the record again."
            )
        for line in lines:
            yield RecordedMarket.from_line(line, self.experiment.settings)

    def markets(self) -> Iterator[Market]:
        """Each market that has begun here, in order, played again from its traders' turns. Some may be unfinished."""
        if self.experiment.record:
            return
        held: dict[int, Market] = {}
        following, last = 1, self.experiment.settings.markets
        for line, record in read_journal(self.folder.journal):
            try:
                if (number := record["market"]) not in held and number in range(following, last + 1):
                    held[number] = self.experiment.new_market(number)
                follows = replay(held[number], record)
            except (KeyError, TypeError, ValueError, AttributeError):
                follows = False
            if not follows:
                raise InputError(
                    f"{self.folder.journal} line {line} does not follow from the manifest and the lines before it. "
                    "Restore the run from a copy, or cut the file off before that line and repeat the market command."
                )
            while following in held and held[following].done:
                yield held.pop(following)
                following += 1
        yield from (held[number] for number in sorted(held))


def turn_record(market: Market, trader: int, turn: Turn) -> dict[str, Any]:
    decision = turn.decision
    place = {"market": market.number, "stage": market.stage, "round": market.round, "trader": trader}
    optional = {**{name: getattr(decision, name) for name in TEXTS}, "call": turn.call, "state": turn.state}
    optional["calls"] = turn.calls or None
    present = {name: value for name, value in optional.items() if value is not None}
    return {**place, "orders": decision.orders, "forecasts": decision.forecasts, **present}


def replay(market: Market, record: Mapping[str, Any]) -> bool:
    """Play an archived record in its market, and say whether it was one that could come next."""
    place = record["market"], record["stage"], record["round"]
    if market.done or place != (market.number, market.stage, market.round):
        return False
    if "trader" not in record:
        return not market.waiting and market.close_round() == record
    orders = tuple(Order(*order) for order in record["orders"])
    forecasts = {int(ahead): float(price) for ahead, price in record["forecasts"].items()}
    texts, calls = {name: record.get(name) for name in TEXTS}, tuple(record.get("calls", ()))
    turn = Turn(MarketDecision(orders, forecasts, **texts), record.get("call"), record.get("state"), calls)
    Usage().add(turn.all_calls)  # It raises for a call that has lost its counts.
    market.take(record["trader"], turn)
    return all(isinstance(text, str | None) for text in texts.values())
