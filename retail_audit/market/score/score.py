"""`score` for a market run."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from retail_audit.artifacts.manifest import asking_warnings
from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.model import Usage
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import changed_fields, spelled
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count
from retail_audit.market.report.page import market_page
from retail_audit.market.report.text import score_text, summary
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.score.metrics import MeasuredMarket, PooledMarkets, measure
from retail_audit.market.score.results import MarketResult, MarketScoreFields, TypeResult
from retail_audit.reports.write import Destination, write_page
from retail_audit.scorers.inference.intervals import CORRELATION, POSITIVE, SIGNED
from retail_audit.scorers.market.bubbles import bubble_measures, classify, correlation

Reference: TypeAlias = FilePath | Sequence[float]
_COLUMNS = {"round": ("period", "trading period"), "price": ("mean price", "average price", "market price")}
_FEW_MARKETS = 5
_NOTABLE = 0.1  # The share of failures, rejections or missing forecasts that earns a warning.
_PROVENANCE = ("identity_hash", "created", "settings", "traders", "args", "prompt_version", "code_changes", "packages")


@dataclass(frozen=True, kw_only=True)
class MarketScore(MarketScoreFields):
    """A market experiment's results. `print(score)` lays them out."""

    def __str__(self) -> str:
        return score_text(self)


def read_reference(source: Reference, rounds: int, table: TableSettings | None) -> Floats:
    """One price for each round, with NaN for a round without one."""
    if isinstance(source, str | os.PathLike):
        return _from_file(source, rounds, table)
    try:
        prices = np.array(source, dtype=float)
    except (TypeError, ValueError):
        prices = np.empty(0)
    if prices.shape != (rounds,) or not np.all(np.isnan(prices) | ((prices >= 0) & (prices < np.inf))):
        raise InputError(
            f"The reference is not a list of {count(rounds, 'price')}. Give one for each round, or a file."
        )
    return prices


def _from_file(source: FilePath, rounds: int, settings: TableSettings | None) -> Floats:
    from retail_audit.tables.read import read_table

    table = read_table(user_path(source), _COLUMNS, settings or TableSettings())
    table.require(["round", "price"], "A reference path has a row for each round, with its price.")
    numbers, given = table.numbers("round"), table.numbers("price")
    advice = f", and the market's rounds are 1 to {rounds}. Fix or remove the row."
    table.refuse(~np.isin(numbers, np.arange(1, rounds + 1)), "round", advice)
    repeated = np.ones(len(numbers), dtype=bool)
    repeated[np.unique(numbers, return_index=True)[1]] = False
    table.refuse(repeated, "round", ", as in an earlier row. Give one price for each round, such as their mean.")
    table.refuse(given < 0, "price", ", below zero. Fix the row.")
    prices = np.full(rounds, np.nan)
    prices[numbers.astype(int) - 1] = given
    if not np.isfinite(prices).any():
        raise InputError(f"{table.name} has no prices. Give one for each round.")
    return prices


def score(
    path: FilePath,
    settings: ScoreSettings,
    *,
    report: Destination = None,
    export_to: Destination = None,
    reference: Reference | None = None,
    table: TableSettings | None = None,
) -> MarketScore:
    """Score the finished markets. `table` says how the file of the `reference` path is written."""
    if table and reference is None:
        flag = spelled(changed_fields(table)[0])
        raise InputError(f"--{flag} says how a table is written. Add --reference, or leave it out.")
    run = MarketRun.open(path)
    prices = None if reference is None else read_reference(reference, run.experiment.settings.rounds, table)
    names = np.array([kind.name for kind in run.experiment.seats])
    usage, measured = Usage(), []
    for market in run.markets():
        usage.add(turn.call for own in market.accounts.values() for _, turn in own.past if turn.call)
        if market.done:
            measured.append(measure(market, names))
    if not measured:
        raise InputError(
            f"{run.folder.path} has no finished market. Repeat its command to resume it, or read it with show."
        )
    result = _score(run, PooledMarkets(measured, settings), prices, usage)
    write_page(lambda: market_page(result, run), report, export_to)
    return result


