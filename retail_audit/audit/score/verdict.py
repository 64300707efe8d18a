"""The split of timing alpha, the verdict that rests on it, and both in plain words."""

from dataclasses import dataclass

from retail_audit.core.estimate import Estimate, TimingVerdict
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.reports.tables import BPS
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import MIN_VALID_WITH_FAILURES, Decisions
from retail_audit.scorers.inference.intervals import estimate
from retail_audit.scorers.inference.statistic import Statistic

NO_VALID_DECISION = "every decision failed"
NO_SWITCH = "no stock-day switches"
NO_OTHER_DATE = "needs at least two dates"


@dataclass(frozen=True)
class Split:
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate


def why_no_timing(decisions: Decisions) -> str:
    """Why a mean over the switching stock-days would be undefined."""
    if not decisions.valid.any():
        return NO_VALID_DECISION
    if not decisions.has_both.any():
        return NO_SWITCH
    return f"no switching stock-day has {MIN_VALID_WITH_FAILURES} valid decisions"


def split_estimate(decisions: Decisions, statistic: Statistic, settings: ScoreSettings) -> Estimate:
    """An estimate over all scored stock-days. A policy that only ever does one thing has none, not a zero."""
    found = estimate(statistic, settings, NO_OTHER_DATE)
    if decisions.varies:
        return found
    return Estimate(n=found.n, dates=found.dates, reason=why_no_timing(decisions))


def measure_split(decisions: Decisions, settings: ScoreSettings) -> Split:
    overall, ex_ante = timing.timing_alpha_all(decisions), timing.ex_ante(decisions)
    parts = (overall, ex_ante, overall - ex_ante, timing.switch_timing(decisions))
    return Split(
        estimate(timing.timing_alpha(decisions), settings, why_no_timing(decisions)),
        *(split_estimate(decisions, part, settings) for part in parts),
    )


def judge(decisions: Decisions, split: Split) -> TimingVerdict:
    return verdict_of(split.ex_ante if decisions.has_both.any() else Estimate())


def verdict_of(ex_ante: Estimate) -> TimingVerdict:
    return "unscorable" if ex_ante.low is None else timing.VERDICTS[ex_ante.sign]


def explain(decisions: Decisions, split: Split, mostly_holds: bool = False) -> tuple[str, ...]:
    """The verdict in sentences. The paper's figure comes first."""
    if not decisions.valid.any():
        return ("Every decision failed, so there is nothing to score.",)
    if not decisions.has_both.any():
        return _without_switches(decisions, split)
    sentences = [_papers_figure(decisions, split.timing_alpha)]
    if split.ex_ante.low is None:
        return (*sentences, "With only one date, skill cannot be told from that day's luck. Score more dates.")
    sentences.append(
        f"Over all stock-days it is {_bps(split.timing_alpha_all)}, of which {_bps(split.hindsight)} is "
        "hindsight: the effect of judging each action against an average that includes later ones. "
        "Nobody could trade against that part."
    )
    rest = f"The rest, the ex-ante part, is {_with_interval(split.ex_ante)}"
    if split.ex_ante.sign == 0:
        sentences.append(
            f"{rest}, so neither good nor bad timing is detected. These data could still hide a loss of "
            f"{abs(split.ex_ante.low):.1f} or a gain of {split.ex_ante.high or 0:.1f} bps a stock-day."
        )
    elif split.ex_ante.sign < 0:
        sentences.append(
            f"{rest}: the policy tends to be long before weaker returns, "
            "so the other side would have gained, before spread and costs."
        )
    else:
        sentences.append(f"{rest}: the policy tends to be long before stronger returns, spread and costs aside.")
    switch_timing = "Switch timing, which compares each action only with the same day's earlier ones,"
    if split.ex_ante.sign and split.switch_timing.sign != split.ex_ante.sign:
        sentences.append(
            f"{switch_timing} does not confirm this, at {_with_interval(split.switch_timing)}. "
            "So the effect may come from what was held, not when."
        )
    elif mostly_holds:
        sentences.append(f"{switch_timing} is {_with_interval(split.switch_timing)}.")
    return tuple(sentences)


def _papers_figure(decisions: Decisions, alpha: Estimate) -> str:
    if alpha.estimate is None:
        return f"The RetailAgent paper's measure, timing alpha, is undefined: {alpha.reason}."
    return (
        f"By the RetailAgent paper's measure, timing alpha is {_with_interval(alpha)} on the stock-days that switch "
        f"({alpha.n:,} of {len(decisions):,})."
    )


def _without_switches(decisions: Decisions, split: Split) -> tuple[str, ...]:
    doing = {0.0: "is always flat", 1.0: "is always long"}.get(decisions.exposure, "holds one position all day")
    sentences = [f"The policy {doing}. No stock-day switches, so there is no timing to score."]
    if split.ex_ante.sign:
        sentences.append(f"Its ex-ante figure of {_with_interval(split.ex_ante)} comes from what was held, not when.")
    return tuple(sentences)


def _bps(found: Estimate) -> str:
    return f"{BPS.show(found.estimate or 0)} bps"


def _with_interval(found: Estimate) -> str:
    return _bps(found) + (f" (95% interval {BPS.interval(found)})" if found.low is not None else "")
