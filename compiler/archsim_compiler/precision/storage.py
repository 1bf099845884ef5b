"""Chooses the form in which each float tensor is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from archsim.workloads.builtin.blocks import CACHE_QUANT
from archsim.workloads.dtypes import FLOAT8_MOST, DType, Quant
from archsim.workloads.graph import Graph
from archsim.workloads.operators.conversions import Quantize
from archsim.workloads.operators.layout import Concat, Pad
from archsim.workloads.operators.products import Matmul, Weighted
from archsim_compiler.calibration import Ranges
from archsim_compiler.precision.formats import Formats
from archsim_compiler.precision.reals import BFLOAT16, FLOAT32, Form
from archsim_compiler.precision.simplify import Curve
from archsim_compiler.precision.uses import Family, Move, Use, Uses
from archsim_compiler.scales import MOST_GAIN, NOMINAL_RANGE, finite, int8_quant

_FLOAT8_HEADROOM = 2
"""For inputs unlike the samples. It costs a float format nothing but its very smallest values."""


class Storage(ABC):
    has_values = True
    """Whether values are wanted, so that weights may be built to find their scales."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.uses = graph, Uses(graph)

    @abstractmethod
    def of_input(self, name: str) -> Form: ...

    @abstractmethod
    def of_result(self, name: str, is_integer: bool, step: float = 0) -> Form | None:
        """None if it is not stored. `is_integer` says that it comes from int8 arithmetic, with sums `step` apart."""

    @abstractmethod
    def of_factor(self, name: str) -> Form: ...

    @abstractmethod
    def of_output(self, name: str, made: Form | None) -> Form: ...

    @abstractmethod
    def of_operand(self, name: str) -> Form:
        """Of a constant that a pass reads."""

    def notes(self) -> list[str]:
        return []


class OwnStorage(Storage):
    """For the float parts of a quantised model. Nothing is rounded, except where the model rounds it."""

    def of_input(self, name: str) -> Form:
        return FLOAT32

    def of_result(self, name: str, is_integer: bool, step: float = 0) -> Form | None:
        # Rounding before a move gives the same values as rounding after it.
        reader = self.graph.sole_reader(name)
        while reader and isinstance(reader.operator, Move):
            reader = self.graph.sole_reader(reader.output)
        if reader and isinstance(rounding := reader.operator, Quantize):
            return Form.given(Quant(rounding.scale, rounding.zero_point), rounding)
        return FLOAT32 if self.uses.is_stored(name) else None

    def of_factor(self, name: str) -> Form:
        return BFLOAT16

    def of_output(self, name: str, made: Form | None) -> Form:
        return FLOAT32

    def of_operand(self, name: str) -> Form:
        return FLOAT32


