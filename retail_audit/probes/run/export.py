"""`export`, for a probe."""

import pandas as pd

from retail_audit.core.files import FilePath
from retail_audit.probes.run.archive import Answers, ProbeRun
from retail_audit.reports.export import write_decisions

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
