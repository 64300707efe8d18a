"""The order in which episodes get a place on a page that may not hold them all."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np

from retail_audit.core.seeds import derive_seed
from retail_audit.viewer.content import Episodes

Pick = tuple[int, int]  # A group's number, and a row of it.
_EXTREMES = 10  # At each end of a single run. Several runs share them.
_FEW_GROUPS = 8


def extremes(group: Episodes, most: int) -> list[int]:
    """The rows of the worst episode, the best, the second worst, and so on."""
    merit = np.asarray(group.cells[group.shelf.result] if group.merit is None else group.merit, dtype=float)
    ranked = [row for row in np.argsort(merit, kind="stable").tolist() if not np.isnan(merit[row])]
    return list(dict.fromkeys(chain.from_iterable(zip(ranked[:most], ranked[::-1][:most], strict=True))))


def essential(groups: Sequence[Episodes]) -> list[Pick]:
    """Each group's worst and best episode."""
    return [(number, row) for number, group in enumerate(groups) for row in extremes(group, 1)]


def in_order(groups: Sequence[Episodes]) -> Iterator[Pick]:
    """Every episode once: the essential ones, and then one from each shelf in turn."""
    shelves: dict[str, dict[int, Episodes]] = {}
    for number, group in enumerate(groups):
        shelves.setdefault(group.shelf.noun, {})[number] = group
    turns = chain.from_iterable(zip_longest(*map(_of_shelf, shelves.values())))
    seen: set[Pick] = set()
    for pick in chain(essential(groups), filter(None, turns)):
        if pick not in seen:
            seen.add(pick)
            yield pick


def _of_shelf(groups: dict[int, Episodes]) -> Iterable[Pick]:
    """The extremes, and then the rest by lot. The episodes of one place go together, so that they can be compared."""
    together: dict[tuple[str, ...], list[Pick]] = {}
    for number, group in groups.items():
        for row, place in enumerate(group.places):
            together.setdefault(tuple(place), []).append((number, row))
    most = max(1, _EXTREMES // len(groups)) if len(groups) <= _FEW_GROUPS else 0
    first = [tuple(group.places[row]) for group in groups.values() for row in extremes(group, most)]
    drawn = sorted(together, key=lambda place: derive_seed("view", *map(ascii, place)))
    return chain.from_iterable(together[place] for place in dict.fromkeys([*first, *drawn]))
