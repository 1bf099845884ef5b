"""Runs points on this computer's cores."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool

import loky  # type: ignore[import-untyped]

from archsim.reports.records import Row
from archsim.sweeping.job import WORKER_DIED, Finished, Jobs
from archsim.sweeping.points import Point

_TRIES_ALONE = 2


def run(jobs: Jobs, points: Sequence[Point], workers: int | None) -> Finished:
    """A point that crashed beside others, or was lost with a dead worker, is tried again with the memory to itself."""
    workers = workers or loky.cpu_count()
    if workers == 1:
        yield from ((point, jobs.run(point)) for point in points)
        return
    waiting, crashed = list(reversed(points)), dict[Point, Row]()
    while waiting:
        crashed |= yield from _until_broken(jobs, waiting, workers)
    for point in crashed:
        for _ in range(_TRIES_ALONE):
            still_crashed = yield from _until_broken(jobs, [point], 1)
            if not still_crashed:
                break
        yield from still_crashed.items()


def _until_broken(
    jobs: Jobs, waiting: list[Point], workers: int
) -> Generator[tuple[Point, Row], None, dict[Point, Row]]:
    """Takes points from `waiting`, until a worker dies. Returns the rows of those that crashed, and yields the rest."""
    # loky replaces a worker that has grown large, and no point is lost by that.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    # Forking spares each worker a second of imports.
    context = multiprocessing.get_context("fork") if sys.platform == "linux" else None
    pool = loky.ProcessPoolExecutor(
        min(workers, len(waiting)), context=context, initializer=_start_worker, initargs=(os.getpid(),)
    )
    running: dict[Future[Row], Point] = {}
    crashed: dict[Point, Row] = {}
    is_broken = False
    try:
        while running or (waiting and not is_broken):
            while waiting and not is_broken and len(running) <= workers:  # one spare, so that no worker waits
                point = waiting.pop()
                try:
                    running[pool.submit(jobs.run, point)] = point
                except BrokenProcessPool:
                    crashed[point], is_broken = WORKER_DIED, True
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                point = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool):
                    crashed[point], is_broken = WORKER_DIED, True
                elif (row := future.result())["status"] == "crashed":
                    crashed[point] = row
                else:
                    yield point, row
        return crashed
    finally:
        pool.shutdown(kill_workers=bool(running))  # or Ctrl-C would wait for them


def _start_worker(parent: int) -> None:
    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=leave_with_parent, daemon=True).start()
