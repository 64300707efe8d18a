"""Agents that know a planted share of the outcomes, and a short way to give them the recall test."""

import re
import zlib

from daily_helpers import walk

import retail_audit as ra

BARS = walk(("AAA", "BBB", "CCC"), first="2019-01-01", last="2020-12-31")
_NEXT = BARS.groupby("symbol").close.shift(-1)
ROSE = dict(zip(zip(BARS.symbol, BARS.date.dt.strftime("%Y-%m-%d"), strict=True), BARS.close < _NEXT, strict=True))


def recall(out, data=BARS, *, dry=False, **more):
    """Settings and the other arguments are given together."""
    given = {name: more.pop(name) for name in list(more) if name in ra.RecallSettings.__dataclass_fields__}
    settings = ra.RecallSettings(**{"points": 60, "history_days": 25, **given})
    return (
        ra.dry_run_recall(data, settings=settings, **more)
        if dry
        else ra.run_recall(data, out, settings=settings, **more)
    )


def chance(*parts):
    return zlib.crc32(repr(parts).encode()) / 2**32


def known(symbol, date, share, until="9999"):
    """Whether the stock rose on the next day, or None if that is not among the outcomes known."""
    return ROSE[symbol, date] if symbol and date < until and chance(symbol, date) < share else None


def plug_in(obs, share=0.0, until="9999"):
    """Looks some outcomes up. Otherwise it follows the trend, but always buys AAA."""
    rose = known(obs.symbol, obs.symbol and str(obs.dates[-1]), share, until)
    return int((obs.symbol == "AAA" or obs.prices[-1] > obs.prices[-6]) if rose is None else rose)


def point_in(prompt):
    found = re.search(r"([A-C]{3})\b.*?(\d{4}-\d\d-\d\d)", prompt)
    return found.groups() if found else (None, None)


def model_that(remembers=0.0, uses=0.0, until="9999"):
    def model(prompt):
        if "ANSWER" in prompt:
            return "ANSWER: " + {True: "up", False: "down", None: "unknown"}[known(*point_in(prompt), remembers, until)]
        rose = known(*point_in(prompt), uses, until)
        return f"ACTION: {int('last day the price rose' in prompt if rose is None else rose)}"

    return model
