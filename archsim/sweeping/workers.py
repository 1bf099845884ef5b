"""Runs points here, on this computer's cores, or on a Dask cluster. Each yields rows as they finish."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

from archsim.api.exploring import SCALARS, Row
from archsim.errors import InputError, optional_module
from archsim.sweeping.points import Job, Point

Finished = Generator[tuple[Point, Row], None, None]
CRASHED = {
    "status": "crashed",
    "reason": "Its worker died each time, perhaps for want of memory.",
    **dict.fromkeys(SCALARS),
}
_CONNECT_SECONDS, _TRIES_ALONE = 10, 2


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def serially(job: Job, points: Sequence[Point]) -> Finished:
    for point in points:
        yield point, job.run(point)


def on_cores(job: Job, points: Sequence[Point], workers: int) -> Finished:
    """When a worker dies, the points that were running are each tried alone, to find any that kills it."""
    waiting = list(reversed(points))
    while waiting:
        for point in (yield from _until_broken(job, waiting, workers)):
            for _ in range(_TRIES_ALONE):
                if not (yield from _until_broken(job, [point], 1)):
                    break
            else:
                yield point, CRASHED


def _until_broken(job: Job, waiting: list[Point], workers: int) -> Generator[tuple[Point, Row], None, list[Point]]:
    """Takes points from `waiting`. Returns those that were lost with the pool."""
    # Forking needs no guard in the caller's script, and no second import.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(workers, len(waiting)), context, _start_worker, (os.getpid(),))
    running: dict[Future[Row], Point] = {}
    lost: list[Point] = []
    try:
        while running or (waiting and not lost):
            try:
                while waiting and not lost and len(running) <= workers:  # one spare, so that no worker waits
                    running[pool.submit(job.run, waiting[-1])] = waiting[-1]
                    waiting.pop()
            except BrokenProcessPool:
                lost.append(waiting.pop())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if isinstance(future.exception(), BrokenProcessPool):
                    lost.append(running.pop(future))
                else:
                    yield running.pop(future), future.result()
        return lost
    finally:
        for process in list(pool._processes.values()) if running else ():  # else Ctrl-C would wait for them
            process.terminate()
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=leave_with_parent, daemon=True).start()


def on_cluster(job: Job, points: Sequence[Point], scheduler: str) -> Finished:
    """Dask gives a dead worker's points to another."""
    dask = optional_module("distributed", "cluster")
    try:
        client = dask.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {scheduler}: cannot be reached ({error}). Check the address.") from None
    with client:
        futures = dict(zip(client.map(job.run, points, pure=False), points, strict=True))
        for future in dask.as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except dask.KilledWorker:
                yield futures[future], CRASHED
            except dask.CancelledError:
                raise InputError(f"--scheduler {scheduler}: was lost. Run this again to resume.") from None
