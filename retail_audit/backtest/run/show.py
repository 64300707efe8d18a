"""`show`: one episode's trades, or one decision's prompts and replies."""

from collections.abc import Iterator
from pathlib import Path

from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.journal import EpisodeLog, EpisodeLogs
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.score.evidence import outcome_of
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.backtest import LEAK_WARNING
from retail_audit.core.text import count, one_line, printable, quoted
from retail_audit.policies.catalogue import STRATEGIES
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.policies.daily.llm import PlainTrader
from retail_audit.policies.intraday.llm import explain_own_calls


def show(
    path: FilePath,
    *,
    symbol: str | None = None,
    date: str | None = None,
    step: int | None = None,
    policy: str | None = None,
    charts_to: FilePath | None = None,
    memos: bool = False,
) -> str:
    """The first episode that matches. A `step` or a `date` narrows it to one decision, laid out in full."""
    run, charts = BacktestRun.open(path), None if charts_to is None else user_path(charts_to)
    if charts and not (run.identity.model and run.identity.model.input != "text"):
        raise InputError("No policy of this backtest saw a chart. Leave out --charts-to.")
    if charts and step is None and date is None:
        raise InputError("--charts-to saves the charts of one decision. Add --step or --date.")
    number = _find(run, policy, symbol, None if date is None else str(date))
    log = EpisodeLogs(run, keep=[number]).logs[number]
    selection, outcome = log.selection, outcome_of(run, log)
    title = f"{one_line(log.entry.label)} on {one_line(selection.symbol)}, {selection.start} to {selection.end}"
    dates = outcome.bars.dates.astype(str).tolist()[: len(log.orders)]
    if date is not None and step is None and dates:
        if str(date) not in dates:
            raise unknown_name(f"day of a decision of {title}:", str(date), dates)
        step = dates.index(str(date)) + 1
    if step is not None and not 1 <= step <= len(dates):
        raise InputError(f"{title} has {count(len(dates), 'decision')}, so it has no step {step}. Choose one of them.")
    lines = [f"{title}: {count(len(dates), 'decision')} and {count(len(outcome.fills), 'fill')}."]
    if run.identity.conventions.calendar_bars:
        lines.append(f"Warning: {LEAK_WARNING}")
    lines.append("")
    fills: dict[int, list[str]] = {}
    for fill in outcome.fills:
        trade = f"{'bought' if fill.shares > 0 else 'sold'} {round(abs(fill.shares), 2):,.12g} at {fill.price:.4f}"
        fills.setdefault(fill.day, []).append(f"  On {outcome.bars.dates[fill.day]}: {trade}, fee {fill.fee:.2f}")
    for day, order in enumerate(log.orders):
        if step == day + 1 or (step is None and (log.entry.stepped or day + 1 in fills)):
            lines.append(
                f"Step {day + 1}, {dates[day]}, close {outcome.bars.closes[day]:.4f}: {_action(log, day, order)}"
            )
            if memos and log.entry.stepped:
                lines += [quoted("Memo", memo)] if (memo := log.records[day].get("memo")) else []
            elif step and log.entry.stepped:
                lines += _details(run, log, number, step, charts)
            lines += fills.get(day + 1, ())
    if step is None and selection.delisted:
        lines.append(f"Its prices stop on {outcome.bars.dates[-1]}, and any position is closed at that close.")
    if log.breakdown:
        lines.append(quoted(f"It broke down at step {log.breakdown['step']}", log.breakdown["error"]))
    if step is None and log.entry.stepped:
        lines += ["", "Pass --step or --date to see one decision in full."]
    return printable("\n".join(lines).rstrip())


def _find(run: BacktestRun, policy: str | None, symbol: str | None, date: str | None) -> int:
    """The number of the first episode that matches. A policy that is asked comes before a rule."""
    found = sorted(run.episodes(), key=lambda one: (not one[1].asks_model, not one[1].stepped))
    if policy is not None:
        labels = [entry.label for _, entry, _ in found]
        if not (found := [one for one in found if one[1].label == policy]):
            raise unknown_name("policy", policy, dict.fromkeys(labels))
    if symbol is not None:
        symbols = sorted({selection.symbol for _, _, selection in found})
        if not (found := [one for one in found if one[2].symbol == symbol]):
            raise unknown_name("symbol", symbol, symbols)
    if date is not None and not (found := [one for one in found if one[2].start <= date <= one[2].end]):
        raise InputError(f"--date is {one_line(date)}, which is in none of these windows. Give one as 2024-03-01.")
    return found[0][0]


def _action(log: EpisodeLog, day: int, order: float | None) -> str:
    if order is None:
        return f"FAILED ({one_line(str(log.records[day].get('failure')))})" if log.entry.stepped else "no order"
    side = "LONG" if order > 0 else "SHORT" if order < 0 else "FLAT"
    chance = log.records[day].get("probability") if log.entry.stepped else None
    if 0 < abs(order) < 1:
        side += f" {abs(order):.0%}"
    return side + ("" if chance is None else f", P(long) {chance:.3f}")


def _details(run: BacktestRun, log: EpisodeLog, number: int, step: int, charts: Path | None) -> Iterator[str]:
    entry, model = log.entry, run.identity.model
    if not (entry.asks_model and model):
        yield from explain_own_calls(log.records[step - 1].get("calls", ()))
        if memo := log.records[step - 1].get("memo"):
            yield quoted("Memo", memo)
        return
    episode = SteppedEpisode(run.sample, log.selection, run.identity, entry.label, number)
    for record in log.records[:step]:
        episode.restore(record)
    yield from archived_strategy(entry, run.identity.template_text).explain(model, episode.past, charts)


def archived_strategy(entry: PolicyEntry, template_text: str | None) -> ModelStrategy:
    """The built-in strategy that asked a run's model, worded as it was."""
    strategy = STRATEGIES[entry.name](**(entry.args or {}))
    assert isinstance(strategy, ModelStrategy)
    if isinstance(strategy, PlainTrader) and template_text is not None:
        return strategy.worded(template_text)
    return strategy
