"""The warnings and biases that show only once a run is scored."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from retail_audit.backtest.score.evidence import BacktestEvidence
from retail_audit.backtest.score.results import BUY_AND_HOLD, WindowResult, Year
from retail_audit.backtest.score.versus_baseline import span_of
from retail_audit.backtest.score.withholding import doubt_warning
from retail_audit.core.text import count, listed, one_line
from retail_audit.scorers.inference.paired_tests import overlap_of

Results = Mapping[str, Sequence[WindowResult]]

_FEW_WINDOWS = 10
_SHORT_DAYS = 350
_HIGH_FEES = 0.001  # Fees as a share of the value traded.
_OFTEN = 0.1
_MOST_NAMES = 13


def listed_names(policies: Sequence[str]) -> str:
    """Names for a sentence, as in "a, b and c"."""
    shown = [one_line(policy, 60) for policy in policies[:_MOST_NAMES]]
    if len(policies) > _MOST_NAMES:
        shown.append(f"{len(policies) - _MOST_NAMES:,} more")
    return listed(shown)


def warnings_of(evidence: BacktestEvidence, results: Results) -> Iterator[str]:
    yield from evidence.warnings
    if evidence.doubted:
        yield doubt_warning(evidence)
    capped, fills = sum(one.capped for one in evidence.outcomes), sum(len(one.fills) for one in evidence.outcomes)
    if capped > _OFTEN * fills:
        yield (
            f"On {capped / fills:.0%} of orders the fee reached its cap of {evidence.settings.max_fee:.1%} of the "
            "value, since the shares are cheap or the orders small. Fees may then decide the result: see --fee-bps."
        )
    if absent := [policy for policy in evidence.policies if policy not in results]:
        yield f"There is no result for {listed_names(absent)}. See what was skipped or is unfinished."
    everything = {(result.symbol, result.start) for own in results.values() for result in own}
    sizes = {policy: len(own) for policy, own in results.items()}
    if partial := [f"{one_line(policy, 40)} ({size:,})" for policy, size in sizes.items() if size < len(everything)]:
        yield (
            f"Not every policy ran on all {len(everything):,} stock-windows: {listed_names(partial)}. So the "
            "leaderboard's rows cannot be compared directly. "
            "The tests use only what a policy shares with buy-and-hold."
        )
    for policy, own in results.items():
        if ruined := sum(result.ruined for result in own):
            yield f"A short by {one_line(policy)} lost the whole account in {count(ruined, 'stock-window')}."


def biases_of(evidence: BacktestEvidence, results: Results, years: Sequence[Year]) -> Iterator[str]:
    yield from evidence.biases
    rivals = {policy: own for policy, own in results.items() if policy != BUY_AND_HOLD}
    if rivals:
        yield from _of_the_tests(rivals)
    if sampled := [name for name, one in evidence.conditions.items() if one.is_sampled]:
        yield (
            f"The replies of {listed_names(sampled)} are sampled, so this is one draw. To see how far the result moves "
            "by chance, make more runs with --repeat 1, 2 and so on, and give them all to retail-audit compare."
        )
    idle = [policy for policy, own in results.items() if len({one.trades > 0 for one in own}) > 1]
    if idle:
        yield (
            f"Windows without a trade have no Sharpe ratio, so the mean for {listed_names(idle)} covers only "
            "those with one. The mean return covers them all."
        )
    yield from _of_the_fees(evidence, [result for own in results.values() for result in own])
    yield from _of_the_years(years)


def _of_the_tests(rivals: Results) -> Iterator[str]:
    spans = tuple(sorted({span_of(result) for own in rivals.values() for result in own}))
    independent = overlap_of(spans).independent
    if round(independent) < len(spans):
        yield (
            f"The {len(spans):,} windows overlap, and are worth about {independent:.0f} separate ones. "
            "The robust p-values allow for that, and the t-test does not."
        )
    if round(independent) < _FEW_WINDOWS:
        yield f"With only {count(len(spans), 'window')}, the ranking may owe much to the period."
    if max(last - first for first, last in spans) < _SHORT_DAYS:
        yield "The windows are under a year long. Compounding their returns to a year overstates the mean."
    yield (
        "The leaderboard and the bull and bear years show means of Sharpe ratios. Even on a random walk, such a mean "
        "flatters rules that buy after a fall, and marks down those that follow trends. The verdicts avoid this by "
        "pooling all days."
    )
    if len(rivals) > 1:
        yield (
            f"The best of {len(rivals):,} policies looks good partly by luck. The verdicts allow for those in this "
            "run, and not for any that were tried and dropped before it. --trials counts those in the deflated ratio."
        )


def _of_the_fees(evidence: BacktestEvidence, results: Sequence[WindowResult]) -> Iterator[str]:
    terms = evidence.settings
    costly = [
        result
        for result in results
        if result.fees > _HIGH_FEES * result.traded_value and result.fees > 2 * terms.min_fee * result.trades
    ]
    if costly and terms.fee_bps is None:
        worst = max(costly, key=lambda result: result.fees / result.traded_value)
        adjusted = " They are charged per share on adjusted prices, so a stock that later split pays more than it did."
        yield (
            f"Fees came to over {_HIGH_FEES:.1%} of the value traded in {len(costly):,} of "
            f"{count(len(results), 'result')}, and to {worst.fees / worst.traded_value:.2%} for "
            f"{one_line(worst.symbol)} from {worst.start}.{'' if evidence.conventions.levels_of_the_day else adjusted} "
            "That counts against a policy that trades often."
        )


def _of_the_years(years: Sequence[Year]) -> Iterator[str]:
    regimes = Counter(year.regime for year in years if year.regime)
    if len(years) > 2 and (lone := [regime for regime, number in regimes.items() if number == 1]):
        each = " each" if len(lone) > 1 else ""
        yield f"The figures for {listed_names(lone)} markets rest on a single year{each}."
