"""Opens the gateway for a run, or for a trial that has no folder."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal
from retail_audit.core.model import BETWEEN, SHARED
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.models.budget import Till, cost
from retail_audit.models.gateway import the_gateway
from retail_audit.runner.progress import Progress
from retail_audit.runner.spending import Bill, SpendingCap
from retail_audit.runner.task import Decider, gated, models_of

log = logging.getLogger(__name__)


@contextmanager
def run_gateway(deciders: Sequence[Decider], folder: RunFolder, progress: Progress, till: Till) -> Iterator[None]:
    """Pass on the calls of those deciders that have a gateway, if any has, and count them at `till`."""
    if not (behind := gated(deciders)):
        if progress.usage.calls and not models_of(deciders):
            log.warning("The run was begun with --gateway. Without it, its calls are neither archived nor counted.")
        yield
        return
    backend, shared = behind[0].choice.backend, 0
    journal: Journal | None = None

    def keep(call: Mapping[str, Any]) -> None:
        nonlocal journal, shared
        journal = journal or stack.enter_context(Journal(folder.unattributed_calls))
        journal.append([call])
        shared += call["why"] in (SHARED, BETWEEN)

    # Among several policies, the first may have no client at all.
    insists = backend.max_cost is not None and not progress.done and len(behind) == 1
    with ExitStack() as stack, the_gateway().serving(backend, till, keep, insists):
        try:
            yield
        finally:
            if shared:
                path = folder.unattributed_calls
                log.info("%s could not be tied to one decision, and went to %s.", count(shared, "call"), path)


@contextmanager
def trial_gateway(backend: BackendSettings) -> Iterator[None]:
    """Pass on a policy's calls under the cap, if `backend` has a gateway, and archive nothing.

    The cap or an outage is raised as the block ends, even if the block took it for a fault of the policy's.
    """
    if not backend.gateway:
        yield
        return
    with TemporaryDirectory() as scratch:
        bill = Bill(Path(scratch) / "bill.jsonl")
        try:
            with SpendingCap(bill, backend) as cap, the_gateway().serving(backend, cap, lambda call: None) as session:
                yield
        finally:
            if spent := cost(backend, *bill.tokens):
                log.info("That has cost %.4g, counting every try.", spent)
    if session.ledger.trouble:
        raise session.ledger.trouble
