"""An imported account's figures, and the verdict of a run that may rest on them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from retail_audit.audit.score import portfolio_summary
from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.results import Contribution, PortfolioScore, basis_of
from retail_audit.audit.score.verdict import Split, about_stopping, explain, judge, under_delay, verdict_of
from retail_audit.controls import delay
from retail_audit.core.arrays import BPS
from retail_audit.core.estimate import Estimate, TimingVerdict, VerdictBasis
from retail_audit.scorers.portfolio.history import AccountFacts, AccountHistory
from retail_audit.scorers.portfolio.part import PERCENT, ROUNDING, Part
from retail_audit.scorers.portfolio.split import AccountSplit, split_account

NEVER_ACTIVE = "the account never differs from passive"
_CONTRIBUTORS = 10
_MUCH = 0.1
_PROFITS_AGREE = 0.005
_BOUNCE = (
    "The effect may be bid-ask bounce, the flicker of closes between buying and selling prices, which nobody can "
    "trade. Import the log with its real fill prices, or with prices that are midway between bid and ask."
)


@dataclass(frozen=True)
class Conclusion:
    """A verdict, what it rests on, and its reasons in sentences. `warnings` are those about the account."""

    verdict: TimingVerdict
    basis: VerdictBasis
    summary: tuple[str, ...]
    portfolio: PortfolioScore | None = None
    warnings: tuple[str, ...] = ()


def conclude(evidence: Evidence, timing: Split, controls: Mapping[str, Estimate]) -> Conclusion:
    """Give the verdict: on the account if a log gives sizes or shorts, and otherwise on ex-ante timing."""
    decisions, words, history, facts = evidence.decisions, evidence.words, evidence.account, evidence.facts
    long_flat = judge(decisions, timing)
    ex_ante_summary = explain(decisions, timing, words, mostly_holds=bool(evidence.imported_by))
    if history is None or facts is None:
        if planned := evidence.planned_dates:
            is_clear = long_flat in ("adverse", "favourable") and not evidence.unfinished
            ex_ante_summary += (about_stopping(len(decisions.date_starts), planned, is_clear),)
        return Conclusion(long_flat, basis_of(timing), ex_ante_summary)

    found = measure_portfolio(history, facts, long_flat)
    withheld = False
    explained = _open_trades_could_explain(found.active, facts)
    from_the_past = _past_prices_could_explain(found.active, facts)
    if explained or from_the_past:
        withheld = (found.verdict if facts.decisive else long_flat) == "favourable"
        found = replace(found, verdict=_withhold(found.verdict), long_flat_verdict=_withhold(long_flat))
    if facts.decisive:
        verdict, own_prices = found.verdict, delay.has_own_prices(history)
        late, bounce = under_delay(found.active, found.delayed_active, found.delay_effect, words, own_prices)
        summary = [*portfolio_summary.on_the_account(found), late, portfolio_summary.beside_long_flat(found)]
    else:
        verdict = found.long_flat_verdict
        on_time = Estimate() if long_flat == "unscorable" else timing.ex_ante
        late, bounce = under_delay(on_time, controls["delayed_ex_ante"], controls["delay_effect"], words)
        summary = [*ex_ante_summary, late, portfolio_summary.beside_ex_ante(found)]
    if withheld:
        summary = [*(portfolio_summary.WITHHELD if explained else portfolio_summary.WITHHELD_FOR_PRICES), *summary]

    unlisted = (portfolio_summary.closed_only(facts, explained),) if facts.closed_only else ()
    past = (portfolio_summary.past_prices(facts),) if from_the_past else ()
    found = replace(found, withheld=withheld, may_be_bounce=bounce, doubts=(*past, *unlisted, *facts.doubts))
    warnings = list(found.doubts)
    if _profits_differ(history, facts):
        warnings.append(portfolio_summary.profits_differ(found))
    if bounce:
        warnings.append(_BOUNCE)
    return Conclusion(verdict, evidence.basis, (*filter(None, summary), *found.doubts), found, tuple(warnings))


def measure_portfolio(history: AccountHistory, facts: AccountFacts, long_flat: TimingVerdict) -> PortfolioScore:
    """The account's figures, with the verdict that they would give if nothing were missing from the log."""
    split = split_account(history)
    parts, active = split.parts, split.parts["active"]
    sums = {name: part.summed() for name, part in parts.items()} | {"active": summed_active(active)}
    net, fees = (float(history.values @ parts[name].earned) for name in ("total", "fees"))
    best = int(np.argmax(split.active_by_symbol)) if len(history.symbols) > 1 else None
    without_best = Estimate(reason="needs a second symbol")
    if best is not None:
        without_best = split_account(history, without=best).parts["active"].summed()
    delayed = effect = Estimate(reason=delay.LONG_STEPS)
    if delay.applies_to(history):
        late = split_account(history, late=True).parts["active"]
        delayed, effect = late.summed(), (late - active).summed()
    return PortfolioScore(
        **sums,
        gross_profit=net - fees if facts.in_currency else None,
        net_profit=net if facts.in_currency else None,
        own_profit=facts.own_profit,
        comparable_profit=facts.comparable_profit,
        verdict=verdict_of(sums["active"]),
        long_flat_verdict=long_flat,
        active_after_fees=(active + parts["fees"]).summed(),
        break_even_bps=_break_even(sums["active"], float(history.traded.sum())),
        best_symbol=None if best is None else str(history.symbols[best]),
        active_without_best=without_best,
        delayed_active=delayed,
        delay_effect=effect,
        long_exposure=float(split.long.mean()),
        short_exposure=abs(float(split.short.mean())),
        contributors=_contributors(history, split, facts.in_currency),
        market=facts.market,
        value_from=facts.value_from,
        withheld=False,
        may_be_bounce=False,
        doubts=facts.doubts,
    )


