"""Compares what a machine computed with the model's reference."""

from collections.abc import Mapping

import numpy as np

from archsim.workloads import operators
from archsim.workloads.graph import Graph

Values = Mapping[str, np.ndarray]


def compare(
    graph: Graph, inputs: Values, computed: Values, tolerance: float | None
) -> tuple[tuple[str, ...], float | None]:
    """The mismatches, and with a tolerance the largest relative L2 error."""
    if tolerance is None:
        expected = operators.evaluate(graph, inputs)
        gaps = {name: _gaps(computed[name], value) for name, value in expected.items()}
        mismatches = (
            f"{np.count_nonzero(gap):,} of the {gap.size:,} values of {name} differ from the reference, by up to "
            f"{gap.max():g}."
            for name, gap in gaps.items()
            if gap.any()
        )
        return tuple(mismatches), None
    error, worst = max((error, name) for name, error in _errors(graph, inputs, computed).items())
    mismatch = f"{worst} is {error:.2%} from the reference, and {tolerance:.0%} is allowed."
    return (mismatch,) if error > tolerance else (), error


def _gaps(computed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """An infinity or a NaN, which a model may rightly give, is no distance from its like."""
    differ = (computed != expected) & ~(np.isnan(computed) & np.isnan(expected))
    return np.abs(np.subtract(computed, expected, dtype=np.float64, where=differ, out=np.zeros(differ.shape)))


def _errors(graph: Graph, inputs: Values, computed: Values) -> dict[str, float]:
    """A deep model amplifies rounding, so the reference goes on from each value that the machine gave."""
    live, errors = dict(inputs), {}
    for node in graph.nodes:
        makers = (graph.tensors[name].make_value for name in node.inputs)  # uncached, so that no model is held whole
        operands = [make() if make else live[name] for name, make in zip(node.inputs, makers, strict=True)]
        live[node.output] = expected = node.operator.reference(operands)
        if node.output in computed:
            gap = np.linalg.norm(computed[node.output].astype(np.float64) - expected)
            errors[node.output] = float(np.nan_to_num(gap / (np.linalg.norm(expected) or 1), nan=1))
            if node.output not in graph.outputs:
                live[node.output] = computed[node.output]
    return errors
