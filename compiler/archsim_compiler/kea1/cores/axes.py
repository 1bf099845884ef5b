"""Follows axes through a graph, so that tensors which depend on each other are cut along the same one."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate, combinations, product
from math import gcd, prod
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.products import Matmul
from archsim_compiler.kea1.cores.parts import part_of
from archsim_compiler.kea1.general.views import Box, replaced, whole_box
from archsim_compiler.kea1.geometry import ranges

Axis = tuple[str, int]
"""Of a tensor, by its name."""


class Cut(NamedTuple):
    """`axis`, and those that it runs into, in so many `parts`."""

    axis: Axis
    parts: int
    keeps_groups: bool = False
    """Whether the cuts fall between the groups, such as heads, that an earlier reshape merged into the axis."""


Split = tuple[Cut, ...]
"""A core for each combination of parts. Without a cut, one core does it all."""


def cores_of(split: Split) -> int:
    return prod(cut.parts for cut in split)


class Axes:
    def __init__(self, graph: Graph, lanes: int) -> None:
        """A last axis is cut at multiples of `lanes` where it is long enough."""
        self._graph, self._lanes = graph, lanes
        self._leader: dict[Axis, Axis] = {}
        self._groups: dict[Axis, int] = {}
        for node in graph.nodes:
            self._follow(node)
        matmuls = (node for node in graph.nodes if isinstance(node.operator, Matmul))
        self._of_heads = {self._root((node.output, 0)) for node in matmuls}

    def _follow(self, node: Node) -> None:
        """An axis of the result runs into that of an operand which is cut when it is."""
        tensors = self._graph.tensors
        shape = tensors[node.output].shape
        for axis in (axis for axis, size in enumerate(shape) if size > 1):
            groups = shape[axis]
            for name, box in part_of(self._graph, node, replaced(whole_box(shape), axis, range(1))).reads:
                source = tensors[name]
                cut = next((each for each, size in enumerate(source.shape) if len(box[each]) < size), None)
                if cut is None or source.is_constant:
                    continue
                self._leader[self._root((name, cut))] = self._root((node.output, axis))
                if source.size == prod(shape) or source.shape[cut] == shape[axis]:
                    groups = gcd(groups, self._groups_of((name, cut)))
            self._groups[node.output, axis] = groups if groups > 1 else shape[axis]

    def _groups_of(self, axis: Axis) -> int:
        return self._groups.get(axis) or self._size(axis)

    def _size(self, axis: Axis) -> int:
        return self._graph.tensors[axis[0]].shape[axis[1]]

    def _root(self, axis: Axis) -> Axis:
        path = []
        while (leader := self._leader.get(axis, axis)) != axis:
            path.append(axis)
            axis = leader
        self._leader |= dict.fromkeys(path, axis)
        return axis

    def splits(self, name: str, cores: int) -> Iterator[Split]:
        """The ways to cut a tensor for exactly so many cores, along one axis or two."""
        if cores == 1:
            yield ()
            return
        axes = [(name, axis) for axis in range(len(self._graph.tensors[name].shape))]
        for axis in axes:
            yield from ((cut,) for cut in self._cuts(axis, cores))
        for (outer, inner), parts in product(combinations(axes, 2), range(2, cores // 2 + 1)):
            if cores % parts == 0:
                yield from product(self._cuts(outer, parts), self._cuts(inner, cores // parts))

    def _cuts(self, axis: Axis, parts: int) -> Iterator[Cut]:
        if parts <= self._groups_of(axis) < self._size(axis):
            yield Cut(axis, parts, keeps_groups=True)
        if parts <= self._size(axis):
            yield Cut(axis, parts)

    def owned(self, name: str, split: Split, core: int) -> Box | None:
        """The box of a tensor that a core stores, if it has one. Over all cores they hold each element once."""
        shape = self._graph.tensors[name].shape
        box, free = whole_box(shape), list(range(len(shape)))
        for cut in reversed(split):
            core, index = divmod(core, cut.parts)
            parts = [range(1)]
            if (axis := self._counterpart(name, cut.axis, free)) is not None:
                free.remove(axis)
                parts = _parts(shape[axis], self._grain((name, axis), cut), cut.parts)
            if index >= len(parts):
                return None
            if axis is not None:
                box = replaced(box, axis, parts[index])
        return box

    def _counterpart(self, name: str, other: Axis, free: list[int]) -> int | None:
        """The axis that runs into the other, or else the one that lies as far from the end."""
        if name == other[0]:
            return other[1]
        ranks = [len(self._graph.tensors[each].shape) for each in (name, other[0])]
        joined = (axis for axis in free if self._root((name, axis)) == self._root(other))
        alike = other[1] + ranks[0] - ranks[1]
        return next(joined, alike if alike in free else None)

    def _grain(self, axis: Axis, cut: Cut) -> int:
        size, is_last = self._size(axis), axis[1] == len(self._graph.tensors[axis[0]].shape) - 1
        if cut.keeps_groups:
            return size // gcd(size, self._groups_of(cut.axis))
        return self._lanes if is_last and size > (cut.parts - 1) * self._lanes else 1

    def described(self, split: Split) -> str:
        """Such as `4 cores by rows`."""
        if not split:
            return "1 core"
        return f"{cores_of(split)} cores by {' and '.join(dict.fromkeys(self._word(cut) for cut in split))}"

    def _word(self, cut: Cut) -> str:
        name, axis = cut.axis
        rank = len(self._graph.tensors[name].shape)
        if self._root(cut.axis) in self._of_heads and (axis or self._graph.tensors[name].shape[0] > 1):
            is_batch = axis == 0 and any(self._root(cut.axis) == self._root((each, 0)) for each in self._graph.inputs)
            if not is_batch and (cut.keeps_groups or axis < rank - 1):
                return "heads"
        if axis == rank - 1:
            return "channels"
        if axis == 0 and rank > 2:
            return "items"
        return "columns" if (rank, axis) == (4, 2) else "rows"


def busiest_core(split: Split) -> int:
    """It has a largest part of each axis, and neighbours on both sides where any has."""
    core = 0
    for cut in split:
        core = core * cut.parts + 1
    return core


@cache
def _parts(size: int, grain: int, most: int) -> list[range]:
    """As even as whole grains allow. The larger ones begin with the second."""
    grains = ceil_div(size, grain)
    count = min(most, grains)
    least, more = divmod(grains, count)
    lengths = (grain * (least + ((index - 1) % count < more)) for index in range(count))
    return ranges([min(cut, size) for cut in accumulate(lengths, initial=0)])
