"""`import`: from an agent's own log, and prices, to a run that can be scored."""

import logging
import math
import os
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import metadata
from numbers import Integral, Real

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.log_import.account import AccountOptions, index_code, is_decisive, rebuild
from retail_audit.audit.log_import.archive import NOT_BLINDED, Imported, table_hash
from retail_audit.audit.log_import.join_prices import JoinOptions, join
from retail_audit.audit.log_import.price_grid import PriceGrid
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import IntradayPath, user_path
from retail_audit.core.settings.data import EPISODES, BarSettings, EpisodeSpan, LogSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.text import count
from retail_audit.panels.intraday.build import describe_data
from retail_audit.panels.logs.load import LogSource, load_log
from retail_audit.panels.logs.prices import Prices, load_quotes

logger = logging.getLogger(__name__)


def import_log(
    log: LogSource,
    data: Prices,
    out: str | os.PathLike[str],
    *,
    episode: EpisodeSpan | None = None,
    horizon: int | None = None,
    keep_jumps: bool = False,
    settings: LogSettings | None = None,
    bars: BarSettings | None = None,
    cash: float | None = None,
    index: str | None = None,
) -> IntradayPath:
    """Join a log to prices, write the result as a run in the folder `out`, and return its path.

    Args:
        log: A table of positions, trades or words; AI-Trader's position.jsonl; or TradingAgents' results folder.
        data: Minute, hourly or daily bars, or AI-Trader's own prices.
        out: A new folder, or one that holds this same import.
        episode: "day", "week" or "month": the span within which timing is judged, and by which intervals cluster.
            None is a day if both the log and the prices have times of day, and otherwise a week.
        horizon: Minutes between steps. None makes a step of every bar.
        keep_jumps: Score an overnight move as large as a split, in place of refusing it.
        settings: How to read the log.
        bars: How to read the prices.
        cash: The account's value at the start. None takes the log's, or else the largest value that it ever held.
        index: The symbol in the prices that stands for the market. None takes the mean return of them all.

    Example:
        >>> run = import_log("trades.csv", "prices.csv", "runs/mine")
    """
    settings, folder = given_record("settings", settings, LogSettings), RunFolder(user_path(out))
    if episode not in (None, *EPISODES):
        raise unknown_name("episode", str(episode), EPISODES)
    if horizon is not None and (not isinstance(horizon, Integral) or horizon < 1):
        raise InputError(f"horizon is {horizon!r}. Give a whole number, 1 or more.")
    if cash is not None and (isinstance(cash, bool) or not isinstance(cash, Real) or not 0 < float(cash) < math.inf):
        raise InputError(f"cash is {cash!r}. Give a number above 0.")
    folder.check_usable()
    bars = given_record("bars", bars, BarSettings)
    quotes = load_quotes(data, bars, horizon)
    read = load_log(log, quotes.exchange, settings)
    episode = episode or ("week" if quotes.daily or read.records.dated.all() else "day")
    if episode == "day" and quotes.daily:
        raise InputError("Daily prices give a day only one step, and so no timing. Use --episode week or month.")
    grid = PriceGrid.of(quotes, keep_jumps)
    how = AccountOptions(
        cash=None if cash is None else float(cash),
        index=index_code(index, grid),
        until=settings.until,
        keep_jumps=keep_jumps,
        none_open=settings.none_open,
    )
    options = JoinOptions(episode=episode, stamps=settings.stamps, until=settings.until)
    joined, account, facts = join(read, quotes, grid, options), None, None
    notes, warnings = [*read.notes, *quotes.notes], [*read.warnings, *joined.warnings]
    try:
        account, facts, more = rebuild(joined.activity, grid, how)
        facts = replace(facts, doubts=(*facts.doubts, *quotes.doubts))
        notes.append(facts.value_from)
        warnings += more
    except InputError as error:
        if is_decisive(joined.activity) or cash or index:
            raise
        notes.append(f"The run has only the long/flat figures. {error}")
        warnings += quotes.doubts
    table = joined.table.assign(date=joined.table.date.dt.strftime("%Y-%m-%d")).astype({"action": "Int8"})
    manifest = {
        "status": "complete",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "log": read.name,
        "log_kind": read.kind,
        "data": describe_data(data),
        "episode": episode,
        "horizon": None if horizon is None else int(horizon),
        "keep_jumps": bool(keep_jumps),
        "cash": how.cash,
        "index": index,
        "settings": asdict(settings),
        "bars": asdict(bars),
        "calendar": None if quotes.at_decisions else quotes.exchange.name,
        "steps": joined.steps,
        "data_hash": table_hash(table),
        "notes": notes,
        "warnings": warnings,
        "packages": {name: metadata.version(name) for name in ("retail-audit", "pandas", "exchange_calendars")},
    }
    run = Imported(manifest, table, account, facts)
    with folder.locked():
        earlier = folder.read_manifest() if folder.manifest.exists() else None
        if earlier and not run.repeats(earlier):
            raise InputError(f"{folder.path} holds a different run. Choose another --out, or remove it.")
        run.save(folder)
    _report(run)
    return IntradayPath(folder.path)


def _report(run: Imported) -> None:
    decisions, episode = run.laid_out()[0], run.manifest["episode"]
    size = f"{count(len(decisions), f'stock-{episode}')} in {count(len(decisions.date_starts), episode)}"
    lines = [
        *run.manifest["notes"],
        f"Imported {count(len(run.table), 'step')}: {size}, {decisions.has_both.sum():,} of them with a switch.",
    ]
    logger.info("%s", "\n".join(lines))
    for warning in (NOT_BLINDED, *run.manifest["warnings"], *(run.facts.doubts if run.facts else ())):
        logger.warning("%s", warning)
