"""`compare`: paired differences between runs."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np
import pandas as pd

from retail_audit.audit.report.comparison import comparison_page, comparison_text
from retail_audit.audit.score.evidence import Evidence, Source, read_evidence
from retail_audit.audit.score.paired_accounts import pair_accounts
from retail_audit.audit.score.paired_samples import (
    MEASURES,
    TOO_FEW_POINTS,
    agreement,
    correlation_across,
    difference,
    measure_placebo,
    placebo_mismatch,
    returns_differ,
    shared_stock_days,
)
from retail_audit.audit.score.portfolio import conclude
from retail_audit.audit.score.results import ComparedRun, ComparisonFields, Pair
from retail_audit.audit.score.score import sample_warnings
from retail_audit.audit.score.sections import measure_cross_section, measure_delay
from retail_audit.audit.score.verdict import Estimator, measure_split
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, short_names
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import check_destinations
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.portfolio.split import AccountSplit, split_account

_UNEVEN_STEPS = 0.01

Named = TypeVar("Named")


@dataclass(frozen=True, kw_only=True)
class Comparison(ComparisonFields, Reported):
    """Several runs, and the difference of every pair. `print(comparison)` lays them out."""

    _ROWS = "runs"

    def __str__(self) -> str:
        return comparison_text(self)

    def _gist(self) -> str:
        return f"of {count(len(self.runs), 'run')}: {', '.join(run.name for run in self.runs)}"

    def _page(self) -> Page:
        return comparison_page(self)


def compare(
    sources: Sequence[Source] | Mapping[str, Source],
    settings: ScoreSettings | None = None,
    *,
    table: TableSettings | None = None,
    report: FilePath | None = None,
    export_to: FilePath | None = None,
) -> Comparison:
    """Compare every pair of runs or decisions tables on the stock-days that the two share.

    Two imported logs are compared as accounts, on the times that they share, if either gives sizes or shorts.

    Args:
        sources: Two or more, as a list, or as a mapping from the names to show.
        settings: The interval method, its seed, and whether actions were sampled.
        table: How the tables among them are written, where that cannot be inferred.
        report: Where to write an HTML page.
        export_to: A folder for the figures and tables as files.
    """
    settings, table = given_record("settings", settings, ScoreSettings), given_record("table", table, TableSettings)
    if isinstance(sources, str | os.PathLike | pd.DataFrame) or len(sources) < 2:
        raise InputError("There is nothing to compare. Give two or more runs or tables.")
    check_destinations(report, export_to)
    named = sources if isinstance(sources, Mapping) else dict(zip(short_names(sources), sources, strict=True))
    evidence = {name: read_evidence(source, table, settings.sampled) for name, source in named.items()}
    if not isinstance(sources, Mapping):
        evidence = by_given_names(evidence, lambda one: one.given_name)
    episode, *others = sorted({one.words.day for one in evidence.values()})
    if others:
        raise InputError(f"Some of these are scored by the {episode} and some by the {others[0]}. Import them alike.")
    estimator = Estimator(settings, EpisodeWords(episode))
    alone = [_alone(name, one, estimator) for name, one in evidence.items()]
    warnings = attribute_warnings([(one_line(run.name), said) for run, said in alone])
    splits = {name: split_account(one.account) for name, one in evidence.items() if one.account}
    pairs = [_judged_pair(evidence, splits, names, estimator, warnings) for names in combinations(evidence, 2)]
    if not any(pair.stock_days or (pair.portfolio and pair.portfolio["active"].n) for pair in pairs):
        if any(pair.portfolio for pair in pairs):
            raise InputError("No two of these accounts share a stretch of time. Give logs that cover the same dates.")
        raise InputError(
            f"No two of these share a {estimator.words.stock_day} with a valid decision. "
            "Generate them with the same --data, --stock-days and --seed."
        )
    runs = tuple(run for run, _ in alone)
    correlation = correlation_across([(run.portfolio_return, run.ic) for run in runs])
    comparison = Comparison(
        episode=episode,
        runs=runs,
        pairs=_adjusted(pairs),
        warnings=tuple(warnings),
        portfolio_ic_correlation=correlation,
        reasons={"portfolio_ic_correlation": TOO_FEW_POINTS.format("runs")} if correlation is None else {},
    )
    return publish(comparison, report, export_to)


def by_given_names(runs: Mapping[str, Named], given_name: Callable[[Named], str | None]) -> dict[str, Named]:
    """The runs under their own names, where they have any. A name that is not theirs alone gains the folder's."""
    names = {folder: given_name(one) for folder, one in runs.items()}
    times = Counter([*runs, *(name for folder, name in names.items() if name != folder)])

    def shown(folder: str, name: str | None) -> str:
        if name is None or name == folder:
            return folder
        return name if times[name] == 1 else f"{name} ({folder})"

    return {shown(folder, names[folder]): one for folder, one in runs.items()}


