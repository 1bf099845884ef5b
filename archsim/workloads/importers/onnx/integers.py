"""Products of integers, with scales that are found at run time, and weights that are stored in blocks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from archsim.workloads.importers.composing import elementwise, reductions
from archsim.workloads.importers.composing.casts import cast, stored_as, widened
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.convolutions import convolved
from archsim.workloads.importers.composing.products import ZeroPoints, product
from archsim.workloads.importers.composing.values import FLOATS, Constant, Value, like, offset_of, only_value, real
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.windows import kernel_of, slides

_BYTES = ("int8", "uint8")


def dynamic_quantize(call: Call) -> list[Value]:
    x, compose = call.real(), call.compose
    rows = compose.reshape(x, x.shape or (1,))

    def extreme(reduce: reductions.Reduction) -> Value:
        of_rows = reduce(compose, rows, [len(rows.shape) - 1], False)
        return reduce(compose, of_rows, range(len(of_rows.shape)), False) if of_rows.shape else of_rows

    low = elementwise.minimum(compose, extreme(reductions.smallest), real(0))
    high = elementwise.maximum(compose, extreme(reductions.largest), real(0))
    scale = elementwise.divide(compose, elementwise.subtract(compose, high, low), real(255))
    scale = elementwise.where(compose, elementwise.compare(compose, ">", scale, real(0)), scale, real(1))
    zero_point = stored_as(compose, elementwise.divide(compose, elementwise.negate(compose, low), scale), "uint8")
    steps = elementwise.function(compose, "round", elementwise.divide(compose, x, scale))
    moved = elementwise.add(compose, steps, cast(compose, zero_point, "float32"))
    return [stored_as(compose, moved, "uint8"), scale, zero_point]


def matmul_integer(call: Call) -> Value:
    a_zero_point = call.optional(2)
    if a_zero_point and len(a_zero_point.shape) == 1:  # one for each row
        a_zero_point = call.compose.reshape(a_zero_point, [*a_zero_point.shape, 1])
    return _centred_sums(call, partial(product, call.compose), a_zero_point, call.optional(3))


def conv_integer(call: Call) -> Value:
    x, compose, w_zero_point = call.input(), call.compose, call.optional(3)
    window, groups = slides(call, x.shape[2:], kernel_of(call, call.input(1))), call.attribute("group", 1)
    if w_zero_point and w_zero_point.shape:  # one for each output channel
        w_zero_point = compose.reshape(w_zero_point, w_zero_point.shape + (1,) * len(window))
    convolve = partial(convolved, compose, bias=None, window=window, groups=groups)
    return _centred_sums(call, convolve, call.optional(2), w_zero_point)


def _centred_sums(call: Call, multiply: Callable[..., Value], *zero_points: Value | None) -> Value:
    """The array takes off a zero point that is one known number. Any other is multiplied out: (a - y)(b - z)."""
    compose, factors = call.compose, [call.input(0, _BYTES), call.input(1, _BYTES)]
    terms = []
    for factor, zero_point in zip(factors, zero_points, strict=True):
        known = only_value(zero_point) if zero_point else 0
        fixed = 0 if known is None else int(known) - offset_of(factor.dtype)
        own: list[tuple[Value, int, Value | None]] = [(factor, fixed, None)]
        if zero_point and known is None:
            ones = Constant(np.ones(factor.shape, np.int8))
            own.append((ones, 0, _lowered(compose, zero_point, offset_of(factor.dtype))))
        terms.append(own)
    total: Value | None = None
    for a, a_zero, a_gain in terms[0]:
        for b, b_zero, b_gain in terms[1]:
            term = multiply(a, b, zero_points=ZeroPoints(a_zero, b_zero))
            for gain in filter(None, (a_gain, b_gain)):
                term = elementwise.multiply(compose, term, gain)
            total = elementwise.add(compose, total, term) if total else term
    assert total
    return total


def _lowered(compose: Composer, zero_point: Value, offset: int) -> Value:
    """What centres the values that the Graph holds, when it is added to them."""
    wide = widened(compose, zero_point)
    return elementwise.subtract(compose, like(offset, wide), wide)


def matmul_in_blocks(call: Call) -> Value:
    """MatMulNBits. Its weights become floats, which the run's own precision then stores."""
    terms, outputs = call.attribute("K", 0), call.attribute("N", 0)
    bits, block = call.choice("bits", 4, [2, 8]), call.attribute("block_size", 0)
    call.ignore("accuracy_level")  # it allows a runtime to round the activations
    blocks = -(-terms // block)

    def unpacked(packed: np.ndarray) -> np.ndarray:
        """The lowest bits come first."""
        fields = packed.reshape(outputs, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return (fields & (2**bits - 1)).reshape(outputs, -1)

    codes, scales = call.constant(1, ["uint8"]).array, call.constant(2, FLOATS).held().reshape(outputs, blocks, 1)
    zero_points = call.array(3)
    if zero_points is None:
        zero_points = np.full((outputs, blocks), 2 ** (bits - 1))
    elif zero_points.dtype == np.uint8:
        zero_points = unpacked(zero_points)[:, :blocks]
    centres = zero_points.astype(np.float32).reshape(outputs, blocks, 1)
    if codes.size * 8 != outputs * blocks * block * bits:
        raise ValueError(f"its weights do not have {outputs} rows of {blocks} blocks")

    def weights() -> np.ndarray:
        return ((unpacked(codes).reshape(outputs, blocks, block) - centres) * scales).reshape(outputs, -1)[:, :terms].T

    call.compose.notes[
        f"the weights of MatMulNBits are stored afresh in the run's precision; for their own size, run on a machine "
        f"such as edge with --param precision=w{max(bits, 4)}a16 --param group={block}"
    ] = None
    matrix = Constant.lazy([terms, outputs], "float32", weights, call.constant(1).name)
    return product(call.compose, call.real(), matrix, call.optional(5, FLOATS))
