"""The program that each worker of `local:N` runs, given its scheduler's address, its host and the user's PYTHONPATH."""

import asyncio
import logging
import os
import signal
import sys
from threading import Thread

import dask
from distributed import Worker


def _leave() -> None:
    if sys.platform != "win32" and os.getpgid(0) == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)  # The thread of a policy at work would hold up an orderly exit.


def _follow_client(lifeline: int) -> None:
    os.read(lifeline, 1)
    _leave()


async def _work(scheduler: str, host: str) -> None:
    async with Worker(scheduler, host=host, nthreads=1, memory_limit=0, dashboard=False) as worker:
        await worker.finished()
        _leave()


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = sys.argv.pop()  # Ours has served, and an agent's own Python must not inherit it.
    if not os.environ["PYTHONPATH"]:
        del os.environ["PYTHONPATH"]
    Thread(target=_follow_client, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Code that reads its input must not wait on the lifeline.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask.config.set({"distributed.worker.http.routes": [], "distributed.worker.profile.enabled": False})
    asyncio.run(_work(*sys.argv[1:]))
