"""Sets two imported accounts side by side on the times that they share."""

from dataclasses import dataclass

import numpy as np

from retail_audit.audit.score.portfolio import summed_active
from retail_audit.core.arrays import Array
from retail_audit.core.estimate import Estimate
from retail_audit.scorers.portfolio.history import AccountHistory
from retail_audit.scorers.portfolio.part import Part
from retail_audit.scorers.portfolio.split import AccountSplit

_OTHER_MARKET = 1e-5


@dataclass(frozen=True, eq=False)
class PairedAccounts:
    """Two accounts' differences, part by part, and what keeps them from being like for like.

    Each of `warnings` has {} where the two names go.
    """

    differences: dict[str, Estimate]
    warnings: tuple[str, ...]


def pair_accounts(
    histories: tuple[AccountHistory, AccountHistory], splits: tuple[AccountSplit, AccountSplit]
) -> PairedAccounts:
    """The first account less the second. Where one has steps that the other lacks, they are added up to match."""
    first, second = (history.times for history in histories)
    shared = np.intersect1d(first, second)
    if len(shared) < 2:
        return PairedAccounts(dict.fromkeys(splits[0].parts, Estimate(reason="they share no stretch of time")), ())
    alike = all(np.count_nonzero((one >= shared[0]) & (one <= shared[-1])) == len(shared) for one in (first, second))
    edges: Array = np.append(shared[0] - np.timedelta64(1, "us"), shared) if alike else shared
    gaps = {name: part.between(edges) - splits[1].parts[name].between(edges) for name, part in splits[0].parts.items()}
    differences = {name: gap.summed() for name, gap in gaps.items()}
    differences["active"] = summed_active(gaps["active"], "their active parts are the same at every step")

    warnings, steps = [], len(edges) - 1
    sizes = f"They have {len(first):,} and {len(second):,} steps"
    if not alike:
        warnings.append(f"The steps of {{}} differ. {sizes}, which are added up into the {steps:,} that both have.")
    elif not steps == len(first) == len(second):
        warnings.append(f"The accounts of {{}} cover different times. {sizes}, and are compared on {steps:,}.")
    markets = [Part.of(history.times, history.market).between(edges).earned for history in histories]
    if alike and np.abs(markets[0] - markets[1])[1:].max() > _OTHER_MARKET:
        warnings.append(
            "{} are measured against different markets, which is part of any difference. Import both with the same "
            "prices and --index."
        )
    return PairedAccounts(differences, tuple(warnings))
