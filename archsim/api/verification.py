"""Compares what a machine computed with the model's reference."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.products import Matmul, Weighted
from archsim.workloads.operators.reductions import PixelSum

Values = Mapping[str, np.ndarray]

FLOAT_TOLERANCE = 1e-5
"""The relative L2 error of an output whose products are BF16 or FP8. It allows for float32 sums in any order."""


def compare(
    graph: Graph, inputs: Values, computed: Values, tolerance: float | None
) -> tuple[tuple[str, ...], float | None]:
    """The mismatches, and with a tolerance the largest relative L2 error."""
    if tolerance is None:
        return tuple(_inexact(computed, evaluate(graph, inputs))), None
    errors = _errors(graph, inputs, computed)
    error, worst = max((error, name) for name, error in errors.items())
    if error <= tolerance:
        return (), error
    return (f"{worst} is {error:.2%} from the reference, and {tolerance:.0%} is allowed.",), error


def _inexact(computed: Values, expected: Values) -> Iterator[str]:
    for name, value in expected.items():
        gaps = _gaps(computed[name], value)
        if gaps.any():
            yield (
                f"{np.count_nonzero(gaps):,} of the {gaps.size:,} values of {name} differ from the reference, "
                f"by up to {gaps.max():g}."
            )


def sums_narrow_floats(graph: Graph) -> bool:
    sums = (node for node in graph.nodes if isinstance(node.operator, Weighted | Matmul | PixelSum))
    return any(graph.operands(node)[0].dtype in (DType.BFLOAT16, DType.FLOAT8) for node in sums)


def compare_floats(
    graph: Graph, inputs: Values, computed: Values, run_rounding_once: Callable[[], Values]
) -> tuple[tuple[str, ...], float]:
    """The mismatches, and the largest relative L2 error of `computed`.

    The last bit of a sum can flip a rounding to BF16 or FP8, which a deep model amplifies as it would a real fault.
    A second run, with sums that do not depend on their order, tells the two apart.
    """
    expected = evaluate(graph, inputs)

    def worst(values: Values) -> tuple[float, str]:
        return max((_relative_error(values[name], value), name) for name, value in expected.items())

    error, _ = worst(computed)
    if error <= FLOAT_TOLERANCE:
        return (), error
    remaining, name = worst(run_rounding_once())
    if remaining <= FLOAT_TOLERANCE:
        return (), error
    return (f"{name} is {remaining:.3%} from the reference, and {FLOAT_TOLERANCE:.3%} is allowed.",), error


def _relative_error(computed: np.ndarray, expected: np.ndarray) -> float:
    """It is 1 where only one of the two has an infinity or a NaN."""
    finite = np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0)
    error = np.linalg.norm(_gaps(computed, expected)) / (np.linalg.norm(finite) or 1)
    return float(error) if np.isfinite(error) else 1.0


def _gaps(computed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """An infinity or a NaN, which a model may rightly give, is no distance from its like."""
    differ = (computed != expected) & ~(np.isnan(computed) & np.isnan(expected))
    return np.abs(np.subtract(computed, expected, dtype=np.float64, where=differ, out=np.zeros(differ.shape)))


def _errors(graph: Graph, inputs: Values, computed: Values) -> dict[str, float]:
    """A deep model amplifies rounding, so the reference goes on from each value that the machine gave."""
    live, errors = dict(inputs), {}
    for node in graph.nodes:
        # A tensor's `value` would keep each constant, and so hold the whole model in memory.
        operands = [each.make_value() if each.make_value else live[each.name] for each in graph.operands(node)]
        live[node.output] = expected = node.operator.reference(operands)
        if node.output in computed:
            errors[node.output] = _relative_error(computed[node.output], expected)
            if node.output not in graph.outputs:
                live[node.output] = computed[node.output]
    return errors
