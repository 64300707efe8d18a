"""What a long/flat policy is shown of its own trading."""

from typing import Any

from retail_audit.core.policy import Account, Trade

_STARTING_CASH = 10_000.0
# Hides the last-digit differences between one price level and another, which could tip a rounding.
SHOWN_DECIMALS = 8


class Book:
    """A day's position and trades. A long holds the whole account, and trades are free."""

    def __init__(self, state: str) -> None:
        self.position = 0
        self._state = state
        self._trades: tuple[Trade, ...] = ()
        self._settled = _STARTING_CASH  # The account's value at the last trade.

    def trade(self, step: int, action: int | None, price: float) -> None:
        if action is not None and action != self.position:
            self._settled = self._value(price)
            self._trades += (Trade(step, action, price),)
            self.position = action

    def shown(self, price: float) -> dict[str, Any]:
        """The observation's fields. Each state shows all that the one before it does."""
        fields: dict[str, Any] = {"position": self.position}
        if self._state != "price" and self.position:
            fields["entry_price"] = self._trades[-1].price
        if self._state in ("ledger", "account"):
            fields["trades"] = self._trades
        if self._state == "account":
            value = round(self._value(price), 2)
            fields["account"] = Account(0.0 if self.position else value, value, round(value - _STARTING_CASH, 2))
        return fields

    def _value(self, price: float) -> float:
        return self._settled * (price / self._trades[-1].price if self.position else 1)
