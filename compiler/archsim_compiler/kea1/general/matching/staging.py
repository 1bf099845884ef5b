"""Before a segment is mapped: where its operands start, and how a single on-chip memory is divided for it."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from archsim.config.kea1 import Kea1
from archsim.errors import CompileError
from archsim.plan import HostStep
from archsim.units.steps import Route
from archsim_compiler.kea1.general.kernels import Copy, Kernel, Product, Segment, Weights
from archsim_compiler.kea1.general.views import Array, View

_SPM_A_SHARE, _MOST_SPM_A_SHARE, _ACC_SHARE_OF_REST = 1 / 2, 7 / 8, 1 / 4
_BESIDE_A_PRELOAD = 1 / 8
"""The share of a single memory that SPM_A keeps for other blocks."""


def require_one_product(parts: Sequence[Segment | HostStep], model: str) -> None:
    heads = [kernel.head for part in parts if isinstance(part, Segment) for kernel in part.kernels]
    if len(parts) > 1 or sum(isinstance(head, Product) for head in heads) != 1:
        raise CompileError(f"on_chip=larger is for a model of one product, such as gemm, and {model} is not one.")


def staged(segment: Segment, machine: Kea1, copies: int, on_chip: bool) -> tuple[Segment, Kea1]:
    """The segment to map, and the machine to map it for, which always has three scratchpads."""
    routes: dict[str, Route] = {}
    if machine.shared_memory and copies > 1:
        constants = (name for name, tensor in segment.graph.tensors.items() if tensor.is_constant)
        routes = dict.fromkeys(constants, Route.BROADCAST)
    operand = _larger_operand(segment, copies)
    preloaded = None
    if on_chip and machine.shared_memory:
        routes |= _in_shared_memory(segment, machine.shared_memory.size, copies)
    elif on_chip:
        preloaded = _as_preloaded(operand, machine)
        routes[preloaded.name] = Route.PRELOADED
    elif operand and prod(segment.kernels[0].shape[:-1]) > 1:
        preloaded = operand if operand.nbytes <= min(machine.compiler.preload_size, _most_preloaded(machine)) else None
    kernels = _with_preload(segment.kernels, preloaded) if preloaded else segment.kernels
    return replace(segment, kernels=kernels, routes=routes), _divided(machine, preloaded.nbytes if preloaded else 0)


def _larger_operand(segment: Segment, copies: int) -> Array | None:
    """Of the product that opens the segment, if it is a plain matrix in DRAM. Every core has its share of the rows."""
    head = segment.kernels[0].head if segment.kernels else None
    if not isinstance(head, Product) or head.window or not isinstance(head.weights, Weights):
        return None
    source, codes = head.source.array, head.weights.codes
    if copies * source.nbytes > head.weights.nbytes:
        return source
    if head.weights.scales or codes.dtype.bits < 8 or len(codes.shape) != 2:
        return None
    return Array(codes.name, codes.shape, codes.dtype, codes)


def _in_shared_memory(segment: Segment, capacity: int, copies: int) -> dict[str, Route]:
    [head] = [kernel.head for kernel in segment.kernels if isinstance(kernel.head, Product)]
    sizes = {name: copies * segment.graph.tensors[name].nbytes for name in segment.inputs}
    if isinstance(head.weights, Weights):
        sizes = {head.weights.codes.name: head.weights.nbytes} | sizes
    larger = max(sizes, key=sizes.__getitem__)
    _require_room(sizes[larger], capacity, "shared_memory")
    return {larger: Route.SHARED}


def _as_preloaded(operand: Array | None, machine: Kea1) -> Array:
    if not operand:
        raise CompileError(
            "on_chip=larger: without a shared_memory, the product must read that operand as it is stored, with no "
            "conversion, window or group scales. Try precision=int8, or precision=bf16 with float_ends=bf16."
        )
    _require_room(operand.nbytes, _most_preloaded(machine), "spm" if machine.spm else "spm_a")
    return operand


def _require_room(size: int, room: int, memory: str) -> None:
    if size > room:
        raise CompileError(
            f"on_chip=larger: that operand has {size:,} bytes, and {memory} has room for {room:,}. Raise {memory}.size."
        )


def _most_preloaded(machine: Kea1) -> int:
    return int(machine.spm_a.size * (_MOST_SPM_A_SHARE - _BESIDE_A_PRELOAD))


def _with_preload(kernels: tuple[Kernel, ...], operand: Array) -> tuple[Kernel, ...]:
    """The product reads a copy on the chip, and its row of the reports pays for that."""
    product, *others = kernels
    head, copy = product.head, Array(f"{operand.name} on chip", operand.shape, operand.dtype)
    assert isinstance(head, Product)
    if operand is head.source.array:
        head = head._replace(source=head.source._replace(array=copy))
    else:
        by_term: View = copy.whole().transposed([1, 0])
        head = head._replace(weights=by_term.broadcast((1, *by_term.shape)))
    preload = Kernel(product.name, operand.shape, Copy(operand.whole(), copy.whole(), True), layer=product.layer)
    return preload, replace(product, head=head), *others


def _divided(machine: Kea1, preloaded_bytes: int) -> Kea1:
    if not machine.spm:
        return machine
    size = machine.spm.size
    spm_a = int(size * max(_SPM_A_SHARE, preloaded_bytes / size + _BESIDE_A_PRELOAD))
    acc = int((size - spm_a) * _ACC_SHARE_OF_REST)
    return machine.divided(spm_a, size - spm_a - acc, acc)
