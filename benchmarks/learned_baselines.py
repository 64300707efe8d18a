"""Whether FinHEAR's learned baselines find a planted reversal, and stay undetected on a random walk.

Each market is one simulated stock, with three years to train on and three that are scored, through the whole of
`run_backtest` and `score`. Prints a table of docs/results/finhear.md.

python benchmarks/learned_baselines.py [--policies alstm dqn] [--planted 20] [--walks 60]
"""

import argparse
import logging
import tempfile
import time
from typing import NamedTuple

import numpy as np
from harness import hardware

import retail_audit as ra

POLICIES = ("alstm", "informer", "stocknet", "dqn", "ppo")
REVERSAL = 0.3
SETTINGS = ra.BacktestSettings(symbols="SIM001", start="2021-01-01", shorts=True, fractions=True)


class Finding(NamedTuple):
    """One policy's result in one market. `direction` is the sign of its MCC's interval, or 0 if that holds zero."""

    accuracy: float
    direction: int
    timing: str


def finding(policy: str, seed: int, reversal: float) -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        data = f"sim:years=6,stocks=1,drift=0,seed={seed},reversal={reversal}"
        score = ra.score(ra.run_backtest(data, f"{folder}/run", policy=policy, settings=SETTINGS))
    [direction] = [one for one in score.tasks.direction if one.policy == policy]
    return Finding(direction.accuracy.estimate, direction.mcc.sign, score.timing[0].verdict)


def cells(found: list[Finding], planted: bool) -> list[str]:
    """With a planted effect, only a finding in its favour counts. On a random walk, either sign is a false alarm."""
    directions = sum(one.direction > 0 if planted else one.direction != 0 for one in found)
    timings = sum(one.timing in (("favourable",) if planted else ("favourable", "adverse")) for one in found)
    accuracy = np.mean([one.accuracy for one in found])
    return [f"{accuracy:.1%}", f"{directions} of {len(found)}", f"{timings} of {len(found)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--planted", type=int, default=20)
    parser.add_argument("--walks", type=int, default=60)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print(hardware())
    print("| Policy | Planted: accuracy | MCC | Timing | Random walk: accuracy | MCC | Timing | CPU seconds a market |")
    print(f"|{'---|' * 8}")
    for policy in given.policies:
        start = time.process_time()
        planted = [finding(policy, 2 * market, REVERSAL) for market in range(given.planted)]
        walks = [finding(policy, 2 * market + 1, 0) for market in range(given.walks)]
        seconds = (time.process_time() - start) / (given.planted + given.walks)
        row = [f"`{policy}`", *cells(planted, True), *cells(walks, False), f"{seconds:.1f}"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
