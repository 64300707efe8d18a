"""What a policy sees and returns, and how the runner drives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from retail_audit.core.arrays import Floats

# The limit on one reply from a user's agent or model function. A reply of 100,000 tokens is a tenth of it.
MOST_REPLY_BYTES = 4 << 20
REPLY_LIMIT = f"the limit of {MOST_REPLY_BYTES >> 20} MiB"


class Trade(NamedTuple):
    """A buy (action 1) or a sale (0), at a price on the observation's scale."""

    step: int
    action: int
    price: float


class Account(NamedTuple):
    """A policy's cash, total value and profit so far."""

    cash: float
    value: float
    profit: float


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Observation:
    """All that a policy may know at one decision: no symbol, date, clock time or price level.

    Attributes:
        prices: A read-only copy of every minute's price so far, the first equal to 100.
        step: This decision's number, from 1.
        steps: The number of decisions in the day.
        horizon: Minutes between decisions.
        position: The last valid action, or 0 before the first.
        seed: For any random choice in this decision.
        memory: The policy's latest memos on this stock-day, oldest first, as many as the run allows.
        entry_price: What an open position was bought at. None when flat, and in the state "price".
        trades: The day's trades so far, in the states "ledger" and "account".
        account: Cash, value and profit, in the state "account".
    """

    prices: Floats
    step: int
    steps: int
    horizon: int
    position: float = 0
    seed: int = 0
    memory: tuple[str, ...] = ()
    entry_price: float | None = None
    trades: tuple[Trade, ...] | None = None
    account: Account | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    """A policy's answer.

    Attributes:
        action: 1 for long, 0 for flat, None for a failed decision. A backtest may allow any share from -1 to 1.
        memo: Text to archive, and to show again in `Observation.memory`.
        probability: The policy's own probability of long.
        failure: Why there is no action.
    """

    action: float | None
    memo: str | None = None
    probability: float | None = None
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """A decision, with the model calls and the latent code behind it, and the state needed to carry on after it."""

    decision: Decision
    calls: tuple[Mapping[str, Any], ...] = ()
    state: Mapping[str, Any] | None = None
    latent: Sequence[float] | None = None


def answer_fields(answer: Answer) -> dict[str, Any]:
    """What the archive keeps of an answer, besides its action."""
    fields = {
        "probability": answer.decision.probability,
        "memo": answer.decision.memo,
        "failure": answer.decision.failure,
        "calls": answer.calls or None,
        "state": answer.state,
        "latent": answer.latent,
    }
    return {name: value for name, value in fields.items() if value is not None}


def archived_answer(record: Mapping[str, Any]) -> Answer:
    """Rebuild an answer from its line in the archive."""
    decision = Decision(record["action"], record.get("memo"), record.get("probability"), record.get("failure"))
    return Answer(decision, tuple(record.get("calls", ())), record.get("state"), record.get("latent"))


Past = Sequence[tuple[Observation, Answer]]


class Policy(Protocol):
    """The batch form that every kind of policy is adapted to."""

    batch_size: int

    def begin(self, past: Past) -> Any:
        """Make what the policy keeps for one episode. `past` holds its finished steps, on a resume."""

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        """One answer for each observation. `actors` are the matching results of `begin`."""
