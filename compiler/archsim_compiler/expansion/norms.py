"""The fixed-point softmaxes and layer norm. What can be done once for a row is not done for each element."""

import numpy as np

from archsim.workloads import gemmlowp
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.elementwise import (
    Add,
    FloorDivide,
    IntegerFunction,
    Maximum,
    Minimum,
    Mul,
    Shift,
    Sub,
    Table,
)
from archsim.workloads.operators.integer_norms import LayerNorm, Softmax, TfliteSoftmax
from archsim.workloads.operators.layout import Transpose
from archsim.workloads.operators.reductions import RowMax, RowSum
from archsim_compiler.expansion.rewriter import Rewriter

INT8, INT32, INT64 = DType.INT8, DType.INT32, DType.INT64


def softmax(out: Rewriter, operator: Softmax, x: str, exponentials: str) -> str:
    order = list(range(len(out.shape(x))))
    order[operator.axis], order[-1] = order[-1], order[operator.axis]
    swap = None if order == sorted(order) else Transpose(tuple(order))
    if swap:
        x = out.add(swap, x)
    powers = out.add(Table(), _table_indices(out, x), exponentials)
    total = out.combine(Maximum(), out.add(RowSum(), out.cast(powers, INT64)), 1)
    raised = out.combine(Shift(), out.cast(powers, INT64), operator.frac_bits)
    shares = out.cast(out.add(FloorDivide(), raised, total), INT32)
    return out.add(swap, shares) if swap else shares


def _table_indices(out: Rewriter, x: str) -> str:
    """Moves each row so that its largest value is 127, and picks a table's last entry."""
    offset = out.combine(Sub(), out.add(RowMax(), out.cast(x, INT32)), 127)
    return out.cast(out.add(Sub(), out.cast(x, INT32), offset), INT8)


def tflite_softmax(out: Rewriter, operator: TfliteSoftmax, x: str) -> str:
    """Follows `gemmlowp.softmax`, with its exponentials as a table."""
    table = gemmlowp.softmax_powers(np.arange(-255, 1), operator.multiplier, operator.left_shift)
    indices = _table_indices(out, x)
    terms = out.add(Table(), indices, out.constant(gemmlowp.halve(table, 12), INT32))
    total = out.add(RowSum(), out.cast(terms, INT64))
    length = out.add(IntegerFunction("bit_length"), total)
    fraction = out.cast(out.add(Shift(), total, out.combine(Sub(), 31, length)), INT32)
    reciprocal = _reciprocal(out, fraction)
    all_but_one_bit = out.cast(out.combine(Sub(), -2, length), INT32)
    shares = _high(out, out.add(Table(), indices, out.constant(table, INT32)), reciprocal)
    # The last of the `length + 3` halvings is the one that rounds.
    return out.rescale(out.add(Shift(), shares, all_but_one_bit), 2**30, 31, INT8, -128)


def _high(out: Rewriter, a: str, b: str) -> str:
    """The product of two fractions, of which the first is not negative."""
    return out.rescale(out.add(Mul(), out.cast(a, INT64), out.cast(b, INT64)), 1, 31, INT32)


def _reciprocal(out: Rewriter, half: str) -> str:
    """1 / (2 half) as a fraction, for half from 1/2 to 1: three Newton steps from 48/17 - 32/17 half, in Q2.29."""
    slope = out.constant(np.array([-round(2**29 * 32 / 17)]), INT32)
    y = out.combine(Add(), _high(out, half, slope), round(2**29 * 48 / 17))
    for _ in range(3):
        error = out.combine(Sub(), 2**29, _high(out, half, y))
        y = out.add(Add(), y, out.combine(Mul(), _high(out, y, error), 4))
    return out.combine(Mul(), y, 2)


def layer_norm(out: Rewriter, operator: LayerNorm, x: str, gain: str, bias: str) -> str:
    """The zero point changes neither a deviation from the mean nor their spread, so it is left in."""
    width = out.shape(x)[-1]
    x = out.cast(x, INT64)
    total, squares = out.add(RowSum(), x), out.add(RowSum(), out.add(Mul(), x, x))
    variance = out.add(Sub(), out.combine(Mul(), squares, width), out.add(Mul(), total, total))
    root = out.add(IntegerFunction("isqrt"), out.combine(Add(), variance, operator.eps_term))
    spread = out.combine(Maximum(), root, 1)
    centre = out.combine(Shift(), total, operator.frac_bits)
    deviation = out.add(Sub(), out.combine(Mul(), x, width << operator.frac_bits), centre)
    normal = out.cast(_divided_towards_zero(out, deviation, spread), INT32)
    gained = out.add(Mul(), out.cast(normal, INT64), out.cast(gain, INT64))
    return out.cast(out.add(Add(), gained, out.cast(bias, INT64)), INT32)


def _divided_towards_zero(out: Rewriter, x: str, divisor: str) -> str:
    """A negative x is first raised by one less than the divisor, but not past 0."""
    raised = out.combine(Minimum(), out.add(Add(), x, out.combine(Sub(), divisor, 1)), 0)
    return out.add(FloorDivide(), out.add(Maximum(), x, raised), divisor)
