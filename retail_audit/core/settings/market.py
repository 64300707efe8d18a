"""The design of a call-auction experiment, and how language models are asked in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath
from retail_audit.core.settings.fields import Options, Settings, same_as, setting
from retail_audit.core.settings.model import Dtype, ModelSettings

LARGEST = 1e9


def exact(number: float) -> Fraction:
    """A number as the decimal that was typed, and not as its nearest binary fraction."""
    return Fraction(str(number))


@dataclass(frozen=True, kw_only=True)
class MarketSettings(Settings):
    """The design of a market experiment. The defaults are the paper's."""

    markets: int = setting(
        1,
        min=1,
        limit=100_000,
        help="How many times to repeat the market. Intervals need at least two. It may be raised later.",
    )
    seed: int = setting(0, help="The seed for the dividends and for every other random choice.")
    rounds: int = setting(30, min=1, help="The number of rounds that are scored.")
    practice_rounds: int = setting(3, help="The number of practice rounds, after which holdings are reset.")
    cash: float = setting(100.0, max=LARGEST, help="Each trader's cash at the start.")
    shares: int = setting(4, min=1, help="Each trader's shares at the start.")
    interest: float = setting(0.05, max=1, help="The interest that cash earns in a round, as a fraction.")
    dividends: Sequence[float] = setting(
        (0.4, 1.0), max=LARGEST, help="The dividends that a share may pay in a round, each equally likely."
    )
    redemption: float | None = setting(
        None, max=LARGEST, help="What a share pays at the end.", unset="the mean dividend divided by the interest"
    )
    opening_price: float | None = setting(
        None, min=1, max=LARGEST, help="The price before the first round.", unset="the fundamental value"
    )
    band: float = setting(
        0.2, max=1, help="How far an order may be from the last price, as a fraction. One unit is always allowed."
    )
    max_orders: int = setting(3, min=1, help="The most bids, and the most asks, from one trader in a round.")
    round_down: bool = setting(False, help="Round each price down to a whole number.")
    horizons: Sequence[int] = setting((0, 2, 5, 10), help="How many rounds ahead traders forecast the price.")
    forecast_caps: Sequence[float] = setting(
        (2.0, 2.0, 2.5, 3.0),
        min=1,
        max=LARGEST,
        help="The highest forecast allowed at each horizon, as a multiple of the last price.",
    )
    forecast_tolerance: float = setting(2.5, max=LARGEST, help="How close a forecast must be to earn the reward.")
    forecast_reward: float = setting(5.0, max=LARGEST, help="What each close forecast pays at the end.")
    reply: Literal["json", "free"] = setting(
        "json", help="Make models follow the reply's schema (json), or only ask them for JSON (free)."
    )
    note_length: int | None = setting(
        None, min=1, help="The most characters in each note that a model writes. Small models need a limit."
    )
    max_tokens: int | None = setting(None, min=1, help="The most tokens in each reply.", unset="1024")
    temperature: float | None = setting(
        None,
        help="The sampling temperature. At 0, copies of a model all send the same orders.",
        unset="1, if the model has one",
    )
    revision: str | None = same_as(ModelSettings, "revision")
    dtype: Dtype | None = same_as(ModelSettings, "dtype")
    options: Options | None = same_as(ModelSettings, "options")
    template: FilePath | None = same_as(ModelSettings, "template")

    def __post_init__(self) -> None:
        super().__post_init__()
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
