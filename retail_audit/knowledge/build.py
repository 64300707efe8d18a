"""`build_knowledge`: have a model turn each passage into a query and its knowledge."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.files import FilePath, user_path, write_text
from retail_audit.core.model import Reply, Request, Usage
from retail_audit.core.seeds import derive_seed, digest
from retail_audit.core.settings.fields import given_record, refuse_inapplicable
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.knowledge.passages import read_passages
from retail_audit.models.budget import Tokens
from retail_audit.models.registry import pin_model
from retail_audit.policies.agents.calls import TEXT, Ask, CallFailed, one_of
from retail_audit.policies.agents.finhear_knowledge import KnowledgeEntry, write_knowledge
from retail_audit.policies.agents.observation import plain
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.model_session import ChosenModel, ModelChoice, ModelSession, given_model
from retail_audit.runner.progress import Meter
from retail_audit.runner.reply_cache import PendingFile
from retail_audit.runner.spending import Bill, SpendingCap
from retail_audit.runner.threads import Lane, run_in_threads

log = logging.getLogger(__name__)

_FIELDS = {"query": TEXT, "knowledge": TEXT, "useful": one_of("yes", "no")}
_TEMPLATE, _WORDS = "knowledge-1.jinja", 50


def build_knowledge(
    texts: FilePath,
    out: FilePath,
    *,
    model: ModelChoice,
    style: str | None = None,
    backend: BackendSettings | None = None,
    progress: bool = False,
) -> Path:
    """Write a knowledge base for FinHEAR to the new file `out`, and return its path. Repeat the call to resume.

    Args:
        texts: A folder of txt, Markdown, HTML and PDF files, or one such file.
        out: A JSON file.
        model: The language model that reads them.
        style: That of every entry. None takes the name of the subfolder that its file is in.
        backend: Where the model runs, how fast, and under what spending cap.
    """
    path, (given, code) = user_path(out), given_model(model)
    refuse_inapplicable(given, "backtest")  # The base is for a backtest's agent, and is asked for as that agent asks.
    chosen = ChosenModel.of(given, given_record("backend", backend, BackendSettings), code, prices_weights=True)
    if path.exists():
        raise InputError(f"{path} already exists. Choose another --out, or remove it.")
    passages = read_passages(user_path(texts))
    settings = pin_model(chosen.settings, chosen.backend, None)
    log.info("Reading %s, with a model call for each.", count(len(passages), "passage"))
    asks = [Ask("knowledge", _FIELDS, {"passage": passage.text}) for passage in passages]
    requests = [ask.request(_TEMPLATE, settings, _WORDS, derive_seed(ask.facts["passage"])) for ask in asks]
    author = digest([settings.name, settings.revision, settings.dtype, chosen.code_hash])[:8]
    kept = path.with_name(f"{path.name}.{author}.calls")
    replies = _ask(replace(chosen, settings=settings), requests, kept, progress)
    entries, dropped = [], Counter[str]()
    for passage, ask, reply in zip(passages, asks, replies, strict=True):
        try:  # A passage with no advice needs no texts.
            said = replace(ask, fields={"useful": _FIELDS["useful"]}).read(reply)
            said = said if said["useful"] == "no" else ask.read(reply)
        except CallFailed as error:
            dropped[str(error).partition(": ")[2]] += 1
            continue
        if said["useful"] == "no":
            dropped["no advice in it"] += 1
        else:
            subfolder = passage.source.partition("/")[0] if "/" in passage.source else ""
            entries.append(KnowledgeEntry(said["query"], said["knowledge"], plain(style or subfolder), passage.source))
    reasons = ", ".join(f"{number:,} for {reason!r}" for reason, number in dropped.most_common())
    if not entries:
        kept.unlink()
        raise InputError(f"No passage gave an entry: {reasons}. Try other texts, or a larger model.")
    if dropped:
        log.warning("Left out %s: %s.", count(dropped.total(), "passage"), reasons)
    usage = {name: sum(getattr(reply, name) for reply in replies) for name in ("input_tokens", "output_tokens")}
    origin = {"written_by": settings.name, "revision": settings.revision, "usage": usage}
    if refused := sorted({name for reply in replies for name in reply.dropped or ()}):
        origin["dropped_defaults"] = {settings.name: refused}
    write_knowledge(path, entries, origin)
    kept.unlink()
    log.info("%s holds %s.", path, "1 entry" if len(entries) == 1 else f"{len(entries):,} entries")
    return path


def _ask(chosen: ChosenModel, requests: Sequence[Request], kept: Path, progress: bool) -> list[Reply]:
    """Get every reply. Each goes into the file `kept` as it comes, and is taken from there on a resume."""
    replies: dict[int, Reply] = {}

    def ask(places: range) -> dict[int, Reply]:
        return dict(zip(places, model.complete([requests[place] for place in places]), strict=True))

    def keep(answered: dict[int, Reply]) -> None:
        replies.update(answered)
        meter.show(len(replies))

    places, size, stopping = range(len(requests)), 1 if chosen.concurrent else chosen.width, Event()
    calls = (partial(ask, places[start : start + size]) for start in places[::size])
    with closing(ModelSession()) as session, ExitStack() as stack:
        session.load([chosen])
        if not kept.exists():
            write_text(kept, "")
        pending = stack.enter_context(PendingFile(kept, recent=None))
        earlier = Usage()
        earlier.add(pending.known.values())
        bill = Bill(kept.with_suffix(".bill"), Tokens(earlier.input_tokens, earlier.output_tokens))
        cap = stack.enter_context(SpendingCap(bill, chosen.backend))
        model = stack.enter_context(session.calling(chosen, stopping, pending, cap))
        meter = stack.enter_context(Meter(0, len(requests), progress, "passages"))
        try:
            if chosen.concurrent:
                lane = Lane(calls, keep, chosen.width, own_code=bool(chosen.code))
                run_in_threads([lane], stack.enter_context(Interrupts()), stopping, first_alone=True)
            else:
                for call in calls:
                    keep(call())
        except (RunStopped, KeyboardInterrupt) as error:
            error.add_note("Repeat the command to resume.")
            raise
    kept.with_suffix(".bill").unlink(missing_ok=True)
    return [replies[place] for place in places]
