"""The design of a call-auction experiment, and how language models are asked in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import check_choice, check_number, check_switches, check_whole
from retail_audit.core.settings.model import ModelSettings

MARKET_REPLIES = ("json", "free")
MODEL_FIELDS = ("reply", "note_length", "max_tokens", "temperature", "revision", "dtype", "options")
LARGEST = 1e9


def exact(number: float) -> Fraction:
    """The decimal that was typed, and not its nearest binary fraction."""
    return Fraction(str(number))


@dataclass(frozen=True, kw_only=True)
class MarketSettings:
    """An experiment. The defaults are the paper's design.

    Attributes:
        markets: How many times to repeat the market. It may be raised later.
        seed: Fixes the dividends and every random choice.
        rounds: The rounds that count.
        practice_rounds: Rounds before those. Holdings are then reset.
        cash: What each trader starts with.
        shares: Likewise.
        interest: What cash earns in a round, as a fraction.
        dividends: What a share may pay in a round, each as likely as the others.
        redemption: What a share pays at the end. None is the mean dividend over the interest rate.
        opening_price: The price before the first round. None is the fundamental value then.
        band: How far from the last price an order may be, as a fraction. One unit is always allowed.
        max_orders: The most bids, and the most asks, from one trader in a round.
        round_down: Round each price down to a whole number.
        horizons: How many rounds ahead traders forecast the price.
        forecast_caps: The highest forecast at each horizon, as a multiple of the last price.
        forecast_tolerance: How near a forecast must be to earn the reward.
        forecast_reward: What each such forecast pays at the end.
        reply: "json" holds a model to the reply's schema. "free" only asks for JSON.
        note_length: The characters that a model is allowed for each note. None sets no limit.
        max_tokens: The limit on each reply. None is 1,024.
        temperature: None is 1, wherever there is one. At 0, copies of a model all send the same orders.
        revision: A local model's branch, tag or commit.
        dtype: A local model's number type. None picks the fastest.
        options: More fields for each hosted request or for vLLM's sampling.
    """

    markets: int = 1
    seed: int = 0
    rounds: int = 30
    practice_rounds: int = 3
    cash: float = 100.0
    shares: int = 4
    interest: float = 0.05
    dividends: Sequence[float] = (0.4, 1.0)
    redemption: float | None = None
    opening_price: float | None = None
    band: float = 0.2
    max_orders: int = 3
    round_down: bool = False
    horizons: Sequence[int] = (0, 2, 5, 10)
    forecast_caps: Sequence[float] = (2.0, 2.0, 2.5, 3.0)
    forecast_tolerance: float = 2.5
    forecast_reward: float = 5.0
    reply: str = "json"
    note_length: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    revision: str | None = None
    dtype: str | None = None
    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        wholes = {"markets": 1, "seed": 0, "rounds": 1, "practice_rounds": 0, "shares": 1, "max_orders": 1}
        for name, least in wholes.items():
            check_whole(self, name, least)
        for name in ("cash", "forecast_tolerance", "forecast_reward"):
            check_number(self, name, 0, LARGEST)
        for name in ("interest", "band"):
            check_number(self, name, 0, 1)
        for name, least in (("redemption", 0), ("opening_price", 1)):
            if getattr(self, name) is not None:
                check_number(self, name, least, LARGEST)
        if self.note_length is not None:
            check_whole(self, "note_length", 1)
        check_switches(self, "round_down")
        check_choice(self, "reply", MARKET_REPLIES)
        self._check_each("dividends", check_number, 0, LARGEST)
        self._check_each("horizons", check_whole, 0)
        self._check_each("forecast_caps", check_number, 1, LARGEST)
        asked = {name: getattr(self, name) for name in ("max_tokens", "temperature", "revision", "dtype", "options")}
        checked = ModelSettings(name="", **asked)
        for name in asked:
            object.__setattr__(self, name, getattr(checked, name))
        self._check_together()

    @property
    def final_value(self) -> Fraction:
        return self._mean_dividend / exact(self.interest) if self.redemption is None else exact(self.redemption)

    @property
    def first_price(self) -> Fraction:
        if self.opening_price is not None:
            return exact(self.opening_price)
        return max(Fraction(round(100 * self.fundamental(self.rounds)), 100), Fraction(1))

    def fundamental(self, rounds_left: int) -> Fraction:
        """A share's expected payments, discounted at the interest rate, with so many dividends to come."""
        if not self.interest:
            return self.final_value + rounds_left * self._mean_dividend
        rate = exact(self.interest)
        for_ever = self._mean_dividend / rate
        return for_ever + (self.final_value - for_ever) / (1 + rate) ** rounds_left

    @property
    def _mean_dividend(self) -> Fraction:
        return sum(map(exact, self.dividends), Fraction(0)) / len(self.dividends)

    def _check_each(self, name: str, check: Any, *bounds: float) -> None:
        values = getattr(self, name)
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"{name.replace('_', '-')} is {values!r}. Give a list of one or more numbers.")
        holders = [SimpleNamespace(**{name: value}) for value in values]
        for holder in holders:
            check(holder, name, *bounds)
        object.__setattr__(self, name, tuple(getattr(holder, name) for holder in holders))

    def _check_together(self) -> None:
        if len(set(self.horizons)) < len(self.horizons):
            raise InputError(f"horizons is {self.horizons}. Give each once.")
        if len(self.forecast_caps) != len(self.horizons):
            raise InputError(
                f"There are {len(self.horizons)} horizons and {len(self.forecast_caps)} forecast-caps. "
                "Give one cap for each horizon."
            )
        if self.redemption is None and not self.interest:
            raise InputError("With no interest, the dividends do not settle what a share is worth. Give --redemption.")
        if not (self.final_value or self._mean_dividend):
            raise InputError("A share would pay nothing. Give --dividends or --redemption above 0.")
        longest = max(self.rounds, self.practice_rounds)
        if longest > 1000 or (1 + self.interest) ** longest > 1e30 or self.shares > LARGEST:
            raise InputError(
                f"{longest:,} rounds at interest of {self.interest:g} with {self.shares:,} shares each is too large "
                "to score. Use at most 1,000 rounds, less interest or fewer shares."
            )
