"""An account over time, laid out as (steps, symbols)."""

from dataclasses import dataclass

from retail_audit.core.arrays import Array, Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class AccountHistory:
    """What an account held, and what that earned. A step is one bar, and runs from the last close to its own.

    Every share is of the account's value at the start of the step. So a step's return is the sum over symbols of
    `weights * returns + execution + fees`, and its profit is that times its entry in `values`.

    Attributes:
        times: When each step ends, on the exchange's clock.
        symbols: Those that the account ever held.
        weights: The signed share held through each step, fixed before its return.
        returns: Each symbol's return in each step, held or not. It is 0 where the symbol has no bar.
        execution: What the step's fills made between their own prices and its close, as a share.
        fees: What they cost, as a share of zero or less.
        traded: The value of each step's purchases and sales, as a share.
        inside: The signed share that was both opened and closed within each step, which no weight shows.
        market: The market's return in each step.
        values: The account's value at the start of each step, in the log's currency.
        steps_per_day: The usual number of steps in a trading day.
        days_per_year: The number of trading days in a year.
    """

    times: Array
    symbols: Array
    weights: Floats
    returns: Floats
    execution: Floats
    fees: Floats
    traded: Floats
    inside: Floats
    market: Floats
    values: Floats
    steps_per_day: float
    days_per_year: int


@dataclass(frozen=True, kw_only=True)
class AccountFacts:
    """What a reader of an account's figures needs to know of where they came from.

    Attributes:
        decisive: The log gives sizes or shorts, so the verdict rests on the account.
        in_currency: Values are in the log's currency. Otherwise the log gave only shares of an account, and no --cash.
        value_from: Where the account's value came from, as a sentence.
        market: What the market's return is that of, as a phrase.
        own_profit: The profit after fees that the log itself states, if it states one.
        comparable_profit: Our figure for the same thing, which leaves out what the log's does, such as open trades.
        closed_only: The log lists only closed round trips, and the user has not said that none was open.
        unlisted_loss: The most that open trades missing from such a log could have lost, as a summed share of the
            account. None if that has no bound.
        past_price_gain: What fills gained from prices that were already past at their times, as a summed share.
        doubts: What was dropped or assumed that could turn the verdict, as sentences to be shown beside it.
    """

    decisive: bool
    in_currency: bool
    value_from: str
    market: str
    own_profit: float | None = None
    comparable_profit: float | None = None
    closed_only: bool = False
    unlisted_loss: float | None = 0.0
    past_price_gain: float = 0.0
    doubts: tuple[str, ...] = ()
