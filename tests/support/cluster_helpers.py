"""A real Dask cluster on 127.0.0.1, started as a user would, whose workers have a working folder of their own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import retail_audit as ra

# Every process that these tests start loads this, and so can neither listen on nor reach anything else.
LOOPBACK_ONLY = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            print(event, arguments[1], file=open(os.path.join(os.path.dirname(__file__), "refused"), "a"))
            raise RuntimeError("Only 127.0.0.1 may be used.")

sys.addaudithook(refuse)
"""
QUICKER_IMPORTS = "import gc; gc.set_threshold(50_000)"
# Unless told not to, Dask samples its own threads a hundred times a second.
NO_PROFILER = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return value


def lines(path):
    return Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Processes:
    """Starts Python programs, and ends those that are left."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        (folder / "site").mkdir()
        (folder / "site" / "sitecustomize.py").write_text(LOOPBACK_ONLY + QUICKER_IMPORTS)

    def start(self, *arguments, package=Path(ra.__file__).parents[1], variables=(), **options):
        inherited = {n: v for n, v in os.environ.items() if not n.startswith(("OPENAI_", "ANTHROPIC_", "DASK_"))}
        own = {"PYTHONPATH": f"{self.folder / 'site'}{os.pathsep}{package}", "no_proxy": "127.0.0.1", **NO_PROFILER}
        environment = {**inherited, **own, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", **dict(variables)}
        self.started.append(subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options))
        return self.started[-1]

    def command(self, *arguments, variables=()):
        """`retail-audit`, leading a process group as it does in a shell."""
        return self.start(
            *("-m", "retail_audit", *arguments),
            variables=variables,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
        assert not lines(self.folder / "site" / "refused")


class Dask(Processes):
    def __init__(self, folder):
        super().__init__(folder)
        self.workers = []
        self.scheduler = self._start("dask_scheduler", "--port", 0, "--scheduler-file", folder / "scheduler.json")
        self.address = until(self._read_address)

    def add_worker(self, **options):
        limits = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--local-directory", self.folder]
        self.workers.append(self._start("dask_worker", self.address, *limits, **options))

    def keep(self, workers, **options):
        """Have this many workers alive."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        for _ in range(workers - len(self.workers)):
            self.add_worker(**options)

    def _start(self, program, *arguments, **options):
        with (self.folder / "log").open("a") as log:
            return self.start(
                "-m", f"distributed.cli.{program}", *arguments, *QUIET, cwd=self.folder, stderr=log, **options
            )

    def _read_address(self):
        with suppress(OSError, ValueError):
            return json.loads((self.folder / "scheduler.json").read_text())["address"]
