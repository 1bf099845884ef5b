"""The order of all steps. Within a run of kernels it is depth first, so that large tensors never exist whole."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, product
from math import inf, log2, prod

from archsim.config.kea1 import Kea1
from archsim.workloads.operators.functions import Function
from archsim_compiler.kea1.general.kernels import Copy, Kernel, Product, Weights
from archsim_compiler.kea1.general.mapping.layouts import Extent, Layouts
from archsim_compiler.kea1.general.mapping.mappings import Mapping, Step
from archsim_compiler.kea1.general.mapping.reach import reads_of
from archsim_compiler.kea1.general.mapping.settings import Settings
from archsim_compiler.kea1.general.mapping.tiles import around
from archsim_compiler.kea1.general.views import Array, Box, View

_LONGEST_RUN = 24
_SPILL_WEIGHT = 0.5
"""Of the time of a spill, what the other units do not hide."""
_SCORES_WEIGHT = 100
"""How much worse than another tensor it is to hold attention's scores whole."""


def runs_of(mappings: Sequence[Mapping], layouts: Layouts, machine: Kea1, settings: Settings) -> list[range]:
    """By dynamic programming. A run takes as long as its busier unit, and pays for what its cut or its size spills."""
    vector_cycles = [_vector_cycles(mapping.kernel, machine) for mapping in mappings]
    cycles_a_byte = 2 / machine.roofs.dram_bytes_per_cycle  # out and back
    lives, in_flight = _lives(mappings, layouts), _bytes_in_flight(mappings, layouts)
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
        summing = passing = 0.0
        for start in reversed(range(max(stop - _LONGEST_RUN, 0), stop)):
            mapping = mappings[start]
            born = (view.array for view in mapping.kernel.targets if lives.get(view.array, (-1, 0))[0] == start)
            passed += sum(in_flight[array] for array in born if lives[array][1] < stop)
            weights += _kept_bytes(mapping)
            steps = max(steps, mapping.bands)
            overflow = (max(passed - room_a, 0) + max(weights - room_w, 0)) * (steps - 1)
            at_cut = max(live_at_cut[start] - room_a / 2, 0) + 1
            summing, passing = summing + mapping.sum_cycles, passing + vector_cycles[start]
            cost = max(summing, passing) + _SPILL_WEIGHT * (at_cut + overflow) * cycles_a_byte
            choice = min(choice, (best[start][0] + cost, start))
        best.append(choice)
    runs, stop = [], len(mappings)
    while stop:
        runs.append(range(best[stop][1], stop))
        stop = runs[-1].start
    return runs[::-1]


def held_across(runs: Sequence[range], mappings: Sequence[Mapping], layouts: Layouts) -> set[Array]:
    """The arrays on chip that one run leaves to another, whole."""
    run_of = {index: run for run in runs for index in run}
    return {array for array, (first, last) in _lives(mappings, layouts).items() if run_of[first] != run_of[last]}


def _vector_cycles(kernel: Kernel, machine: Kea1) -> float:
    """Roughly."""
    vpu, rows, cycles = machine.vpu, prod(kernel.shape[:-1]), 0.0
    for each in kernel.passes:
        elements = rows * min(each.result.shape[-1], kernel.shape[-1])
        cycles += elements / (vpu.special_lanes if isinstance(each.operator, Function) else vpu.lanes)
        cycles += rows * log2(vpu.lanes) if each.reduction else 0
    return cycles


def _lives(mappings: Sequence[Mapping], layouts: Layouts) -> dict[Array, tuple[int, int]]:
    """The first and the last kernel that touch each array on chip. Copies to outputs move up, so hold none."""
    lives: dict[Array, tuple[int, int]] = {}
    for index, mapping in enumerate(mappings):
        if _copies_to_an_output(mapping.kernel):
            continue
        for view in (*mapping.kernel.targets, *mapping.kernel.sources):
            if not layouts[view.array].in_dram:
                first, _ = lives.get(view.array, (index, index))
                lives[view.array] = first, index
    return lives


def scores_among(mappings: Sequence[Mapping], layouts: Layouts) -> list[Array]:
    lives = _lives(mappings, layouts)
    return [array for array, (first, last) in lives.items() if _is_scores(mappings[first], mappings[last])]


