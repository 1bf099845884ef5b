"""Drafts that move and fill bytes."""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.kernels import Kernel
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Place, TaskList

PADDING = "padding"
"""The name of the constants that fills read."""


@cache
def _most_counts(op: Op) -> list[int]:
    return [op.field[name].range[-1] for name in ("len0", "n1", "n2")]


class Repeat(NamedTuple):
    """One dimension of a move, with its strides at the move's two places."""

    times: int
    first_stride: int
    second_stride: int


_ONCE = Repeat(1, 0, 0)


def _merged(run: int, repeats: tuple[Repeat, ...]) -> tuple[int, Repeat, Repeat]:
    """The same pattern with the longest run and the fewest dimensions. Repeats go from the innermost out."""
    inner = outer = _ONCE
    for repeat in repeats:
        times, first, second = repeat
        if times == 1:
            continue
        if inner is _ONCE and first == second == run:
            run *= times
        elif inner is _ONCE:
            inner = repeat
        elif (first, second) == (inner.times * inner.first_stride, inner.times * inner.second_stride):
            inner = inner._replace(times=inner.times * times)
        else:
            outer = repeat
    return run, inner, outer


def transfer(op: Op, dram: Place, spm: Place, run: int, *repeats: Repeat) -> list[Draft]:
    """A DMA of up to two repeats, in as many instructions as its fields need."""
    run, inner, outer = _merged(run, repeats)
    most_run, most_inner, most_outer = _most_counts(op)
    if outer.times > max(most_outer, inner.times):
        inner, outer = outer, inner
    (dram_buffer, dram_offset), (spm_buffer, spm_offset) = dram, spm
    drafts: list[Draft] = []
    for i2, i1, i0 in product(
        range(0, outer.times, most_outer), range(0, inner.times, most_inner), range(0, run, most_run)
    ):
        operands = {
            "spm_space": spm_buffer.space, "route": dram_buffer.route,
            "dram_addr": (dram_buffer, dram_offset + i2 * outer.first_stride + i1 * inner.first_stride + i0),
            "spm_addr": (spm_buffer, spm_offset + i2 * outer.second_stride + i1 * inner.second_stride + i0),
            "len0": min(run - i0, most_run),
            "n1": min(inner.times - i1, most_inner), "dram_s1": inner.first_stride, "spm_s1": inner.second_stride,
            "n2": min(outer.times - i2, most_outer), "dram_s2": outer.first_stride, "spm_s2": outer.second_stride,
        }  # fmt: skip
        drafts.append((op, operands))
    return drafts


def copy(source: Place, target: Place, run: int, rows: Repeat = _ONCE) -> list[Draft]:
    run, rows, _ = _merged(run, (rows,))
    operands = {
        "mode": 0, "src_space": source[0].space, "dst_space": target[0].space, "src_addr": source, "dst_addr": target,
        "row_bytes": run, "rows": rows.times, "src_row_stride": rows.first_stride,
        "dst_row_stride": rows.second_stride, "fill_value": 0,
    }  # fmt: skip
    return [(isa.VCOPY, operands)]


def fill(target: Place, value: int, run: int, rows: int = 1, stride: int = 0) -> list[Draft]:
    operands = {
        "mode": 1, "src_space": Space.SPM_A, "dst_space": target[0].space, "src_addr": 0, "dst_addr": target,
        "row_bytes": run, "rows": rows, "src_row_stride": 0, "dst_row_stride": stride, "fill_value": value,
    }  # fmt: skip
    return [(isa.VCOPY, operands)] if run > 0 and rows > 0 else []


def fill_by_dma(tasks: TaskList, target: Place, value: int, run: int, rows: int = 1, stride: int = 0) -> list[Draft]:
    """A fill that can be part of a load. It broadcasts a constant."""
    if run <= 0 or rows <= 0:
        return []
    size = 1 << (run - 1).bit_length()  # a power of two, so that few constants serve all fills
    source = tasks.once(
        ("fill", value, size),
        lambda: Buffer(Space.DRAM, size, PADDING, make_data=lambda: bytes([value % 256]) * size),
    )
    return transfer(isa.DMA_LD, (source, 0), target, run, Repeat(rows, 0, stride))


def constant(tasks: TaskList, kernel: Kernel, space: Space, size: int, make_data: Callable[[], bytes]) -> Buffer:
    """A buffer that is loaded from DRAM when it is needed."""
    home = Buffer(Space.DRAM, size, kernel.name, make_data=make_data)
    buffer = Buffer(space, size, high=space is Space.SPM_A)
    buffer.load = tasks.job(kernel, transfer(isa.DMA_LD, (home, 0), (buffer, 0), size), (), ())
    return buffer
