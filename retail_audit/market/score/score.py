"""`score` for a market run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from retail_audit.artifacts.manifest import asking_warnings
from retail_audit.artifacts.unattributed import with_unattributed
from retail_audit.core.arrays import Floats, finite_or_none
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath
from retail_audit.core.model import Usage
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import changed_fields, spelled
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, one_line
from retail_audit.market.report.page import market_page
from retail_audit.market.report.text import score_text, summary
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.score.metrics import MeasuredMarket, measure, measure_recorded
from retail_audit.market.score.pooled import PooledMarkets, spread_of
from retail_audit.market.score.reference import Reference, human_prices, read_reference
from retail_audit.market.score.results import MarketResult, MarketScoreFields, TypeResult
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination
from retail_audit.scorers.inference.intervals import CORRELATION
from retail_audit.scorers.market.bubbles import bubble_measures, classify, correlation

_NO_VOLUMES = "the record has no volumes"
_FEW_MARKETS = 5
_NOTABLE = 0.1  # The share of failures, rejections or missing forecasts that earns a warning.
_PROVENANCE = ("identity_hash", "created", "settings", "traders", "args", "prompt_version", "code_changes", "packages")


@dataclass(frozen=True, kw_only=True)
class MarketScore(MarketScoreFields, Reported):
    """A market experiment's results. `print(score)` lays them out."""

    def __str__(self) -> str:
        return score_text(self)

    def _gist(self) -> str:
        return f"{one_line(self.name, 60)}: {self.classification}, in {count(len(self.markets), 'market')}"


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
    run = MarketRun.open(path)
    prices = given_reference(run, reference, table)
    result = score_markets(run, *measured_markets(run), settings, prices)
    return publish(result, report, export_to, lambda: market_page(result, run), reads=run)


def given_reference(run: MarketRun, reference: Reference | None, table: TableSettings | None) -> Floats | None:
    if table and reference is None:
        flag = spelled(changed_fields(table)[0])
        raise InputError(f"--{flag} says how a table is written. Add --reference, or leave it out.")
    return None if reference is None else read_reference(reference, run.experiment.settings.rounds, table)


def measured_markets(run: MarketRun) -> tuple[list[MeasuredMarket], Usage]:
    """A run's finished markets, and the model calls of all that it has begun."""
    names = np.array([kind.name for kind in run.experiment.seats])
    usage, measured = Usage(), [measure_recorded(one, run.experiment.settings) for one in run.recorded_markets()]
    for market in run.markets():
        for _, turn in (step for own in market.accounts.values() for step in own.past):
            usage.add(turn.all_calls)
        if market.done:
            measured.append(measure(market, names))
    if not measured:
        raise InputError(
            f"{run.folder.path} has no finished market. Repeat its command to resume it, or read it with show."
        )
    return measured, with_unattributed(usage, run.folder)


def score_markets(
    run: MarketRun, measured: Sequence[MeasuredMarket], usage: Usage, settings: ScoreSettings, given: Floats | None
) -> MarketScore:
    """Score some of a run's markets, against a `given` reference path or else that of people."""
    experiment = run.experiment
    pool = PooledMarkets(measured, experiment.settings, settings)
    reference = human_prices(experiment.settings) if given is None else given
    markets = [_market(one, experiment.settings.shares, reference) for one in measured]
    reasons = {
        **dict.fromkeys(("mse_fundamental", "relative_deviation", "relative_absolute_deviation"), ""),
        **dict.fromkeys(("amplitude", "duration"), ""),
        "turnover": _NO_VOLUMES,
        "reference_correlation": (
            "no --reference was given" if reference is None else "a price path is constant, or too short"
        ),
        "final_value_spread": pool.why_no_wealth() or "",
    }
    ranges = pool.ranges
    measures = {
        name: pool.mean(([getattr(market, name)] for market in markets), ranges[name], reason)
        for name, reason in reasons.items()
    }
    gain_correlation = {
        name: pool.mean(
            [correlation(one.figures[name], one.figures["trading_gain"]) for one in measured],
            CORRELATION,
            pool.why_no_wealth() or "the traders do not differ enough",
        )
        for name in ("side_predictability", "quote_predictability")
    }
    types = tuple(map(pool.of_type, dict.fromkeys(name for one in measured for name in one.types.tolist())))
    classes = dict(Counter(market.classification for market in markets).most_common())
    commonest = next(iter(classes))
    provenance = {name: run.manifest.get(name) for name in (*_PROVENANCE, "record")}
    result = MarketScore(
        name=experiment.name,
        classification=commonest if 2 * classes[commonest] > len(markets) else "mixed",
        classifications=classes,
        summary=(),
        fundamental_values=tuple(measured[0].values.tolist()),
        reference=None if reference is None else tuple(map(finite_or_none, reference)),
        reference_source=None if reference is None else "humans" if given is None else "given",
        record_check=experiment.record.check if experiment.record else None,
        markets=tuple(markets),
        measures=measures,
        trader_types=types,
        gain_correlation=gain_correlation,
        usage=asdict(usage),
        warnings=(*_record_warnings(run, measured), *_warnings(run, markets, types, reference)),
        provenance={**provenance, "interval": settings.interval},
    )
    return replace(result, summary=summary(result))


