"""Correction for making many comparisons."""

from collections.abc import Sequence


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down adjusted p-values. A missing one is no test, and does not count."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, index) in enumerate(tests):
        adjusted[index] = floor = max(floor, min(1.0, (len(tests) - rank) * p))
    return adjusted
