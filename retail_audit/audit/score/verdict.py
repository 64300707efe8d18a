"""The split of timing alpha, the verdict that rests on it, and both in plain words."""

from dataclasses import dataclass, field

from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.estimate import Estimate, TimingVerdict
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.reports.tables import BPS
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import MIN_VALID_WITH_FAILURES, Decisions
from retail_audit.scorers.inference.intervals import SIGNED, estimate
from retail_audit.scorers.inference.statistic import Statistic

NO_VALID_DECISION = "every decision failed"


@dataclass(frozen=True)
class Split:
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate


@dataclass(frozen=True)
class Estimator:
    """Makes estimates by the chosen interval method, and words the reason for any that is undefined."""

    settings: ScoreSettings
    words: EpisodeWords = field(default_factory=EpisodeWords)

    def estimate(self, statistic: Statistic, if_undefined: str, bounds: tuple[float, float] = SIGNED) -> Estimate:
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


def measure_split(decisions: Decisions, estimator: Estimator) -> Split:
    overall, ex_ante = timing.timing_alpha_all(decisions), timing.ex_ante(decisions)
    parts = (overall, ex_ante, overall - ex_ante, timing.switch_timing(decisions))
    return Split(
        estimator.estimate(timing.timing_alpha(decisions), estimator.why_no_timing(decisions)),
        *(estimator.timing(decisions, part) for part in parts),
    )


def judge(decisions: Decisions, split: Split) -> TimingVerdict:
    return verdict_of(split.ex_ante if decisions.has_both.any() else Estimate())


def verdict_of(ex_ante: Estimate) -> TimingVerdict:
    return "unscorable" if ex_ante.low is None else timing.VERDICTS[ex_ante.sign]


def explain(decisions: Decisions, split: Split, words: EpisodeWords, mostly_holds: bool = False) -> tuple[str, ...]:
    """The verdict in sentences. The paper's figure comes first."""
    if not decisions.valid.any():
        return ("Every decision failed, so there is nothing to score.",)
    if not decisions.has_both.any():
        return _without_switches(decisions, split, words)
    sentences = [_papers_figure(decisions, split.timing_alpha, words)]
    if split.ex_ante.low is None:
        return (*sentences, f"With only one {words.date}, skill cannot be told from luck. Score more {words.date}s.")
    sentences.append(
        f"Over all {words.stock_day}s it is {_bps(split.timing_alpha_all)}, of which {_bps(split.hindsight)} is "
        "hindsight: the effect of judging each action against an average that includes later ones. "
        "Nobody could trade against that part."
    )
    rest = f"The rest, the ex-ante part, is {_with_interval(split.ex_ante)}"
    if split.ex_ante.sign == 0:
        sentences.append(
            f"{rest}, so neither good nor bad timing is detected. These data could still hide a loss of "
            f"{abs(split.ex_ante.low):.1f} or a gain of {split.ex_ante.high or 0:.1f} bps a {words.stock_day}."
        )
    elif split.ex_ante.sign < 0:
        sentences.append(
            f"{rest}: the policy tends to be long before weaker returns, "
            "so the other side would have gained, before spread and costs."
        )
    else:
        sentences.append(f"{rest}: the policy tends to be long before stronger returns. That ignores spread and costs.")
    switch_timing = f"Switch timing, which compares each action only with the same {words.day}'s earlier ones,"
    if split.ex_ante.sign and split.switch_timing.sign != split.ex_ante.sign:
        sentences.append(
            f"{switch_timing} does not confirm this, at {_with_interval(split.switch_timing)}. "
            "So the effect may come from which stocks were held, and not from when."
        )
    elif mostly_holds:
        sentences.append(f"{switch_timing} is {_with_interval(split.switch_timing)}.")
    return tuple(sentences)


def _papers_figure(decisions: Decisions, alpha: Estimate, words: EpisodeWords) -> str:
    if alpha.estimate is None:
        return f"The RetailAgent paper's measure, timing alpha, is undefined: {alpha.reason}."
    return (
        f"By the RetailAgent paper's measure, timing alpha is {_with_interval(alpha)} on the {words.stock_day}s "
        f"that switch between long and flat ({alpha.n:,} of {len(decisions):,})."
    )


def _without_switches(decisions: Decisions, split: Split, words: EpisodeWords) -> tuple[str, ...]:
    doing = {0.0: "is always flat", 1.0: "is always long"}.get(
        decisions.exposure, f"holds one position all {words.day}"
    )
    sentences = [f"The policy {doing}. No {words.stock_day} switches, so there is no timing to score."]
    if split.ex_ante.sign:
        sentences.append(f"Its ex-ante figure of {_with_interval(split.ex_ante)} comes from which stocks it held.")
    return tuple(sentences)


def _bps(found: Estimate) -> str:
    return f"{BPS.show(found.estimate or 0)} bps"


def _with_interval(found: Estimate) -> str:
    return _bps(found) + (f" (95% interval {BPS.interval(found)})" if found.low is not None else "")
