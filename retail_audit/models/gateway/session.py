"""The gateway's part in one run: it admits calls, has them passed on and entered, and says when the run must stop."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hmac import compare_digest
from threading import Lock

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.user_code import Unanswered, describe_error
from retail_audit.models.budget import Till
from retail_audit.models.gateway.ledger import Entry, Ledger, Record, Watch
from retail_audit.models.gateway.parse_calls import Asked
from retail_audit.models.gateway.relay import ERROR, Call, Outcome, Outlet, Relay
from retail_audit.models.gateway.routes import SERVICES, Route
from retail_audit.models.hosted.services import Fault

log = logging.getLogger(__name__)

_QUIET_DECISIONS = 20  # After so many with no call, an agent seems to be going round the gateway.
_STUBBORN_CALLS = 20
_NO_CALLS = (
    "No call has come to the gateway. If the policy calls a model, it goes round the gateway, and is neither archived "
    "nor capped. Its client must take its address from the environment, and be made by code that the run loads."
)


def refuse(outlet: Outlet, status: int, message: str) -> None:
    """Answer with an error in a shape that both SDKs read, and that neither retries."""
    error = {"type": "error", "error": {"type": "gateway_error", "message": f"retail-audit's gateway: {message}"}}
    outlet.start(status, [(b"content-type", b"application/json"), (b"x-should-retry", b"false")])
    outlet.write(json.dumps(error).encode())
    outlet.end()


def is_among(offered: list[bytes], keys: list[str]) -> bool:
    return any(compare_digest(one, key.encode()) for one in offered for key in keys)


class Session:
    """Many threads may call it at once.

    Args:
        backend: The service, the prices and the cap.
        till: Where tries are counted.
        keep: Archives a call that belongs to no one decision.
        token: What callers give in place of a key.
        insists: Stop, and not just warn, if the first decisions make no call.
    """

    def __init__(
        self, backend: BackendSettings, till: Till, keep: Callable[[Record], None], token: str, insists: bool
    ) -> None:
        self.relay = Relay(backend, till, token)
        self.ledger = Ledger(keep)
        self._insists, self._has_insisted = insists, False
        self._forgives = backend.assume_finished
        self._bad_setting, self._has_worked = "", False
        self._counting = Lock()
        self._open: dict[int, Call] = {}
        self._warned: set[str] = set()
        self._admitted = self._decisions = self._strangers = self._too_late = 0
        for other in SERVICES.values():
            if other is not self.relay.service and os.environ.get(other.key_variable):
                log.warning("The gateway neither archives nor caps any calls that the policy makes to %s.", other.name)

    def close(self) -> None:
        self.ledger.close()
        for call in list(self._open.values()):
            call.stopping.set()
        self.relay.close()
        if self._decisions and not (self._admitted or self.ledger.trouble or self._has_insisted):
            self._warn_once(_NO_CALLS)

    @contextmanager
    def watching(self, asker: Record, decisions: int) -> Iterator[Watch]:
        """Gather the calls of the block, in which a policy is asked. Any trouble is raised in place of its outcome."""
        if self._decisions >= _QUIET_DECISIONS and not self._admitted:
            if self._insists:
                self._has_insisted = True
                raise Unanswered(f"{_NO_CALLS} If it just calls seldom, the run will not stop for this again.")
            self._warn_once(_NO_CALLS)
        watch = self.ledger.begin(asker, decisions)
        try:
            try:
                yield watch
            except AuditError as error:
                if self.ledger.trouble or not isinstance(error, Unanswered):
                    self._finish(watch)
                raise
            self._finish(watch)
        except BaseException:
            self.ledger.drop(watch)
            raise

    def turn_away(self, offered: list[bytes]) -> None:
        """Note a caller that lacks the token. One that has the service's key can only be the agent."""
        self._strangers += 1
        if is_among(offered, self.relay.keys):
            self.ledger.stop(self._wrong_key())
        else:
            self._warn_once("The gateway refused a call that lacked the run's token.")

    def admit(self, call: Call) -> Entry:
        self._admitted += 1
        self._open[id(call)] = call
        return self.ledger.arrive(call.content)

    def give_up(self, entry: Entry, seconds: float) -> None:
        """Note that a caller hung up while it was waiting for the service."""
        if not self._forgives:
            self.ledger.lose(
                entry,
                f"The policy gave up on a call after {seconds:.3g} s, and decided without its answer. Try again later, "
                "or give its client a longer time-out. If it drops calls on purpose, pass --assume-finished.",
            )

    def serve(self, call: Call, entry: Entry) -> None:
        """Answer an admitted call. The ledger hears of it first, so that no decision can end without knowing."""
        record = outcome = None
        try:
            route, asked = self._route(call), Asked.of(call.content)
            outcome = self.relay.send(call, route, asked)
            if outcome.reply:
                record = self.relay.record(route, asked, outcome.reply)
                self._note(record, outcome.fault)
            if outcome.broken:
                self.ledger.lose(entry, f"{outcome.broken}. The fault is the service's, so try again later.")
        except AuditError as error:
            if not call.stopping.is_set():
                self.ledger.stop(error)
        except Exception as error:  # Left alone, it would end this thread and leave the caller waiting.
            self.ledger.stop(RunStopped(f"The gateway raised {describe_error(error, None, self.relay.peer.secrets)}."))
        self.ledger.end(entry, record)
        del self._open[id(call)]
        self._answer(call.outlet, outcome)

    def _route(self, call: Call) -> Route:
        if trouble := self.ledger.trouble:
            self._too_late += 1
            if self._too_late > _STUBBORN_CALLS:
                self._warn_once(f"{trouble} The policy keeps calling. If it does not give up, interrupt it.")
            raise trouble
        if route := self.relay.service.route(call.method, call.path):
            return route
        raise InputError(
            f"The policy called {self.relay.peer.quote(f'{call.method} {call.path}')}, which the gateway for "
            f"{self.relay.service.name} cannot price, and so does not pass on. Run it without --gateway."
        )

    def _answer(self, outlet: Outlet, outcome: Outcome | None) -> None:
        if outcome is None:
            refuse(outlet, 402, f"The run has stopped. {self.ledger.trouble or ''}".strip())
            return
        if outcome.response:
            status, headers, content = outcome.response
            outlet.start(status, [*headers, (b"content-length", b"%d" % len(content))])
            outlet.write(content)
        outlet.end(whole=not outcome.broken)

    def _note(self, record: Record, fault: Fault | None) -> None:
        if fault is Fault.SETTING:
            self._bad_setting = record["text"]
        elif "embedding_tokens" not in record:
            self._has_worked = True
        if fault:
            self._warn_once(f"A call was refused, and the policy was left to deal with it: {record['text']}.", ERROR)
        elif record.get("estimated"):
            self._warn_once(
                "The service did not count a call's tokens, so the archive holds an estimate, and the bill the most "
                "that it could have cost. An OpenAI stream is counted only if it asks for include_usage, which is "
                "stream_usage=True in LangChain."
            )

    def _finish(self, watch: Watch) -> None:
        with self._counting:
            self._decisions += watch.decisions
        if self._strangers and not self._admitted:
            self.ledger.stop(self._wrong_key())
        if self._bad_setting and not (self._has_worked or self._forgives):
            advice = "Fix the policy's request. To let it decide without an answer, pass --assume-finished."
            self.ledger.stop(InputError(f"No call has been answered yet: {self._bad_setting}. {advice}"))
        self.ledger.finish(watch)

    def _wrong_key(self) -> InputError:
        return InputError(
            "The gateway refused a call that lacked the run's token. The policy's client must take its key from "
            f"{self.relay.service.key_variable} as the run sets it, and not from a file or its own code."
        )

    def _warn_once(self, message: str, kind: str | None = None) -> None:
        with self._counting:
            if (kind or message) not in self._warned:
                self._warned.add(kind or message)
                log.warning("%s", message)
