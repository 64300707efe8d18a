"""Reads `--cluster`, and connects to that cluster or starts it."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import Any

from distributed import Client

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.text import count, one_line
from retail_audit.runner.cluster.local import LocalWorkers, start_local

# Given no address, or an inproc:// one, Dask would look up this machine's own by aiming a socket at a public one.
_ADDRESS = re.compile(r"(?:(?:tcp|tls|ucx|wss?)://)?(?:\[[\da-fA-F:]+\]|[\w.-]+):(\d{1,5})")
_LOCAL = re.compile(r"local:(\d{1,3})")
_CONNECT_SECONDS = 10


class Cluster:
    """Nothing is started or reached until `connect`. `import_path` is where local workers look for modules."""

    def __init__(self, address: str, import_path: Sequence[str]) -> None:
        text = address if isinstance(address, str) else ""
        local, remote = _LOCAL.fullmatch(text), None if text.startswith("local:") else _ADDRESS.fullmatch(text)
        if not ((local and int(local[1])) or (remote and 0 < int(remote[1]) < 1 << 16)):
            raise InputError(
                f'--cluster is "{one_line(str(address))}". Give a Dask scheduler\'s address, as in '
                "tcp://10.0.0.5:8786, or local:N to start N workers here, from 1 to 999."
            )
        self.address = address
        self.local_workers = int(local[1]) if local else 0
        self._import_path = import_path
        self._local: LocalWorkers | None = None
        self._client: Any = None
        self._opened = ExitStack()

    def __str__(self) -> str:
        return count(self.local_workers, "local worker") if self.local_workers else f"the cluster at {self.address}"

    def connect(self) -> Any:
        """Dask's client."""
        if self._client is None:
            address = self.address
            if self.local_workers:
                self._local = self._opened.enter_context(start_local(self.local_workers, self._import_path))
                address = self._local.scheduler
            try:
                self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise RunStopped(
                    f"Cannot reach a Dask scheduler at {address} ({one_line(str(error), 200)}). "
                    "Check that it is running, and the address."
                ) from error
            self._opened.callback(self._client.close)
        return self._client

    def tend(self, present: Collection[str]) -> None:
        """Replace local workers that have died."""
        if self._local:
            self._local.tend(present)

    def close(self) -> None:
        """A cluster that was already running is left as it is."""
        self._client = self._local = None
        self._opened.close()
