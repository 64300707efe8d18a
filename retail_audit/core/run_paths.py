"""Paths that tell a type checker which study made a run, and so what `score` returns. At run time each is a `Path`."""

from pathlib import Path
from typing import NewType

IntradayPath = NewType("IntradayPath", Path)
BacktestPath = NewType("BacktestPath", Path)
MarketPath = NewType("MarketPath", Path)
