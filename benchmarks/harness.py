"""What the speed benchmarks share: timing, peak memory, the check that answers agree, and one way to report."""

import os
import platform
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self, TypeVar
from unittest.mock import patch

Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The shortest wall time of some repeats, in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


class Profile(ExitStack):
    """Inside the block, adds up the time in some functions, each named "module:name", less that in one another."""

    def __init__(self, parts: Mapping[str, str]) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)
        self._parts = parts

    def __enter__(self) -> Self:
        for part, place in self._parts.items():
            self.enter_context(patch(place.replace(":", "."), self._timing(part, resolve_name(place))))
        return self

    def _timing(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timing(*given: Any, **named: Any) -> Any:
            counted = sum(self.seconds.values())
            taken, result = timed(lambda: function(*given, **named))
            self.seconds[part] += taken - (sum(self.seconds.values()) - counted)
            return result

        return timing

    def shares(self, total: float) -> str:
        parts = [
            *sorted(self.seconds.items(), key=lambda item: -item[1]),
            ("all else", total - sum(self.seconds.values())),
        ]
        return ", ".join(f"{part} {seconds / total:.0%}" for part, seconds in parts)


def measured(arguments: Sequence[str | Path]) -> tuple[float, float, str]:
    """Run Python with these arguments. Gives its wall time, its peak resident memory in GB, and its output.

    A child's peak starts from its parent's, so call this from a process that has stayed small.
    """
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    require(status == 0, f"{' '.join(map(str, arguments))} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output


def require(holds: bool, otherwise: str) -> None:
    """A ratio means nothing if the two sides did different work."""
    if not holds:
        sys.exit(f"Benchmark failed: {otherwise}.")


def report(work: str, figures: str, result: str, reach: str, met: bool) -> None:
    print(f"{work}\n  {figures}\n  {result} (aim: {reach}; {'met' if met else 'NOT met'})", flush=True)


def hardware() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


if __name__ == "__main__":
    print(hardware())
