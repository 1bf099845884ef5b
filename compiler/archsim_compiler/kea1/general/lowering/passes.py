"""A kernel's passes over one tile, as jobs for the vector unit."""

from collections.abc import Sequence
from itertools import accumulate
from math import inf, prod
from typing import Any

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op
from archsim.units.general import VAFFINE, VCONVERT, VFUNC, VLOOKUP, VMAP, VRESCALE
from archsim.units.general.operands import CODE_OF, bits_of
from archsim.units.general.vpu import BINARY, CONVERSIONS, RECORD_BYTES, REDUCTIONS, SPECIAL
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.conversions import Dequantize, Quantize, Rescale
from archsim.workloads.operators.elementwise import Affine, Arithmetic, Clamp, IntegerFunction, Table
from archsim.workloads.operators.functions import Function
from archsim_compiler.kea1.general.kernels import Kernel, Pass, Summing
from archsim_compiler.kea1.general.lowering.constants import is_parameter
from archsim_compiler.kea1.general.lowering.homes import Homes, Operand, nests
from archsim_compiler.kea1.general.lowering.loads import Load, Loads
from archsim_compiler.kea1.general.mapping.layouts import pieces
from archsim_compiler.kea1.general.mapping.mappings import Mapping
from archsim_compiler.kea1.general.mapping.tiles import bands
from archsim_compiler.kea1.general.views import Box, dense_strides, sizes_of
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, whole

_ABSENT = {
    "stores": 0, "out_addr": 0, "out_s1": 0, "out_s2": 0,
    "reduce": 0, "row_addr": 0, "row_type": CODE_OF[DType.INT32], "row_s1": 0, "row_s2": 0,
}  # fmt: skip


def pass_jobs(homes: Homes, loads: Loads, mapping: Mapping, tile: Box, sums: Operand | None = None) -> list[Job]:
    """`sums` is the tile in ACC, if the kernel's head makes one."""
    kernel, jobs = mapping.kernel, []
    for piece in pieces(homes.layouts, [*kernel.writes.values(), *kernel.reads.values()], tile):
        for box in bands(piece, mapping.pass_rows):
            jobs += _jobs(homes, kernel, box, loads.parameters(kernel, tile[-1]), sums and sums.part(tile, box))
    return jobs


def _jobs(
    homes: Homes, kernel: Kernel, box: Box, parameters: tuple[Load, range] | None, sums: Operand | None
) -> list[Job]:
    """One for all the passes, and then any stores to DRAM."""
    sizes, stores = sizes_of(box), list[Job]()
    load, first_channel = (parameters[0], box[-1].start - parameters[1].start) if parameters else (None, 0)
    values: dict[str, Operand] = {}
    reads, writes = [whole(load.buffer)] if load else [], list[Access]()
    if sums and isinstance(kernel.head, Summing):
        values[kernel.head.sums.name] = sums
        reads.append(whole(sums.buffer))
    for name, view in kernel.reads.items():
        if load and is_parameter(view):
            step = view.dtype.nbytes(1) * view.strides[-1]
            values[name] = Operand(*load.at(name, first_channel * step), (*[0] * (len(box) - 1), step), view.dtype)
        else:
            values[name] = homes.read(kernel, view, box)
            reads.append(values[name].access(sizes))
    for name, view in kernel.writes.items():
        values[name], own_stores = homes.write(kernel, view, box)
        writes.append(values[name].access(sizes))
        stores += own_stores
    if temporaries := _temporaries(kernel, sizes):
        values |= temporaries
        writes.append(whole(next(iter(temporaries.values())).buffer))
    drafts = [draft for each in kernel.passes for draft in _drafts(each, kernel, sizes, values, load, first_channel)]
    return [homes.tasks.job(kernel, drafts, reads, writes), *stores]


def _temporaries(kernel: Kernel, sizes: Sequence[int]) -> dict[str, Operand]:
    """All in one buffer."""
    slot_of, slots = kernel.temporaries
    shapes = [(*sizes[:-1], 1 if slot.is_per_row else sizes[-1]) for slot in slots]
    *offsets, size = accumulate(
        (prod(shape) * slot.element_bytes for shape, slot in zip(shapes, slots, strict=True)), initial=0
    )
    buffer, found = Buffer(Space.SPM_A, size, high=True), {}
    for tensor in (tensor for each in kernel.passes for tensor in each.results if tensor.name in slot_of):
        slot = slot_of[tensor.name]
        *down, along = dense_strides(shapes[slot], slots[slot].element_bytes)
        found[tensor.name] = Operand(
            buffer, offsets[slot], (*down, 0 if slots[slot].is_per_row else along), tensor.dtype
        )
    return found


