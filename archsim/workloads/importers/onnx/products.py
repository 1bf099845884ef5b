"""Matrix products."""

from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.products import einsum, product
from archsim.workloads.importers.composing.values import FLOATS, WIDE_INTEGERS, Constant, Value, real
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.operators.elementwise import Mul


def matmul(call: Call) -> Value:
    a, b = call.every_input((*FLOATS, *WIDE_INTEGERS))
    return product(call.compose, a, b)


def fused_matmul(call: Call) -> Value:
    compose, factors = call.compose, [call.real(0), call.real(1)]
    call.choice("transBatchA", 0)
    call.choice("transBatchB", 0)
    a, b = (
        compose.to_end(x, [len(x.shape) - 2]) if call.attribute(flag, 0) and len(x.shape) > 1 else x
        for x, flag in zip(factors, ("transA", "transB"), strict=True)
    )
    return _times(compose, product(compose, a, b), call.attribute("alpha", 1.0))


def einstein_sum(call: Call) -> Value:
    return einsum(call.compose, call.attribute("equation", ""), call.every_input((*FLOATS, *WIDE_INTEGERS)))


def gemm(call: Call) -> Value:
    a, b, bias, compose = call.real(0), call.real(1), call.optional(2, FLOATS), call.compose
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    call.ignore("broadcast")  # before opset 7, the bias needed leave to broadcast
    if call.attribute("transA", 0) and (rank := len(a.shape)) > 1:
        a = compose.transpose(a, [*range(rank - 2), rank - 1, rank - 2])
    if call.attribute("transB", 0):
        b = compose.transpose(b, [1, 0])
    bias = _times(compose, bias, beta) if bias and beta else None
    return product(compose, a, _times(compose, b, alpha), bias)


def _times(compose: Composer, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if isinstance(x, Constant) and x.scale is not None and factor > 0:
        return Constant(factor * x.held(), factor * x.scale, x.zero_point)
    return compose.apply(Mul(), x, real(factor))
