"""The back end for a general vector unit, on random graphs and machines."""

from dataclasses import replace

import numpy as np
import pytest

import archsim
from archsim.api.images import Preprocessing
from archsim.api.quantising import folded
from archsim.api.runnable import Plan
from archsim.config.loader import load_machine
from archsim.isa.kea1.validate import validate
from archsim.plan import CompileOptions
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import macs
from archsim.workloads.operators.conversions import Cast
from archsim.workloads.operators.elementwise import Mul
from archsim.workloads.operators.layout import Concat, Gather, Transpose
from archsim.workloads.operators.pools import AvgPool2d, MaxPool2d
from archsim.workloads.operators.products import DepthwiseConv2d
from archsim.workloads.operators.reductions import RowSum
from archsim_compiler import calibration
from archsim_compiler.kea1 import compile_graph, formats
from archsim_compiler.kea1.general import search
from archsim_compiler.passes import drop_unused
from float_graphs import Net, RandomNet
from general_graphs import RandomAttention, RandomViews, random_edge
from random_graphs import with_delays, with_random_array
from reference import FULL, needs_full_data

PRECISIONS = ("int8", "fp8", "bf16", "w8a16", "w4a16", "w4a8")


@pytest.fixture(autouse=True)
def first_mapping_only(monkeypatch):
    monkeypatch.setattr(search, "_SPARE_JOBS", 0)


def drawn_run(seed):
    rng = np.random.default_rng(seed)
    machine = random_edge(rng)
    return machine, CompileOptions(**{switch: rng.random() < 0.85 for switch in ("fusion", "prefetch", "overlap")})


def assert_verifies(compiled, inputs=None):
    for program in compiled.programs:
        validate(program, compiled.machine)
    result = Plan(compiled, Preprocessing()).run(inputs, verify=True)
    assert (result.status, result.errors, result.warnings, compiled.host_ops) == ("ok", (), (), [])


def macs_of(graph):
    return sum(macs(graph, node) for node in drop_unused(graph).nodes)


@pytest.mark.parametrize("seed", range(101, 115))
def test_awkward_views_verify_under_any_delays(seed):
    net = RandomViews(seed)
    graph = net.build()

    compiled = compile_graph(graph, *drawn_run(seed))

    delayed = tuple(with_delays(program, net.random, 10) for program in compiled.programs)
    fits = all(len(program) <= compiled.machine.imem_instructions for program in delayed)
    assert_verifies(replace(compiled, steps=delayed) if fits else compiled, net.values)
    assert sum(layer.macs for layer in compiled.layers) == macs_of(graph)


@pytest.mark.parametrize("seed", [*range(6), 12, 14, 16])
def test_float_models_verify_in_every_precision(seed):
    net, (machine, options) = RandomNet(seed) if seed < 12 else RandomAttention(seed), drawn_run(seed)
    graph = folded(net.build(4) if seed < 12 else net.build())
    params = formats.Params(precision=PRECISIONS[seed % len(PRECISIONS)], group=int(net.random.choice([4, 7, 128])))

    converted = formats.convert(graph, machine, params, lambda: calibration.observe(graph, [net.values], "minmax"), 8)
    compiled = compile_graph(converted, machine, options)

    assert_verifies(compiled)
    assert sum(layer.macs for layer in compiled.layers) == macs_of(graph)


@pytest.mark.parametrize("seed", range(18))
def test_every_kind_of_array_verifies_in_every_precision(seed):
    net, (machine, options) = RandomNet(seed) if seed % 5 else RandomAttention(seed), drawn_run(seed)
    graph, machine = with_random_array(folded(net.build(4) if seed % 5 else net.build()), machine, net.random)
    params = formats.Params(precision=PRECISIONS[seed % len(PRECISIONS)], group=int(net.random.choice([4, 7, 128])))

    converted = formats.convert(graph, machine, params, lambda: calibration.observe(graph, [net.values], "minmax"), 8)
    compiled = compile_graph(converted, machine, options)

    assert_verifies(compiled)
    assert sum(layer.macs for layer in compiled.layers) == macs_of(graph)


@pytest.mark.parametrize(("precision", "kv"), [("bf16", "int8"), ("w4a16", "fp8"), ("w4a8", "int8")])
def test_a_decoder_block_verifies_with_each_cache(precision, kv):
    sizes = {"width": 32, "heads": 2, "hidden": 48, "layers": 1, "context": 5, "frames": 7, "vocab_size": 20}
    small = {"spm_a.size": "8KiB", "mxu.rows": 12, "dram.model": "ideal"}

    result = archsim.run(
        "edge", "whisper_decode", overrides=small, params=sizes | {"precision": precision, "kv": kv}, verify=True
    )

    assert (result.verified, result.warnings, result.to_dict()["host_ops"]) == (True, (), [])


