"""The number formats of a machine that is only timed, and the memory that a model needs in them."""

from math import ceil
from typing import Annotated, Literal, NamedTuple

from archsim.config.machine import Machine, Section
from archsim.config.quantities import AnyCase, Count
from archsim.errors import CompileError
from archsim.plan import precision_name
from archsim.workloads.dtypes import DType
from archsim.workloads.footprint import Footprint, footprint
from archsim.workloads.graph import Graph, Tensor
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.layout import Reshape
from archsim.workloads.operators.products import Weighted

_BITS_AND_VALUES = {
    "int8": (8, DType.INT8),
    "w8a8": (8, DType.INT8),
    "w4a8": (4, DType.INT8),
    "bf16": (16, DType.BFLOAT16),
    "w8a16": (8, DType.BFLOAT16),
    "w4a16": (4, DType.BFLOAT16),
}
_CACHES = {"int8": DType.INT8, "fp8": DType.FLOAT8, "bf16": DType.BFLOAT16}


class Storage(NamedTuple):
    weight_bits: float
    values: DType
    cache: DType
    group: int | None
    """The weights that share a BF16 scale, if scales are stored."""

    @property
    def name(self) -> str:
        return precision_name(self.weight_bits, "int8" if self.values is DType.INT8 else "bf16")

    def bits_with_scales(self, terms: int) -> float:
        """For each weight of an output that sums so many."""
        return self.weight_bits + (DType.BFLOAT16.bits * ceil(terms / self.group) / terms if self.group else 0)

    def footprint(self, graph: Graph, sums: DType) -> Footprint:
        """Products write `sums`."""
        terms_of: dict[str, int] = {}
        results, views_of_caches, caches = set(), set(), graph.caches
        for node in graph.nodes:
            if isinstance(node.operator, Weighted):
                weights, bias = graph.operands(node)[1:3]
                terms_of[weights.name] = weights.size // bias.size
                results.add(node.output)
            elif isinstance(node.operator, Experts):
                terms_of |= {weights.name: weights.shape[-1] for weights in graph.operands(node)[2:]}
            elif isinstance(node.operator, Reshape) and node.inputs[0] in caches:
                views_of_caches.add(node.output)

        def stored_bytes(tensor: Tensor) -> int:
            if tensor.name in caches:
                return self.cache.nbytes(tensor.size)
            if tensor.is_zero or tensor.name in views_of_caches:
                return 0
            if tensor.name in terms_of:
                return ceil(tensor.size * self.bits_with_scales(terms_of[tensor.name]) / 8)
            return (sums if tensor.name in results else self.values).nbytes(tensor.size)

        return footprint(graph, stored_bytes)


class StorageParams(Section):
    precision: Annotated[Literal["int8", "w8a8", "fp8", "bf16", "w8a16", "w4a16", "w4a8"] | None, AnyCase] = None
    group: Count = 128
    kv: Annotated[Literal["int8", "fp8", "bf16"] | None, AnyCase] = None
    weight_bits: float
    """Any width, with no scales. Each machine gives it its own default."""

    def storage(self, machine: Machine, own_values: DType) -> Storage:
        bits, values, group = self.weight_bits, own_values, None
        if self.precision == "fp8":
            raise CompileError(
                f"precision=fp8: {machine.name} has no FP8 arithmetic. Choose from: {', '.join(_BITS_AND_VALUES)}."
            )
        if self.precision:
            bits, values = _BITS_AND_VALUES[self.precision]
            if "weight_bits" not in self.model_fields_set:
                group = self.group if bits < values.bits else None
            elif bits != self.weight_bits:
                raise CompileError(
                    f"precision={self.precision} has weights of {bits} bits, and weight_bits is {self.weight_bits:g}. "
                    "Leave one of them out."
                )
        return Storage(bits, values, _CACHES[self.kv] if self.kv else values, group)

    def idle_notes(self, storage: Storage, has_cache: bool) -> list[str]:
        notes = []
        if "group" in self.model_fields_set and not storage.group:
            notes.append("group has no effect, since these weights are stored without scales")
        if self.kv and not has_cache:
            notes.append("kv has no effect on a model without a cache")
        return notes
