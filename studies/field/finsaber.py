"""Audits FinMem and FinAgent over twenty years, from the equity curves that FINSABER published."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import retail_audit as ra
from retail_audit.reports.tables import BPS, PERCENT, POINTS, Cell, Listing, Row
from studies.field import sources
from studies.field.curves import read_curves
from studies.field.positions import infer_positions
from studies.field.verdicts import Audited, Findings, with_interval

GROUP = "FINSABER, 2004 to 2023"
_WINDOW = ["selector", "window", "symbol"]
_MOST_DAYS_A_MONTH = 23
_STALE_SHARE, _WILD_FACTOR, _SPLIT_FACTOR = 0.1, 2.0, 1.4


def read_days(folder: Path, agent: str) -> pd.DataFrame:
    """A row for each day of each stock-window.

    `action` is the position taken at the close before `day`, `stock` is buy-and-hold's return from then to the close
    of `day`, and `earned` is the agent's. `fees` and `stated_fees` are totals for the whole window.
    """
    frames = []
    for selector in sources.SELECTORS:
        own, holding = (read_curves(folder / sources.finsaber_file(selector, one)) for one in (agent, sources.HOLDING))
        for (window, symbol), curve in own.items():
            held = holding.get((window, symbol), pd.Series(dtype=float)).reindex(curve.index).to_numpy()
            if np.isnan(held).any():
                raise ra.InputError(f"{folder} lacks buy-and-hold for {symbol} in {window}. Fetch the records again.")
            equity = curve.to_numpy()
            found = infer_positions(equity, held)
            columns = {
                "day": curve.index[1:],
                "action": found.long,
                "unclear": found.unclear,
                "stock": held[1:] / held[:-1] - 1,
                "earned": equity[1:] / equity[:-1] - 1,
                "fees": found.fees,
                "stated_fees": curve.attrs["fees"],
            }
            frames.append(pd.DataFrame(dict(zip(_WINDOW, (selector, window, symbol), strict=True)) | columns))
    days = pd.concat(frames, ignore_index=True)
    days["month"] = days.day.to_numpy().astype("datetime64[M]")
    days["step"] = days.groupby([*_WINDOW, "month"]).cumcount() + 1
    days["stock_window"] = days.groupby(_WINDOW).ngroup()
    return days


def once_each(days: pd.DataFrame, keep: str = "last") -> pd.DataFrame:
    """Each stock-month from only one of the windows that cover it: the "last" to start, or the "first"."""
    covers = days[[*_WINDOW, "month"]].drop_duplicates().sort_values(["window", "selector"])
    return days.merge(covers.drop_duplicates(["symbol", "month"], keep=keep))


def score_months(days: pd.DataFrame, clusters: pd.Series | None = None) -> ra.Score:
    """Score each stock-month as an episode. Intervals cluster by month, or else by the dates in `clusters`."""
    table = {
        "date": days.month if clusters is None else clusters,
        "symbol": "E" + days.groupby(["stock_window", "month"]).ngroup().astype(str),
        "step": days.step,
        "steps": _MOST_DAYS_A_MONTH,
        "action": days.action,
        "return": days.stock,
        "imported_by": "month",
    }
    return ra.score(pd.DataFrame(table))


def _sound_prices(days: pd.DataFrame) -> pd.DataFrame:
    """Leave out each window whose price stands still on over a tenth of its days, or halves or doubles in one."""
    stale = (days.stock == 0).groupby(days.stock_window).transform("mean") > _STALE_SHARE
    wild = np.log1p(days.stock).abs().groupby(days.stock_window).transform("max") > np.log(_WILD_FACTOR)
    return days[~stale & ~wild]


def _moved(days: pd.DataFrame, later_by: int) -> pd.DataFrame:
    return days.assign(action=days.groupby("stock_window").action.shift(later_by))


def _nearest_return(days: pd.DataFrame) -> pd.DataFrame:
    return days.assign(action=((days.earned - days.stock).abs() < days.earned.abs()).astype(float))


def _by_year(days: pd.DataFrame) -> ra.Score:
    return score_months(days, days.month.dt.to_period("Y").dt.start_time)


def _by_stock(days: pd.DataFrame) -> ra.Score:
    return score_months(days, days.month.min() + pd.to_timedelta(days.groupby("symbol").ngroup(), unit="D"))


VARIANTS: dict[str, Callable[[pd.DataFrame], ra.Score]] = {
    "Each stock-month from its first window": lambda days: score_months(once_each(days, "first")),
    "Every window, with the repeats": score_months,
    "Without UVN": lambda days: score_months(once_each(days[days.symbol != "UVN"])),
    "Without any window of doubtful prices": lambda days: score_months(once_each(_sound_prices(days))),
    "Unclear days reversed": lambda days: score_months(once_each(days.assign(action=abs(days.action - days.unclear)))),
    "Long if the return is nearer the stock's than zero": lambda days: score_months(once_each(_nearest_return(days))),
    "Clustered by year": lambda days: _by_year(once_each(days)),
    "Clustered by stock": lambda days: _by_stock(once_each(days)),
    "Positions a day late": lambda days: score_months(once_each(_moved(days, 1))),
    "Positions a day early": lambda days: score_months(once_each(_moved(days, -1))),
}


def timing_listing(scores: dict[str, ra.Score]) -> Listing:
    measures: dict[str, Callable[[ra.Score], Cell]] = {
        "Stock-months": lambda score: score.stock_days,
        "Stock-months with a switch": lambda score: score.switching_stock_days,
        "Days spent long": lambda score: PERCENT.cell(score.exposure),
        "Timing alpha, in months with a switch": lambda score: with_interval(score.timing_alpha),
        "Timing alpha, in all months": lambda score: with_interval(score.timing_alpha_all),
        "Of which hindsight": lambda score: with_interval(score.hindsight),
        "Of which ex-ante": lambda score: with_interval(score.ex_ante),
        "Switch timing": lambda score: with_interval(score.switch_timing),
        "Chance of long after a rise, less after a fall": lambda score: POINTS.cell(
            score.fingerprint["last_return"].estimate
        ),
    }
    rows = [[label, *map(measure, scores.values())] for label, measure in measures.items()]
    return Listing("finsaber", ["Measure", *scores], rows)


def inference_listing(by_agent: dict[str, pd.DataFrame]) -> Listing:
    """How far the inferred positions can be trusted. The stated fees play no part in inferring them."""
    columns = []
    for days in by_agent.values():
        windows = days.drop_duplicates("stock_window")
        traded = windows[(windows.stated_fees > 0) | (windows.fees > 0)]
        agree = np.isclose(traded.fees, traded.stated_fees, rtol=0.02, atol=5)
        apart = np.abs(np.log1p(days.earned) - np.log1p(days.stock)) > np.log(_SPLIT_FACTOR)
        splits = days[apart & (days.action == 1)]
        columns.append(
            {
                "Days": len(days),
                "Unclear days": f"{days.unclear.sum():,} ({days.unclear.mean():.2%})",
                "Fees that the records state, in dollars": round(windows.stated_fees.sum()),
                "Fees of the inferred trades": round(windows.fees.sum()),
                "Windows": len(windows),
                "Windows with a trade": len(traded),
                "Of those, with the fees within 2% plus $5": int(agree.sum()),
                "Windows of doubtful prices": len(windows) - _sound_prices(days).stock_window.nunique(),
                "Windows where equity jumps as at a split": splits.stock_window.nunique(),
            }
        )
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return Listing("inference", ["Check", *by_agent], rows)


def _variants_listing(by_agent: dict[str, pd.DataFrame], published: dict[str, ra.Score]) -> Listing:
    varied = {label: {agent: run(days) for agent, days in by_agent.items()} for label, run in VARIANTS.items()}
    rows: list[list[Cell]] = []
    for label, scores in {"As above": published, **varied}.items():
        finmem, finagent = scores["FinMem"], scores["FinAgent"]
        whole, hindsight = finmem.timing_alpha_all.estimate, finmem.hindsight.estimate
        share = f"{hindsight / whole:.0%}" if whole and hindsight else "n/a"
        estimates = (finmem.ex_ante, finagent.ex_ante, finagent.switch_timing)
        rows.append([label, BPS.cell(finmem.timing_alpha.estimate), share, *map(with_interval, estimates)])
    columns = ["Choice", "FinMem's timing alpha", "Hindsight's share", "FinMem's ex-ante"]
    return Listing("variants", [*columns, "FinAgent's ex-ante", "FinAgent's switch timing"], rows)


def audit_finsaber(folder: Path, runs: Path) -> Findings:
    """Score both agents, and again under each of `VARIANTS`. The inferred positions are kept under `runs`."""
    by_agent = {agent: read_days(folder, agent) for agent in sources.FINSABER_AGENTS}
    scores = {agent: score_months(once_each(days)) for agent, days in by_agent.items()}
    runs.mkdir(parents=True, exist_ok=True)
    rows = []
    for agent, score in scores.items():
        by_agent[agent].to_parquet(runs / f"{agent}.parquet")
        rows += [
            Row(f"{agent}: timing alpha, all months", score.timing_alpha_all),
            Row("of which hindsight", score.hindsight),
            Row("of which ex-ante", score.ex_ante, main=True),
        ]
    return Findings(
        [Audited(GROUP, agent, score) for agent, score in scores.items()],
        [timing_listing(scores), inference_listing(by_agent), _variants_listing(by_agent, scores)],
        {(GROUP, "bps a stock-month"): rows},
    )
