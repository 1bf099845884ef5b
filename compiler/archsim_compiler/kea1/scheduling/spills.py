"""Which bytes of a buffer a spill moves: those that have been written, and no others."""

from collections.abc import Iterable, Iterator

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.storage import strided
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, Runs

_ELSEWHERE = -(2**62)


def written_runs(buffer: Buffer, machine: Kea1) -> list[Runs]:
    """By the jobs that are placed so far."""
    placed = [(job, low, high) for job, low, high in buffer.writers if job.program >= 0]
    spans = [Runs(low, high - low) for low, high in _union((low, high) for _, low, high in placed)]
    if not machine.vpu.general:  # only its kernels write with strides that leave gaps for later ones
        return spans
    jobs = dict.fromkeys(job for job, _, _ in placed)
    exact = list(dict.fromkeys(runs for job in jobs for runs in _written_by(job, buffer, machine)))
    is_written = np.zeros(buffer.size, bool)
    for start, length, repeats in exact:
        strided(is_written, start, *repeats, (length, 1))[...] = True
    return spans if all(is_written[start : start + length].all() for start, length, _ in spans) else exact


def _written_by(job: Job, buffer: Buffer, machine: Kea1) -> Iterator[Runs]:
    for op, drafted in job.drafts():
        offsets = {name: place[1] for name in op.addresses if (place := drafted[name]) and place[0] is buffer}
        if offsets:
            for touch in op.footprint(drafted | dict.fromkeys(op.addresses, _ELSEWHERE) | offsets, machine):
                if touch.writes and touch.base >= 0:
                    yield Runs(touch.base, touch.run, (touch.inner, touch.outer))


def _union(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged
