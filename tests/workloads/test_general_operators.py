"""The operators of a general vector unit, against values worked out from the formats' definitions."""

from fractions import Fraction

import numpy as np
import pytest

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.conversions import Cast, Unpack
from archsim.workloads.operators.elementwise import (
    Affine,
    Equal,
    FloorDivide,
    IntegerFunction,
    Less,
    Maximum,
    Minimum,
    Select,
    Shift,
)
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul
from archsim.workloads.operators.reductions import PixelSum, RowMax, RowSum

INF, MOST = float("inf"), 2**31 - 1


def array(values, dtype):
    return np.array(values).astype(dtype.numpy)


def result(operator, *operands):
    """Its type must be the one that the operator declares."""
    builder = GraphBuilder("case")
    declared = builder.tensors[builder.node(operator, "y", [builder.literal("x", each) for each in operands])]
    value = operator.reference(operands)
    assert (value.shape, value.dtype) == (declared.shape, declared.dtype.numpy)
    return value.astype(np.float64 if declared.dtype.is_float else np.int64).tolist()


@pytest.mark.parametrize(
    ("source", "values", "target", "expected"),
    [
        # BF16 has 7 bits after the point, and FP8 has 3, with steps of 2**-9 near zero. Ties go to even.
        (DType.FLOAT32, [1 + 2**-8, 1 + 3 * 2**-8, 257.5, -INF], DType.BFLOAT16, [1, 1 + 2**-6, 258, -INF]),
        (DType.FLOAT32, [17, 19, 2**-10, 3 * 2**-10, 470, -INF], DType.FLOAT8, [16, 20, 0, 2**-8, 448, -448]),
        (DType.FLOAT32, [0.5, 1.5, -2.5, 300, -INF, np.nan], DType.INT8, [0, 2, -2, 127, -128, 0]),
        (DType.FLOAT32, [3e9, -3e9], DType.INT32, [MOST, -MOST - 1]),
        (DType.INT64, [2**40, -(2**40), 5], DType.INT32, [MOST, -MOST - 1, 5]),
        (DType.INT8, [-100, 7, 100], DType.INT4, [-8, 7, 7]),
        (DType.INT8, [-1, 127], DType.UINT8, [0, 127]),
        (DType.UINT8, [0, 200], DType.INT8, [0, 127]),
        (DType.INT4, [-8, 7], DType.BFLOAT16, [-8, 7]),
        (DType.INT32, [2**24 + 1, 2**24 + 3], DType.FLOAT32, [2**24, 2**24 + 4]),
    ],
)
def test_cast(source, values, target, expected):
    assert result(Cast(target), array(values, source)) == expected


def test_unpack_scales_each_group_and_rounds_to_the_scales_type():
    codes = array([[1, -2, 3, 7, -8], [0, 1, 2, 3, 4]], DType.INT4)
    scales = array([[0.5, 1 + 2**-7, 2], [1, 10, 100]], DType.BFLOAT16)

    # 3 + 3/128 is a tie between steps of 1/64, and 7 + 7/128 is nearest to a step of 1/32.
    assert result(Unpack(2), codes, scales) == [[0.5, -1, 3 + 4 / 128, 7 + 8 / 128, -16], [0, 1, 20, 30, 400]]


def test_affine_rounds_once():
    x = array([[1 + 2**-12, 2]], DType.FLOAT32)

    # Rounding the product to float32 first would lose its 2**-24.
    assert result(Affine(), x, x[0], array([-1], DType.FLOAT32)) == [[2**-11 + 2**-24, 3]]


@pytest.mark.parametrize("dtype", [DType.INT32, DType.INT64, DType.FLOAT32])
@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (Maximum(), [[0, 0, 5], [5, 5, 5]]),
        (Minimum(), [[-3, 0, 0], [-3, 0, 5]]),
        (Less(), [[1, 0, 0], [1, 1, 0]]),
        (Equal(), [[0, 1, 0], [0, 0, 1]]),
        (Select(), [[0, 0, 0], [-3, 0, 5]]),
    ],
)
def test_comparisons_broadcast(operator, expected, dtype):
    assert result(operator, array([-3, 0, 5], dtype), array([[0], [5]], dtype)) == expected


def test_shifts_and_divisions_round_down_and_int32_saturates():
    x = array([-7, 7, 7, 2**30], DType.INT32)

    assert result(Shift(), x, array([-1, -1, 2, 2], DType.INT32)) == [-4, 3, 28, MOST]
    assert result(FloorDivide(), x, array([2, -2, 0, 3], DType.INT32)) == [-4, -4, 0, 357_913_941]


def test_integer_functions_are_exact_past_a_floats_precision():
    x = array([-4, 0, 15, 16, (2**31 - 1) ** 2 - 1, 2**60 - 1], DType.INT64)

    assert result(IntegerFunction("isqrt"), x) == [0, 0, 3, 4, 2**31 - 2, 2**30 - 1]
    assert result(IntegerFunction("bit_length"), x) == [0, 0, 4, 5, 62, 60]


def test_reductions_round_or_saturate_once():
    assert result(RowSum(), array([[2**24, 1, 1]], DType.FLOAT32)) == [[2**24 + 2]]
    assert result(RowSum(), array([[MOST, MOST, -MOST], [MOST, 1, 1]], DType.INT32)) == [[MOST], [MOST]]
    assert result(RowMax(), array([[-3, -2], [4, -9]], DType.INT32)) == [[-2], [4]]
    assert result(PixelSum(-3), array([[[[127, 0]], [[127, -128]]]], DType.INT8)) == [[[[260, -122]]]]
    assert result(PixelSum(), array([[[[256], [1], [1]]]], DType.BFLOAT16)) == [[[[258]]]]


@pytest.mark.parametrize("dtype", [DType.BFLOAT16, DType.FLOAT8])
def test_products_of_narrow_floats_add_up_in_float32(dtype):
    x, w, bias = [448, 1.125, -0.25], [1.875, 1.125, 0.5], array([0.5], DType.FLOAT32)
    exact = float(sum(Fraction(a) * Fraction(b) for a, b in zip(x, w, strict=True)))

    def shaped(values, *shape):
        return array(values, dtype).reshape(shape)

    assert result(Matmul(), shaped(x, 1, 1, 3), shaped(w, 1, 3, 1)) == [[[exact]]]
    assert result(FullyConnected(), shaped(x, 1, 3), shaped(w, 1, 3), bias) == [[exact + 0.5]]
    assert result(Conv2d(), shaped(x, 1, 1, 3, 1), shaped(w, 1, 1, 3, 1), bias) == [[[[exact + 0.5]]]]
    assert result(DepthwiseConv2d(), shaped(x, 1, 3, 1, 1), shaped(w, 3, 1, 1, 1), bias) == [[[[exact + 0.5]]]]


@pytest.mark.parametrize(
    ("operator", "operands", "cause"),
    [
        (Matmul(), [array([[[1]]], DType.BFLOAT16), array([[[1]]], DType.INT8)], "as bfloat16, not int8"),
        (Shift(), [array([1], DType.FLOAT32)] * 2, "as int32, not float32"),
        (Unpack(2), [array([[1, 2, 3]], DType.INT4), array([[1]], DType.BFLOAT16)], "numbers of scales"),
        (Affine(), [array([1, 2, 3], DType.FLOAT32), *[array([1, 2], DType.FLOAT32)] * 2], "for each channel"),
    ],
)
def test_wrong_operands_are_refused(operator, operands, cause):
    with pytest.raises(InputError, match=cause):
        result(operator, *operands)
