"""The verdict on an account, in plain words."""

import math
from dataclasses import replace

from retail_audit.audit.score.results import PortfolioScore
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import count, one_line
from retail_audit.reports.tables import Unit
from retail_audit.scorers.portfolio.history import AccountFacts
from retail_audit.scorers.portfolio.part import PERCENT


class _FineUnit(Unit):
    """Shows a small figure to two digits, since the trades of a large account may move it by under 0.01%."""

    def show(self, value: float | None) -> str:
        needed = 1 - math.floor(math.log10(abs(value))) if value and abs(value) > 1e-5 else 0
        return Unit.show(replace(self, decimals=max(self.decimals, needed)), value)


SUMMED = _FineUnit("summed percent", "%", decimals=2)
SIZE = replace(SUMMED, signed=False)
MONEY = Unit("currency", decimals=2)
ACTIVE_PARTS = {
    "timing": "when it was in the market",
    "selection": "which symbols it held",
    "sizing": "how much of each it held",
    "execution": "its fills within bars",
}
WITHHELD = (
    "A favourable verdict is withheld, because open trades that the log leaves out could explain the gain.",
    "These figures count only the closed trades.",
)
WITHHELD_FOR_PRICES = (
    "A favourable verdict is withheld, because fills at prices that were already past could explain the gain.",
    "These figures take each fill at the log's price.",
)
_ONE_HISTORY = "The interval speaks of this one history. It does not say how the agent would do in another."


def on_the_account(found: PortfolioScore) -> list[str]:
    """The sentences of a verdict that rests on the active part. Those that do not apply are empty."""
    active = found.active
    whole = (
        f"Summed over {count(active.n, 'step')}, the account returned {_shown(found.total)}, of which "
        f"{_shown(found.passive)} is passive: what its usual exposure to the market gave."
    )
    if active.low is None or active.high is None:
        return [f"No verdict can be given: {active.reason}.", whole]
    lead = f"Before fees, the agent's choices added {_with_interval(active)} to the account."
    if not active.sign:
        hidden = (
            f"That could be luck. These data could still hide a loss of {SIZE.show(-active.low)} or a gain of "
            f"{SIZE.show(active.high)}."
        )
        return [lead, hidden, whole, _fees(found), _ONE_HISTORY]
    largest = max(ACTIVE_PARTS, key=lambda name: active.sign * getattr(found, name).estimate)
    source = (
        f"That is more than luck is likely to explain. The largest part is {largest} ({ACTIVE_PARTS[largest]}), "
        f"at {_shown(getattr(found, largest))}."
    )
    if largest == "execution":
        source += " So it rests on the log's fill prices being ones that could be had."
    return [lead, source, whole, _fees(found), _rests_on_one(found), _ONE_HISTORY]


def _fees(found: PortfolioScore) -> str:
    fees, left, cost = found.fees.estimate or 0, found.active_after_fees, found.break_even_bps.estimate
    if not fees:
        paid = "The log shows no fees."
    elif (found.active.estimate or 0) > 0 >= (left.estimate or 0):
        paid = f"Fees of {SIZE.show(-fees)} undo the gain, and leave {_shown(left)}."
    elif found.active.sign > 0 >= left.sign:
        paid = f"Fees of {SIZE.show(-fees)} leave {_with_interval(left)}, which could be luck."
    elif found.active.sign > 0:
        paid = f"Fees of {SIZE.show(-fees)} do not undo the gain, and leave {_with_interval(left)}."
    else:
        paid = f"Fees of {SIZE.show(-fees)} leave {_shown(left)}."
    if cost is None:
        return paid
    return f"{paid} It breaks even at a cost of {cost:,.1f} bps on each purchase and sale."


def _rests_on_one(found: PortfolioScore) -> str:
    rest = found.active_without_best
    if found.best_symbol is None or not found.active.sign > 0 >= rest.sign:
        return ""
    return f"Without its best position, {one_line(found.best_symbol)}, the gain is not clear: {_with_interval(rest)}."


def beside_long_flat(found: PortfolioScore) -> str:
    """Say so if the long/flat reading finds something that the account does not. Otherwise empty."""
    if found.long_flat_verdict in ("undetected", "unscorable", found.verdict):
        return ""
    return f"The long/flat reading, which drops sizes, shorts and fill prices, says {found.long_flat_verdict} instead."


def beside_ex_ante(found: PortfolioScore) -> str:
    """Say so if the account disagrees with an ex-ante verdict. Otherwise empty."""
    if found.verdict in ("unscorable", found.long_flat_verdict):
        return ""
    figure = f"its active part is {_with_interval(found.active)}, which is {found.verdict}"
    if found.long_flat_verdict == "unscorable":
        return f"Taken as an account of equal positions, {figure}."
    return (
        f"The split of the account disagrees. Taken as equal positions, and allowing for each symbol's beta, {figure}."
    )


def closed_only(facts: AccountFacts, could_explain: bool) -> str:
    """The warning about a log of closed round trips."""
    if facts.unlisted_loss is None:
        harm = "Nothing bounds what they could have lost."
    else:
        harm = f"They could have lost up to {SIZE.show(PERCENT * facts.unlisted_loss)} of the account"
        harm += "." if could_explain else ", which would not change the verdict."
    return (
        f"The log lists only closed trades, so any that were still open are missing, and those are often the losers. "
        f"{harm} Add the open positions to the log. Or import it again with --log-none-open if there were none, or "
        "with --log-until DATE to stop at a day by which every trade that had begun is in the log."
    )


def past_prices(facts: AccountFacts) -> str:
    return (
        f"Some fills have a price from before their time, such as the last close that the agent was shown. That gave "
        f"{SUMMED.show(PERCENT * facts.past_price_gain)} of the account. If the log's times are right, leave its "
        "prices out with --log-columns ignore=COLUMN. If they are late, correct them or pass --log-timezone."
    )


def profits_differ(found: PortfolioScore) -> str:
    return (
        f"The log states a profit of {MONEY.show(found.own_profit or 0)}, but its trades and these prices give "
        f"{MONEY.show(found.comparable_profit or 0)}. Check that the prices are those it traded on, and look for "
        "fees, income or trades that were not read."
    )


def _shown(found: Estimate) -> str:
    return SUMMED.show(found.estimate or 0)


def _with_interval(found: Estimate) -> str:
    return _shown(found) + (f" (95% interval {SUMMED.interval(found)})" if found.low is not None else "")
