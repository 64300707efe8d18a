"""The calls that a user's policy makes with a client of its own. With `--gateway`, they join its answers."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import GATEWAY_SETTINGS
from retail_audit.models.gateway import the_gateway
from retail_audit.policies.interface import Record


class OwnCalls:
    """Leaves them unseen, as they are without a gateway.

    Attributes:
        uses: The back-end settings that they bring into use.
        secrets: What holds only for this process, and so must stay out of the archive.
    """

    uses: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()

    def importing(self) -> AbstractContextManager[None]:
        """A block in which the policy is loaded, and its arguments are read from the environment."""
        return nullcontext()

    def running(self) -> AbstractContextManager[None]:
        """A block in which the policy is started and asked."""
        return nullcontext()

    def answers(self, name: str, decisions: int, ask: Callable[[], list[Record]]) -> list[Record]:
        """Ask the policy for so many decisions at once. With none, it is only being shown old steps again."""
        return ask()


class GatedCalls(OwnCalls):
    """Leads them through the gateway to one service. `arguments` tell two policies of one name apart."""

    uses = GATEWAY_SETTINGS

    def __init__(self, service: str, arguments: Mapping[str, Any] | None) -> None:
        self._service = service
        self._arguments = {"args": arguments} if arguments else {}
        self._gateway = the_gateway()
        self.secrets = (self._gateway.token, self._gateway.address, *self._gateway.real_keys(service))

    def importing(self) -> AbstractContextManager[None]:
        return self._gateway.importing(self._service)

    def running(self) -> AbstractContextManager[None]:
        return self._gateway.advertised(self._service)

    def answers(self, name: str, decisions: int, ask: Callable[[], list[Record]]) -> list[Record]:
        if not (session := self._gateway.session):
            raise InputError("This command has no use for --gateway. Leave it out.")
        with session.watching({"policy": name, **self._arguments}, decisions) as watch:
            records = ask()
        return [replace(record, calls=tuple(watch.calls)) for record in records] if watch.calls else records
