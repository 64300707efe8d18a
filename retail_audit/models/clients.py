"""One SDK client for each call under way."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import httpx2


class Clients:
    """Lends copies of a client, each with its own connection.

    A shared client looks over all its connections twice a call, under a lock, so its cost grows with their number.
    """

    def __init__(self, sdk: ModuleType, client: Any) -> None:
        self._sdk = sdk
        self._original = client
        self._certificates = httpx2.create_ssl_context()  # What each copy would load for itself, and slowly.
        self._all, self._idle = [client], [client]

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._original.copy(http_client=self._sdk.DefaultHttpxClient(verify=self._certificates))
            self._all.append(client)
        try:
            yield client
        finally:
            self._idle.append(client)

    def close(self) -> None:
        for client in self._all:
            client.close()
