"""`compare`, for backtests: every two policies, from one run or several (FINSABER, Table 5)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from retail_audit.backtest.report.comparison import comparison_page, comparison_summary, comparison_text
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.score.conditions import TERMS, Condition, distinct_names, unique
from retail_audit.backtest.score.evidence import BacktestEvidence, read_evidence
from retail_audit.backtest.score.pairs import Repeat, Side, StockWindow, pair_of
from retail_audit.backtest.score.results import BUY_AND_HOLD, BacktestComparisonFields, PolicyPair
from retail_audit.backtest.score.score import outcomes_by_policy
from retail_audit.backtest.score.versus_baseline import judged
from retail_audit.backtest.score.withholding import confirmed, doubt_warning
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath
from retail_audit.core.settings.fields import spelled
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, one_line
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination

_MOST_SYMBOLS = 12
_SAME_PRICES = 1e-3  # A vendor's rounding, and its later dividends, move a window's return by less.


@dataclass(frozen=True, kw_only=True)
class BacktestComparison(BacktestComparisonFields, Reported):
    """Policies from one or more backtests, and the gaps between every two. `print(comparison)` lays them out."""

    _ROWS = "policies"

    def __str__(self) -> str:
        return comparison_text(self)

    def _page(self) -> Page:
        return comparison_page(self)


@dataclass(eq=False)
class _Contender:
    """One condition on one `sample` of stock-windows, with a repeat for each run that has it."""

    condition: Condition
    sample: frozenset[StockWindow]
    repeats: list[Repeat] = field(default_factory=list)
    name: str = ""

    @property
    def finished(self) -> set[StockWindow]:
        return set.intersection(*(set(one.outcomes) for one in self.repeats))

    @property
    def is_baseline(self) -> bool:
        return self.condition.name == BUY_AND_HOLD


def compare(
    runs: Mapping[str, FilePath],
    settings: ScoreSettings,
    *,
    policies: Sequence[str] | None = None,
    report: Destination = None,
    export_to: Destination = None,
) -> BacktestComparison:
    """Compare the policies of some backtests, by name. `retail_audit.compare` explains the arguments."""
    result = compare_evidence(
        {name: read_evidence(BacktestRun.open(run)) for name, run in runs.items()}, settings, policies
    )
    return publish(result, report, export_to)


def compare_evidence(
    runs: Mapping[str, BacktestEvidence], settings: ScoreSettings, policies: Sequence[str] | None = None
) -> BacktestComparison:
    """Compare evidence that is already in memory."""
    contenders = _contenders(runs, policies)
    if len(contenders) == 1 == len(contenders[0].repeats):
        raise InputError(f"There is only {contenders[0].name} to compare. Give another backtest, or more policies.")
    samples = {one.sample for one in contenders}
    pairs, by_symbol = _judged_pairs(contenders, settings)
    are_apart = len(samples) > 1 and not any(first & second for first, second in combinations(samples, 2))
    if are_apart or not (pairs or (len(contenders) == 1 and contenders[0].finished)):
        raise InputError(
            "These backtests share no stock-window. Run them with the same --data, stocks, --start, --end and "
            "--window, and the same --seed if the selector is random."
        )
    if any(one.with_doubted for one in runs.values()):
        whole = _judged_pairs([_with_doubted(one) for one in contenders], settings)
        pairs, by_symbol = _agreed(pairs, whole[0]), _agreed(by_symbol, whole[1])
    said = [
        (one_line(name), [*one.warnings, *([doubt_warning(one)] if one.doubted else [])]) for name, one in runs.items()
    ]
    result = BacktestComparison(
        warnings=tuple(dict.fromkeys([*attribute_warnings(said), *_mismatches(contenders)])),
        summary=(),
        policies=tuple(Side(one.name, one.repeats, sorted(one.finished)).alone() for one in contenders if one.finished),
        pairs=pairs,
        pairs_by_symbol=by_symbol,
    )
    return replace(result, summary=tuple(comparison_summary(result)))


def sample_of(evidence: BacktestEvidence) -> frozenset[StockWindow]:
    return frozenset((one.start, one.end, one.symbol) for one in evidence.baselines.values())


def _contenders(runs: Mapping[str, BacktestEvidence], policies: Sequence[str] | None) -> list[_Contender]:
    """Each condition once, with buy-and-hold last. A run that only copies another's policy adds no repeat."""
    found: list[_Contender] = []
    known = {name for one in runs.values() for label, own in one.conditions.items() for name in (label, own.name)}
    if unknown := set(policies or ()) - known:
        raise unknown_name("policy", min(unknown), sorted(known))
    for run, evidence in runs.items():
        for label, outcomes in outcomes_by_policy(evidence).items():
            condition = evidence.conditions[label]
            if policies and not {label, condition.name} & set(policies):
                continue
            new, repeat = _Contender(condition, sample_of(evidence)), Repeat.of(run, evidence, outcomes)
            same = next((one for one in found if _is_repeat_of(one, new, repeat)), None)
            if same is None:
                found.append(same := new)
            if not any(_is_copy(repeat, other, condition) for other in same.repeats):
                same.repeats.append(repeat)
    found.sort(key=lambda one: one.is_baseline)
    names = unique(distinct_names([one.condition for one in found]), [one.repeats[0].run for one in found])
    return [replace(one, name=name) for one, name in zip(found, names, strict=True)]


def _is_repeat_of(earlier: _Contender, new: _Contender, repeat: Repeat) -> bool:
    alike = (earlier.condition, earlier.sample) == (new.condition, new.sample)
    return alike and _have_same_prices(earlier.repeats[0], repeat)