def _is_scores(writer: Mapping, reader: Mapping) -> bool:
    """Whether the tensor passes between a product of two activations and a reduction over its rows."""
    heads = writer.kernel.head, reader.kernel.head
    of_activations = any(isinstance(head, Product) and isinstance(head.weights, View) for head in heads)
    return of_activations and (writer.kernel.reduces or reader.kernel.reduces)


def _bytes_in_flight(mappings: Sequence[Mapping], layouts: Layouts) -> dict[Array, int]:
    """For each array that is passed along a run: what a step reads of it, and what is being written meanwhile."""
    read: dict[Array, int] = defaultdict(int)
    written: dict[Array, int] = defaultdict(int)
    for mapping in mappings:
        box = around(mapping.steps[len(mapping.steps) // 2])
        for view, part in reads_of(mapping.kernel, box):
            read[view.array] = max(read[view.array], _block_bytes(view, part, layouts))
        for view in mapping.kernel.targets:
            written[view.array] = max(written[view.array], _block_bytes(view, box, layouts))
    return {array: min(read[array] + size, array.nbytes) for array, size in written.items()}


def _block_bytes(view: View, box: Box, layouts: Layouts) -> int:
    """Of the blocks that the box touches."""
    layout = layouts[view.array]
    if layout.in_dram or not all(box):
        return 0
    top, bottom, left, right = layout.extent(view, box)
    rows = layout.row_cuts[layout.band_of(bottom) + 1] - layout.row_cuts[layout.band_of(top)]
    chunks = right // layout.chunk - left // layout.chunk + 1
    return view.dtype.nbytes(rows * min(chunks * layout.chunk, layout.width))


def _kept_bytes(mapping: Mapping) -> int:
    head = mapping.kernel.head
    is_kept = mapping.keeps_weights and mapping.bands > 1
    return head.weights.nbytes if is_kept and isinstance(head, Product) and isinstance(head.weights, Weights) else 0


def ordered(mappings: Sequence[Mapping], runs: Sequence[range], layouts: Layouts) -> list[Step]:
    if mappings and isinstance(first := mappings[0].kernel.head, Copy) and first.is_preload:
        runs = [range(1), runs[0][1:], *runs[1:]]
    steps = [step for run in runs for step in _Run([mappings[index] for index in run], layouts).steps()]
    return _with_early_outputs(steps, layouts)


def _copies_to_an_output(kernel: Kernel) -> bool:
    return isinstance(kernel.head, Copy) and kernel.head.target.array.is_end


def _with_early_outputs(steps: Sequence[Step], layouts: Layouts) -> list[Step]:
    """A copy to an output moves up to just after what it reads, which then need not wait on chip."""

    def is_output(step: Step) -> bool:
        return _copies_to_an_output(step.mapping.kernel)

    sources = {view.array for step in steps if is_output(step) for view in step.mapping.kernel.sources}
    written: dict[Array, list[tuple[Extent, int]]] = defaultdict(list)
    places = []
    for place, step in enumerate(steps):
        kernel, box = step.mapping.kernel, around(step.tiles)
        for view in kernel.targets:
            if view.array in sources:
                written[view.array].append((layouts[view.array].extent(view, box), place))
        if is_output(step):
            [view] = kernel.sources
            extent = layouts[view.array].extent(view, box)
            place = max((at for other, at in written[view.array] if other.meets(extent)), default=place)
        places.append(place)
    return [steps[index] for index in sorted(range(len(steps)), key=places.__getitem__)]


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
                self._unwritten[view.array][index, number].append(layouts[view.array].extent(view, around(tiles)))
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
        for view, box in reads_of(mapping.kernel, around(mapping.steps[number])):
            if (writers := self._unwritten.get(view.array)) and all(box):
                extent = self._layouts[view.array].extent(view, box)
                needed |= {step for step, own in writers.items() if step[0] < index and any(map(extent.meets, own))}
        for step in sorted(needed):
            self._pull(*step)
        self._done.add((index, number))
        self._order.append(Step(mapping, mapping.steps[number]))
        for view in mapping.kernel.targets:
            self._unwritten[view.array].pop((index, number), None)
