"""Runs points on a Dask cluster, which gives a dead worker's points to another."""

import logging
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from archsim.errors import InputError, optional_module
from archsim.reports.records import Row
from archsim.sweeping.job import WORKER_DIED, Finished, Jobs
from archsim.sweeping.points import Point
from archsim.sweeping.setup import code_digest

if TYPE_CHECKING:
    from distributed import Client, Future

PATIENCE_SECONDS = 10.0
"""For the scheduler to answer, and for a cluster to have a worker."""


def run(jobs: Jobs, points: Sequence[Point], scheduler: str) -> Finished:
    dask, place = optional_module("distributed", "cluster"), f"--scheduler {scheduler}"
    try:
        client = dask.Client(scheduler, timeout=PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{place}: cannot be reached ({error}). Check the address.") from None
    try:
        futures = dict(zip(client.map(_task(jobs), points, pure=False), points, strict=True))
        done: SimpleQueue[Future] = SimpleQueue()
        for future in futures:
            future.add_done_callback(done.put)
        for _ in points:
            future = _next_done(done, client, place)
            try:
                row = future.result(timeout=PATIENCE_SECONDS)
            except dask.KilledWorker:
                row = WORKER_DIED
            if row is None:
                raise InputError(
                    f"{place}: a worker has another version of archsim, or none. Install this one on every worker."
                )
            yield futures[future], row
    except (CancelledError, OSError):
        raise InputError(f"{place}: was lost. The rows so far are kept; run this again to resume.") from None
    finally:
        _close(client)


def _close(client: "Client") -> None:
    """A client that is closed while it looks for its scheduler would log a traceback."""
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    with suppress(OSError):
        client.close(timeout=PATIENCE_SECONDS / 5)  # type: ignore[no-untyped-call]
    logger.disabled = was_disabled


def _next_done(done: "SimpleQueue[Future]", client: "Client", place: str) -> "Future":
    last_had_workers = time.monotonic()
    while time.monotonic() - last_had_workers < PATIENCE_SECONDS:
        with suppress(Empty):
            return done.get(timeout=PATIENCE_SECONDS / 10)
        if client.status != "running":
            raise ConnectionError
        if client.nthreads(callback_timeout=PATIENCE_SECONDS):  # type: ignore[no-untyped-call]
            last_had_workers = time.monotonic()
    raise InputError(f"{place}: has had no workers for {PATIENCE_SECONDS:g} s. Start some, and run this again.")


def _task(jobs: Jobs) -> Callable[[Point], Row | None]:
    """A local function travels as its code, so a worker can answer None whichever archsim it has."""
    our_code, packed_jobs = code_digest(), pickle.dumps(jobs)

    def run_point(point):  # type: ignore[no-untyped-def]
        try:
            from archsim.sweeping import setup
        except ImportError:
            return None
        return pickle.loads(packed_jobs).run(point) if setup.code_digest() == our_code else None

    return run_point
