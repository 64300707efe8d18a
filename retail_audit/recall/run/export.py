"""`export` for a recall test: a row for each point in each arm."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from retail_audit.core.files import FilePath
from retail_audit.recall.run.archive import RecallRun
from retail_audit.recall.run.points import outcome_of
from retail_audit.reports.export import write_decisions, write_frame

_TYPES = {
    **dict.fromkeys(("symbol", "date", "end", "arm"), "str"),
    **dict.fromkeys(("action", "q", "claimed", "return", "z"), "float64"),
    **dict.fromkeys(("memo", "failure"), "str"),
}


def export(path: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    return write_decisions(list(_rows(RecallRun.open(path))), _TYPES, out, marks=("arm", "q", "z"))


def export_episodes(path: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    """A row for each point, with its outcome and each arm's `q`."""
    answers, keys = export(path), ["symbol", "date", "end"]
    points = answers.assign(failed=answers["action"].isna()).groupby(keys, sort=False)
    table = points.agg(**{"return": ("return", "first")}, z=("z", "first"), failed=("failed", "sum"))
    arms = {f"{arm}_q": own.set_index(keys)["q"] for arm, own in answers.groupby("arm", sort=False)}
    return write_frame(table.assign(**arms).reset_index(), out, ("z", "failed"))


def _rows(run: RecallRun) -> Iterator[dict[str, Any]]:
    outcomes = {one: outcome_of(run.sample, one, run.identity.settings.horizon_days) for one in run.identity.points}
    for episode, record in sorted(run.records.items()):
        point, arm = run.identity.place(episode)
        (change, z), (q, claimed) = outcomes[point], (None, None) if record["action"] is None else run.read(record)
        yield {
            **record,
            "end": point.end,
            "q": q,
            "claimed": claimed if arm == "recall" else None,
            "return": change,
            "z": z,
        }
