"""Reads `--cluster`, and connects to that cluster or starts it."""

import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.text import count, one_line

_HOST = "127.0.0.1"
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_GPUS = "CUDA_VISIBLE_DEVICES"
_MOST_STARTS = 3
_STANDARD_ERROR = 2
# Given no address, or an inproc:// one, Dask would look up this machine's own by aiming a socket at a public one.
_ADDRESS = re.compile(r"(?:(?:tcp|tls|ucx|wss?)://)?(?:\[[\da-fA-F:]+\]|[\w.-]+):(\d{1,5})")
_LOCAL = re.compile(r"local:(\d{1,3})")
_CONNECT_SECONDS = 10


class LocalWorkers:
    def __init__(self, scheduler: str, workers: int, import_path: Sequence[str]) -> None:
        self.scheduler = scheduler
        shared = {**os.environ, "PYTHONPATH": os.pathsep.join(import_path)}
        self._users_path = os.environ.get("PYTHONPATH", "")
        self._environments = [{**shared, **own} for own in divide_hardware(workers, CPU_COUNT, _gpus(), os.environ)]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._seen: set[str] = set()
        self._unseen_starts = 0

    def tend(self, present: Collection[str]) -> None:
        """Start a worker in each place that lacks a live one. `present` are those that the scheduler lists."""
        if not self._seen.issuperset(present):
            self._seen.update(present)
            self._unseen_starts = 0
        for place, environment in enumerate(self._environments):
            if process := self._processes.get(place):
                if process.poll() is None:
                    continue
                _end(self._processes.pop(place))
            self._unseen_starts += 1
            if self._unseen_starts > _MOST_STARTS * len(self._environments):
                raise RunStopped("The local workers keep dying as they start. See their errors above.")
            self._processes[place] = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.local_worker", self.scheduler, _HOST, self._users_path],
                env=environment,
                stdin=subprocess.PIPE,  # It leaves when this closes, as it does even if we are killed.
                stdout=_STANDARD_ERROR,
                start_new_session=True,
            )

    def close(self) -> None:
        while self._processes:
            _end(self._processes.popitem()[1])


@contextmanager
def start_local(workers: int, import_path: Sequence[str]) -> Iterator[LocalWorkers]:
    # No web pages, and no time limit on a worker, whose process we can see for ourselves.
    with dask.config.set({"distributed.scheduler.http.routes": [], "distributed.scheduler.worker-ttl": None}):
        cluster = LocalCluster(
            n_workers=0,
            host=_HOST,
            protocol="tcp",
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_HOST}:0"},
            silence_logs=logging.CRITICAL,
        )
    with cluster, closing(LocalWorkers(cluster.scheduler_address, workers, import_path)) as local:
        local.tend(())
        yield local


def divide_hardware(workers: int, cores: int, gpus: Sequence[str], given: Mapping[str, str]) -> list[dict[str, str]]:
    """Each worker's variables. A number of threads that the user has `given` stands, and too few GPUs are shared."""
    threads = given.get(_THREADS[0], str(max(cores // workers, 1)))
    shares = [{name: given.get(name, threads) for name in _THREADS} for _ in range(workers)]
    if not gpus:
        return shares
    each = max(len(gpus) // workers, 1)
    for place, share in enumerate(shares):
        first = place * each % len(gpus)
        share[_GPUS] = ",".join(gpus[first : first + each])
    return shares


def _gpus() -> list[str]:
    """This machine's GPUs, found without torch, which would claim memory on one."""
    if _GPUS in os.environ:
        return [name.strip() for name in os.environ[_GPUS].split(",") if name.strip()]
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    return []


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Kill a worker, which holds nothing that needs saving, with any helpers that its model started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.communicate()


class Cluster:
    """A cluster, started or reached only by `connect`. `import_path` is where local workers look for modules."""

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
        """Connect, if that is not yet done, and return Dask's client."""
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
        """Disconnect, and end any local workers. A cluster that was already running is left as it is."""
        self._client = self._local = None
        self._opened.close()