def _drafts(
    each: Pass, kernel: Kernel, sizes: Sequence[int], values: dict[str, Operand], load: Load | None, first_channel: int
) -> list[Draft]:
    op, fields = _function(each, load, first_channel)
    fields |= {"type": CODE_OF[each.dtype], "out_type": CODE_OF[each.result.dtype]}
    streams = {name: values[tensor.name] for name, tensor in zip("ab", each.inputs, strict=False)}
    if each.result.name in values:
        streams["out"], fields["stores"] = values[each.result.name], 1
    if each.reduction:
        streams["row"], fields["reduce"] = values[each.reduction.result.name], REDUCTIONS.index(each.reduction.how)
    is_per_row = each.result.shape[-1] < kernel.shape[-1]
    return _over(op, fields, (*sizes[:-1], 1) if is_per_row else sizes, streams)


def _over(op: Op, fields: dict[str, Any], sizes: Sequence[int], streams: dict[str, Operand]) -> list[Draft]:
    """As many instructions as it takes to cover the box. `streams` are by the prefix of their fields."""
    drafts: list[Draft] = []
    for [inner, outer], shifts in nests(sizes[:-1], [each.strides for each in streams.values()], depth=2):
        operands = _ABSENT | fields | {"n0": sizes[-1], "n1": inner.times, "n2": outer.times}
        for index, (name, each) in enumerate(streams.items()):
            operands |= {
                f"{name}_space": each.buffer.space, f"{name}_addr": each.at(shifts[index]),
                f"{name}_type": CODE_OF[each.dtype], f"{name}_broadcast": int(each.strides[-1] == 0),
                f"{name}_s1": inner.strides[index], f"{name}_s2": outer.strides[index],
            }  # fmt: skip
        drafts.append((op, operands))
    return drafts


def spread(sizes: Sequence[int], source: Operand, target: Operand) -> list[Draft]:
    """Copies a box whose source has one element for each row."""
    fields = _conversion("cast") | _clamp(-inf, inf) | {"type": CODE_OF[source.dtype], "stores": 1}
    return _over(VCONVERT, fields, sizes, {"a": source, "out": target})


def _function(each: Pass, load: Load | None, first_channel: int) -> tuple[Op, dict[str, Any]]:
    """The pass's instruction, and the fields that say what it computes."""
    match operator := each.operator:
        case Arithmetic():
            return VMAP, {"fn": list(BINARY).index(operator.kind)}
        case Function() | IntegerFunction():
            return VFUNC, {"fn": list(SPECIAL).index(operator.name)}
        case Table():
            assert load
            return VLOOKUP, {"table_addr": load.at((each, "table"))}
        case Affine():
            return VAFFINE, _scaling(each, load, first_channel)
        case Rescale(scaling=scaling):
            rounding = {"left_shift": scaling.left_shift, "double_round": int(scaling.double_round)}
            return VRESCALE, _scaling(each, load, first_channel) | rounding | {"out_zp": scaling.output_zp}
        case Quantize():
            return VCONVERT, _conversion(f"quantize_{operator.ties}", operator.scale, operator.zero_point) | _clamp(
                *each.clamp
            )
        case Dequantize():
            return VCONVERT, _conversion("dequantize", operator.scale, operator.zero_point) | _clamp(*each.clamp)
        case Clamp():
            return VCONVERT, _conversion("cast") | _clamp(operator.min_val, operator.max_val)
    return VCONVERT, _conversion("cast") | _clamp(*each.clamp)


def _scaling(each: Pass, load: Load | None, first_channel: int) -> dict[str, Any]:
    assert load
    per_channel = int(each.is_per_channel)
    return _clamp(*each.clamp) | {
        "per_channel": per_channel,
        "record_addr": load.at(each, per_channel * first_channel * RECORD_BYTES),
        "looks_up": int(each.table is not None),
        "table_addr": load.at((each, "table")) if each.table else 0,
    }


def _conversion(name: str, scale: float = 1.0, zero_point: int = 0) -> dict[str, Any]:
    return {"fn": CONVERSIONS.index(name), "scale": bits_of(scale), "zero_point": zero_point}


def _clamp(low: float, high: float) -> dict[str, Any]:
    return {"clamp_lo": bits_of(low), "clamp_hi": bits_of(high)}
