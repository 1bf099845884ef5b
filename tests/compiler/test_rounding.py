"""What VQUANT and VADD cannot round as the Graph does goes to the host, and says so."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.plan import CompileOptions
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.scaling import split_factor
from archsim_compiler.kea1 import compile_graph

EVERY_VALUE = np.arange(-128, 128, dtype=np.int8)


def rescale(builder, name, x, factor, **changes):
    multiplier, shift = (each.tolist() for each in split_factor([factor]))
    attrs = {"input_zp": 0, "output_zp": 0, "out_dtype": "int8", "double_round": True} | changes
    return builder.node("rescale", name, [x], multiplier=multiplier, shift=shift, **attrs)


def verified(graph, machine, inputs=None):
    result = Plan(compile_graph(graph, machine, CompileOptions()), Preprocessing()).run(inputs, verify=True)
    assert result.verified
    return result.to_dict()


@settings(max_examples=40)
@given(st.floats(1, 8), st.floats(0.7, 3), st.integers(-128, 127), st.integers(-128, 127))
def test_an_add_is_exact_on_all_65536_pairs(kea1, ratio, growth, a_zp, b_zp):
    builder = GraphBuilder("add")
    a, b = (builder.input(name, (256, 256), "int8") for name in "ab")
    terms = [
        rescale(builder, "a32", a, 256, input_zp=a_zp, out_dtype="int32"),
        rescale(builder, "b32", b, 256 * ratio, input_zp=b_zp, out_dtype="int32"),
    ]
    y = rescale(builder, "y", builder.node("add", "sum", terms), 1 / (256 * ratio * growth))

    verified(builder.finish([y]), kea1, dict(zip("ab", np.meshgrid(EVERY_VALUE, EVERY_VALUE), strict=True)))


@pytest.mark.parametrize(
    ("factor", "double_round", "weight_zp", "reason"),
    [
        (0.001, False, 0, "rounds once"),
        (0.7, False, 0, None),
        (3.0, True, 0, None),
        (1e6, True, 0, "could overflow"),
        (0.001, True, -128, None),
    ],
)
def test_a_layer_runs_on_the_npu_only_where_that_is_exact(kea1, factor, double_round, weight_zp, reason):
    builder = GraphBuilder("dense")
    w = builder.constant("w", (16, 16), "int8", lambda: EVERY_VALUE.reshape(16, 16))
    b = builder.constant("b", (16,), "int32", lambda: np.arange(16, dtype=np.int32))
    x = builder.input("x", (40, 16), "int8")
    sums = builder.node("fully_connected", "sums", [x, w, b], input_zp=3, weight_zp=weight_zp)

    found = verified(builder.finish([rescale(builder, "y", sums, factor, double_round=double_round)]), kea1)

    assert ("sums" in found["host_ops"]) == bool(reason)
    assert not reason or reason in found["notes"][0]


def test_padding_with_the_zero_point_folds_into_the_convolution(kea1):
    builder = GraphBuilder("padded")
    padding = [[0, 0], [1, 2], [0, 3], [0, 0]]
    x = builder.node("pad", "padded", [builder.input("x", (1, 7, 19, 4), "int8")], padding=padding, pad_const=-5)
    w = builder.constant("w", (8, 1, 3, 4), "int8", lambda: EVERY_VALUE[80:176].reshape(8, 1, 3, 4))
    b = builder.constant("b", (8,), "int32", lambda: np.zeros(8, np.int32))
    window = {"pad": [0, 0, 1, 0], "stride": [2, 1], "dilation": [1, 1]}
    sums = builder.node("conv2d", "sums", [x, w, b], input_zp=-5, weight_zp=0, **window)

    found = verified(builder.finish([rescale(builder, "y", sums, 0.005)]), kea1)

    assert [layer["name"] for layer in found["layers"]] == ["y"]
