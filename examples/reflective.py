"""An agent with memory: retail-audit generate --policy examples/reflective.py:Reflective --arg window=6 ..."""

from collections import deque

from retail_audit import Decision, Observation


class Reflective:
    """Remembers whether following the last move would have paid lately, and follows or fades the next to suit.

    Each stock-day gets a new instance. Its attributes are plain data, so they are archived with each
    decision, and a stopped run carries on from them.
    """

    def __init__(self, window: int = 4) -> None:
        self.lessons: deque[bool] = deque(maxlen=window)
        self.last_price = 100.0
        self.last_move = 0.0

    def decide(self, obs: Observation) -> Decision:
        price = float(obs.prices[-1])
        move = price - self.last_price
        if move and self.last_move:
            self.lessons.append((move > 0) == (self.last_move > 0))
        self.last_price, self.last_move = price, move
        following = 2 * sum(self.lessons) >= len(self.lessons)
        memo = f"{sum(self.lessons)} of the last {len(self.lessons)} moves carried on, so I "
        return Decision(int(move > 0 if following else move < 0), memo + ("follow." if following else "fade."))
