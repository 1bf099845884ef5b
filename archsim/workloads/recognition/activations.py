"""Activation functions that a model writes as a formula. They are known by their values, so any spelling will do."""

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Node
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub
from archsim.workloads.operators.functions import Function
from archsim.workloads.recognition.rewriting import Rewrite

_SMOOTH = ("sigmoid", "tanh", "erf", "exp", "reciprocal", "power", "hard_sigmoid")
_FAR = np.geomspace(10, 1e9, 17)
_PROBE = np.r_[-_FAR, np.linspace(-8, 8, 257), _FAR].astype(np.float32)
_KNOWN = {name: Function(name).reference([_PROBE]) for name in ("silu", "gelu", "gelu_tanh", "hard_swish")}


def activation(into: Rewrite, node: Node) -> str | None:
    if not isinstance(node.operator, Mul) or into.tensors[node.output].dtype is not DType.FLOAT32:
        return None
    for source in _sources(into, node.output):
        values = _at_probe(into, node.output, source)
        for name, exact in _KNOWN.items():
            if values is not None and np.allclose(values, exact, rtol=2e-6, atol=2e-6):
                return into.derive(Function(name), node.name, [source])
    return None


def _step(into: Rewrite, name: str) -> Node | None:
    """The node that writes the tensor, if it can be part of a formula."""
    node = into.graph.writer.get(name)
    if node and isinstance(node.operator, Function):
        return node if node.operator.name in _SMOOTH else None
    return node if node and isinstance(node.operator, Add | Sub | Mul | Clamp) else None


def _sources(into: Rewrite, name: str, depth: int = 3) -> list[str]:
    """Each of these functions is its argument times a gate, so the argument is a factor, or a factor of one."""
    product = into.made_by(name, Mul) if depth else None
    factors = [each for each in product.inputs if not into.tensors[each].is_constant] if product else []
    return [*factors, *(source for each in factors for source in _sources(into, each, depth - 1))]


def _at_probe(into: Rewrite, name: str, source: str, depth: int = 10) -> np.ndarray | None:
    """None if the tensor depends on more than the source and single numbers."""
    if name == source:
        return _PROBE
    if (number := into.scalar(name)) is not None:
        return np.array([number], np.float32)
    if not (depth and (node := _step(into, name))):
        return None
    operands = []
    for each in node.inputs:
        if (values := _at_probe(into, each, source, depth - 1)) is None:
            return None
        operands.append(values)
    with np.errstate(all="ignore"):
        return node.operator.reference(operands)
