"""`score --fail-on`: whether a result is one that the user said must not occur."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_type_hints

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.estimate import Result, is_clear

_UNFINISHED = re.compile(r"The (run|shard|probe) is unfinished|Only .* markets are finished")


def failed_checks(result: Result, wanted: Sequence[str]) -> list[str]:
    """A sentence for each check that did not hold. An unfinished run passes none, since the rest may turn it."""
    unfinished = [text for text in getattr(result, "warnings", ()) if _UNFINISHED.match(text)]
    return [*_found(result, wanted), *unfinished]


def _found(result: Result, wanted: Sequence[str]) -> list[str]:
    """What the result holds of the `wanted`. A word that this kind of result could never hold is an error."""
    words = [word.strip() for given in wanted for word in given.split(",")]
    tests = getattr(result, "tests", ())
    if any(hasattr(test, "shift") for test in tests):
        return [said for word in words for said in _shifted({test.name: test for test in tests}, word)]
    verdicts = list(_verdicts([result, *tests, *getattr(result, "timing", ())]))
    possible = dict.fromkeys(word for _, _, kinds in verdicts for word in kinds)
    if unknown := [word for word in words if word not in possible]:
        raise unknown_name("verdict in --fail-on", unknown[0], possible, "" if possible else "This run has none.")
    return [f"{whose} is {verdict or 'withheld'}." for whose, verdict, _ in verdicts if verdict in (*words, None)]


def _verdicts(findings: Sequence[Any]) -> Iterator[tuple[str, str | None, tuple[str, ...]]]:
    """Whose each verdict is, what it is, and what it could have been."""
    for finding in findings:
        hints = get_type_hints(type(finding))
        for name in hints.keys() & {"verdict", "classification"}:
            subject = f" on {finding.policy}'s {getattr(finding, 'measure', 'timing')}" if "policy" in hints else ""
            yield f"The {name}{subject}", getattr(finding, name), tuple(_choices(hints[name]))


def _choices(annotation: Any) -> Iterator[str]:
    for part in get_args(annotation):
        yield from [part] if isinstance(part, str) else _choices(part)


def _shifted(tests: dict[str, Any], word: str) -> Iterator[str]:
    """Check TEST, or TEST=POINTS. A test that could not be made fails, so that a guard is never passed in silence."""
    name, _, points = word.partition("=")
    if name not in tests:
        raise unknown_name("test in --fail-on", name, tests, "Give one that this probe made.")
    try:
        least = float(points or 0) / 100
    except ValueError:
        least = math.nan
    if not 0 <= least <= 1:
        raise InputError(f"--fail-on has {word}. Give percentage points from 0 to 100, as in {name}=10.")
    test = tests[name]
    if test.adjusted_p is None or (is_clear(test.adjusted_p) and abs(test.shift.estimate) >= least):
        yield f"{name}: {test.sentence}"
    elif is_clear(test.flips_adjusted_p) and test.excess_flips.estimate >= least:
        yield f"{name}: its action differs in {test.flips:.0%} of pairs, against {test.noise_floor:.0%} by chance."