def _market(one: MeasuredMarket, shares: int, reference: Floats | None) -> MarketResult:
    traders = [
        {
            "trader": at + 1,
            "type": name,
            **{figure: finite_or_none(values[at]) for figure, values in one.figures.items()},
        }
        for at, name in enumerate(one.types.tolist())
    ]
    bubble: dict[str, Any] = bubble_measures(one.prices, one.values, one.volumes, one.size * shares)
    reasons: dict[str, str] = {}
    if np.isnan(one.volumes).any():
        reasons |= dict.fromkeys(("volumes", "turnover"), _NO_VOLUMES)
    if np.isnan(one.dividends).any():
        reasons["dividends"] = "the record has no dividends"
    if np.isnan(spread := spread_of(one.figures["final_value"])):
        reasons["final_value_spread"] = reasons.get("dividends", "the record has no fills")
    return MarketResult(
        market=one.number,
        name=one.name,
        group=one.group,
        size=one.size,
        prices=tuple(one.prices.tolist()),
        volumes=None if "volumes" in reasons else tuple(map(int, one.volumes)),
        dividends=None if "dividends" in reasons else tuple(one.dividends.tolist()),
        **classify(one.prices, one.values, np.nan_to_num(one.volumes, nan=1))._asdict(),
        **{**bubble, "turnover": finite_or_none(bubble["turnover"])},
        reference_correlation=None if reference is None else finite_or_none(correlation(one.prices, reference)),
        final_value_spread=finite_or_none(spread),
        traders=tuple(traders),
        reasons=reasons,
    )


def _record_warnings(run: MarketRun, measured: Sequence[MeasuredMarket]) -> Iterator[str]:
    if not run.experiment.record:
        return
    yield from run.experiment.record.warnings
    if len(groups := list(dict.fromkeys(str(one.group) for one in measured))) > 1:
        yield (
            f"These markets are of {len(groups):,} kinds ({one_line(', '.join(groups), 120)}), and the figures on "
            "prices pool them all. To see each kind, give this run to compare."
        )
    if unsized := sum(bool(np.isnan(one.volumes).any()) for one in measured):
        yield (
            f"The record has no volumes for {count(unsized, 'market')}, so every price there is taken for a trade. "
            "If some were only quotes, the class could differ."
        )
    paid = {dividend for one in measured for dividend in one.dividends.tolist() if np.isfinite(dividend)}
    if unknown := paid - set(run.experiment.settings.dividends):
        yield (
            f"The record has a dividend of {min(unknown):g}, which the design lacks, so the fundamental value and the "
            "class may be wrong. Read it again with its own --dividends, --interest and --redemption."
        )
    if oversold := sum(one.oversold for one in measured):
        yield f"In {count(oversold, 'market')} a trader sells more shares than the design gives it. Check --shares."
    if overspent := sum(one.overspent for one in measured):
        yield f"In {count(overspent, 'market')} a trader spends more cash than the design gives it. Check --cash."


def _warnings(
    run: MarketRun, markets: Sequence[MarketResult], types: Sequence[TypeResult], reference: Floats | None
) -> Iterator[str]:
    planned = run.experiment.settings.markets
    if len(markets) < planned and not run.experiment.record:
        yield f"Only {len(markets):,} of {planned:,} markets are finished, and only those are scored."
    if len(markets) == 1:
        more = "" if run.experiment.record else " Repeat the command with a higher --markets to add more."
        yield f"One market gives no interval.{more}"
    elif len(markets) < _FEW_MARKETS:
        yield f"The intervals rest on only {len(markets)} markets, so they are rough."
    volumes = [volume for market in markets for volume in market.volumes or ()]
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
