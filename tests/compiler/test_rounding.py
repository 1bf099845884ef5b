"""What VQUANT and VADD cannot round as the Graph does goes to the host, and says so.

The host is always exact, so each test also checks which instructions did the work.
"""

from dataclasses import replace

import numpy as np
import pytest

from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.plan import CompileOptions
from archsim.units import instruction_set as isa
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.layout import Pad
from archsim.workloads.operators.products import Conv2d, FullyConnected
from archsim.workloads.scaling import Scaling
from archsim_compiler.kea1 import compile_graph

EVERY_VALUE = np.arange(-128, 128, dtype=np.int8)
EVERY_PAIR = dict(zip("ab", np.meshgrid(EVERY_VALUE, EVERY_VALUE), strict=True))


def rescale(builder, name, x, factor, **changes):
    return builder.node(Rescale(replace(Scaling.by(factor, 0, 0), **changes)), name, [x])


def verified(graph, machine, inputs=None):
    compiled = compile_graph(graph, machine, CompileOptions())
    assert Plan(compiled, Preprocessing()).run(inputs, verify=True).verified
    return compiled


def operands_of(compiled, op):
    every = (instruction for program in compiled.programs for instruction in program.code.instructions())
    return [instruction.operands for instruction in every if instruction.op is op]


def requantised(compiled):
    return sum(each["num_pixels"] * each["channels"] for each in operands_of(compiled, isa.VQUANT))


def added(compiled):
    return sum(each["num_elems"] for each in operands_of(compiled, isa.VADD))


def an_add(a_factor, b_factor, factor, a_zp=0, b_zp=0, **widening):
    builder = GraphBuilder("add")
    a, b = (builder.input(name, (256, 256), DType.INT8) for name in "ab")
    terms = [
        rescale(builder, "a32", a, a_factor, input_zp=a_zp, out_dtype=DType.INT32, **widening),
        rescale(builder, "b32", b, b_factor, input_zp=b_zp, out_dtype=DType.INT32, **widening),
    ]
    return builder.finish([rescale(builder, "y", builder.node(Add(), "sum", terms), factor)])


def scales(seed):
    """How much larger one input's scale is than the other's, and the result's than that; and two zero points."""
    rng = np.random.default_rng(seed)
    return rng.uniform(1, 8), rng.uniform(0.7, 3), *rng.integers(-128, 128, 2).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_tflites_add_is_always_a_vadd_and_exact_on_all_65536_pairs(kea1, seed):
    ratio, growth, a_zp, b_zp = scales(seed)
    graph = an_add(0.5 / ratio, 0.5, 2 / (2**20 * growth), a_zp, b_zp, left_shift=20)  # VADD's own recipe

    compiled = verified(graph, kea1, EVERY_PAIR)

    assert (added(compiled), compiled.host_ops) == (65_536, [])


def test_an_add_that_rounds_once_is_exact_on_all_65536_pairs_and_mostly_a_vadd(kea1):
    on_the_vpu = 0
    for ratio, growth, a_zp, b_zp in map(scales, range(20)):
        compiled = verified(an_add(256, 256 * ratio, 1 / (256 * ratio * growth), a_zp, b_zp), kea1, EVERY_PAIR)
        if compiled.host_ops:
            assert compiled.notes[0] == "sum runs on the host because no VADD parameters give the same sums"
        else:
            assert added(compiled) == 65_536
            on_the_vpu += 1

    assert on_the_vpu >= 18


def test_an_add_with_a_scale_for_each_channel_runs_on_the_host(kea1):
    compiled = verified(an_add(np.linspace(256, 512, 256), 256, 1 / 512), kea1, EVERY_PAIR)

    assert added(compiled) == 0
    assert compiled.notes[0] == "sum runs on the host because VADD has no per-channel scales"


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
    w = builder.constant("w", (16, 16), DType.INT8, lambda: EVERY_VALUE.reshape(16, 16))
    b = builder.constant("b", (16,), DType.INT32, lambda: np.arange(16, dtype=np.int32))
    x = builder.input("x", (40, 16), DType.INT8)
    sums = builder.node(FullyConnected(input_zp=3, weight_zp=weight_zp), "sums", [x, w, b])

    compiled = verified(builder.finish([rescale(builder, "y", sums, factor, double_round=double_round)]), kea1)

    if reason:
        assert (compiled.host_ops, requantised(compiled)) == (["sums", "y"], 0)
        assert reason in compiled.notes[0]
    else:
        assert (compiled.host_ops, requantised(compiled)) == ([], 40 * 16)


def test_padding_with_the_zero_point_folds_into_the_convolution(kea1):
    builder = GraphBuilder("padded")
    x = builder.input("x", (1, 7, 19, 4), DType.INT8)
    padded = builder.node(Pad(((0, 0), (1, 2), (0, 3), (0, 0)), pad_const=-5), "padded", [x])
    w = builder.constant("w", (8, 1, 3, 4), DType.INT8, lambda: EVERY_VALUE[80:176].reshape(8, 1, 3, 4))
    b = builder.constant("b", (8,), DType.INT32, lambda: np.zeros(8, np.int32))
    sums = builder.node(Conv2d(input_zp=-5, pad=(0, 0, 1, 0), stride=(2, 1)), "sums", [padded, w, b])

    compiled = verified(builder.finish([rescale(builder, "y", sums, 0.005)]), kea1)

    assert [(layer.name, layer.family) for layer in compiled.layers] == [("y", "conv")]
    assert operands_of(compiled, isa.MATMUL)
