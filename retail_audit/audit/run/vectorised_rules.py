"""A built-in rule on many whole stock-days at once. The records are those that stepping through them would give."""

import json
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice

import numpy as np
import orjson
import pyarrow as pa

from retail_audit.audit.run.stock_day import decision_seed
from retail_audit.core.arrays import Array, Floats, Ints
from retail_audit.core.book import SHOWN_DECIMALS
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.panels.intraday.panel import Panel, labels, minute_prices, steps_in, take
from retail_audit.policies.catalogue import INTRADAY_RULES
from retail_audit.policies.intraday.rules import coin
from retail_audit.runner.task import Stepping
from retail_audit.signals.features import at_decisions

_BLOCK_DECISIONS = 40_000
_THREADS = 2  # They work a few blocks ahead of the one that writes.
_quoted = lru_cache(1 << 16)(json.dumps)


def run_rule(rule: str, sample: Panel, rows: Ints, settings: RunSettings, stepping: Stepping) -> None:
    """Decide these rows of the sample, and archive them in order."""
    size = max(1, _BLOCK_DECISIONS // steps_in(sample, settings.horizon))

    def decide(start: int) -> tuple[memoryview, int]:
        numbers = rows[start : start + size]
        block = take(sample, numbers)
        actions = _actions(rule, block, settings)
        return _lines(numbers, block, actions, labels(block, settings.horizon).astype(float, copy=False)), actions.size

    with ThreadPoolExecutor(_THREADS) as pool:
        futures = (pool.submit(decide, start) for start in range(0, len(rows), size))
        ahead = deque(islice(futures, _THREADS))
        while ahead:
            ahead.extend(islice(futures, 1))
            lines, decisions = ahead.popleft().result()
            stepping.interrupts.hold()
            stepping.journal.append_lines(lines, decisions)
            stepping.interrupts.release()


def _actions(rule: str, block: Panel, settings: RunSettings) -> Array:
    steps = steps_in(block, settings.horizon)
    if (function := INTRADAY_RULES[rule]) is not coin:
        return at_decisions(function, minute_prices(block).round(SHOWN_DECIMALS), settings.horizon, steps)
    draws = np.asarray(block.draws).tolist()
    return np.array([[coin(decision_seed(settings, draw, step + 1)) for step in range(steps)] for draw in draws])


def _lines(numbers: Ints, block: Panel, actions: Array, returns: Floats) -> memoryview:
    """The journal's lines. Each is three texts, for its stock-day, its step and action, and its return."""
    days, steps = actions.shape
    keys = zip(numbers.tolist(), block.dates.astype(str).tolist(), map(_quoted, block.symbols), strict=True)
    heads = [f'{{"episode":{number},"date":"{date}","symbol":{symbol},' for number, date, symbol in keys]
    middles = [f'"step":{step + 1},"action":{action},"return":' for step in range(steps) for action in (0, 1)]
    order = np.empty((days, steps, 3), dtype=np.int32)
    order[..., 0] = np.arange(days)[:, None]
    order[..., 1] = days + 2 * np.arange(steps) + actions
    order[..., 2] = days + 2 * steps + np.arange(actions.size).reshape(days, steps)
    texts = pa.concat_arrays([pa.array(heads + middles, pa.binary()), _endings(returns.ravel())]).take(order.ravel())
    return memoryview(texts.buffers()[2])[: texts.total_values_length]


def _endings(returns: Floats) -> pa.Array:
    """Each number in its shortest exact digits, with the end of its line. Python's own spelling is 15 times slower."""
    if not np.isfinite(returns).all():
        raise ValueError("a return is not finite")
    text = (orjson.dumps(returns, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b",").replace(b",", b"}\n")
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends], dtype=np.int32)
    return pa.Array.from_buffers(pa.binary(), len(returns), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
