"""The order of all steps. Within a run of kernels it is depth first, so that large tensors never exist whole."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, product
from math import inf, prod

from archsim.config.kea1 import Kea1
from archsim_compiler.kea1.general.kernels import Product, Weights
from archsim_compiler.kea1.general.layouts import Extent, Layouts
from archsim_compiler.kea1.general.mappings import Mapping, Step
from archsim_compiler.kea1.general.reach import reads_of
from archsim_compiler.kea1.general.settings import Settings
from archsim_compiler.kea1.general.views import Array, Box, View, sizes_of

_LONGEST_RUN = 24
_SCORES_WEIGHT = 100
"""How much worse than another tensor it is to hold attention's scores whole."""


def runs_of(mappings: Sequence[Mapping], layouts: Layouts, machine: Kea1, settings: Settings) -> list[range]:
    """By dynamic programming over the bytes that would go through DRAM: at the cuts, and where a run is too large."""
    lives = _lives(mappings, layouts)
    room_a, room_w = (each.size * settings.room * settings.working_set for each in (machine.spm_a, machine.spm_w))
    changes = [0] * (len(mappings) + 1)
    for array, (first, last) in lives.items():
        size = array.nbytes * (_SCORES_WEIGHT if _is_scores(mappings[first], mappings[last]) else 1)
        changes[first + 1] += size
        changes[last + 1] -= size
    live_at_cut = list(accumulate(changes))
    best: list[tuple[float, int]] = [(0, 0)]  # for the first so many kernels: the cost, and where the last run starts
    for stop in range(1, len(mappings) + 1):
        choice, passed, weights, steps = (inf, 0), 0.0, 0, 1
        for start in reversed(range(max(stop - _LONGEST_RUN, 0), stop)):
            mapping = mappings[start]
            passed += sum(
                _bytes_in_flight(mapping, view, layouts)
                for view in mapping.kernel.targets
                if view.array in lives and lives[view.array][1] < stop
            )
            weights += _kept_bytes(mapping)
            steps = max(steps, len(mapping.steps))
            overflow = (max(passed - room_a, 0) + max(weights - room_w, 0)) * (steps - 1)
            at_cut = max(live_at_cut[start] - room_a / 2, 0) + 1
            choice = min(choice, (best[start][0] + at_cut + overflow, start))
        best.append(choice)
    runs, stop = [], len(mappings)
    while stop:
        runs.append(range(best[stop][1], stop))
        stop = runs[-1].start
    return runs[::-1]


def _lives(mappings: Sequence[Mapping], layouts: Layouts) -> dict[Array, tuple[int, int]]:
    """The first and the last kernel that touch each array on chip."""
    lives: dict[Array, tuple[int, int]] = {}
    for index, mapping in enumerate(mappings):
        for view in (*mapping.kernel.targets, *mapping.kernel.sources):
            if not layouts[view.array].in_dram:
                first, _ = lives.get(view.array, (index, index))
                lives[view.array] = first, index
    return lives


def _is_scores(writer: Mapping, reader: Mapping) -> bool:
    """Whether the tensor passes between a product of two activations and a reduction over its rows."""
    heads = writer.kernel.head, reader.kernel.head
    of_activations = any(isinstance(head, Product) and isinstance(head.weights, View) for head in heads)
    return of_activations and (writer.kernel.reduces or reader.kernel.reduces)


def _bytes_in_flight(mapping: Mapping, view: View, layouts: Layouts) -> float:
    """Two steps' worth, or two bands of blocks: one that is being written, and one that is being read."""
    layout, array = layouts[view.array], view.array
    share_of_band = 1 / (len(layout.row_cuts) - 1)
    share_of_step = sum(prod(sizes_of(tile)) for tile in mapping.steps[0]) / prod(mapping.kernel.shape)
    own_bytes = view.dtype.nbytes(prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride))
    return min(own_bytes, array.nbytes) * min(2 * max(share_of_band, share_of_step), 1)


def _kept_bytes(mapping: Mapping) -> int:
    head = mapping.kernel.head
    is_kept = mapping.keeps_weights and len(mapping.steps) > 1
    return head.weights.nbytes if is_kept and isinstance(head, Product) and isinstance(head.weights, Weights) else 0


def ordered(mappings: Sequence[Mapping], runs: Sequence[range], layouts: Layouts) -> list[Step]:
    return [step for run in runs for step in _Run([mappings[index] for index in run], layouts).steps()]


class _Run:
    """Steps are known by their kernel's place in the run and their own in the kernel."""

    def __init__(self, mappings: Sequence[Mapping], layouts: Layouts) -> None:
        self._mappings, self._layouts = mappings, layouts
        self._order: list[Step] = []
        self._done: set[tuple[int, int]] = set()
        self._unwritten: dict[Array, dict[tuple[int, int], list[Extent]]] = defaultdict(lambda: defaultdict(list))
        self._sinks: list[int] = []
        read_later: set[Array] = set()
        for index, mapping in reversed(list(enumerate(mappings))):
            read_targets = [view for view in mapping.kernel.targets if view.array in read_later]
            if not read_targets:
                self._sinks.insert(0, index)
            for view, (number, tiles) in product(read_targets, enumerate(mapping.steps)):
                self._unwritten[view.array][index, number].append(layouts[view.array].extent(view, _around(tiles)))
            read_later.update(view.array for view in mapping.kernel.sources)

    def steps(self) -> list[Step]:
        """The kernels that nothing here reads advance side by side, and each pulls just what it needs."""
        wanted = [
            ((number + 1) / len(self._mappings[index].steps), index, number)
            for index in self._sinks
            for number in range(len(self._mappings[index].steps))
        ]
        for _, index, number in sorted(wanted):
            self._pull(index, number)
        for index, mapping in enumerate(self._mappings):  # what only later runs read
            for number in range(len(mapping.steps)):
                self._pull(index, number)
        return self._order

    def _pull(self, index: int, number: int) -> None:
        if (index, number) in self._done:
            return
        mapping, needed = self._mappings[index], set()
        for view, box in reads_of(mapping.kernel, _around(mapping.steps[number])):
            if (writers := self._unwritten.get(view.array)) and all(box):
                extent = self._layouts[view.array].extent(view, box)
                needed |= {step for step, own in writers.items() if step[0] < index and any(map(extent.meets, own))}
        for step in sorted(needed):
            self._pull(*step)
        self._done.add((index, number))
        self._order.append(Step(mapping, mapping.steps[number]))
        for view in mapping.kernel.targets:
            self._unwritten[view.array].pop((index, number), None)


def _around(tiles: Sequence[Box]) -> Box:
    axes = zip(*tiles, strict=True)
    return tuple(range(min(part.start for part in parts), max(part.stop for part in parts)) for parts in axes)
