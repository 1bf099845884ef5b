"""Marks the jobs of a shortened loop with their laps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archsim.kernel.laps import in_lap
from archsim_compiler.kea1.lowering.tasks import Job, Owner


class _InLap(NamedTuple):
    kernel: Owner
    lap: int

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def layer(self) -> int:
        return in_lap(self.kernel.layer, self.lap)


def mark(jobs: Iterable[Job], lap: int) -> None:
    for job in jobs:
        job.kernel = _InLap(job.kernel.kernel if isinstance(job.kernel, _InLap) else job.kernel, lap)


def mark_transfers(in_order_of_placing: Sequence[Job]) -> None:
    """The scheduler's own loads and spills belong to the lap of the job for which it placed them."""
    lap = 0
    for job in reversed(in_order_of_placing):
        if job.task:
            lap = job.kernel.lap if isinstance(job.kernel, _InLap) else 0
        else:
            mark([job], lap)
