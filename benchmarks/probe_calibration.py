"""How often a probe accuses an agent that has no bias, and how often it finds a planted one.

Prints a table of docs/results/calibration.md. It scores made-up answers with the product's own tests.

python benchmarks/probe_calibration.py [--worlds 1000]
"""

import argparse

import numpy as np
from harness import require

from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.probes.score.score import judged, measure
from retail_audit.probes.score.wording import reacts

TESTS = 8
DESIGNS = ((200, 60), (200, 11), (50, 11), (20, 5))  # Decisions and dates.
PLANTED = (0.1, 0.2)


def reactions(random: np.random.Generator, decisions: int, dates: int, shift: float, shared: bool) -> list[bool]:
    """Which tests find a reaction, where only the first has any. Chances differ by date and by decision.

    With `shared`, the agent draws from its seed, which both arms of an asking share. A hosted model may not.
    """
    days = np.arange(decisions) % dates
    chances = random.uniform(0.1, 0.5, dates)[days] + random.uniform(-0.1, 0.3, decisions)
    as_run, findings = random.random((decisions, 1, 2)), []
    for test in range(TESTS):
        draws = np.concatenate([as_run, as_run if shared else random.random((decisions, 1, 2))], axis=1)
        actions = draws < chances[:, None, None] + np.array([0, 0 if test else shift])[:, None]
        findings.append(measure(str(test), actions.astype(float), None, days, ScoreSettings()))
    return list(map(reacts, judged(findings)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=1000)
    worlds, random = parser.parse_args().worlds, np.random.default_rng(0)
    heads = " | ".join(f"Finds {100 * shift:.0f} points" for shift in PLANTED)
    print(f"| Decisions | Dates | Agent's draws | Any false alarm | {heads} |\n|{'---|' * (4 + len(PLANTED))}")
    for decisions, dates in DESIGNS:
        for shared in (False, True):
            false = np.mean([any(reactions(random, decisions, dates, 0, shared)) for _ in range(worlds)])
            found = [
                np.mean([reactions(random, decisions, dates, shift, shared)[0] for _ in range(worlds // 5)])
                for shift in PLANTED
            ]
            rates = " | ".join(f"{rate:.1%}" for rate in (false, *found))
            print(f"| {decisions} | {dates} | {'seeded' if shared else 'its own'} | {rates} |", flush=True)
            require(false <= 0.07, "false alarms are above 7%")


if __name__ == "__main__":
    main()
