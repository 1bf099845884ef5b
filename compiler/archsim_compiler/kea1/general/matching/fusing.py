"""From a graph of primitives to kernels. A pass joins the latest kernel that it reads, where it fits its loops."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Tensor, macs
from archsim.workloads.operators.conversions import Cast
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim_compiler.kea1.general.kernels import Copy, Kernel, Lookup, Pass, Segment, Summing
from archsim_compiler.kea1.general.matching import placement
from archsim_compiler.kea1.general.matching.heads import FAMILIES, head_of
from archsim_compiler.kea1.general.matching.passes import SUMMING, find_passes, sums_of
from archsim_compiler.kea1.general.views import Array, View

_MOST_COPIES = 8
"""For a Gather of constant indices. One that would take more goes through DRAM."""


def fuse(graph: Graph) -> Segment:
    return _Fuser(graph).run()


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._passes = graph, find_passes(graph)
        self._ends = {name: placement.dense(graph, name, is_end=True) for name in graph.outputs}
        self._placed = placement.place(graph, self._ends)
        self._views = {name: placement.dense(graph, name, is_end=True) for name in graph.inputs}
        self._kernels: list[Kernel] = []
        self._maker: dict[str, int] = {}  # the kernel that has a tensor in its tiles
        self._last_writer: dict[Array, int] = {}
        self._deferred: dict[str, Pass] = {}
        self._pass_readers: dict[str, list[Pass]] = {}
        for each in self._passes.values():
            for tensor in each.inputs:
                self._pass_readers.setdefault(tensor.name, []).append(each)

    def run(self) -> Segment:
        graph = self._graph
        for node in graph.nodes:
            if isinstance(node.operator, SUMMING):
                self._add_summing(node)
            elif isinstance(node.operator, Reshape | Transpose | Slice):
                self._add_view(node)
            elif isinstance(node.operator, Concat | Pad):
                self._assemble(node)
            elif isinstance(node.operator, Gather):
                self._gather(node, node.operator.axis)
            if node.output in self._passes:
                self._add_pass(self._passes[node.output])
        for name, end in self._ends.items():
            self._copy(name, self._view(name), end)
        return Segment(graph, tuple(self._kernels), graph.inputs, graph.outputs)

    def _view(self, name: str) -> View:
        """Asking for a tensor is what makes its kernel store it."""
        if name in self._views:
            return self._views[name]
        if name in self._deferred:
            self._place_pass(self._deferred.pop(name))
        if name not in self._maker:
            view = self._views[name] = placement.dense(self._graph, name)
            return view
        index, tensor = self._maker[name], self._graph.tensors[name]
        kernel, view = self._kernels[index], self._placed.get(name) or placement.dense(self._graph, name)
        if isinstance(kernel.head, Summing) and kernel.head.sums.name == name:  # ACC is emptied by a pass
            stored = replace(tensor, name=f"{name}, stored")
            kernel.passes.append(Pass(Cast(tensor.dtype), (tensor,), tensor.dtype, stored, ()))
            tensor = stored
        kernel.writes[tensor.name] = view.broadcast(kernel.shape)
        self._views[name] = view
        self._last_writer[view.array] = max(index, self._last_writer.get(view.array, 0))
        return view

    def _dense_along(self, name: str, axes: Sequence[int]) -> View:
        view = self._view(name)
        if not any(view.shape[axis] == 1 or view.strides[axis] == 1 for axis in axes):
            view = self._views[name] = self._densified(name, view)
        return view

    def _densified(self, name: str, view: View) -> View:
        target = Array(name, view.shape, view.dtype).whole()
        self._copy(name, view, target)
        return target

    def _copy(self, name: str, source: View, target: View) -> None:
        if source != target:
            self._add_mover(name, Copy(source, target))

    def _add_mover(self, name: str, head: Copy | Lookup) -> None:
        self._last_writer[head.target.array] = len(self._kernels)
        family = "copy" if isinstance(head, Copy) else "gather"
        self._kernels.append(Kernel(name, head.target.shape, head, family=family))

    def _add_summing(self, node: Node) -> None:
        sums = sums_of(self._graph, node, self._passes)
        head = head_of(self._graph, node, sums, self._dense_along)
        self._maker[sums.name] = len(self._kernels)
        self._kernels.append(
            Kernel(
                _shown_name(node), sums.shape, head, macs=macs(self._graph, node), family=FAMILIES[type(node.operator)]
            )
        )

    def _add_view(self, node: Node) -> None:
        name, source = node.output, self._view(node.inputs[0])
        view, target = placement.viewed(node, source), self._placed.get(name)
        if view is None:
            target = target or placement.dense(self._graph, name)
            if as_source := target.reshaped(source.shape):
                self._copy(name, source, as_source)
                view = target
            else:
                view = placement.viewed(node, self._densified(name, source))
                assert view
        if target:
            self._copy(name, view, target)
        # Readers take it from where it was, if its own place is in DRAM or across the rows.
        keeps_source = target is None or target.array.is_end or not target.has_dense_rows
        self._views[name] = target if target and (not keeps_source or self._is_only_assembled(name)) else view

    def _is_only_assembled(self, name: str) -> bool:
        return len(self._graph.readers[name]) + (name in self._ends) == 1

    def _assemble(self, node: Node) -> None:
        whole = self._placed[node.output]
        for name, part in placement.parts_of(self._graph, node, whole):
            self._copy(node.output, self._view(name), part)
        if isinstance(node.operator, Pad):
            value = np.full(1, node.operator.pad_const, whole.dtype.numpy)
            constant = Tensor(f"{node.output}.border", (1,), whole.dtype, make_value=value.view)
            fill = Array(constant.name, (1,), whole.dtype, constant).whole()
            for border in _borders(whole, node.operator.padding):
                self._copy(node.output, fill.broadcast(border.shape), border)
        self._views[node.output] = whole

    def _gather(self, node: Node, axis: int) -> None:
        name, (table, indices) = node.output, self._graph.operands(node)
        source, axis = self._view(table.name), axis % len(table.shape)
        before, rows, after = table.shape[:axis], table.shape[axis], table.shape[axis + 1 :]
        target = self._views[name] = placement.dense(self._graph, name)
        by_index = target.reshaped((*before, indices.size, *after))
        assert by_index
        if indices.is_constant and self._copy_rows(name, source, by_index, axis, indices.value.ravel()):
            return
        flat_table = source.reshaped((prod(before), rows, prod(after)))
        if not (flat_table and flat_table.has_dense_rows and (source.array.constant or source.array.is_end)):
            flat_table = self._densified(name, source).reshaped((prod(before), rows, prod(after)))
        named = self._view(indices.name).reshaped((indices.size,))
        if not (named and named.has_dense_rows):
            named = self._densified(name, self._view(indices.name)).reshaped((indices.size,))
        flat_target = target.reshaped((prod(before), indices.size, prod(after)))
        assert flat_table
        assert named
        assert flat_target
        self._add_mover(_shown_name(node), Lookup(flat_table, named, flat_target))

    def _copy_rows(self, name: str, source: View, target: View, axis: int, indices: np.ndarray) -> bool:
        """Gathers by a few strided copies, if the indices are regular enough."""
        rows = source.shape[axis]
        if indices.min() < -rows or indices.max() >= rows:
            return False
        indices = indices % rows
        repeats = len(indices) // rows
        if repeats > 1 and np.array_equal(indices, np.arange(rows).repeat(repeats)):  # a nearest-neighbour resize
            copies = [(range(rows), range(each, len(indices), repeats)) for each in range(repeats)]
        else:
            copies = list(_progressions(indices.tolist()))
        if len(copies) > max(_MOST_COPIES, repeats):
            return False
        for taken, given in copies:
            self._copy(
                name, source.along(axis, taken).broadcast(target.along(axis, given).shape), target.along(axis, given)
            )
        return True

    def _add_pass(self, found: Pass) -> None:
        if self._should_wait(found):
            self._deferred[found.result.name] = found
        else:
            self._place_pass(found)

    def _should_wait(self, found: Pass) -> bool:
        """A pass that widens its inputs is done by each of its readers, so that the narrow form is what is stored."""
        name, readers = found.result.name, self._pass_readers.get(found.result.name, [])
        if found.reduction or name in self._ends or len(readers) < len(self._graph.readers.get(name, ())):
            return False
        if not all(each.result.shape == found.result.shape for each in readers):
            return False
        full_size = (tensor for tensor in self._leaves(found) if tensor.size == found.result.size)
        return 0 < sum(tensor.dtype.bits for tensor in full_size if not tensor.is_constant) < found.result.dtype.bits

    def _leaves(self, found: Pass) -> list[Tensor]:
        """What it reads, directly or through passes that have waited for it."""
        leaves: dict[str, Tensor] = {}
        for each in self._with_deferred(found):
            leaves |= {tensor.name: tensor for tensor in each.inputs if tensor.name not in self._deferred}
        return list(leaves.values())

    def _with_deferred(self, found: Pass) -> list[Pass]:
        ordered: dict[Pass, None] = {}

        def visit(each: Pass) -> None:
            for tensor in each.inputs:
                if (earlier := self._deferred.get(tensor.name)) and earlier not in ordered:
                    visit(earlier)
            ordered[each] = None

        visit(found)
        return list(ordered)

    def _place_pass(self, found: Pass) -> None:
        leaves = self._leaves(found)
        index = max((self._maker.get(tensor.name, -1) for tensor in leaves), default=-1)
        joins = index >= 0 and self._fits(found, leaves, index)
        outside = [tensor for tensor in leaves if not (joins and self._maker.get(tensor.name) == index)]
        views = {tensor.name: self._streamable(tensor.name) for tensor in outside}
        if joins and any(self._last_writer.get(view.array, -1) >= index for view in views.values()):
            views |= {tensor.name: self._streamable(tensor.name) for tensor in leaves}
            joins = False
        if not joins:
            index = len(self._kernels)
            self._kernels.append(Kernel(found.result.name, found.result.shape))
        kernel = self._kernels[index]
        kernel.reads |= {name: view.broadcast(kernel.shape) for name, view in views.items()}
        name = _shown_name(found.nodes[-1]) if found.nodes else kernel.name
        # A product keeps its name, unless it is NAME.linear and this is its activation, NAME.
        completes_product = not kernel.passes and kernel.name.rpartition(".")[0] == name
        if completes_product if kernel.head else found.result.shape == kernel.shape:
            kernel.name = name
        kernel.passes += [each for each in self._with_deferred(found) if each not in kernel.passes]
        self._maker |= dict.fromkeys((tensor.name for tensor in found.results), index)

    def _streamable(self, name: str) -> View:
        """A pass reads rows that are dense or one element."""
        view = self._view(name)
        return view if view.strides[-1] == 0 else self._dense_along(name, [-1])

    def _fits(self, found: Pass, leaves: Sequence[Tensor], index: int) -> bool:
        kernel, shape = self._kernels[index], found.result.shape
        if kernel.head is None:
            is_per_row = kernel.reduces and not found.reduction and shape == (*kernel.shape[:-1], 1)
            return shape == kernel.shape or is_per_row
        # A column of tiles would hold a whole band of a float32 operand on chip, which is too much.
        has_wide_operand = any(
            tensor.dtype is DType.FLOAT32 and tensor.shape == shape and self._maker.get(tensor.name) != index
            for tensor in leaves
        )
        return shape == kernel.shape and not found.reduction and not has_wide_operand


def _shown_name(node: Node) -> str:
    """For the reports. A rewrite calls each node that it adds NAME.OPERATOR, after the one that it replaces."""
    return re.sub(rf"\.{node.op}(#\d+)?$", "", node.output)


def _borders(whole: View, padding: Sequence[Sequence[int]]) -> Iterator[View]:
    """Each cell of the padding, once."""
    for axis, (before, after) in enumerate(padding):
        size = whole.shape[axis]
        for part in (range(before), range(size - after, size)):
            if part:
                yield whole.along(axis, part)
        whole = whole.along(axis, range(before, size - after))


def _progressions(indices: list[int]) -> Iterator[tuple[range, range]]:
    """Runs of evenly spaced indices: the rows that each takes, and its places. Equal indices take one row."""
    start = 0
    while start < len(indices):
        steps = (later - earlier for earlier, later in zip(indices[start:], indices[start + 1 :], strict=False))
        step, same = next(groupby(steps), (1, iter(())))
        count = 1 + sum(1 for _ in same)
        first = indices[start]
        yield range(first, first + count * step, step) if step else range(first, first + 1), range(start, start + count)
        start += count
