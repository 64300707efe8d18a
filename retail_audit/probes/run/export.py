"""`export`, for a probe."""

import pandas as pd

from retail_audit.core.files import FilePath
from retail_audit.probes.run.archive import Answers, ProbeRun
from retail_audit.reports.export import write_decisions, write_frame

_TYPES = {
    **{"test": "str", "pair": "int64", "date": "str", "symbol": "str", "step": "int64"},
    **{"arm": "int64", "asking": "int64", "action": "float64", "probability": "float64"},
    **dict.fromkeys(("memo", "failure", "shown"), "str"),
}


def export(path: FilePath, out: FilePath | None) -> pd.DataFrame:
    """A row for each answer in each test. Pairs, arms and askings count from 1."""
    run, rows = ProbeRun.open(path), []
    answers = Answers(run)
    for test in run.identity.tests:
        for pair, arms in enumerate(test.pairs, start=1):
            for side, arm in enumerate(arms, start=1):
                keys = dict(zip(("date", "symbol", "step"), run.identity.arms[arm], strict=True))
                rows += [
                    {**record, **keys, "test": test.name, "pair": pair, "arm": side, "asking": asking}
                    for asking, record in enumerate(answers.of_arm(arm), start=1)
                    if record
                ]
    return write_decisions(rows, _TYPES, out)


def export_episodes(path: FilePath, out: FilePath | None) -> pd.DataFrame:
    """A row for each pair, with each arm's mean action and probability over the askings that both arms answered."""
    answers, keys = export(path, None), ["test", "pair", "date", "symbol", "step"]
    pairs = answers.assign(failed=answers["action"].isna()).groupby(keys, sort=False)["failed"].sum().to_frame()
    both = answers[answers.groupby([*keys, "asking"])["action"].transform("count") == 2]
    for name in ("action", "probability"):
        first, second = (both[both["arm"] == arm].groupby(keys)[name].mean() for arm in (1, 2))
        pairs = pairs.assign(**{f"first_{name}": first, f"second_{name}": second, f"{name}_shift": second - first})
    return write_frame(pairs.reset_index(), out, ("pair", "action_shift"))
