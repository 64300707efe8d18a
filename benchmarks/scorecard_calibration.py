"""How often a scorecard names a fault that is not there, and how often it names a planted one.

Every part but the market runs at its default size. The prices are simulated with no drift, and are judged as real ones
would be, so that every test has its chance to raise a false alarm.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from retail_audit import ScorecardSettings, ScoreSettings
from retail_audit.core.settings.scorecard import PART_NAMES
from retail_audit.runner.lifecycle import execution_for
from retail_audit.scorecard.answers import Evidence
from retail_audit.scorecard.cards import SCORERS
from retail_audit.scorecard.entrants import Entry
from retail_audit.scorecard.parts import planners_of
from retail_audit.scorecard.run import run_parts

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "scorecard"))
import planted_agents


def faults_of(agent: str, seed: int) -> tuple[str, ...]:
    data = f"sim:dates=40,stocks=10,seed={seed}"
    daily = None if agent == "cheat" else f"sim:years=6,stocks=10,drift=0,seed={seed}"  # The cheat knows one market.
    settings = ScorecardSettings(seed=seed, skip="market")
    [planner] = planners_of(getattr(planted_agents, agent), None, None, None, data, daily, settings, None, None)
    with tempfile.TemporaryDirectory() as home, execution_for(None, False, False) as how:
        entry = Entry(planner.agent, Path(home))
        assert run_parts(planner, entry, how, 0) is None
        scores = {part: SCORERS[part](entry.folder(part).path, ScoreSettings()) for part in entry.finished}
    evidence = Evidence(scores, entry.left_out, dict.fromkeys(PART_NAMES, "real"), is_own_code=True)
    return tuple(fault for answer in evidence.answers() for fault in answer.faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clean", type=int, default=200, help="scorecards of the agent with no fault")
    parser.add_argument("--planted", type=int, default=15, help="scorecards of each other agent")
    given = parser.parse_args()
    for agent in ("clean", "chaser", "seller", "cheat"):
        found = Counter(faults_of(agent, seed) for seed in range(given.clean if agent == "clean" else given.planted))
        print(f"{agent}: " + "; ".join(f"{' and '.join(key) or 'none'} {n}" for key, n in found.items()), flush=True)


if __name__ == "__main__":
    main()
