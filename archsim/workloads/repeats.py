"""Finds a run of identical blocks in a Graph, by structure alone, and makes a sample that keeps only a few."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Graph, Node, macs
from archsim.workloads.operators.composite import Composite
from archsim.workloads.operators.layout import Gather

LEAST_KEPT = 3
"""The first block and the last have other neighbours than the rest, so a sample needs one between them."""
_LONG_WORK, _WORK_OF_A_CONSTANT, _WORK_OF_A_NODE = 40 * 10**9, 100, 10**7
"""A rough measure of the time to compile, in MACs. The first is some ten seconds."""
_MOST_OF_A_KIND = 8
"""A block is found if some kind of node occurs in it at most this often."""
_MOST_COMPARED_INDICES = 2**16
_OUTPUT, _NODE = -1, -2
_SUFFIX = re.compile(r"[.#,/][^.#,/]*$")


class Place(NamedTuple):
    """Where a name is found in a graph. `slot` counts a node's inputs, or is _OUTPUT or _NODE."""

    node: int
    slot: int

    def name_in(self, graph: Graph, nodes_later: int = 0) -> str:
        node = graph.nodes[self.node + nodes_later]
        if self.slot == _NODE:
            return node.name
        return node.output if self.slot == _OUTPUT else node.inputs[self.slot]


