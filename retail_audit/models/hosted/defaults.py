"""The fields of a request that we chose and the user did not, which give way when a service refuses them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from retail_audit.models.hosted.services import Body, Concession

Refusals = Mapping[str, int]  # How many of each field's values have been refused.
_ALWAYS_SENT = {"model", "messages"}


@dataclass(frozen=True)
class Draft:
    """A request's JSON before any concession: `ours`, and the user's `options`, which are never given up."""

    ours: Body
    options: Mapping[str, Any]
    concessions: Sequence[Concession]

    def body(self, refusals: Refusals) -> Body:
        """The user's options on top of what is left of ours. A null removes a field, and objects are merged."""
        body = dict(self.ours)
        for one in self._made(refusals):
            if one.renamed:
                body[one.renamed] = body.pop(one.field)
            else:
                body[one.field] = one.instead[refusals[one.field] - 1]
        for name, value in self.options.items():
            both_are_objects = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both_are_objects else value
        return {name: value for name, value in body.items() if value is not None}

    def dropped(self, refusals: Refusals) -> list[str]:
        """The fields that do not have the value that we chose."""
        return sorted(one.field for one in self._made(refusals) if not one.renamed)

    def after(self, refusals: Refusals, complaint: str, heed_hints: bool) -> Refusals | None:
        """The refusals once a service has made this complaint, or None if there is nothing to give up."""
        left = [one for one in self._open() if refusals.get(one.field, 0) < len(one.instead)]
        refused = [one for one in left if re.search(one.refusal, complaint)][:1]
        if not refused and heed_hints and not self._names_a_field(refusals, complaint):
            refused = [one for one in left if one.hint is not None and re.search(one.hint, complaint)]
        if not refused:
            return None
        return {**refusals, **{one.field: refusals.get(one.field, 0) + 1 for one in refused}}

    def _open(self) -> list[Concession]:
        return [
            one for one in self.concessions if self.ours.get(one.field) is not None and one.field not in self.options
        ]

    def _made(self, refusals: Refusals) -> list[Concession]:
        return [one for one in self._open() if one.field in refusals] if refusals else []

    def _names_a_field(self, refusals: Refusals, complaint: str) -> bool:
        names = self.body(refusals).keys() - _ALWAYS_SENT
        return any(re.search(rf"\b{re.escape(name.lower())}\b", complaint) for name in names)
