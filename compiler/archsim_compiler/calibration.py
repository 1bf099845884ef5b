"""Observes the range of each tensor of a float Graph, and measures what quantising it has cost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from math import sqrt
from typing import Literal

import numpy as np

from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Tensor
from archsim.workloads.interpreter import every_value
from archsim.workloads.operators.elementwise import Clamp
from archsim.workloads.operators.layout import Reshape

Sample = Mapping[str, np.ndarray]
Ranges = Mapping[str, tuple[float, float]]
Observer = Literal["minmax", "percentile"]

_PERCENTILE = 99.99
_UNIT_RANGE = Quant(1 / 128, 0)


def seeded_sample(graph: Graph) -> dict[str, np.ndarray]:
    """Noise: over the whole range of an input that has a scale, and else of unit size. Indices are 0 or 1."""
    generator, sample = np.random.default_rng(0), {}
    for tensor in (graph.tensors[name] for name in graph.inputs):
        values = generator.integers(-128, 128, tensor.shape)
        if tensor.dtype.is_float:
            values = (tensor.quantisation or _UNIT_RANGE).real(values)
        elif tensor.dtype is DType.INT32:
            values = values % 2
        sample[tensor.name] = values.astype(tensor.dtype.numpy)
    return sample


def observe(graph: Graph, samples: Iterable[Sample], observer: Observer = "minmax") -> Ranges:
    """`minmax` covers every value seen. `percentile` leaves out the rarest, and averages over the samples."""
    seen: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for sample in samples:
        with np.errstate(all="ignore"):  # an infinity or a NaN is refused where it is to become int8
            for name, value in chain(sample.items(), every_value(graph, sample)):
                seen[name].append(_range_of(value, observer))
    ranges = {}
    for name, pairs in seen.items():
        lows, highs = np.array(pairs).T
        low, high = (lows.min(), highs.max()) if observer == "minmax" else (lows.mean(), highs.mean())
        # Rounded, so that the last bits of a BLAS library do not show in the result.
        ranges[name] = float(f"{low:.3g}"), float(f"{high:.3g}")
    return ranges


def _range_of(values: np.ndarray, observer: Observer) -> tuple[float, float]:
    """It includes 0, and leaves out infinities and NaNs, which no scale could hold."""
    low, high = values.min(), values.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        return _range_of(np.nan_to_num(values, posinf=0, neginf=0), observer)
    if observer == "percentile" and values.dtype == np.float32:
        low, high = np.percentile(values, [100 - _PERCENTILE, _PERCENTILE])
    return min(float(low), 0), max(float(high), 0)


@dataclass
class _Agreement:
    """Dot products of a tensor's quantised and exact values, over all the samples."""

    crossed: float = 0.0
    quantised_squared: float = 0.0
    exact_squared: float = 0.0

    def add(self, quantised: np.ndarray, exact: np.ndarray) -> None:
        ours, theirs = quantised.astype(np.float64).ravel(), exact.astype(np.float64).ravel()
        self.crossed += float(ours @ theirs)
        self.quantised_squared += float(ours @ ours)
        self.exact_squared += float(theirs @ theirs)

    @property
    def cosine(self) -> float:
        lengths = sqrt(self.quantised_squared * self.exact_squared)
        return self.crossed / lengths if lengths else 1.0

    @property
    def relative_error(self) -> float:
        gap_squared = max(self.quantised_squared + self.exact_squared - 2 * self.crossed, 0)
        return sqrt(gap_squared / self.exact_squared) if self.exact_squared else 0.0


def errors(original: Graph, quantised: Graph, samples: Iterable[Sample]) -> Iterator[dict[str, str | float]]:
    """For each int8 layer and each output: how far it is from the float model, with all that builds up before it."""
    agreements: dict[str, _Agreement] = defaultdict(_Agreement)
    for sample in samples:
        exact = dict(every_value(original, sample))
        stored = {name: _as_input(quantised.tensors[name], value) for name, value in sample.items()}
        for name, value in every_value(quantised, stored):
            if name in exact and (_ends_a_layer(quantised, name) or name in quantised.outputs):
                pair = [value, exact[name]]
                if quant := quantised.tensors[name].quantisation:  # the model may hold it as integers too
                    pair = [each if each.dtype == np.float32 else quant.real(each) for each in pair]
                agreements[name].add(*pair)
    for name, agreement in agreements.items():
        yield {"name": name, "cosine": agreement.cosine, "relative_error": agreement.relative_error}


def _ends_a_layer(graph: Graph, name: str) -> bool:
    reader = graph.sole_reader(name)
    is_clamped_next = reader and isinstance(reader.operator, Clamp)
    is_view = isinstance(graph.writer[name].operator, Reshape)
    return bool(graph.tensors[name].quantisation) and not (is_view or is_clamped_next)


def _as_input(tensor: Tensor, value: np.ndarray) -> np.ndarray:
    if value.dtype == tensor.dtype.numpy or not tensor.quantisation:
        return value
    return tensor.quantisation.stored(value, tensor.dtype)
