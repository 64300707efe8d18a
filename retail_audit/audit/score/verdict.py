"""The split of timing alpha, the verdict that rests on it, and both in plain words."""

from dataclasses import dataclass, field

from retail_audit.audit.run.sampling import NO_PROBABILITIES
from retail_audit.audit.score.results import basis_of, confirming, decisive
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.estimate import Estimate, TimingVerdict
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.reports.tables import BPS
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import MIN_VALID_WITH_FAILURES, Decisions
from retail_audit.scorers.inference.always_valid import always_valid
from retail_audit.scorers.inference.intervals import SIGNED, estimate
from retail_audit.scorers.inference.statistic import Statistic

NO_VALID_DECISION = "every decision failed"
# By whether the delayed figure is still clear of zero, and whether the delay clearly shrinks it.
_DELAYED = {
    (True, False): "survives, so it is not just bid-ask bounce",
    (True, True): "shrinks but survives, so at most part of it is bid-ask bounce",
    (False, True): "shrinks and is no longer clear, so it may be bid-ask bounce",
    (False, False): "is no longer clear, though the delay changes it by no more than chance would",
}


@dataclass(frozen=True)
class Split:
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate
    expected_ex_ante: Estimate
    expected_switch_timing: Estimate


@dataclass(frozen=True)
class Estimator:
    """Makes estimates by the chosen interval method, and words the reason for any that is undefined.

    `planned_dates` marks a run that could stop once it was clear. It gets always-valid intervals, or none.
    """

    settings: ScoreSettings
    words: EpisodeWords = field(default_factory=EpisodeWords)
    planned_dates: int | None = None

    def estimate(self, statistic: Statistic, if_undefined: str, bounds: tuple[float, float] = SIGNED) -> Estimate:
        if self.planned_dates:
            return always_valid(statistic, self.planned_dates, if_undefined)
        return estimate(statistic, self.settings, if_undefined, bounds, self.words.date)

    def timing(self, decisions: Decisions, statistic: Statistic) -> Estimate:
        """An estimate over all scored stock-days. A policy that only ever does one thing has none, not a zero."""
        found = self.estimate(statistic, self.needs_two_dates)
        if decisions.varies:
            return found
        return Estimate(n=found.n, dates=found.dates, reason=self.why_no_timing(decisions))

    def why_no_timing(self, decisions: Decisions) -> str:
        """Why a mean over the switching stock-days would be undefined."""
        if not decisions.valid.any():
            return NO_VALID_DECISION
        if not decisions.has_both.any():
            return f"no {self.words.stock_day} switches"
        return f"no switching {self.words.stock_day} has {MIN_VALID_WITH_FAILURES} valid decisions"

    @property
    def needs_two_dates(self) -> str:
        return f"needs at least two {self.words.date}s"

    @property
    def nothing_shared(self) -> str:
        return f"no {self.words.stock_day} has a valid decision in both"


def measure_split(decisions: Decisions, estimator: Estimator, why_no_chances: str = NO_PROBABILITIES) -> Split:
    overall, ex_ante = timing.timing_alpha_all(decisions), timing.ex_ante(decisions)
    parts = (overall, ex_ante, overall - ex_ante, timing.switch_timing(decisions))
    expected = [Estimate(reason=why_no_chances)] * 2
    if decisions.chances is not None:
        measures = (timing.ex_ante, timing.switch_timing)
        expected = [estimator.timing(decisions, measure(decisions, decisions.chances)) for measure in measures]
    return Split(
        estimator.estimate(timing.timing_alpha(decisions), estimator.why_no_timing(decisions)),
        *(estimator.timing(decisions, part) for part in parts),
        *expected,
    )


def judge(decisions: Decisions, split: Split) -> TimingVerdict:
    return verdict_of(decisive(split) if decisions.has_both.any() else Estimate())


def verdict_of(basis: Estimate) -> TimingVerdict:
    return "unscorable" if basis.low is None else timing.VERDICTS[basis.sign]


