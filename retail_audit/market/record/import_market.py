"""`market --recorded`: make a run out of an experiment's records."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import encode_record
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath, MarketPath, user_path
from retail_audit.core.seeds import digest
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import field_names, given_record, refuse_unused
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.text import count, one_line
from retail_audit.market.record.clearing import Settled, settle_all
from retail_audit.market.record.markets import Record, RecordCheck
from retail_audit.market.record.read import Session, read_sessions
from retail_audit.market.run.archive import FORMAT, RECORDED, Experiment
from retail_audit.market.run.traders import MODEL_SETTINGS
from retail_audit.models.registry import package_versions

log = logging.getLogger(__name__)

Source: TypeAlias = FilePath | pd.DataFrame
_MOST_TURNS = 3_000_000
NOT_OF_RECORDS = {*MODEL_SETTINGS, "markets", "seed", "max_orders"}
_MIXED, _UNNAMED = "mixed", "recorded"


def import_market(
    record: Source | Sequence[Source],
    out: FilePath,
    *,
    only: str | Sequence[str] = (),
    settings: MarketSettings | None = None,
    table: TableSettings | None = None,
) -> MarketPath:
    """Make a market run in the folder `out`, with a market for each of a record's, and return its path.

    Example:
        print(score(import_market(["orders.csv", "forecasts.csv"], "runs/people")))

    Args:
        record: The tables of orders, forecasts and sessions: a file, folder, glob or data frame, or several.
        only: Take just the markets of these models or treatments, or with these names.
        settings: The experiment's design. The number of rounds is the record's, unless you change it.
        table: How the tables are written, where that cannot be inferred.

    Raises:
        InputError: The record cannot be read, or `out` holds something else.
    """
    settings = given_record("settings", settings, MarketSettings)
    refuse_unused(settings, "A recorded market", field_names(MarketSettings) - NOT_OF_RECORDS)
    sources = list(record) if isinstance(record, list | tuple) else [record]
    if not sources:
        raise InputError("The record is an empty list. Give a file, folder or data frame of orders.")
    wanted = [only] if isinstance(only, str) else list(only)
    read = read_sessions(sources, settings, given_record("table", table, TableSettings))
    sessions, left_out = _complete(_chosen(read.sessions, wanted), read.settings)
    settled = settle_all(sessions, read.settings)
    lines = [_line(number, *pair) for number, pair in enumerate(zip(sessions, settled, strict=True), start=1)]
    counts = sum((one.counts for one in settled), Counter[str]())
    found = Record(
        name=", ".join(wanted) or _name_of(sources[0]),
        markets_hash=digest(list(map(digest, lines))),
        check=RecordCheck(**{name: counts[name] for name in field_names(RecordCheck)}),
        left_out=tuple(session.name for session in left_out),
        warnings=(*read.doubts, *_warnings(sessions, left_out, settled, counts)),
    )
    design = replace(read.settings, markets=len(lines))
    folder = RunFolder(user_path(out))
    _write(folder, Experiment(settings=design, traders=(), args=None, prompt_version=0, record=found), lines)
    for note in read.notes:
        log.info("%s", note)
    for warning in found.warnings:
        log.warning("%s", warning)
    log.info("%s holds %s of %s.", folder.path, count(len(lines), "market"), count(design.rounds, "round"))
    return MarketPath(folder.path)


def _name_of(source: Source) -> str:
    return _UNNAMED if isinstance(source, pd.DataFrame) else Path(source).resolve().name


def _group(session: Session) -> str:
    models = set(session.types.values())
    return session.label or (_MIXED if len(models) > 1 else next(iter(models), _UNNAMED))


def _chosen(sessions: Sequence[Session], wanted: Sequence[str]) -> list[Session]:
    known = dict.fromkeys([*map(_group, sessions), *(session.name for session in sessions)])
    if unknown := [name for name in wanted if name not in known]:
        raise unknown_name("model, treatment or market in --only", str(unknown[0]), map(one_line, known))
    return [session for session in sessions if not wanted or {_group(session), session.name} & set(wanted)]


def _complete(sessions: Sequence[Session], settings: MarketSettings) -> tuple[list[Session], list[Session]]:
    """The sessions that can be scored, and the others. Those stop early, or lack a third of their prices."""
    scored = range(settings.practice_rounds + 1, settings.practice_rounds + settings.rounds + 1)
    kept: list[Session] = []
    left_out: list[Session] = []
    for session in sessions:
        priced = sum(number in session.orders or ("market_price", number) in session.facts for number in scored)
        held = session.order_rounds if session.orderers else session.rounds
        is_whole = scored[-1] in held and 3 * priced >= 2 * len(scored)
        (kept if is_whole else left_out).append(session)
    if not kept:
        raise InputError(
            f"No market has orders or prices for its {count(settings.rounds, 'round')} after "
            f"{settings.practice_rounds:,} of practice. Check the record, --rounds and --practice-rounds."
        )
    turns = scored[-1] * sum(len(session.orderers | session.forecasters) for session in kept)
    if turns > _MOST_TURNS:
        raise InputError(
            f"The record's traders times its rounds make {turns:,}, and the limit is {_MOST_TURNS:,}. "
            "Check the trader column, or choose some markets with --only."
        )
    return kept, left_out


def _has_prices(session: Session) -> bool:
    return bool(session.orders) or any(name == "market_price" for name, _ in session.facts)


def _are_apart(session: Session) -> bool:
    """Whether the orders and the forecasts call the traders by different names."""
    return bool(session.orderers and session.forecasters) and not session.orderers.keys() & session.forecasters.keys()


def _line(number: int, session: Session, settled: Settled) -> dict[str, Any]:
    """A market as the journal holds it. docs/reference/stored-formats.md describes it."""
    names = list(session.orderers | session.forecasters)
    seats = {name: str(seat) for seat, name in enumerate(names, start=1)}
    rounds = {at: {**facts, "orders": {}, "forecasts": {}} for at, facts in settled.rounds.items()}
    for at, book in session.orders.items():
        for trader, side, quantity, limit, filled in book:
            order = [side, quantity, limit if limit % 1 else int(limit), filled if settled.fills_add_up else None]
            rounds[at]["orders"].setdefault(seats[trader], []).append(order)
    for (at, trader, ahead), price in session.forecasts.items():
        rounds[at]["forecasts"].setdefault(seats[trader], {})[str(ahead)] = price
    group, is_apart = _group(session), _are_apart(session)
    traders = [
        {
            "name": name,
            "type": session.types.get(name, group),
            # One who only forecast has sent no order, unless its orders stand under another name.
            "has_orders": name in session.orderers or (bool(session.orderers) and not is_apart),
            "has_forecasts": name in session.forecasters or (bool(session.forecasters) and not is_apart),
        }
        for name in names
    ]
    size = max(len(session.orderers), len(session.forecasters)) if is_apart else len(names)
    facts = {"market": number, "name": session.name, "group": group, "size": size}
    return {**facts, "traders": traders, "rounds": list(rounds.values())}


def _warnings(
    sessions: Sequence[Session], left_out: Sequence[Session], settled: Sequence[Settled], counts: Counter[str]
) -> Iterator[str]:
    def named(some: Sequence[Session]) -> str:
        return f"{count(len(some), 'market')} ({one_line(', '.join(one.name for one in some), 120)})"

    if short := list(filter(_has_prices, left_out)):
        yield f"Left out as cut short: {named(short)}."
    if bare := [session for session in left_out if not _has_prices(session)]:
        yield f"Left out for having no orders or prices: {named(bare)}. Check that every table names them alike."
    if counts["price_differences"] or counts["volume_differences"]:
        yield (
            f"Our clearing of the orders gives another price in {counts['price_differences']:,} of "
            f"{count(counts['rounds'], 'round')}, and another volume in {counts['volume_differences']:,}. "
            "The record's own are scored."
        )
    if counts["unpriced"]:
        yield f"The record has no price for {count(counts['unpriced'], 'round')}, so those come from our clearing."
    if counts["silent"]:
        yield f"The record has no order and no price for {count(counts['silent'], 'round')}, so the last price stays."
    if odd := [session for session, one in zip(sessions, settled, strict=True) if not one.fills_add_up]:
        yield f"The fills do not add up to the volume in {named(odd)}, so the holdings there are unknown."
    if apart := list(filter(_are_apart, sessions)):
        yield (
            f"The orders and the forecasts name their traders differently in {named(apart)}, so each trader is listed "
            "twice, once with its orders and once with its forecasts."
        )


def _write(folder: RunFolder, experiment: Experiment, lines: Sequence[dict[str, Any]]) -> None:
    """Write the run, unless the folder already holds this very one."""
    fields = experiment.to_manifest()
    if folder.manifest.exists() and folder.read_manifest().get("identity_hash") == fields["identity_hash"]:
        return
    with folder.built_aside() as scratch:
        scratch.journal.write_bytes(b"".join(map(encode_record, lines)))
        common = FORMAT.new(package_versions([], ()))
        scratch.write_manifest({**common, "status": "complete", "market_version": RECORDED, **fields})
