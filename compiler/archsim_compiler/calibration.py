"""Observes the range of each tensor of a float Graph, and measures what quantising it has cost."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import numpy as np

from archsim.workloads.graph import Graph
from archsim.workloads.operators import every_value
from archsim.workloads.scaling import saturate

Sample = Mapping[str, np.ndarray]
Ranges = Mapping[str, tuple[float, float]]
Observer = Literal["minmax", "percentile"]

_PERCENTILE = 99.99


def seeded_sample(graph: Graph) -> dict[str, np.ndarray]:
    """Noise: over the whole range of an input that has a scale, and else of unit size."""
    generator, sample = np.random.default_rng(0), {}
    for tensor in (graph.tensors[name] for name in graph.inputs):
        scale, zero_point = tensor.quantisation or (1 / 128, 0)
        stored = generator.integers(-128, 128, tensor.shape)
        is_real = tensor.dtype == "float32"
        values = scale * (stored - zero_point) if is_real else stored % 2 if tensor.dtype == "int32" else stored
        sample[tensor.name] = values.astype(tensor.dtype)
    return sample


def observe(graph: Graph, samples: Iterable[Sample], observer: Observer = "minmax") -> Ranges:
    """`minmax` covers every value seen. `percentile` leaves out the rarest, and averages over the samples."""
    seen: dict[str, list[tuple[float, float]]] = {}
    for sample in samples:
        for values in (sample.items(), every_value(graph, sample)):
            for name, value in values:
                is_clipped = observer == "percentile" and value.dtype == np.float32
                low, high = (
                    np.percentile(value, [100 - _PERCENTILE, _PERCENTILE]) if is_clipped else (value.min(), value.max())
                )
                seen.setdefault(name, []).append((min(float(low), 0), max(float(high), 0)))
    ranges = {}
    for name, pairs in seen.items():
        lows, highs = np.array(pairs).T
        low, high = (lows.min(), highs.max()) if observer == "minmax" else (lows.mean(), highs.mean())
        # Rounded, so that the last bits of a BLAS library do not show in the result.
        ranges[name] = float(f"{low:.3g}"), float(f"{high:.3g}")
    return ranges


def errors(original: Graph, quantised: Graph, samples: Iterable[Sample]) -> Iterator[dict[str, str | float]]:
    """For each int8 layer and each output: how far it is from the float model, with all that builds up before it."""
    sums: dict[str, np.ndarray] = {}
    for sample in samples:
        exact = dict(every_value(original, sample))
        stored = {name: _stored(quantised, name, value) for name, value in sample.items()}
        for name, value in every_value(quantised, stored):
            reader, meaning = quantised.sole_reader(name), quantised.tensors[name].quantisation
            is_layer = meaning and quantised.writer[name].op != "reshape" and not (reader and reader.op == "clamp")
            if name in exact and (is_layer or name in quantised.outputs):
                real = meaning.scale * (value.astype(np.float64) - meaning.zero_point) if meaning else value
                ours, theirs = real.astype(np.float64).ravel(), exact[name].astype(np.float64).ravel()
                sums[name] = sums.get(name, 0) + np.array([ours @ theirs, ours @ ours, theirs @ theirs])
    for name, (cross, ours, theirs) in sums.items():
        error = np.sqrt(max(ours + theirs - 2 * cross, 0) / theirs) if theirs else 0.0
        yield {
            "name": name,
            "cosine": float(cross / np.sqrt(ours * theirs)) if ours * theirs else 1.0,
            "relative_error": float(error),
        }


def _stored(graph: Graph, name: str, value: np.ndarray) -> np.ndarray:
    tensor = graph.tensors[name]
    if value.dtype == tensor.dtype or not tensor.quantisation:
        return value
    return saturate(np.round(value / tensor.quantisation.scale) + tensor.quantisation.zero_point, tensor.dtype)
