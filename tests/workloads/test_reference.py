from fractions import Fraction
from math import floor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from archsim import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.interpreter import evaluate
from archsim.workloads.kgraph import read_kgraph
from archsim.workloads.operators.pools import MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected
from archsim.workloads.scaling import apply_scale, split_factor
from reference import FULL, REAL_GRAPH, needs_full_data


@needs_full_data
def test_both_golden_graphs_are_reproduced_and_use_all_16_operators():
    used = set()
    for path in (REAL_GRAPH, FULL / "kea1" / "vit" / "mini_vit_int8.kgraph.json"):
        graph, golden = read_kgraph(path), np.load(path.parent / "golden_io.npz")
        used |= {node.op for node in graph.nodes}
        for case in range(4):
            (output,) = evaluate(graph, {"input": golden[f"input_{case}"]}).values()
            assert np.array_equal(output, golden[f"output_{case}"])
    assert len(used) == 16


@pytest.mark.parametrize("depthwise", [False, True])
def test_convolutions_equal_their_definition(depthwise):
    rng = np.random.default_rng(0)
    x, bias = rng.integers(-128, 128, (2, 7, 9, 3), np.int8), rng.integers(-999, 999, 6, np.int32)
    w = rng.integers(-128, 128, (2, 3, 3, 2) if depthwise else (6, 2, 3, 3), np.int8)
    attrs = {"pad": (1, 0, 2, 3), "stride": (2, 1), "dilation": (1, 2), "input_zp": -7, "weight_zp": 3}

    expected = np.tile(bias, (2, 4, 10, 1))
    for n, y, column, o, i, j, k in np.ndindex(*expected.shape, 2, 3, 3):
        row, col = 2 * y + i - 1, column + 2 * j - 2
        if 0 <= row < 7 and 0 <= col < 9 and not (depthwise and k != o // 2):
            weight = w[i, j, k, o % 2] if depthwise else w[o, i, j, k]
            expected[n, y, column, o] += (int(x[n, row, col, k]) + 7) * (int(weight) - 3)

    operator = DepthwiseConv2d(**attrs) if depthwise else Conv2d(**attrs)
    assert np.array_equal(operator.reference([x, w, bias]), expected)


def test_a_max_pool_ignores_its_padding():
    x = np.array([[-9, -5], [-7, -8]], np.int8).reshape(1, 2, 2, 1)

    pooled = MaxPool2d(kernel=(2, 2), stride=(1, 1), pad=(1, 0, 1, 0)).reference([x])

    assert pooled.ravel().tolist() == [-9, -5, -7, -5]


@given(st.integers(-(2**20), 2**20), st.floats(1e-6, 100))
def test_a_single_rounding_sends_ties_up(value, factor):
    multiplier, shift = split_factor(factor)
    stored = Fraction(int(multiplier), 2 ** int(shift))

    assert float(stored) == pytest.approx(factor, rel=2**-30)
    assert apply_scale(np.array(value), multiplier, shift, False) == floor(value * stored + Fraction(1, 2))


def test_a_sum_beyond_int32_is_an_error():
    builder = GraphBuilder("big")
    w = builder.constant("w", (1, 1), DType.INT8, lambda: np.ones((1, 1), np.int8))
    b = builder.constant("b", (1,), DType.INT32, lambda: np.array([2**31 - 1], np.int32))
    y = builder.node(FullyConnected(), "y", [builder.input("x", (1, 1), DType.INT8), w, b])

    with pytest.raises(InputError, match="in node y, a sum does not fit int32"):
        evaluate(builder.finish([y]), {"x": np.ones((1, 1), np.int8)})
