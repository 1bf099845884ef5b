"""A model's weights in each format. None is built before its values are wanted."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import FLOAT8_MOST, DType
from archsim.workloads.graph import Graph, Tensor
from archsim.workloads.operators.conversions import Cast, Unpack
from archsim_compiler.precision.formats import Formats
from archsim_compiler.precision.reals import Coefficient, Emitter
from archsim_compiler.scales import NOMINAL_WEIGHT_SCALE, finite, weight_scales

_MOST_GROUP_SCALE = 15
"""Of w4a8. Times a 4-bit code it still fits int8."""
_EXTREME_CODES = {DType.INT8: (-127.0,), DType.INT4: (-7.0, -7.5, -8.0, -8.5, -9.25, -10.0)}
"""Where a group's largest weight may be put. Beyond -8 it is clipped, which makes the steps finer for the others."""
_WEIGHTS_AT_ONCE = 2**16
"""So many stay in the processor's cache while the scales are tried."""


class Stored(NamedTuple):
    tensor: str
    scales: Coefficient | None
    """For each output channel."""


class Weights:
    def __init__(self, graph: Graph, emit: Emitter, formats: Formats, has_values: bool) -> None:
        self._graph, self._emit, self._formats, self._has_values = graph, emit, formats, has_values
        self._shared: dict[tuple[str, tuple[int, ...], DType, bool], Stored] = {}

    def table(self, table: Tensor) -> Stored:
        """An embedding. Its rows are fetched singly, so they have no groups. A tied head of its format shares it."""
        dtype = DType.INT8 if self._formats.weights is DType.INT4 else self._formats.weights
        return self._stored(table, (1,), dtype, in_groups=False)

    def factor(self, weights: Tensor, summed: tuple[int, ...], least_scales: Coefficient | None = None) -> Stored:
        """In the type of the activations, to which the array widens them. `summed` has the axes of one output."""
        formats, is_depthwise = self._formats, 0 in summed
        dtype, in_groups = (formats.activations, False) if is_depthwise else (formats.weights, formats.has_groups)
        stored = self._stored(weights, summed, dtype, in_groups, least_scales)
        if dtype is formats.activations or in_groups:
            return stored
        return stored._replace(tensor=self._emit.node(Cast(formats.activations), stored.tensor))

    def _stored(
        self, weights: Tensor, summed: tuple[int, ...], dtype: DType, in_groups: bool, least: Coefficient | None = None
    ) -> Stored:
        key = (weights.name, summed, dtype, in_groups)
        if key in self._shared and not least:
            return self._shared[key]
        if dtype is DType.BFLOAT16:
            stored = Stored(self._emit.constant("w", weights.shape, dtype, lambda: dtype.cast(weights.value)), None)
        elif in_groups and not self._formats.is_integer:
            stored = Stored(self._unpacked(weights, dtype, lambda: finite(self._graph, weights)), None)
        else:
            stored = self._by_channel(weights, summed, dtype, in_groups, least)
        self._shared[key] = stored
        return stored

    def _by_channel(
        self, weights: Tensor, summed: tuple[int, ...], dtype: DType, in_groups: bool, least: Coefficient | None
    ) -> Stored:
        shape = [1 if axis in summed else size for axis, size in enumerate(weights.shape)]
        top = 8 * _MOST_GROUP_SCALE if in_groups else FLOAT8_MOST if dtype.is_float else dtype.limits[1]

        @cache
        def scales() -> np.ndarray:
            if not self._has_values:
                return np.full(shape, NOMINAL_WEIGHT_SCALE)
            return weight_scales(finite(self._graph, weights), summed, top, least.make() if least else 0)

        def in_steps() -> np.ndarray:
            return weights.value / scales().astype(np.float32)

        if in_groups:
            tensor = self._unpacked(weights, dtype, in_steps)
        else:
            tensor = self._emit.constant("w", weights.shape, dtype, lambda: _rounded(in_steps(), dtype))
        return Stored(tensor, Coefficient(int(np.prod(shape)), lambda: scales().ravel()))

    def _unpacked(self, weights: Tensor, dtype: DType, values: Callable[[], np.ndarray]) -> str:
        outputs, scale_type = weights.shape[0], self._formats.activations
        terms = weights.size // outputs
        group = min(self._formats.group, terms)
        packed = cache(lambda: in_groups(values().reshape(outputs, terms), group, dtype, scale_type))
        codes = self._emit.constant("w", weights.shape, dtype, lambda: packed()[0].reshape(weights.shape))
        scales = self._emit.constant("scales", (outputs, -(-terms // group)), scale_type, lambda: packed()[1])
        return self._emit.node(Unpack(group), codes, scales)


def _rounded(values: np.ndarray, dtype: DType) -> np.ndarray:
    """As `DType.cast` for finite values, without a copy in float64."""
    return dtype.cast(values) if dtype.is_float else dtype.saturate(np.rint(values))


def in_groups(rows: np.ndarray, group: int, code_type: DType, scale_type: DType) -> tuple[np.ndarray, np.ndarray]:
    """The codes and the scales for Unpack. Each group takes the scale, of a few, with the least squared error."""
    outputs, terms = rows.shape
    groups = np.pad(rows, ((0, 0), (0, -terms % group))).reshape(-1, group)
    codes, scales = np.empty(groups.shape, np.int8), np.empty(len(groups), np.float32)
    count = max(_WEIGHTS_AT_ONCE // group, 1)
    for start in range(0, len(groups), count):
        part = slice(start, start + count)
        scales[part] = _best_scales(groups[part], code_type, scale_type)
        codes[part] = _codes(groups[part], scales[part], code_type)
    return codes.reshape(outputs, -1)[:, :terms].astype(code_type.numpy), scale_type.cast(scales).reshape(outputs, -1)


def _best_scales(groups: np.ndarray, code_type: DType, scale_type: DType) -> np.ndarray:
    """A scale has a sign, so that the largest weight of its group gets the one code more that negatives have."""
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(1, keepdims=True), 1)[:, 0]
    tried, errors = [], []
    for code in _EXTREME_CODES[code_type]:
        wanted = extremes / np.float32(code)
        if not scale_type.is_float:
            wanted = np.copysign(np.abs(wanted).clip(1, _MOST_GROUP_SCALE), wanted)
        scales = scale_type.cast(wanted).astype(np.float32)
        gaps = _codes(groups, scales, code_type) * scales[:, None] - groups
        tried.append(scales)
        errors.append(np.einsum("ij,ij->i", gaps, gaps))
    return np.array(tried)[np.argmin(errors, axis=0), np.arange(len(groups))]


def _codes(groups: np.ndarray, scales: np.ndarray, code_type: DType) -> np.ndarray:
    return np.rint(groups / np.where(scales == 0, 1, scales)[:, None]).clip(*code_type.limits)
