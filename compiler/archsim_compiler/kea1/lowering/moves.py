"""Drafts that move and fill bytes."""

from collections.abc import Callable, Iterator
from itertools import product

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.kernels import Layer
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, TaskList

Place = tuple[Buffer, int]
Repeat = tuple[int, int, int]
"""A count, and the strides of the first and of the second place."""

_MOST_RUN, _MOST_INNER, _MOST_OUTER = (isa.DMA_LD.field[name].range[-1] for name in ("len0", "n1", "n2"))
_ONCE: Repeat = (1, 0, 0)


def _merged(run: int, repeats: tuple[Repeat, ...]) -> tuple[int, list[Repeat]]:
    """The same pattern in the fewest dimensions. Repeats go from the innermost out."""
    kept: list[Repeat] = []
    for count, first, second in repeats:
        if count == 1:
            continue
        if not kept and first == second == run:
            run *= count
        elif kept and (first, second) == (kept[-1][0] * kept[-1][1], kept[-1][0] * kept[-1][2]):
            kept[-1] = (kept[-1][0] * count, *kept[-1][1:])
        else:
            kept.append((count, first, second))
    return run, kept


def _pieces(total: int, most: int) -> Iterator[tuple[int, int]]:
    return ((start, min(most, total - start)) for start in range(0, total, most))


def transfer(op: Op, dram: Place, spm: Place, run: int, *repeats: Repeat) -> list[Draft]:
    """A DMA of up to two repeats, in as many instructions as its fields need."""
    run, kept = _merged(run, repeats)
    inner, outer = [*kept, _ONCE, _ONCE][:2]
    if outer[0] > max(_MOST_OUTER, inner[0]):
        inner, outer = outer, inner
    drafts: list[Draft] = []
    splits = _pieces(outer[0], _MOST_OUTER), _pieces(inner[0], _MOST_INNER), _pieces(run, _MOST_RUN)
    for (i2, n2), (i1, n1), (i0, len0) in product(*splits):
        operands = {
            "spm_space": spm[0].space,
            "dram_addr": (dram[0], dram[1] + i2 * outer[1] + i1 * inner[1] + i0),
            "spm_addr": (spm[0], spm[1] + i2 * outer[2] + i1 * inner[2] + i0),
            "len0": len0, "n1": n1, "n2": n2,
            "dram_s1": inner[1], "dram_s2": outer[1], "spm_s1": inner[2], "spm_s2": outer[2],
        }  # fmt: skip
        drafts.append((op, operands))
    return drafts


def copy(source: Place, target: Place, run: int, *repeats: Repeat) -> list[Draft]:
    """A VCOPY. It has one repeat, so a second is unrolled."""
    run, kept = _merged(run, repeats)
    (rows, source_stride, target_stride), outer = [*sorted(kept, reverse=True), _ONCE, _ONCE][:2]
    drafts: list[Draft] = []
    for step in range(outer[0]):
        operands = {
            "mode": 0, "src_space": source[0].space, "dst_space": target[0].space,
            "src_addr": (source[0], source[1] + step * outer[1]), "dst_addr": (target[0], target[1] + step * outer[2]),
            "row_bytes": run, "rows": rows, "src_row_stride": source_stride, "dst_row_stride": target_stride,
            "fill_value": 0,
        }  # fmt: skip
        drafts.append((isa.VCOPY, operands))
    return drafts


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
    size = 1 << (run - 1).bit_length()
    source = tasks.once(
        ("fill", value, size),
        lambda: Buffer(Space.DRAM, size, "padding", make_data=lambda: bytes([value % 256]) * size),
    )
    return transfer(isa.DMA_LD, (source, 0), target, run, (rows, 0, stride))


def constant(tasks: TaskList, layer: Layer, space: Space, size: int, make_data: Callable[[], bytes]) -> Buffer:
    """A buffer that is loaded from DRAM when it is needed."""
    home = Buffer(Space.DRAM, size, layer.name, make_data=make_data)
    buffer = Buffer(space, size, high=space is Space.SPM_A)
    buffer.load = tasks.job(layer, transfer(isa.DMA_LD, (home, 0), (buffer, 0), size), (), ())
    return buffer
