"""What the hosted back ends share: giving way on our defaults, and telling a model's reply from a service's fault."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import jsonschema

from retail_audit.core.errors import InputError
from retail_audit.core.json_nesting import TooDeep, read_json
from retail_audit.core.model import FINISHED, OFF_SCHEMA, REFUSED, TOO_DEEP, TOO_LARGE, TOO_LONG, Reply, Request
from retail_audit.core.policy import MOST_REPLY_BYTES
from retail_audit.core.settings.model import BackendSettings
from retail_audit.models.budget import UNCOUNTED, billed_for, most_tokens
from retail_audit.models.hosted.connection import Complaint, Connection
from retail_audit.models.hosted.defaults import Draft, Refusals
from retail_audit.models.hosted.services import Body, Dialect, Fault
from retail_audit.models.retry import Transient

log = logging.getLogger(__name__)

_SURELY_FITS = 1000  # Tokens, at a high estimate.
_SETTING_FIX = "Check the model's name and settings. A null in --options leaves a field out."
_NO_PROBABILITIES = "This model gives no P(long). Use --reply free or json."
_LAST_ACTION = re.compile(r"\bACTION\W{0,9}[01]\W{0,9}$|^\s*[01]\s*$", re.I)
_BARE_SERVER = "Try again later. If this server never sends {}, pass --assume-finished."


class HostedModel(ABC):
    """A model behind a service's SDK. Many threads may call it at once, and `Transient` asks one to try again."""

    dialect: ClassVar[Dialect]

    def __init__(self, connection: Connection, name: str, backend: BackendSettings) -> None:
        self._connection = connection
        self._host = connection.host
        self._name = name
        self._assume_finished = backend.assume_finished
        self._has_sent_an_ending = False
        self._longest_answered = Request(())
        # By the user's options, since what a service refuses can depend on them, and a study's runs share a model.
        self._refusals: dict[str, Refusals] = {}
        self._answered_under: set[str] = set()

    @abstractmethod
    def _fields(self, request: Request) -> Body:
        """The call's JSON, without the user's options. A field that is None is left out."""

    @abstractmethod
    def _create(self, body: Body, client: Any) -> Any:
        """Have the SDK make the call, and return its raw response."""

    @abstractmethod
    def _read(self, body: Any) -> Reply:
        """The reply in a response's JSON, with the service's own finish reason, or "" for none."""

    def _examine(self, request: Request, reply: Reply, body: Any) -> Reply:
        """Check a reply that the model did give, and add what else the request asked for."""
        return reply

    def close(self) -> None:
        self._connection.close()

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._call(request) for request in requests]

    def _call(self, request: Request) -> Reply:
        if request.prefill:
            raise InputError("A hosted model cannot be given the start of its reply.")
        draft, options = Draft(self._fields(request), request.options, self.dialect.concessions), repr(request.options)
        is_new = options not in self._answered_under  # Read first, since another thread's answer sets it last.
        refusals = self._refusals.get(options, {})
        while isinstance(answer := self._connection.send(partial(self._create, draft.body(refusals))), Complaint):
            if answer.fault is not Fault.SETTING:
                break
            if (further := draft.after(refusals, answer.text, heed_hints=is_new)) is None:
                fix = _NO_PROBABILITIES if request.choices and "logprobs" in answer.text else _SETTING_FIX
                raise InputError(f"{answer.said}. {fix}")
            refusals = further
        dropped, known = draft.dropped(refusals), self._refusals.get(options, {})
        if refusals:
            self._refusals[options] = {**known, **refusals}
        if news := [name for name in dropped if name not in known]:
            log.info("%s refused our default for %s. The run goes on, and records that.", self._host, ", ".join(news))
        if isinstance(answer, Complaint):
            return self._declined(request, answer)
        self._answered_under.add(options)
        return self._finish(request, self._answered(request, answer), dropped)

    def _declined(self, request: Request, complaint: Complaint) -> Reply:
        """The failed reply that an error amounts to, if it is about this prompt. Any other is raised."""
        if complaint.fault is Fault.FILTERED:
            return Reply(None, REFUSED)
        if complaint.fault is not Fault.LENGTH:
            raise self._connection.error_for(complaint, self._name, "--base-url", _SETTING_FIX)
        # A server whose calls share one context says the same when it is merely busy.
        if most_tokens(request) <= max(_SURELY_FITS, 0.8 * most_tokens(self._longest_answered)):
            raise Transient(complaint.said, advice="Give the server more context, or lower --batch-size.")
        return Reply(None, TOO_LONG)

    def _answered(self, request: Request, content: bytes) -> Reply:
        if len(content) > MOST_REPLY_BYTES:
            return Reply(None, TOO_LARGE)
        body = None
        try:
            body = read_json(content)
            reply = self._examine(request, self._given_by_the_model(self._read(body)), body)
        except TooDeep:
            return Reply(None, TOO_DEEP)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            billed = None if isinstance(body, dict) and body.get("error") else UNCOUNTED
            raise Transient(f"{self._host} sent something other than a model's reply", billed=billed) from None
        self._longest_answered = max(self._longest_answered, request, key=_size)
        return reply

    def _given_by_the_model(self, reply: Reply) -> Reply:
        """The reply with our word for its ending, unless it shows that the service broke down."""
        ending, billed = self._ending_of(reply), billed_for(reply)
        if ending is None and not reply.stop_reason:
            fault = f"{self._host} sent a reply with no finish reason"
            raise Transient(fault, billed=billed, advice=_BARE_SERVER.format("one"))
        if ending is None or not isinstance(reply.text, str | None):
            fault = f"{self._host} gave up on a reply ({self._connection.quote(reply.stop_reason)})"
            raise Transient(fault, billed=billed)
        is_blank = not (reply.input_tokens or reply.reasoning or (reply.text or "").strip())
        if is_blank and ending != REFUSED and not self._assume_finished:
            fault = f"{self._host} sent an empty reply, and counted no tokens in the prompt"
            raise Transient(fault, billed=billed, advice=_BARE_SERVER.format("token counts"))
        return replace(reply, stop_reason=ending)

    def _ending_of(self, reply: Reply) -> str | None:
        """Our word for why a reply ended. From a server that never says, one stands if it is plainly whole."""
        if reply.stop_reason:
            self._has_sent_an_ending = True
            return self.dialect.endings.get(reply.stop_reason.lower())
        if reply.text and (self._assume_finished or (not self._has_sent_an_ending and _is_whole(reply.text))):
            return FINISHED
        return None

    def _finish(self, request: Request, reply: Reply, dropped: list[str]) -> Reply:
        """The reply with keys struck out, and checked against its schema, which not every server enforces."""
        text, served_by, reasoning = (
            self._connection.secrets.scrub(one) if one else one
            for one in (reply.text, reply.served_by, reply.reasoning)
        )
        if dropped or (text, served_by, reasoning) != (reply.text, reply.served_by, reply.reasoning):
            reply = replace(reply, text=text, served_by=served_by, reasoning=reasoning, dropped=dropped or None)
        if request.schema is not None and text and reply.stop_reason == FINISHED:
            try:
                jsonschema.validate(read_json(text), request.schema)
            except TooDeep:
                return replace(reply, stop_reason=TOO_DEEP)
            except (ValueError, jsonschema.ValidationError):
                return replace(reply, stop_reason=OFF_SCHEMA)
        return reply


def _is_whole(text: str) -> bool:
    """Whether it ends in an action, or by closing a JSON object."""
    closes_an_object = text.rstrip("` \n").endswith("}") and text.count("{") == text.count("}")
    return closes_an_object or bool(_LAST_ACTION.search(text))


def _size(request: Request) -> tuple[int, int]:
    return len(request.images), sum(len(message.text) for message in request.messages)
