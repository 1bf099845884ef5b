"""Finds the long loops among a segment's steps, and leaves out their middles. Such a program is only timed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.kernel.laps import LAPS
from archsim_compiler.kea1.general.kernels import Kernel, Product
from archsim_compiler.kea1.general.mapping.layouts import Extent, Layouts
from archsim_compiler.kea1.general.mapping.mappings import MappedSegment, Mapping, Step
from archsim_compiler.kea1.general.mapping.reach import reads_of
from archsim_compiler.kea1.general.mapping.tiles import around
from archsim_compiler.kea1.general.views import Array, Box, sizes_of

LONG_JOBS = 6_000
"""A segment with fewer is quick enough as it is."""
_MOST_KEPT_OF_A_LOOP, _MOST_KEPT_SHARE = 0.3, 0.5
"""Beyond these, a sample saves too little to be worth the try."""
_PERIODS_TRIED, _MOST_LOOPS = 24, 500
_INSTRUCTIONS_A_JOB, _LONG_PROGRAM = 8, 2**17
_STREAMED_SHARE = 1 / 8
"""Of SPM_A: so much may pass on chip between a loop and the rest, and be missed where steps are left out."""


class _Loop(NamedTuple):
    """In steps. After the marked laps, those up to `resumes` are left out, and one more lap or so ends the loop."""

    start: int
    lap: int
    resumes: int
    stop: int

    def lap_at(self, number: int) -> slice:
        return slice(self.start + number * self.lap, self.start + (number + 1) * self.lap)

    @property
    def left_out(self) -> slice:
        return slice(self.start + LAPS * self.lap, self.resumes)


def shortened(mapped: MappedSegment, lap_jobs: int) -> MappedSegment:
    """A lap has `lap_jobs` or more. A segment that would not get much shorter stays whole."""
    order = mapped.order
    jobs = np.array([step.least_jobs for step in order])
    if jobs.sum() < LONG_JOBS or _is_cut_often(int(jobs.sum()), mapped.machine):
        return mapped
    users = _users(mapped)
    loops: list[_Loop] = []
    for loop in sorted(_loops(_kinds(order), jobs, lap_jobs), key=lambda each: -jobs[each.left_out].sum()):
        is_free = all(loop.stop <= other.start or other.stop <= loop.start for other in loops)
        if is_free and len(loops) < _MOST_LOOPS and _is_closed(loop, mapped, users):
            loops.append(loop)
    if sum(jobs[loop.left_out].sum() for loop in loops) < (1 - _MOST_KEPT_SHARE) * jobs.sum():
        return mapped

    kept: list[Step] = []
    pairs, done = [], 0
    for number, loop in enumerate(sorted(loops)):
        kept += order[done : loop.start]
        for lap in range(LAPS):
            kept += [step._replace(lap=1 + LAPS * number + lap) for step in order[loop.lap_at(lap)]]
        measured = _work(order[loop.lap_at(1)]) + _work(order[loop.lap_at(2)])
        pairs.append(1 + _work(order[loop.left_out]) / measured)
        done = loop.resumes
    return replace(mapped, order=[*kept, *order[done:]], loop_pairs=tuple(pairs))


def _is_cut_often(jobs: int, machine: Kea1) -> bool:
    """Into programs, whose ends and launches would be missed."""
    is_cut = jobs * _INSTRUCTIONS_A_JOB > machine.imem_instructions
    return is_cut and (machine.imem_instructions < _LONG_PROGRAM or machine.launch_cycles > machine.imem_instructions)


def _work(steps: Sequence[Step]) -> int:
    """Bands may differ by a row, so laps are counted by their elements."""
    total = 0
    for step in steps:
        head = step.mapping.kernel.head
        total += sum(prod(sizes_of(tile)) for tile in step.tiles) * (head.terms if isinstance(head, Product) else 1)
    return total


def _kinds(order: Sequence[Step]) -> np.ndarray:
    """A number for each step, which is equal where steps of one kernel have as many tiles and move on in one way."""
    numbers: dict[Hashable, int] = {}
    latest: dict[Mapping, Box] = {}
    kinds = []
    for step in order:
        tile = step.tiles[0]
        before = zip(latest.get(step.mapping, tile), tile, strict=True)
        moves = tuple((new.start > old.start) - (new.start < old.start) for old, new in before)
        latest[step.mapping] = tile
        kinds.append(numbers.setdefault((step.mapping, len(step.tiles), len(tile[-1]), moves), len(numbers)))
    return np.array(kinds)


def _loops(kinds: np.ndarray, jobs: np.ndarray, lap_jobs: int) -> Iterator[_Loop]:
    for period in _likely_periods(kinds):
        breaks = np.flatnonzero(~np.r_[False, kinds[:-period] == kinds[period:], False])
        for at in np.flatnonzero(np.diff(breaks) > LAPS * period).tolist():
            start, stop = int(breaks[at]), int(breaks[at + 1]) - 1 + period
            lap, jobs_a_lap = period, int(jobs[start : start + period].sum())
            while jobs_a_lap < lap_jobs:  # doubled, as tiles and blocks are halved
                lap, jobs_a_lap = 2 * lap, 2 * jobs_a_lap
            if (LAPS + 1) * lap <= _MOST_KEPT_OF_A_LOOP * (stop - start + period):
                yield _Loop(start, lap, start + (stop - lap - start) // period * period, stop)


def _likely_periods(kinds: np.ndarray) -> list[int]:
    """The distances from a step to the next of its kind that cover the most steps."""
    by_kind = np.argsort(kinds, kind="stable")
    distances = np.diff(by_kind)[np.diff(kinds[by_kind]) == 0]
    counts = {distance: count for distance, count in Counter(distances.tolist()).items() if count > LAPS}
    return sorted(counts, key=lambda distance: -distance * counts[distance])[:_PERIODS_TRIED]


def _users(mapped: MappedSegment) -> dict[Array, set[Kernel]]:
    users = defaultdict(set)
    for kernel in mapped.segment.kernels:
        for view in (*kernel.sources, *kernel.targets):
            users[view.array].add(kernel)
    return users


def _is_closed(loop: _Loop, mapped: MappedSegment, users: dict[Array, set[Kernel]]) -> bool:
    """Whether the steps can go without changing what other steps find on chip, or have to spill.

    They can if each array there is the loop's own, or is read alike by every lap.
    """
    first, last = mapped.order[loop.lap_at(1)], mapped.order[loop.resumes - loop.lap : loop.resumes]
    kernels = {step.mapping.kernel for step in first}
    early, late = _extents(first, mapped.layouts), _extents(last, mapped.layouts)
    streamed = [array for array in early if early[array] != late.get(array) and not users[array] <= kernels]
    return sum(array.nbytes for array in streamed) <= _STREAMED_SHARE * mapped.machine.spm_a.size


def _extents(steps: Sequence[Step], layouts: Layouts) -> dict[Array, Extent]:
    """Of all that the steps touch on chip."""
    found: dict[Array, Extent] = {}
    for step in steps:
        kernel, tile = step.mapping.kernel, around(step.tiles)
        for view, box in (*reads_of(kernel, tile), *((target, tile) for target in kernel.targets)):
            if not layouts[view.array].in_dram and all(box):
                extent = layouts[view.array].extent(view, box)
                found[view.array] = extent.joined(found.get(view.array, extent))
    return found