def _alone(name: str, evidence: Evidence, estimator: Estimator) -> tuple[ComparedRun, list[str]]:
    """A run on its own sample, and the warnings about it."""
    estimator = replace(estimator, planned_dates=evidence.planned_dates)
    split = measure_split(evidence.decisions, estimator, evidence.why_no_chances)
    conclusion = conclude(evidence, split, measure_delay(evidence.decisions, estimator) if evidence.account else {})
    cross_section = measure_cross_section(evidence.decisions, estimator)
    run = ComparedRun(
        name=name,
        policy=evidence.policy,
        stock_days=len(evidence.decisions),
        switching_stock_days=int(evidence.decisions.has_both.sum()),
        verdict=conclusion.verdict,
        verdict_basis=conclusion.basis,
        portfolio=conclusion.portfolio,
        **vars(split),
        ic=cross_section["ic"],
        portfolio_return=cross_section["portfolio_return"],
    )
    return run, list(dict.fromkeys([*sample_warnings(evidence, estimator.settings), *conclusion.warnings]))


def _adjusted(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
    """The pairs with Holm's p-values. A measure that some lack shares its family with their ex-ante timing."""
    adjusted: list[dict[str, float | None]] = [{} for _ in pairs]
    for name in dict.fromkeys(name for pair in pairs for name in (*pair.differences, *(pair.portfolio or ()))):
        found = [{**pair.differences, **(pair.portfolio or {})} for pair in pairs]
        family = holm([one.get(name, one["ex_ante"]).p_value for one in found])
        for own, one, p_value in zip(adjusted, found, family, strict=True):
            if name in one:
                own[name] = p_value
    return tuple(replace(pair, adjusted_p=own) for pair, own in zip(pairs, adjusted, strict=True))


def _judged_pair(
    evidence: Mapping[str, Evidence],
    splits: Mapping[str, AccountSplit],
    names: tuple[str, str],
    estimator: Estimator,
    warnings: list[str],
) -> Pair:
    """A pair's differences: as accounts too, if either log gives sizes or shorts and both have an account."""
    one, other = (evidence[name] for name in names)
    sized = [one_line(name) for name in names if evidence[name].basis == "portfolio"]
    both = " and ".join(map(one_line, names))
    if not sized or one.account is None or other.account is None:
        if sized:
            warnings.append(
                f"Of {both}, only {sized[0]} has an account, so they are compared as long or flat, without its sizes "
                "and shorts. If the other is a log, import it again."
            )
        return _pair(evidence, *names, estimator, warnings)
    paired = pair_accounts((one.account, other.account), (splits[names[0]], splits[names[1]]))
    warnings += [warning.format(both) for warning in paired.warnings]
    if len(sized) == 1:
        warnings.append(f"Of {both}, only {sized[0]} gives sizes or shorts. The other is taken as equal positions.")
    return replace(_pair(evidence, *names, estimator, []), portfolio=paired.differences)


def _pair(evidence: Mapping[str, Evidence], first: str, second: str, estimator: Estimator, warnings: list[str]) -> Pair:
    one, other = evidence[first], evidence[second]
    estimator = replace(estimator, planned_dates=max(one.planned_dates or 0, other.planned_dates or 0) or None)
    sides = shared_stock_days(one.decisions, other.decisions)
    shared, both = len(sides[0]), f"{one_line(first)} and {one_line(second)}"
    same_sample = shared == len(one.decisions) == len(other.decisions)
    if not same_sample:
        warnings.append(
            f"The samples of {both} differ: they have {len(one.decisions):,} and {len(other.decisions):,} "
            f"{one.words.stock_day}s, and are compared on the {shared:,} with a valid decision in both."
        )
    placebo = None
    for real, masked in ((one, other), (other, one)):
        if placebo_mismatch(real, masked) is None:
            placebo = measure_placebo(real, masked, estimator)
    if sides[0].steps != sides[1].steps:
        warnings.append(
            f"{both} have {sides[0].steps} and {sides[1].steps} decisions a {one.words.day}, "
            "so their horizons or the hours that they cover differ."
        )
    elif placebo is None and returns_differ(*sides):
        warnings.append(f"{both} have different returns at the same steps, so the data differ as well as the policy.")
    elif shared and (uneven := np.mean(sides[0].valid != sides[1].valid)) > _UNEVEN_STEPS:
        warnings.append(
            f"On {uneven:.1%} of steps only one of {both} has a valid decision. "
            "Sums over fewer steps are smaller, so part of a difference may come from those gaps."
        )
    names = [name for name in MEASURES if name != "expected_ex_ante" or any(s.chances is not None for s in sides)]
    return Pair(
        first=first,
        second=second,
        stock_days=shared,
        same_sample=same_sample,
        differences={name: difference(name, [([sides[0]], [sides[1]])], estimator) for name in names},
        placebo=placebo,
        agreement=agreement(*sides, estimator),
    )
