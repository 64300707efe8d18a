"""`show`: one stock-day's prompts, replies and decisions."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from retail_audit.audit.latent.top_words import spoken_words
from retail_audit.audit.log_import.archive import LONG_FLAT_ONLY, Imported
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.arrays import BPS, Array, Ints
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath, replacing, user_path
from retail_audit.core.model import hash_images
from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.core.text import count, episode_title, one_line, printable, quoted
from retail_audit.policies.catalogue import make_agent
from retail_audit.policies.intraday.llm import Trader, explain_call, explain_own_calls, rebuild_requests


def show(
    run: FilePath,
    *,
    symbol: str | None = None,
    date: str | None = None,
    step: int | None = None,
    charts_to: FilePath | None = None,
    memos: bool = False,
) -> str:
    """The transcript of the first stock-day that matches, as text that is safe to print.

    `charts_to` is a folder in which to save the charts that the model saw. `memos` leaves out prompts and replies.
    """
    if imported := Imported.open(user_path(run)):
        return _imported_steps(imported, symbol, date, step)
    opened = Run.open(run)
    identity = opened.identity
    number = _find(opened.sample.symbols, opened.sample.dates.astype(str), opened.order, symbol, date)
    day = StockDay(opened.sample, number, identity.settings)
    records = [record for record in opened.records() if record["episode"] == number]
    for record in records:
        day.restore(record)
    title = f"{one_line(opened.sample.symbols[number])} on {opened.sample.dates[number]}"
    if not records:
        raise InputError(f"{title} has no decisions yet. Repeat the generate command, or choose another stock-day.")
    if step is not None and not 1 <= step <= len(records):
        raise InputError(f"--step is {step}, and {title} has {count(len(records), 'decision')}. Choose one of them.")
    lines = [f"{title}, decided by {identity.name}, which saw neither the symbol nor the date.", ""]
    if memos:
        details: Iterable[list[str]] = (_memo(answer.decision) for _, answer in day.past[(step or 1) - 1 : step])
    else:
        details = explain_steps(
            opened, day.past[:step], None if charts_to is None else user_path(charts_to), bool(step)
        )
    for (obs, answer), own in zip(day.past[(step or 1) - 1 : step], details, strict=True):
        lines += [_headline(obs, answer, records[obs.step - 1]["return"] * BPS), *own]
    return printable("\n".join(lines).rstrip())


def explain_steps(run: Run, past: Past, charts: Path | None, only_last: bool = False) -> Iterator[list[str]]:
    """The lines that lay out each of a stock-day's steps. Its charts are saved in any folder given."""
    identity, trader, turns = run.identity, None, None
    if identity.model and identity.policy:
        turns = make_agent(identity.policy, identity.args).explain_each(identity.model, past, only_last)
    elif identity.model and identity.prompt_version:
        trader = Trader(identity.prompt(run.outline.bar_minutes))
    for obs, answer in past:
        turn = next(turns) if turns else None
        if only_last and obs.step < len(past):
            continue
        lines = []
        if answer.latent and run.channel:
            lines.append(quoted("Soft tokens after each prompt", spoken_words(run.channel, answer.latent)))
        yield [*lines, *turn.transcript(charts), ""] if turn else [*lines, *_details(trader, obs, answer, charts)]


def _memo(decision: Decision) -> list[str]:
    return [quoted("Memo", decision.memo)] if decision.memo else []


def _imported_steps(run: Imported, symbol: str | None, date: str | None, step: int | None) -> str:
    """The first episode that matches, and one that switches if there is a choice."""
    (decisions, rows), episode = run.laid_out(), run.manifest["episode"]
    order = np.argsort(~decisions.has_both, kind="stable")
    number = _find(decisions.symbols, decisions.dates.astype(str), order, symbol, date)
    lines = [f"{episode_title(decisions.symbols[number], decisions.dates[number], episode)}, as logged.", ""]
    for at, row in enumerate(rows[number].tolist(), start=1):
        if row >= 0 and step in (None, at):
            decision, outcome = run.decision(row), decisions.returns_bps[number, at - 1]
            lines.append(f"Step {at}, {run.table.time.iloc[row]}: {_action(decision)}, next return {outcome:+.1f} bps")
            lines += _memo(decision)
    if not lines[2:]:
        raise InputError(f"--step is {step}, which this {episode} lacks. Leave it out to see them all.")
    if run.facts and run.facts.decisive:
        lines.insert(1, LONG_FLAT_ONLY)
    return printable("\n".join(lines))


def _find(symbols: Array, dates: Array, order: Ints, symbol: str | None, date: str | None) -> int:
    for kind, wanted, values in (("symbol", symbol, symbols), ("date", date, dates)):
        if wanted is not None:
            if str(wanted) not in values[order]:
                among = f" for {symbol}" if symbol and kind == "date" else ""
                raise unknown_name(f"{kind}{among}", str(wanted), np.unique(values[order]).tolist())
            order = order[values[order] == str(wanted)]
    return int(order[0])


def _action(decision: Decision) -> str:
    failed = f"FAILED ({one_line(decision.failure or '')})"
    return failed if decision.action is None else ("FLAT", "LONG")[int(decision.action)]


def _headline(obs: Observation, answer: Answer, return_bps: float) -> str:
    decision = answer.decision
    chance = "" if decision.probability is None else f", P(long) {decision.probability:.3f}"
    moment = f"Step {obs.step} of {obs.steps}, price {obs.prices[-1]:.2f}"
    return f"{moment}: {_action(decision)}{chance}, next return {return_bps:+.1f} bps"


def _details(trader: Trader | None, obs: Observation, answer: Answer, charts: Path | None) -> Iterator[str]:
    if trader is None:
        yield from explain_own_calls(answer.calls)
        yield from _memo(answer.decision)
        return
    for request, call in zip(rebuild_requests(trader, obs, answer), answer.calls, strict=True):
        if request is None:
            yield "  Prompt: not shown, because the rebuilt one does not match the archived hash."
        else:
            for png in request.images:
                yield _chart(png, obs.step, charts, call.get("image_hash"))
        yield from explain_call(request, call)
    yield ""


def _chart(png: bytes, step: int, folder: Path | None, archived_hash: str | None) -> str:
    if folder is None:
        return "  Chart: pass --charts-to DIR to save it."
    from retail_audit.renderers.line_chart import as_pillow_writes

    seen = next((file for file in (png, as_pillow_writes(png)) if hash_images([file]) == archived_hash), None)
    caveat = "" if seen else " It is redrawn by another version of Pillow or zlib, and may differ a little."
    with replacing(path := folder / f"chart-{step:03}.png") as scratch:
        scratch.write_bytes(seen or png)
    return f"  Chart: {path}{caveat}"