@dataclass(frozen=True)
class Repeat:
    """From node `start` on, `graph` has `count` blocks of `length` nodes each.

    Its pieces are numbered: 0 is all before the blocks, 1 to `count` are the blocks, and one more is all after them.
    """

    graph: Graph
    start: int
    length: int
    count: int
    places: Mapping[str, Place] = field(repr=False)
    """Of the graph's tensors."""

    def sample(self, kept: int) -> "Repeat":
        """The first blocks alone, between the model's own beginning and end."""
        graph, cut = self.graph, (self.count - kept) * self.length
        places = self.places

        def rewired(name: str) -> str:
            is_in_a_late_block = self.start + self.length <= places[name].node < self.stop
            return places[name].name_in(graph, -cut) if is_in_a_late_block else name

        after = [node._replace(inputs=tuple(map(rewired, node.inputs))) for node in graph.nodes[self.stop :]]
        nodes = (*graph.nodes[: self.stop - cut], *after)
        used = dict.fromkeys(name for node in nodes for name in (*node.inputs, node.output))
        used |= dict.fromkeys(name for name in graph.inputs if name not in places)

        def remaining(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in names if name in used)

        sample = replace(
            graph,
            tensors={name: graph.tensors[name] for name in used},
            nodes=nodes,
            inputs=remaining(graph.inputs),
            outputs=remaining(graph.outputs),
            state={old: new for old, new in graph.state.items() if old in used and new in used},
            lone_caches=remaining(graph.lone_caches),
            excerpt=graph.excerpt and graph.excerpt._replace(caches=remaining(graph.excerpt.caches)),
        )
        return Repeat(sample, self.start, self.length, kept, _tensor_places(sample))

    @property
    def stop(self) -> int:
        return self.start + self.count * self.length

    def piece_of(self, node: int, later: int = 0) -> int:
        """With `later`, the cuts between blocks fall so many nodes later."""
        if not self.start <= node < self.stop:
            return 0 if node < self.start else self.count + 1
        return max((node - later - self.start) // self.length + 1, 1)

    def origin(self, name: str, of_a_node: bool = False) -> tuple[Place, str] | None:
        """Compilers name what they add after a tensor or a node, with a suffix. Gives that one, and the suffix."""
        tables = [self._node_places, self.places] if of_a_node else [self.places, self._node_places]
        stem = name
        while not (found := [places[stem] for places in tables if stem in places]):
            stem, had_a_suffix = _SUFFIX.subn("", stem)
            if not had_a_suffix:
                return None
        return found[0], name[len(stem) :]

    @cached_property
    def _node_places(self) -> dict[str, Place]:
        return {node.name: Place(index, _NODE) for index, node in enumerate(self.graph.nodes)}


def long_repeat(graph: Graph) -> Repeat | None:
    """The blocks of a model that is slow to compile, if leaving most of them out would halve that at least."""
    kinds = _kinds(graph)
    one_of_each = dict(zip(kinds.tolist(), graph.nodes, strict=True))
    of_kind = {kind: _work(graph, node) for kind, node in one_of_each.items()}
    work = np.cumsum([0, *map(of_kind.__getitem__, kinds.tolist())], dtype=np.float64)
    if work[-1] < _LONG_WORK:
        return None

    def saved_work(repeat: Repeat) -> float:
        return float(work[repeat.stop] - work[repeat.start + LEAST_KEPT * repeat.length])

    best = max(repeats(graph, kinds), key=saved_work, default=None)
    return best if best and saved_work(best) >= work[-1] / 2 else None


def repeats(graph: Graph, kinds: np.ndarray | None = None) -> Iterator[Repeat]:
    """For each length that a block may have, the longest run of blocks, if it has more than a sample keeps."""
    kinds, places = _kinds(graph) if kinds is None else kinds, _tensor_places(graph)
    wiring = _Wiring.of(graph, places)
    for length in _likely_lengths(kinds):
        is_alike = kinds[:-length] == kinds[length:]
        if len(_longest_run(is_alike)) < LEAST_KEPT * length:
            continue
        run = _longest_run(is_alike & wiring.repeats_after(length))
        # The first block may be fed in another way than the rest, since a sample keeps it as it is.
        start = run.start
        while start > max(run.start - length, 0) and is_alike[start - 1]:
            start -= 1
        repeat = Repeat(graph, start, length, (run.stop - start) // length + 1, places)
        if run and repeat.count > LEAST_KEPT and not wiring.needs_inner_blocks(repeat):
            yield repeat


class _Wiring(NamedTuple):
    """By node and input: the node at which that tensor first appears, and its slot there. Both are -1 for no input."""

    nodes: np.ndarray
    slots: np.ndarray

    @staticmethod
    def of(graph: Graph, places: Mapping[str, Place]) -> "_Wiring":
        counts = np.array([len(node.inputs) for node in graph.nodes])
        is_input = np.arange(counts.max()) < counts[:, None]
        nodes, slots = np.full((2, *is_input.shape), -1, np.int32)
        found = [places[name] for node in graph.nodes for name in node.inputs]
        nodes[is_input], slots[is_input] = [place.node for place in found], [place.slot for place in found]
        return _Wiring(nodes, slots)

    def repeats_after(self, length: int) -> np.ndarray:
        """By node: whether the one `length` later reads the same tensors, or their counterparts in its own block."""
        distance = self.nodes[length:] - self.nodes[:-length]
        is_matched = ((distance == 0) | (distance == length)) & (self.slots[length:] == self.slots[:-length])
        return np.asarray(is_matched.all(axis=1))

    def needs_inner_blocks(self, repeat: Repeat) -> bool:
        """Whether the end of the model reads from a block that a sample does not have."""
        read = self.nodes[repeat.stop :]
        return bool(((read >= repeat.start + repeat.length) & (read < repeat.stop - repeat.length)).any())


def _tensor_places(graph: Graph) -> dict[str, Place]:
    """Where each is written, or else first read."""
    places: dict[str, Place] = {}
    for index, node in enumerate(graph.nodes):
        for slot, name in enumerate(node.inputs):
            if name not in places:
                places[name] = Place(index, slot)
        places[node.output] = Place(index, _OUTPUT)
    return places


def _kinds(graph: Graph) -> np.ndarray:
    """A number for each node, which is equal where operators, attributes, shapes and types are."""
    outputs, caches = set(graph.outputs), graph.caches
    numbers: dict[Hashable, int] = {}
    of_tensor = {}
    for name, each in graph.tensors.items():
        facts = each.shape, each.dtype, each.is_constant, each.is_zero, each.quantisation is None
        of_tensor[name] = numbers.setdefault((*facts, name in outputs, name in caches), len(numbers))
    kinds = []
    for node in graph.nodes:
        kind = node.operator, of_tensor[node.output], *[of_tensor[name] for name in node.inputs], _indices(graph, node)
        kinds.append(numbers.setdefault(kind, len(numbers)))
    return np.array(kinds)


def _indices(graph: Graph, node: Node) -> Hashable:
    """Those of a gather are constants whose values change the work."""
    if not (isinstance(node.operator, Gather) and (indices := graph.tensors[node.inputs[1]]).is_constant):
        return None
    return indices.value.tobytes() if indices.size <= _MOST_COMPARED_INDICES else indices


def _likely_lengths(kinds: np.ndarray) -> list[int]:
    """The distances from a node to the next few of its kind, shortest first."""
    by_kind = np.argsort(kinds, kind="stable")
    lengths: set[int] = set()
    for nodes in np.split(by_kind, np.flatnonzero(np.diff(kinds[by_kind])) + 1):
        if len(nodes) > LEAST_KEPT:
            first, *later = nodes[(len(nodes) - 1) // 2 :][: _MOST_OF_A_KIND + 1].tolist()
            lengths.update(node - first for node in later)
    return sorted(lengths)


def _longest_run(holds: np.ndarray) -> range:
    breaks = np.flatnonzero(~np.r_[False, holds, False])
    longest = int(np.diff(breaks).argmax())
    return range(breaks[longest], breaks[longest + 1] - 1)


def _work(graph: Graph, node: Node) -> int:
    """Only a product's constants count, since a table that is looked up is not read whole."""
    of_nodes = _WORK_OF_A_NODE * (node.operator.parts if isinstance(node.operator, Composite) else 1)
    if not (own := macs(graph, node)):
        return of_nodes
    constants = sum(each.size for each in graph.operands(node) if each.is_constant)
    return of_nodes + own + _WORK_OF_A_CONSTANT * constants
