"""What a backtest fills in for its built-in strategies: later arguments, and the embedder's exact weights.

A stored run keeps what it was made with, so that it resumes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields

from retail_audit.backtest.run.policies import Contender, PolicyEntry
from retail_audit.core.arguments import spell_arguments
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.text import one_line
from retail_audit.models.embeddings import pinned_embedder

LATER_ARGUMENTS_FORMAT = 3  # The first version of the format that can hold any.


def with_defaults(contender: Contender, settings: BacktestSettings) -> Contender:
    """The policy as a new backtest runs it."""
    if not contender.strategy:
        return contender
    defaults = contender.strategy.backtest_defaults(settings)
    return contender.with_arguments({name: defaults[name] for name in defaults.keys() - contender.given})


def as_first_released(contender: Contender, stored: Sequence[PolicyEntry]) -> Contender:
    """The policy as a run of an earlier format has it, which is without its later arguments.

    One that the user gives is kept, and so stops the resume, unless it was meant for another of the run's policies.
    """
    if not contender.strategy or not _stored_entry(contender, stored):
        return contender
    of_others = {name for entry in stored for name in entry.args or ()}
    dropped = contender.strategy.later_arguments - (contender.given - of_others)
    return contender.with_arguments(
        {one.name: one.default for one in fields(contender.strategy) if one.name in dropped}
    )


def kept_notices(new: Sequence[Contender], kept: Sequence[Contender]) -> Iterator[str]:
    """Say what a new run would have that a stored one goes on without."""
    for now, then in zip(new, kept, strict=True):
        if lacked := {
            name: value for name, value in (now.entry.args or {}).items() if name not in (then.entry.args or {})
        }:
            yield (
                f"{one_line(now.entry.label)} goes on as this run began it. A new run would give it "
                f"{spell_arguments(lacked)}: for that, choose another --out."
            )


def with_pinned_embedder(contender: Contender, stored: Sequence[PolicyEntry], has_documents: bool) -> Contender:
    """The policy with the revision of its embedder, if it will use one."""
    args = contender.entry.args or {}
    if not (contender.strategy and contender.strategy.embeds and (contender.entry.asks_model or has_documents)):
        return contender
    entry = _stored_entry(contender, stored)
    before = (entry.args or {}).get("embedder") if entry else None
    return contender.with_arguments({"embedder": pinned_embedder(args["embedder"], before)})


def format_needed(contender: Contender) -> int:
    """The earliest version of the format whose readers can rebuild the policy."""
    if not (strategy := contender.strategy):
        return 1
    args = contender.entry.args or {}
    if strategy.later_arguments & args.keys() or (strategy.embeds and "@" in args["embedder"]):
        return LATER_ARGUMENTS_FORMAT
    return strategy.first_format


def _stored_entry(contender: Contender, stored: Sequence[PolicyEntry]) -> PolicyEntry | None:
    own = contender.entry
    return next((entry for entry in stored if (entry.label, entry.name) == (own.label, own.name)), None)
