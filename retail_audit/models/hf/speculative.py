"""Guesses how a reply goes on, from how earlier ones did. Memos repeat themselves, and a guess is cheap to check."""

from collections.abc import Sequence

_CONTEXTS = (4, 2)  # In tokens, the surer first.
_MOST_KEPT = 100_000


class Drafts:
    def __init__(self) -> None:
        self._next: dict[tuple[int, ...], int] = {}

    def learn(self, written: Sequence[int]) -> None:
        """Note what the latest token followed."""
        if len(self._next) > _MOST_KEPT:
            self._next.clear()
        for length in _CONTEXTS:
            self._next[tuple(written[-length - 1 : -1])] = written[-1]

    def guess(self, written: Sequence[int], most: int) -> list[int]:
        tokens = list(written)
        for _ in range(most):
            known = [self._next[key] for length in _CONTEXTS if (key := tuple(tokens[-length:])) in self._next]
            if not known:
                break
            tokens.append(known[0])
        return tokens[len(written) :]
