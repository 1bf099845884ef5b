"""Cuts a segment into phases, and chooses how the cores split each, by dynamic programming over the cost model.

Within a phase no core needs anything from another: each computes what its own part of the results depends on, and so
repeats the edges that it shares with its neighbours. Between phases they exchange tensors through memory.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from math import inf
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.elementwise import Clamp, Table
from archsim_compiler.kea1.cores.axes import Axes, Split, busiest_core, cores_of
from archsim_compiler.kea1.cores.costs import Costs, Work
from archsim_compiler.kea1.cores.parts import Part, merged, part_of
from archsim_compiler.kea1.general.matching.passes import SUMMING
from archsim_compiler.kea1.general.views import Box

_MOST_CUTS_PASSED = 24
"""How far back a phase is followed. Longer ones come from joining neighbours afterwards."""


class Phase(NamedTuple):
    """Its nodes are those from `start` up to `stop`, among the ones that depend on the inputs."""

    start: int
    stop: int
    split: Split
    cycles: float
    """By the cost model."""


class _Reached(NamedTuple):
    """A walk back from the end of a phase has come to the node `start`."""

    start: int
    work: Work
    loads: Work
    is_uneven: bool
    """Whether other cores may have more to do, as when each needs another input of a concatenation."""


class Planner:
    def __init__(self, graph: Graph, machine: Kea1) -> None:
        self.graph, self._machine = graph, machine
        self.axes, self._costs = Axes(graph, machine.mxu.cols), Costs(graph, machine)
        self.nodes = [node for node in graph.nodes if node.output not in self._costs.stored_bytes]
        self._last_read = {name: index for index, node in enumerate(self.nodes) for name in node.inputs}
        self._outputs = set(graph.outputs)
        self._cuts = self._places_to_cut()
        self._part = cache(self._costed_part)

    def results(self, phase: Phase) -> list[str]:
        """What it hands on."""
        return [node.output for node in self.nodes[phase.start : phase.stop] if self._is_read_from(node, phase.stop)]

    def is_widened(self, name: str) -> bool:
        """Whether a node makes it from constants alone. Each piece that reads it then has that node."""
        return name in self._costs.stored_bytes and name in self.graph.writer

    def _is_read_from(self, node: Node, stop: int) -> bool:
        return node.output in self._outputs or self._last_read.get(node.output, -1) >= stop

    def unsplit_cycles(self, copies: int) -> float:
        """For so many cores that each run all of the graph."""
        [(_, work, loads, _)] = self._walk(len(self.nodes), (), 0, {0})
        return self._costs.cycles(work.plus(loads), copies, shares_constants=True)

    def plan_phases(self) -> list[Phase]:
        cuts, total, last = set(self._cuts), {0: 0.0}, dict[int, Phase]()
        for stop in self._cuts[1:]:
            total[stop] = inf
            for cores in _core_counts(self._machine.cores):
                for split in self.axes.splits(self.nodes[stop - 1].output, cores):
                    walk = self._walk(stop, split, busiest_core(split), cuts)
                    for start, work, loads, is_uneven in islice(walk, _MOST_CUTS_PASSED):
                        cycles = self._costs.cycles(work.plus(loads), cores)
                        if is_uneven and total[start] + cycles < total[stop]:
                            cycles = self._slowest_core(start, stop, split, enough=total[stop] - total[start])
                        if total[start] + cycles < total[stop]:
                            total[stop], last[stop] = total[start] + cycles, Phase(start, stop, split, cycles)
                        # Going on can save no more than the stores and the loads at this cut.
                        least = total[start] + self._costs.cycles(work, cores) - self._costs.cycles(loads, cores)
                        if least > total[stop]:
                            break
        phases = [last[len(self.nodes)]]
        while start := phases[-1].start:
            phases[-1:] = self._joined(last[start], phases[-1])
        return phases[::-1]

    def _slowest_core(self, start: int, stop: int, split: Split, enough: float) -> float:
        """Its cycles, or those of the first core that takes over `enough`."""
        slowest = 0.0
        for core in reversed(range(cores_of(split))):
            reached = next(self._walk(stop, split, core, {start}), None)
            cycles = self._costs.cycles(reached.work.plus(reached.loads), cores_of(split)) if reached else inf
            if (slowest := max(slowest, cycles)) > enough:
                break
        return slowest

    def _joined(self, earlier: Phase, later: Phase) -> list[Phase]:
        """As one phase if that is no slower, and otherwise both, the later first."""
        if cores_of(earlier.split) == cores_of(later.split):
            apart = earlier.cycles + later.cycles if later.split else inf
            if (cycles := self._slowest_core(earlier.start, later.stop, later.split, enough=apart)) < apart:
                return [Phase(earlier.start, later.stop, later.split, cycles)]
        return [later, earlier]

    def _walk(self, stop: int, split: Split, core: int, starts: set[int]) -> Iterator[_Reached]:
        """Follows what a core needs. It ends early where that takes a slice, and the machine has none."""
        work, is_uneven = Work(), False
        wanted: dict[str, dict[Box, None]] = {}
        for index in reversed(range(min(starts), stop)):
            node = self.nodes[index]
            boxes = wanted.pop(node.output, {})
            if self._is_read_from(node, stop):
                if owned := self.axes.owned(node.output, split, core):
                    boxes[owned] = None
                    work = work.plus(self._costs.of_exchange(node.output, owned))
                is_uneven |= not owned
            parts = [self._part(index, box) for box in (merged(boxes) if len(boxes) > 1 else boxes)]
            if not self._machine.vpu.general and boxes.keys() != {part.box for part, _ in parts}:
                return
            for part, own_work in parts:
                work = work.plus(own_work)
                is_uneven |= len(part.reads) < len(node.inputs)
                for name, box in part.reads:
                    if name not in self._costs.stored_bytes:
                        wanted.setdefault(name, {})[box] = None
            if index in starts:
                loads = Work()
                for name, boxes in wanted.items():
                    for box in boxes:
                        loads = loads.plus(self._costs.of_exchange(name, box))
                yield _Reached(index, work, loads, is_uneven)

    def _costed_part(self, index: int, box: Box) -> tuple[Part, Work]:
        part = part_of(self.graph, self.nodes[index], box)
        return part, self._costs.of_part(self.nodes[index], part)

    def _places_to_cut(self) -> list[int]:
        """Between each product and the next: where the fewest bytes cross, and as late as can be."""
        crossing = dict(self._crossing_bytes())
        products = [index for index, node in enumerate(self.nodes) if isinstance(node.operator, SUMMING)]
        cuts = {0, len(self.nodes)}
        for first, last in pairwise([0, *products, len(self.nodes) - 1]):
            if allowed := [index for index in range(first + 1, last + 1) if index in crossing]:
                cuts |= {min(allowed, key=crossing.__getitem__), allowed[-1]}
        return sorted(cuts)

    def _crossing_bytes(self) -> Iterator[tuple[int, int]]:
        """For each node that a phase may begin with."""
        live: set[str] = set()
        for index, node in enumerate(self.nodes):
            if all(map(self._can_cross, live)):
                yield index, sum(self.graph.tensors[name].nbytes for name in live)
            live = {name for name in (*live, node.output) if self._last_read.get(name, -1) > index}

    def _can_cross(self, name: str) -> bool:
        """Not if it would otherwise never leave one instruction or one kernel."""
        graph = self.graph
        reader, dtype = graph.sole_reader(name), graph.tensors[name].dtype
        if isinstance(graph.writer[name].operator, SUMMING) or (reader and isinstance(reader.operator, Clamp | Table)):
            return False
        return dtype.bits >= 8 if self._machine.vpu.general else dtype is DType.INT8


def _core_counts(cores: int) -> list[int]:
    """A phase may leave cores idle. The most come first, since a good plan lets the others be given up early."""
    fewer = {factor * 2**power for power in range(8) for factor in (1, 3)}
    return sorted({cores} | {count for count in fewer if count < cores}, reverse=True)
