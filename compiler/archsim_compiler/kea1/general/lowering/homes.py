"""The buffers behind arrays, and a box of a view as an instruction's operand."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op
from archsim.units.general import DMA_READ, DMA_WRITE
from archsim.units.steps import Route
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.general.kernels import Kernel
from archsim_compiler.kea1.general.mapping.layouts import Layouts
from archsim_compiler.kea1.general.views import Array, Box, View, dense_strides
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, Place, TaskList


class Operand(NamedTuple):
    """A box of elements in a buffer. Its offset and strides are in bytes, or in ACC in words."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    dtype: DType

    @staticmethod
    def new(space: Space, sizes: Sequence[int], dtype: DType) -> "Operand":
        """A dense box in a buffer of its own."""
        step = 1 if space is Space.ACC else dtype.nbytes(1)
        strides = dense_strides(sizes, step)
        return Operand(Buffer(space, strides[0] * sizes[0]), 0, strides, dtype)

    @property
    def element_size(self) -> int:
        return 1 if self.buffer.space is Space.ACC else self.dtype.nbytes(1)

    def at(self, shift: int) -> Place:
        return self.buffer, self.offset + shift

    def part(self, whole: Box, part: Box) -> "Operand":
        """This operand holds `whole`."""
        offset = self.offset
        for outer, inner, stride in zip(whole, part, self.strides, strict=True):
            offset += (inner.start - outer.start) * stride
        return self._replace(offset=offset)

    def access(self, sizes: Sequence[int]) -> Access:
        low, high = self.offset, self.offset + self.element_size
        for size, stride in zip(sizes, self.strides, strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return Access(self.buffer, low, high)


class Loop(NamedTuple):
    """An axis of an instruction, with its stride in each operand."""

    times: int
    strides: tuple[int, ...]


def nests(sizes: Sequence[int], strides: Sequence[Sequence[int]], depth: int) -> Iterator[tuple[list[Loop], list[int]]]:
    """Some axes of several operands, as instructions of `depth` loops each: those loops, and each operand's shift."""
    loops: list[Loop] = []
    for axis in reversed(range(len(sizes))):
        if sizes[axis] == 1:
            continue
        own = tuple(each[axis] for each in strides)
        if loops and own == tuple(loops[-1].times * stride for stride in loops[-1].strides):
            loops[-1] = loops[-1]._replace(times=loops[-1].times * sizes[axis])
        else:
            loops.append(Loop(sizes[axis], own))
    if len(loops) > depth:
        loops.sort(key=lambda loop: -loop.times)
    inside, outside = loops[:depth], loops[depth:]
    inside += [Loop(1, (0,) * len(strides))] * (depth - len(inside))
    for indices in product(*(range(loop.times) for loop in outside)):
        shifts = [0] * len(strides)
        for index, loop in zip(indices, outside, strict=True):
            shifts = [shift + index * stride for shift, stride in zip(shifts, loop.strides, strict=True)]
        yield inside, shifts


def runs(sizes: Sequence[int], first: Operand, second: Operand) -> tuple[int, list[int]]:
    """The longest run of bytes that is dense in both operands, and the sizes that are left, with 1 for those in it."""
    run, left = first.element_size, list(sizes)
    while True:
        dense = (
            axis for axis, size in enumerate(left) if size > 1 and first.strides[axis] == second.strides[axis] == run
        )
        if (axis := next(dense, None)) is None:
            return run, left
        run, left[axis] = run * left[axis], 1


def _transfer(op: Op, sizes: Sequence[int], dram: Operand, spm: Operand) -> list[Draft]:
    run, left = runs(sizes, dram, spm)
    drafts = []
    for loops, (in_dram, in_spm) in nests(left, [dram.strides, spm.strides], depth=2):
        repeats = (moves.Repeat(loop.times, *loop.strides) for loop in loops)
        drafts += moves.transfer(op, dram.at(in_dram), spm.at(in_spm), run, *repeats)
    return drafts


class Homes:
    """Each box given here lies in one block. A box in DRAM passes through a buffer of its own."""

    def __init__(self, tasks: TaskList, layouts: Layouts, routes: Mapping[str, Route]) -> None:
        self.tasks, self.layouts, self._routes = tasks, layouts, routes
        self.in_dram: dict[Array, Buffer] = {}
        self._blocks: dict[tuple[Array, int, int], Buffer] = {}
        self._of_this_step: dict[Hashable, Operand] = {}

    def begin_step(self) -> None:
        self._of_this_step.clear()

    def for_this_step(self, key: Hashable, make: Callable[[], Operand]) -> Operand:
        if key not in self._of_this_step:
            self._of_this_step[key] = make()
        return self._of_this_step[key]

    def read(self, kernel: Kernel, view: View, box: Box, space: Space = Space.SPM_A) -> Operand:
        if not self.layouts[view.array].in_dram:
            return self._in_block(view, box)
        dram = self.dram_operand(view, box)
        sizes = tuple(len(part) if stride else 1 for part, stride in zip(box, view.strides, strict=True))
        if space is Space.SPM_A and self.layouts[view.array].is_kept:
            return self.tasks.once((kernel, dram, sizes), lambda: self._fetched(kernel, dram, sizes, Space.SPM_W))
        return self.for_this_step((dram, sizes, space), lambda: self._fetched(kernel, dram, sizes, space))

    def write(self, kernel: Kernel, view: View, box: Box) -> tuple[Operand, list[Job]]:
        """Where to write the box, and the jobs that must follow."""
        if not self.layouts[view.array].in_dram:
            return self._in_block(view, box), []
        dram = self.dram_operand(view, box)
        sizes = [len(part) if stride else 1 for part, stride in zip(box, view.strides, strict=True)]
        staged = _staging(dram, sizes, Space.SPM_A)
        written = [] if view.array.is_end else [dram.access(sizes)]  # nothing reads an output back
        drafts = _transfer(DMA_WRITE, sizes, dram, staged)
        return staged, [self.tasks.job(kernel, drafts, [staged.access(sizes)], written)]

    def preload(self, kernel: Kernel, source: View, target: View, box: Box) -> Job:
        """From DRAM straight into a block."""
        block, sizes = self._in_block(target, box), [len(part) for part in box]
        drafts = _transfer(DMA_READ, sizes, self.dram_operand(source, box), block)
        return self.tasks.job(kernel, drafts, (), [block.access(sizes)])

    def dram_operand(self, view: View, box: Box) -> Operand:
        array, size = view.array, view.dtype.nbytes(1)
        if self.layouts[array].is_banded:
            return self._along_diagonals(view, box)
        if array not in self.in_dram:
            constant = array.constant
            make_data = (lambda: constant.value.tobytes()) if constant else None
            route = self._routes.get(array.name, Route.DRAM)
            self.in_dram[array] = Buffer(Space.DRAM, array.nbytes, array.name, make_data=make_data, route=route)
        strides = tuple(stride * size for stride in view.strides)
        return Operand(self.in_dram[array], view.origin(box) * size, strides, view.dtype)

    def _along_diagonals(self, view: View, box: Box) -> Operand:
        """A row down is one element back."""
        array, size, layout = view.array, view.dtype.nbytes(1), self.layouts[view.array]
        period, width = layout.row_cuts[1], layout.width
        if array not in self.in_dram:

            def make_data() -> bytes:
                assert array.constant
                band = array.constant.value.reshape(-1, width)[:period]
                return band[:0:-1, 0].tobytes() + band[0].tobytes()

            self.in_dram[array] = Buffer(Space.DRAM, (period - 1 + width) * size, array.name, make_data=make_data)
        row, column = divmod(view.origin(box), width)
        strides = tuple(size * (each if each % width else -(each // width)) for each in view.strides)
        return Operand(self.in_dram[array], (period - 1 - row % period + column) * size, strides, view.dtype)

    def _fetched(self, kernel: Kernel, dram: Operand, sizes: Sequence[int], space: Space) -> Operand:
        staged, (_, low, high) = _staging(dram, sizes, space), dram.access(sizes)
        if high - low < staged.buffer.size:  # its elements repeat, so it is fetched as it lies
            staged = dram._replace(buffer=Buffer(space, high - low), offset=dram.offset - low)
            drafts = moves.transfer(DMA_READ, (dram.buffer, low), (staged.buffer, 0), high - low)
        else:
            drafts = _transfer(DMA_READ, sizes, dram, staged)
        load = staged.buffer.load = self.tasks.job(kernel, drafts, (), ())
        load.after += [store for store, start, stop in dram.buffer.writers if start < high and low < stop]
        return staged

    def _in_block(self, view: View, box: Box) -> Operand:
        layout, size = self.layouts[view.array], view.dtype.nbytes(1)
        row, column = divmod(view.origin(box), layout.width)
        band, left = layout.band_of(row), column // layout.chunk * layout.chunk
        top, width = layout.row_cuts[band], min(layout.chunk, layout.width - left)
        key = view.array, band, left
        if key not in self._blocks:
            self._blocks[key] = Buffer(Space.SPM_A, (layout.row_cuts[band + 1] - top) * width * size, view.array.name)
        strides = tuple(size * (each if each % layout.width else each // layout.width * width) for each in view.strides)
        return Operand(self._blocks[key], ((row - top) * width + column - left) * size, strides, view.dtype)


def _staging(dram: Operand, sizes: Sequence[int], space: Space) -> Operand:
    """Dense, with its axes in the order that they have in DRAM."""
    strides, step = [0] * len(sizes), dram.element_size
    for axis in sorted(range(len(sizes)), key=lambda each: abs(dram.strides[each])):
        if dram.strides[axis]:
            strides[axis], step = step, step * sizes[axis]
    return Operand(Buffer(space, step, high=space is Space.SPM_A), 0, tuple(strides), dram.dtype)
