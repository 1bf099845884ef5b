"""PyTorch's exporter tests every softmax of attention for NaNs. Mostly there can be none, and the test is dropped."""

from math import inf, prod

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.operators.conversions import Cast
from archsim.workloads.operators.elementwise import Add, Equal, Less, Mul, Select, Sub
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.products import Matmul, Weighted

_MOST_SUM = 1e15
"""No model that works has a larger product or softmax input of its own making."""
_MOST_STEPS = 16


def is_never_nan(builder: GraphBuilder, tensor: str) -> bool:
    """Whether it is a softmax of values that are surely finite."""
    writer = builder.writer(tensor)
    if not (writer and writer.operator == Function("softmax")):
        return False
    return bool(np.isfinite(np.float32(_largest_size(builder, writer.inputs[0], _MOST_STEPS))))


def _largest_size(builder: GraphBuilder, name: str, steps: int) -> float:
    tensor, writer = builder.tensors[name], builder.writer(name)
    if tensor.is_constant:
        return float(np.abs(tensor.value.astype(np.float64)).max())
    if not tensor.dtype.is_float:
        return float(tensor.dtype.limits[1])
    if not (writer and steps):
        return inf
    sizes = (_largest_size(builder, each, steps - 1) for each in writer.inputs)
    match writer.operator:
        case Matmul() | Weighted():
            return _MOST_SUM
        case Less() | Equal() | Function(name="tanh" | "sigmoid"):
            return 1
        case Add() | Sub():
            return sum(sizes)
        case Mul():
            return prod(sizes)
        case Concat():
            return max(sizes)
        case Pad(pad_const=border):
            return max(abs(border), *sizes)
        case Select() | Cast() | Reshape() | Transpose() | Slice() | Gather():
            return next(sizes)
    return inf
