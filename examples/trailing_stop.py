"""A policy with state: retail-audit generate --policy examples/trailing_stop.py:TrailingStop ..."""

from retail_audit import Decision, Observation


class TrailingStop:
    """Buys a rise, and sells 0.3% below the best price since. Each stock-day gets a new instance."""

    def __init__(self) -> None:
        self.best = 0.0

    def decide(self, obs: Observation) -> Decision:
        price = obs.prices[-1]
        if obs.position:
            self.best = max(self.best, price)
            stop = 0.997 * self.best
            return Decision(int(price > stop), memo=f"The stop is at {stop:.2f}.")
        self.best = price
        rose = price > obs.prices[-obs.horizon]
        return Decision(int(rose), memo="Buying the rise." if rose else "Waiting for a rise.")