def _is_copy(one: Repeat, other: Repeat, condition: Condition) -> bool:
    """Whether two runs hold the same decisions, and not by chance: a policy that is asked had the same seeds."""
    draws = {(side.evidence.settings.seed, side.evidence.settings.repeat) for side in (one, other)}
    if one.outcomes.keys() - other.outcomes.keys() or (condition.stepped and len(draws) > 1):
        return False
    return all(
        np.array_equal(own.targets, other.outcomes[key].targets, equal_nan=True) for key, own in one.outcomes.items()
    )


def _have_same_prices(one: Repeat, other: Repeat) -> bool:
    for key in one.outcomes.keys() & other.outcomes.keys():
        ours, theirs = (side.outcomes[key].bars.closes for side in (one, other))
        if abs(ours[-1] / ours[0] * theirs[0] / theirs[-1] - 1) > _SAME_PRICES:
            return False
    return True


def _rivalries(contenders: Sequence[_Contender]) -> Iterator[tuple[_Contender, _Contender]]:
    """Every two, except that a run's buy-and-hold meets only the policies on its own stock-windows and terms."""
    for first, second in combinations(contenders, 2):
        is_own = first.sample == second.sample and not _other_terms(first, second)
        if not second.is_baseline or (is_own and not first.is_baseline) or len(contenders) == 2:
            yield first, second


def _other_terms(first: _Contender, second: _Contender) -> list[str]:
    return [name for name in TERMS if first.condition.facts.get(name) != second.condition.facts.get(name)]


def _judged_pairs(
    contenders: Sequence[_Contender], settings: ScoreSettings
) -> tuple[tuple[PolicyPair, ...], tuple[PolicyPair, ...]]:
    """The pairs over all that they share, and then symbol by symbol where the runs have a few fixed ones."""
    sides: dict[tuple[_Contender, tuple[StockWindow, ...]], Side] = {}

    def paired(both: Sequence[_Contender], windows: Sequence[StockWindow], symbol: str | None = None) -> PolicyPair:
        first, second = (sides.setdefault((one, tuple(windows)), Side(one.name, one.repeats, windows)) for one in both)
        return pair_of(first, second, settings, symbol)

    pairs, by_symbol = [], []
    for both in _rivalries(contenders):
        if not (shared := sorted(both[0].finished & both[1].finished)):
            continue
        pairs.append(paired(both, shared))
        symbols = sorted({symbol for _, _, symbol in shared})
        is_fixed = all(one.repeats[0].evidence.settings.selector == "fixed" for one in both)
        if is_fixed and 1 < len(symbols) <= _MOST_SYMBOLS:
            by_symbol += [paired(both, [key for key in shared if key[2] == symbol], symbol) for symbol in symbols]
    return _with_verdicts(pairs), _with_verdicts(by_symbol)


def _with_verdicts(pairs: Sequence[PolicyPair]) -> tuple[PolicyPair, ...]:
    """The pairs with verdicts, after Holm's correction over every gap of them all."""
    verdicts, found = iter(judged([gap.difference for pair in pairs for gap in pair.gaps])), []
    for pair in pairs:
        gaps = [replace(gap, adjusted_p=p, verdict=said) for gap, (p, said) in zip(pair.gaps, verdicts, strict=False)]
        found.append(replace(pair, gaps=tuple(gaps)))
    return tuple(found)


def _with_doubted(contender: _Contender) -> _Contender:
    repeats = []
    for one in contender.repeats:
        whole, label = one.evidence.with_doubted or one.evidence, next(iter(one.outcomes.values())).policy
        repeats.append(Repeat.of(one.run, whole, outcomes_by_policy(whole)[label]))
    return replace(contender, repeats=repeats)


def _agreed(kept: Sequence[PolicyPair], whole: Sequence[PolicyPair]) -> tuple[PolicyPair, ...]:
    others = {(one.first, one.second, one.symbol): one.gaps for one in whole}
    return tuple(
        replace(one, gaps=tuple(map(confirmed, one.gaps, others.get((one.first, one.second, one.symbol), one.gaps))))
        for one in kept
    )


def _mismatches(contenders: Sequence[_Contender]) -> Iterator[str]:
    """What else than the policy could make a gap."""
    for one in contenders:
        if (most := max(len(repeat.outcomes) for repeat in one.repeats)) > len(one.finished):
            yield f"The repeats of {one.name} are taken on the {len(one.finished):,} of {most:,} stock-windows in all."
    for first, second in _rivalries(contenders):
        runs = " and ".join(one_line(one.repeats[0].run) for one in (first, second))
        shared, sizes = len(first.finished & second.finished), (len(first.finished), len(second.finished))
        if shared < max(sizes) and not second.is_baseline:
            yield (
                f"{first.name} has {sizes[0]:,} stock-windows and {second.name} has {sizes[1]:,}. "
                + (f"They are compared on the {shared:,} that both have." if shared else "They share none.")
            )
        if terms := _other_terms(first, second):
            yield f"{runs} differ in --{', --'.join(map(spelled, terms))}, so part of a gap comes from that."
        if not _have_same_prices(first.repeats[0], second.repeats[0]):
            yield f"{runs} have different prices for the same stock-windows, so part of a gap comes from the data."
        named, blind = sorted(
            (one.condition.facts for one in (first, second)), key=lambda facts: bool(facts.get("blind"))
        )
        if blind.get("blind") and named.get("documents"):
            yield f"Of {runs}, the blind run also lacks the documents. A gap may come from those, and not from memory."