def explain(decisions: Decisions, split: Split, words: EpisodeWords, mostly_holds: bool = False) -> tuple[str, ...]:
    """The verdict in sentences. The paper's figure comes first."""
    if not decisions.valid.any():
        return ("Every decision failed, so there is nothing to score.",)
    if not decisions.has_both.any():
        return _without_switches(decisions, split, words)
    sentences = [_papers_figure(decisions, split.timing_alpha, words)]
    found, switches, is_expected = decisive(split), confirming(split), basis_of(split) == "expected_ex_ante"
    if found.low is None:
        dates = f"With only one {words.date}" if found.dates < 2 else f"As {found.reason}"
        return (*sentences, f"{dates}, skill cannot be told from luck. Score more {words.date}s.")
    sentences.append(
        f"Over all {words.stock_day}s it is {_bps(split.timing_alpha_all)}, of which {_bps(split.hindsight)} is "
        "hindsight: the effect of judging each action against an average that includes later ones. "
        "Nobody could trade against that part."
    )
    rest = f"The rest, the ex-ante part, is {with_interval(split.ex_ante)}"
    if is_expected:
        sentences.append(f"{rest}, which includes the luck of drawing each action at random.")
        rest = f"Scoring the chance of long in place of the draw removes that luck, and gives {with_interval(found)}"
    if found.sign == 0:
        digits = BPS.fitted_to(found).decimals
        sentences.append(
            f"{rest}, so neither good nor bad timing is detected. These data could still hide a loss of "
            f"{abs(found.low):.{digits}f} or a gain of {found.high or 0:.{digits}f} bps a {words.stock_day}."
        )
    elif found.sign < 0:
        sentences.append(
            f"{rest}: the policy tends to be long before weaker returns, "
            "so the other side would have gained, before spread and costs."
        )
    else:
        sentences.append(f"{rest}: the policy tends to be long before stronger returns. That ignores spread and costs.")
    switch_timing = f"Switch timing, which compares each action only with the same {words.day}'s earlier ones,"
    if found.sign and found.method == "always-valid" and not switches.sign:
        sentences.append(
            f"{switch_timing} is not yet clear, at {with_interval(switches)}. That is usual when a run stops early, "
            "and leaves open whether the effect comes from when stocks were held or from which."
        )
    elif found.sign and switches.sign != found.sign:
        sentences.append(
            f"{switch_timing} does not confirm this, at {with_interval(switches)}. "
            "So the effect may come from which stocks were held, and not from when."
        )
    elif mostly_holds:
        sentences.append(f"{switch_timing} is {with_interval(switches)}.")
    return tuple(sentences)


def about_stopping(dates: int, planned_dates: int, is_clear: bool) -> str:
    """What a reader must know of a run that was made with --until-clear."""
    method = (
        "The run could stop once it was clear, so its intervals are always-valid ones, which are wider. "
        "Figures that cannot have such an interval have none."
    )
    if not is_clear or dates == planned_dates:
        return method
    return f"{method} It stopped after {dates:,} of {planned_dates:,} dates, which tends to overstate an effect's size."


def under_delay(
    on_time: Estimate, delayed: Estimate, change: Estimate, words: EpisodeWords, own_prices: bool = False
) -> tuple[str, bool]:
    """What trading late does to a clear effect, as a sentence or "", and whether that points to bid-ask bounce.

    An account with fill prices of its own has paid the spread, so bounce cannot explain its result.
    """
    if not on_time.sign or delayed.low is None:
        return "", False
    survives, shrinks = delayed.sign == on_time.sign, change.sign == -on_time.sign
    lead = f"Traded {words.delay} late, the effect"
    if on_time.method == "always-valid" and not (survives or shrinks):
        return f"{lead} is {with_interval(delayed)}. These dates are too few to rule out bid-ask bounce.", False
    if own_prices and shrinks:
        left = "but survives" if survives else "and is no longer clear, so it rests on the log's fill prices being real"
        return f"{lead} shrinks {left}.", False
    return f"{lead} {_DELAYED[survives, shrinks]}.", shrinks and not survives


def _papers_figure(decisions: Decisions, alpha: Estimate, words: EpisodeWords) -> str:
    if alpha.estimate is None:
        return f"The RetailAgent paper's measure, timing alpha, is undefined: {alpha.reason}."
    return (
        f"By the RetailAgent paper's measure, timing alpha is {with_interval(alpha)} on the {words.stock_day}s "
        f"that switch between long and flat ({alpha.n:,} of {len(decisions):,})."
    )


def _without_switches(decisions: Decisions, split: Split, words: EpisodeWords) -> tuple[str, ...]:
    doing = {0.0: "is always flat", 1.0: "is always long"}.get(
        decisions.exposure, f"holds one position all {words.day}"
    )
    sentences = [f"The policy {doing}. No {words.stock_day} switches, so there is no timing to score."]
    if split.ex_ante.sign:
        sentences.append(f"Its ex-ante figure of {with_interval(split.ex_ante)} comes from which stocks it held.")
    return tuple(sentences)


def _bps(found: Estimate) -> str:
    return f"{BPS.show(found.estimate or 0)} bps"


def with_interval(found: Estimate) -> str:
    if found.low is None or found.high is None:
        return _bps(found)
    unit = BPS.fitted_to(found)
    return f"{unit.show(found.estimate)} bps (95% interval {unit.interval(found)})"