def test_a_spill_leaves_out_the_gaps_that_later_kernels_will_fill():
    net = RandomViews(0)
    parts = [net.scaled(net.fresh_input((40, 3), DType.INT8)) for _ in range(6)]
    joined = net.op(Concat(1), *(net.cast(part, DType.INT32) for part in parts))
    graph = net.finish([net.reduced(net.op(Transpose((1, 0)), joined))])

    compiled = compile_graph(graph, load_machine("edge", {"spm_a.size": 1_500}), CompileOptions())

    assert any("spill" in symbol.name for symbol in compiled.programs[0].map.symbols)
    assert_verifies(compiled, net.values)


@pytest.mark.parametrize(("operator", "shape"), [(Mul(), (2,)), (Mul(), (2, 2)), (Gather(2), (2,))], ids=str)
def test_cores_do_not_split_an_input_whose_first_axis_only_looks_like_the_batch(operator, shape):
    net = RandomViews(0)
    other = net.given(values=np.resize(np.int32([1, 0, -1]), shape))
    graph = net.finish([net.op(RowSum(), net.op(operator, net.fresh_input((2, 2, 2), DType.INT32), other))])

    assert_verifies(compile_graph(graph, load_machine("edge", {"cores": 2}), CompileOptions()), net.values)


def test_cores_share_a_batch_whose_weights_are_unpacked():
    params = {"m": 2, "k": 16, "n": 8, "batch": 2, "precision": "w4a16"}

    result = archsim.run("edge", "gemm", overrides={"cores": 2}, params=params, verify=True)

    assert result.verified
    assert "MXU.1" in result.to_dict()["units"]


def test_an_average_pool_has_no_macs():
    net, edge = Net(), load_machine("edge")
    graph = net.finish([net.op(AvgPool2d(kernel=(2, 2), stride=(1, 1)), net.given((1, 4, 4, 8)))])

    compiled = compile_graph(formats.convert(graph, edge, formats.Params(), None, 8), edge, CompileOptions())

    assert [layer.macs for layer in compiled.layers if layer.family != "vector"] == [0]


def test_narrow_depthwise_weights_and_fp8_windows_of_padding_stay_on_the_npu():
    net = RandomViews(0)
    x = net.op(MaxPool2d(kernel=(1, 1), stride=(1, 1), pad=(1, 0, 0, 0)), net.fresh_input((1, 3, 3, 4), DType.FLOAT8))
    weights = net.op(Cast(DType.FLOAT8), net.stored((2, 2, 4, 1), DType.INT4, 3))
    graph = net.finish([x, net.op(DepthwiseConv2d(), x, weights, net.zeros("bias", 4))])

    assert_verifies(compile_graph(graph, load_machine("edge"), CompileOptions()), net.values)


@pytest.mark.parametrize(("key", "size"), [("spm_a.size", 64), ("spm_w.size", 200), ("acc.size", 64)])
def test_a_memory_that_would_shred_the_model_is_refused_by_name(key, size):
    with pytest.raises(archsim.CompileError, match=f"would cut it into .* Raise {key}"):
        archsim.run("edge", "gemm", overrides={key: size}, params={"m": 2048, "k": 512, "n": 2048})


def test_a_sum_in_a_format_that_the_array_lacks_is_refused():
    net = RandomViews(0)
    graph = net.finish([net.dense_sums(net.fresh_input((2, 4), DType.BFLOAT16))])

    with pytest.raises(archsim.CompileError, match=r"sums bfloat16, which the array of edge lacks. Set mxu.bf16_rate"):
        compile_graph(graph, load_machine("edge", {"mxu.bf16_rate": 0}), CompileOptions())


@needs_full_data
@pytest.mark.parametrize(
    "path",
    ["models/tflite/kws_ref_model.tflite", "models/onnx/mnist.onnx", "kea1/vit/mini_vit_int8.kgraph.json"],
)
def test_a_model_from_a_file_is_one_exact_program(path):
    result = archsim.run("edge", FULL / path, verify=True).to_dict()

    assert (result["verified"], result["programs"], result["host_ops"], result["warnings"]) == (True, 1, [], [])
