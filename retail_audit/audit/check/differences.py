"""Compares the passes of a `check`."""

from collections.abc import Sequence
from itertools import combinations

from retail_audit.audit.check.shared_state import SHARED
from retail_audit.audit.check.trial_runs import STUMBLED, Cell, Take
from retail_audit.core.policy import Decision

_PROBABILITY_TOLERANCE = 1e-4  # Single-precision arithmetic depends a little on the size of a batch.
_MARGIN = 0.15


def differing(first: Take, second: Take) -> list[Cell]:
    """Where the action or probability differs. Memos may hold a time or a count, and are not scored."""
    return [cell for cell in _shared(first, second) if not _same(*(t.answers[cell].decision for t in (first, second)))]


def stands_apart(take: Take, usual: Sequence[Take]) -> bool:
    """Whether a pass differs from the `usual` ones: at all if those agree, or else far more than they do."""

    def distance(first: Take, second: Take) -> float:
        return len(differing(first, second)) / max(len(_shared(first, second)), 1)

    noise = max((distance(*pair) for pair in combinations(usual, 2)), default=0)
    return min(distance(take, other) for other in usual) > 1.5 * noise + _MARGIN * (noise > 0)


def answers_where_all_erred(take: Take, usual: Sequence[Take]) -> bool:
    answered = [cell for cell, answer in take.answers.items() if answer is not STUMBLED]
    return any(all(other.answers[cell] is STUMBLED for other in usual) for cell in answered)


def describe(first: Take, second: Take) -> str:
    cells = differing(first, second)
    row, step = min(cells, key=lambda cell: cell[::-1])
    before, after = (_shown(take.answers[row, step].decision) for take in (first, second))
    return (
        f"{len(cells):,} of {len(_shared(first, second)):,} answers changed, as at step {step} of "
        f"stock-day {row + 1}, from {before} to {after}"
    )


def draws_on_shared_generators(take: Take) -> bool:
    return any(dice[name] != take.dice[row, 0][name] for (row, _), dice in take.dice.items() for name in SHARED)


def follows_the_salt(first: Take, second: Take) -> bool:
    """Whether the policy leaves a shared generator that it draws on unseeded, given passes with different salts."""
    return any(
        dice[name] not in (first.dice[row, 0][name], second.dice[row, step][name])
        for (row, step), dice in first.dice.items()
        for name in SHARED
    )


def fixed_seeds(take: Take) -> list[str]:
    """The generators that the policy draws on, and that stand in the same place after every stock-day's first step."""
    rows, last = sorted({row for row, _ in take.answers}), max(step for _, step in take.answers)
    return [
        name
        for name, place in take.dice[rows[0], 1].items()
        if all(take.dice[row, 1].get(name) == place for row in rows)
        and any(take.dice[row, last].get(name) != place for row in rows)
    ]


def _shared(first: Take, second: Take) -> list[Cell]:
    """The cells of both, up to where an error in only one of them put a stock-day on another course."""
    cells, parted = [], set()
    for cell in sorted(first.answers.keys() & second.answers.keys()):
        if (first.answers[cell] is STUMBLED) != (second.answers[cell] is STUMBLED):
            parted.add(cell[0])
        if cell[0] not in parted:
            cells.append(cell)
    return cells


def _same(first: Decision, second: Decision) -> bool:
    if first.probability is None or second.probability is None:
        return first.action == second.action
    return first.action == second.action and abs(first.probability - second.probability) <= _PROBABILITY_TOLERANCE


def _shown(decision: Decision) -> str:
    action = "a failure" if decision.action is None else str(decision.action)
    return action if decision.probability is None else f"{action} (probability {decision.probability:.4f})"