class ChosenStorage(Storage):
    """For a float model."""

    def __init__(self, graph: Graph, formats: Formats, observe: Callable[[], Ranges] | None) -> None:
        super().__init__(graph)
        self._formats, self._observe, self.has_values = formats, observe, observe is not None
        # A float cache holds real values. An int8 one has a fixed scale, so that one run can feed the next.
        self._cache = Form(formats.cache) if formats.cache.is_float else Form.given(CACHE_QUANT)
        self._end = BFLOAT16 if formats.ends == "bf16" else FLOAT32
        inputs = [graph.tensors[name] for name in graph.inputs]
        takes_integers = all(each.quantisation if each.dtype.is_float else each.dtype is DType.INT32 for each in inputs)
        self._gives_int8 = formats.is_integer and takes_integers and not graph.keeps_types

    def of_input(self, name: str) -> Form:
        family, advised = self.uses.family[name], self.graph.tensors[name].quantisation
        if family.is_cache:
            return self._cache
        return Form.given(advised) if advised and self._formats.is_integer else self._end

    def of_result(self, name: str, is_integer: bool, step: float = 0) -> Form | None:
        family, formats = self.uses.family[name], self._formats
        if family.is_cache:
            return self._cache
        if name in self.uses.exact:
            return FLOAT32 if self.uses.is_stored(name) else None
        if formats.is_integer and self._suits_int8(name, is_integer):
            return self._calibrated(family, DType.INT8, 0 if family.is_joined else step / MOST_GAIN)
        if not self.uses.is_stored(name):
            return None
        if Use.FACTOR in family.uses:
            return BFLOAT16 if Use.STREAM in family.uses else self.of_factor(name)
        if Use.OUTPUT in family.uses and self._end is BFLOAT16:
            return BFLOAT16
        is_full_stream = formats.activations is DType.BFLOAT16 and family.uses == {Use.STREAM} and not family.is_joined
        if is_full_stream or Use.OUTPUT in family.uses or name in self.uses.scores or self._is_decoding(family):
            return FLOAT32
        return BFLOAT16

    def of_factor(self, name: str) -> Form:
        return self._calibrated(self.uses.family[name], self._formats.activations)

    def of_output(self, name: str, made: Form | None) -> Form:
        family = self.uses.family[name]
        if family.is_cache:
            return self._cache
        return made if made and made.dtype is DType.INT8 and self._gives_int8 else self._end

    def of_operand(self, name: str) -> Form:
        is_mask = name in self.uses.scores and self.graph.tensors[name].size > 1
        return BFLOAT16 if is_mask else FLOAT32

    def notes(self) -> list[str]:
        if not self._observe or self._cache.dtype.is_float:
            return []
        reach = 128 * self._cache.scale
        for name in self.graph.outputs:
            if self.uses.family[name].is_cache and (largest := max(map(abs, self._observe()[name]))) > reach:
                return [f"the int8 KV cache clips at {reach:g}, but {name} reaches {largest:g}; give --param kv=bf16"]
        return []

    def _suits_int8(self, name: str, is_integer: bool) -> bool:
        family = self.uses.family[name]
        if Use.STREAM in family.uses or name in self.uses.scores:
            return False
        if Use.FACTOR in family.uses:
            return True
        if family.is_joined:  # an output may join unlike things, such as boxes and their scores
            return family.uses == {Use.INTEGER}
        writer = self.graph.writer.get(name)
        is_exact_output = writer and isinstance(writer.operator, Curve)  # its table can hold floats
        return is_integer and (Use.INTEGER in family.uses or (Use.OUTPUT in family.uses and not is_exact_output))

    def _is_decoding(self, family: Family) -> bool:
        """Whether it lies after the last product, where a model works out such things as coordinates."""
        writers = [self.graph.writer[name].operator for name in family.members if name in self.graph.writer]
        is_of_product = any(isinstance(each, Weighted | Matmul) for each in writers)
        return not is_of_product and self.uses.before_product.isdisjoint(family.members)

    def _calibrated(self, family: Family, dtype: DType, least_scale: float = 0) -> Form:
        if dtype is DType.BFLOAT16:
            return BFLOAT16
        (low, high), owner, top = self._range(family), family.members[0], self._formats.top
        if dtype is DType.FLOAT8:
            return Form(dtype, Quant((max(-low, high) or 1.0) * _FLOAT8_HEADROOM / FLOAT8_MOST, 0), owner=owner)
        scale, zero_point = int8_quant(low, high, top, family.is_centred)
        return Form(dtype, Quant(max(float(scale), least_scale), zero_point), not family.is_centred, owner, top=top)

    def _range(self, family: Family) -> tuple[float, float]:
        if not self._observe:
            return NOMINAL_RANGE
        bounds = [0.0]
        for name in family.members:
            tensor, writer = self.graph.tensors[name], self.graph.writer.get(name)
            if tensor.is_constant:
                values = finite(self.graph, tensor)
                bounds += [float(np.min(values)), float(np.max(values))]
            elif not writer or not isinstance(writer.operator, Move) or isinstance(writer.operator, Pad | Concat):
                bounds += self._observe()[name]
        return min(bounds), max(bounds)
