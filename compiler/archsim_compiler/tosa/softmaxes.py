"""The fixed-point softmaxes, in 32 bits."""

import numpy as np

from archsim.workloads import gemmlowp
from archsim.workloads.operators.integer_norms import Softmax, TfliteSoftmax
from archsim_compiler.tosa.steps import apply, cast, gathered, reduced, shifted_right
from archsim_compiler.tosa.writer import Value, Writer


def _powers(out: Writer, x: Value, table: Value, axis: int) -> Value:
    """The table's last entry is for a row's largest value."""
    x = cast(out, x, "int32")
    return gathered(out, table, 0, apply(out, "sub", x, apply(out, "sub", reduced(out, "max", x, axis), 255)))


def softmax(out: Writer, operator: Softmax, x: Value, table: Value) -> Value:
    powers = _powers(out, x, table, operator.axis)
    total = apply(out, "maximum", reduced(out, "sum", powers, operator.axis), 1)
    return apply(out, "intdiv", apply(out, "mul", powers, 2**operator.frac_bits), total)


def tflite_softmax(out: Writer, operator: TfliteSoftmax, x: Value) -> Value:
    """Follows `gemmlowp.softmax`, with its exponentials as a table."""
    table = gemmlowp.softmax_powers(np.arange(-255, 1), operator.multiplier, operator.left_shift)
    powers = _powers(out, x, out.constant(table.astype(np.int32)), -1)
    total = reduced(out, "sum", shifted_right(out, powers, 12, rounds=True))
    zeros = apply(out, "clz", total)
    half = apply(out, "logical_left_shift", total, apply(out, "sub", zeros, 1))
    shares = apply(out, "mul", powers, _reciprocal(out, half), shift=31)
    all_but_one_bit = apply(out, "minimum", apply(out, "sub", 34, zeros), 31)
    steps = shifted_right(out, shifted_right(out, shares, all_but_one_bit), 1, rounds=True)
    return cast(out, apply(out, "sub", steps, 128), "int8")


def _reciprocal(out: Writer, half: Value) -> Value:
    """1 / (2 half) as a fraction: three Newton steps in Q2.29, and a doubling that saturates."""
    y = apply(out, "add", apply(out, "mul", half, -round(2**29 * 32 / 17), shift=31), round(2**29 * 48 / 17))
    for _ in range(3):
        error = apply(out, "sub", 2**29, apply(out, "mul", half, y, shift=31))
        y = apply(out, "add", y, apply(out, "mul", apply(out, "mul", y, error, shift=31), 4))
    return apply(out, "add", apply(out, "minimum", y, 2**30), apply(out, "minimum", y, 2**30 - 1))
