"""`import`: from an agent's own log, and prices, to a run that can be scored."""

import logging
import os
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from numbers import Integral

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.log_import.archive import NOT_BLINDED, STUDY, Imported, table_hash
from retail_audit.audit.log_import.join_prices import JoinOptions, join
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

    Example:
        >>> run = import_log("trades.csv", "prices.csv", "runs/mine")
    """
    settings, folder = given_record("settings", settings, LogSettings), RunFolder(user_path(out))
    if episode not in (None, *EPISODES):
        raise unknown_name("episode", str(episode), EPISODES)
    if horizon is not None and (not isinstance(horizon, Integral) or horizon < 1):
        raise InputError(f"horizon is {horizon!r}. Give a whole number, 1 or more.")
    folder.check_usable()
    bars = given_record("bars", bars, BarSettings)
    quotes = load_quotes(data, bars, horizon)
    read = load_log(log, quotes.exchange, settings)
    episode = episode or ("week" if quotes.daily or read.records.dated.all() else "day")
    if episode == "day" and quotes.daily:
        raise InputError("Daily prices give a day only one step, and so no timing. Use --episode week or month.")
    joined = join(
        read, quotes, JoinOptions(episode=episode, stamps=settings.stamps, until=settings.until, keep_jumps=keep_jumps)
    )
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
        "settings": asdict(settings),
        "bars": asdict(bars),
        "calendar": None if quotes.at_decisions else quotes.exchange.name,
        "steps": joined.steps,
        "data_hash": table_hash(table),
        "notes": [*read.notes, *quotes.notes],
        "warnings": [*read.warnings, *quotes.warnings, *joined.warnings],
        "packages": {name: metadata.version(name) for name in ("retail-audit", "pandas", "exchange_calendars")},
    }
    run = Imported(manifest, table)
    with folder.locked():
        earlier = folder.read_manifest() if folder.manifest.exists() else None
        if earlier and (earlier.get("study"), earlier.get("data_hash")) != (STUDY, manifest["data_hash"]):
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
    for warning in (NOT_BLINDED, *run.manifest["warnings"]):
        logger.warning("%s", warning)