def summed_active(active: Part, if_zero: str = NEVER_ACTIVE) -> Estimate:
    """An active part's sum. One that is zero at every step has no interval, since there is nothing to test."""
    found = active.summed()
    return Estimate(estimate=0.0, n=found.n, dates=found.dates, reason=if_zero) if active.is_zero else found


def _break_even(active: Estimate, traded: float) -> Estimate:
    """The cost of each purchase and sale, in bps of its value, that would bring the active part to zero."""
    if not active.estimate or active.estimate < 0:
        return Estimate(reason="there is no gain to erase")
    if traded < ROUNDING:
        return Estimate(reason="nothing was traded")
    scale = BPS / PERCENT / traded
    value, low, high, error = (
        None if one is None else scale * one
        for one in (active.estimate, active.low, active.high, active.standard_error)
    )
    return replace(active, estimate=value, low=low, high=high, standard_error=error)


def _contributors(history: AccountHistory, split: AccountSplit, in_currency: bool) -> tuple[Contribution, ...]:
    """The symbols that add most to the active part or take most from it, the best first."""
    active, found = split.active_by_symbol, []
    for column in sorted(np.argsort(-np.abs(active), kind="stable")[:_CONTRIBUTORS], key=lambda at: -active[at]):
        held = history.weights[:, column] * history.returns[:, column]
        earned = held + history.execution[:, column] + history.fees[:, column]
        found.append(
            Contribution(
                symbol=str(history.symbols[column]),
                active=PERCENT * float(active[column]),
                total=PERCENT * float(earned.sum()),
                net_profit=float(history.values @ earned) if in_currency else None,
            )
        )
    return tuple(found)


def _open_trades_could_explain(active: Estimate, facts: AccountFacts) -> bool:
    """Whether trades that a log of closed ones leaves out could have lost all that is clear of its gain."""
    if not facts.closed_only or facts.unlisted_loss == 0:
        return False
    return facts.unlisted_loss is None or (active.low or 0) <= PERCENT * facts.unlisted_loss


def _past_prices_could_explain(active: Estimate, facts: AccountFacts) -> bool:
    """Whether fills at prices that were already past made much of a clear gain, and all that is clear of it."""
    gain = PERCENT * facts.past_price_gain
    return active.sign > 0 and gain >= max(active.low or 0, _MUCH * (active.estimate or 0))


def _withhold(verdict: TimingVerdict) -> TimingVerdict:
    return "unscorable" if verdict == "favourable" else verdict


def _profits_differ(history: AccountHistory, facts: AccountFacts) -> bool:
    """Whether our profit is further from the log's own than its rounding would explain."""
    if facts.own_profit is None or facts.comparable_profit is None:
        return False
    rounding = 1e-5 * float(history.values[0])
    return not math.isclose(facts.own_profit, facts.comparable_profit, rel_tol=_PROFITS_AGREE, abs_tol=rounding)