def _score(run: MarketRun, pool: PooledMarkets, reference: Floats | None, usage: Usage) -> MarketScore:
    experiment = run.experiment
    names = [kind.name for kind in experiment.seats]
    shares = len(names) * experiment.settings.shares
    bubbles = [bubble_measures(one.prices, one.values, one.volumes, shares) for one in pool.markets]
    markets = [_market(one, found, names, reference) for one, found in zip(pool.markets, bubbles, strict=True)]
    measures = {
        name: pool.mean([found[name] for found in bubbles], SIGNED if name == "relative_deviation" else POSITIVE)
        for name in bubbles[0]
    }
    why = "no --reference was given" if reference is None else "a price path is constant, or too short"
    measures["reference_correlation"] = pool.mean([[m.reference_correlation] for m in markets], CORRELATION, why)
    gain_correlation = {
        name: pool.mean(
            [correlation(one.figures[name], one.figures["trading_gain"]) for one in pool.markets],
            CORRELATION,
            "the traders do not differ enough",
        )
        for name in ("side_predictability", "quote_predictability")
    }
    types = tuple(pool.of_type(kind.name, np.array(names) == kind.name) for kind in experiment.traders)
    classes = dict(Counter(market.classification for market in markets).most_common())
    commonest = next(iter(classes))
    result = MarketScore(
        name=experiment.name,
        classification=commonest if 2 * classes[commonest] > len(markets) else "mixed",
        classifications=classes,
        summary=(),
        fundamental_values=tuple(pool.markets[0].values.tolist()),
        reference=None if reference is None else tuple(map(_known, reference)),
        markets=tuple(markets),
        measures=measures,
        trader_types=types,
        gain_correlation=gain_correlation,
        usage=asdict(usage),
        warnings=tuple(_warnings(run, markets, types, reference)),
        provenance={**{name: run.manifest.get(name) for name in _PROVENANCE}, "interval": pool.settings.interval},
    )
    return replace(result, summary=summary(result))


def _market(
    one: MeasuredMarket, bubble: dict[str, float], names: Sequence[str], reference: Floats | None
) -> MarketResult:
    traders = [
        {"trader": at + 1, "type": name, **{figure: _known(values[at]) for figure, values in one.figures.items()}}
        for at, name in enumerate(names)
    ]
    return MarketResult(
        market=one.number,
        prices=tuple(one.prices.tolist()),
        volumes=tuple(map(int, one.volumes)),
        dividends=tuple(one.dividends.tolist()),
        **classify(one.prices, one.values, one.volumes)._asdict(),
        **bubble,
        reference_correlation=None if reference is None else _known(correlation(one.prices, reference)),
        traders=tuple(traders),
    )


def _known(value: float) -> Any:
    return float(value) if np.isfinite(value) else None


def _warnings(
    run: MarketRun, markets: Sequence[MarketResult], types: Sequence[TypeResult], reference: Floats | None
) -> Iterator[str]:
    planned = run.experiment.settings.markets
    if len(markets) < planned:
        yield f"Only {len(markets):,} of {planned:,} markets are finished, and only those are scored."
    if len(markets) == 1:
        yield "One market gives no interval. Repeat the command with a higher --markets to add more."
    elif len(markets) < _FEW_MARKETS:
        yield f"The intervals rest on only {len(markets)} markets, so they are rough."
    volumes = [volume for market in markets for volume in market.volumes]
    if volumes.count(0) > len(volumes) / 3:
        yield f"Nothing traded in {volumes.count(0):,} of {count(len(volumes), 'round')}. Their prices are only quotes."
    for kind in types:
        for part, whole, what in (
            ("failed_decisions", "decisions", "replies failed"),
            ("failed_reflections", "reflections", "reflections could not be read"),
            ("rejected_orders", "orders", "orders were rejected"),
            ("missing_forecasts", "forecasts", "forecasts were missing or out of range"),
        ):
            if kind.counts[part] > _NOTABLE * kind.counts[whole]:
                yield f"{kind.name}: {kind.counts[part]:,} of {kind.counts[whole]:,} {what}."
    if reference is not None and (absent := int(np.isnan(reference).sum())):
        yield f"The reference path has no price for {count(absent, 'round')}, which its correlation leaves out."
    yield from asking_warnings(run.manifest)
    if run.manifest["code_changes"]:
        yield "A trader's code was edited in the course of the run."
