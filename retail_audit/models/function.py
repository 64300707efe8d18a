"""A user's function from prompt to text, as a model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import isclass
from typing import Any

from retail_audit.core.arguments import resolve_arguments
from retail_audit.core.errors import InputError
from retail_audit.core.model import Reply, Request
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT
from retail_audit.core.redaction import Secrets
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.user_code import ASYNC_BATCH_SIZE, Caller, check_call, is_async, parameters_of, unbound
from retail_audit.models.registry import with_defaults

# The parts of a request that a function gets if it has parameters of these names.
_ON_REQUEST = ("seed", "temperature", "max_tokens", "images", "schema")
_HONOURED = ("batch_size", "allow_failures")
_INTERFACE = "Give a function that takes the prompt and returns the reply's text."


class FunctionModel:
    """Calls the function on each prompt. `settings` are the given ones, with the defaults that it can honour."""

    def __init__(
        self, function: Any, arguments: Mapping[str, Any] | None, model: ModelSettings, backend: BackendSettings
    ) -> None:
        if not callable(function) or isclass(unbound(function)):
            raise InputError(f"{model.name} is not a function. {_INTERFACE}")
        self._function = function
        self._arguments, keys = resolve_arguments(arguments)
        self._caller = Caller(model.name, function, Secrets(keys), backend.timeout if is_async(function) else None)
        fixed = function.keywords if isinstance(function, partial) else {}
        self._wanted = [name for name in parameters_of(function)[1:] if name in _ON_REQUEST and name not in fixed]
        self._check(model)
        backend.refuse_unused(model.name, (*_HONOURED, "timeout") if is_async(function) else _HONOURED)
        self.batch_size = backend.batch_size or (ASYNC_BATCH_SIZE if is_async(function) else 1)
        self.settings = with_defaults(model, backend)
        if "temperature" not in self._wanted:
            self.settings = replace(self.settings, temperature=None)

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._reply(request) for request in requests]

    def close(self) -> None:
        self._caller.close()

    def _reply(self, request: Request) -> Reply:
        prompt = "\n\n".join(message.text for message in request.messages)
        more = copy.deepcopy({**self._arguments, **{name: getattr(request, name) for name in self._wanted}})
        text = self._caller.call(partial(self._function, prompt, **more), "on a prompt")
        if text is None:
            return Reply(None)
        if not isinstance(text, str):
            kind = type(text).__name__
            raise InputError(f"{self._caller.name} returned a value of type {kind}. Return the reply's text, or None.")
        if len(text) > MOST_REPLY_BYTES or len(text.encode(errors="replace")) > MOST_REPLY_BYTES:
            raise InputError(f"{self._caller.name} returned a reply over {REPLY_LIMIT}. Make it write less.")
        text = self._caller.secrets.scrub(text)
        for stop in request.stop:
            text = text.partition(stop)[0]
        return Reply(text)

    def _check(self, model: ModelSettings) -> None:
        needs = {
            "temperature": (model.temperature is not None, "--temperature"),
            "max_tokens": (model.max_tokens is not None, "--max-tokens"),
            "images": (model.input != "text", f"--input {model.input}"),
        }
        for parameter, (given, flag) in needs.items():
            if given and parameter not in self._wanted:
                raise InputError(f"{flag} needs a parameter named {parameter} in {model.name}. Add one, or omit it.")
        if clashes := self._arguments.keys() & self._wanted:
            name = min(clashes)
            has_flag = name in ("seed", "temperature", "max_tokens")
            fix = f"Use --{name.replace('_', '-')}." if has_flag else "Leave it out."
            raise InputError(f"The audit sets the {name} of {model.name}, so it cannot be an --arg. {fix}")
        check_call(model.name, self._function, 1, {**self._arguments, **dict.fromkeys(self._wanted)}, _INTERFACE)
