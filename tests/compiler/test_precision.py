"""Each number format, against the float32 model. A tolerance follows from the formats' steps."""

from collections import Counter
from dataclasses import replace
from math import inf, sqrt
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from archsim.api import models, tensors
from archsim.api.images import Preprocessing
from archsim.errors import InputError
from archsim.plan import endpoints
from archsim.workloads.dtypes import DType
from archsim.workloads.expanding import expanded
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Unpack
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub, Table
from archsim.workloads.operators.functions import FUNCTIONS, Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d, PaddedAvgPool2d, Resize
from archsim.workloads.operators.products import DepthwiseConv2d, FullyConnected
from archsim_compiler import calibration, quantiser
from archsim_compiler.expansion import expand
from archsim_compiler.precision import Formats, convert
from archsim_compiler.precision.formats import Precision
from archsim_compiler.precision.weights import in_groups
from archsim_compiler.primitives import is_primitive
from float_graphs import Net, RandomNet
from huggingface_models import save_model
from models import built
from reference import FULL, needs_full_data

PRECISIONS = get_args(Precision)
BF16_ERROR, FP8_ERROR, FLOAT32_ERROR = 2.0**-8, 2.0**-4, 2.0**-24
"""The most by which rounding changes a normal value, as a part of it."""
# One rounding's root mean square, as a part of the values'. Integers: a step over sqrt(12), for a range of 4 spreads.
INT8_NOISE, INT4_NOISE = 4 / 127 / sqrt(12), 3 / 8 / sqrt(12)
NOISE = {"int8": INT8_NOISE, "fp8": FP8_ERROR / 2, "bf16": BF16_ERROR / 2, "w8a16": INT8_NOISE}
NOISE |= {"w4a16": INT4_NOISE, "w4a8": INT4_NOISE}
TINY_LLAMA = {
    "model_type": "llama", "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 50,
    "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True,
}  # fmt: skip
seeds = st.integers(0, 2**16)


def nodes_of(graph, operator_class):
    return [node for node in graph.nodes if isinstance(node.operator, operator_class)]


def converted(graph, inputs, precision="int8", **others):
    result = convert(graph, Formats(precision=precision, **others), lambda: calibration.observe(graph, [inputs]))
    expanded = expand(result)
    assert all(is_primitive(expanded, node) for node in expanded.nodes)
    return result


def real_outputs(graph, inputs):
    def stored(tensor, value):
        is_real = tensor.quantisation and value.dtype == np.float32
        return tensor.quantisation.stored(value, tensor.dtype) if is_real else value.astype(tensor.dtype.numpy)

    outputs = evaluate(graph, {name: stored(graph.tensors[name], value) for name, value in inputs.items()})
    quants = {name: graph.tensors[name].quantisation for name in outputs}
    return {
        name: quants[name].real(each) if quants[name] else each.astype(np.float32) for name, each in outputs.items()
    }


def both(net, output, precision="bf16", **others):
    """The converted graph's values and the float graph's."""
    graph = net.finish([output])
    ours = real_outputs(converted(graph, net.values, precision, **others), net.values)
    return ours[output], evaluate(graph, net.values)[output]


def gap(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def structure(graph):
    return [(node.op, node.name, [(each.shape, each.dtype) for each in graph.operands(node)]) for node in graph.nodes]


def passes(graph, size):
    """The operators that cost the vector unit a pass over `size` elements. Casts and reductions ride on others."""
    free = {
        "cast",
        "conv2d",
        "depthwise_conv2d",
        "fully_connected",
        "matmul",
        "reshape",
        "transpose",
        "concat",
        "slice",
    }
    return [node.op for node in graph.nodes if graph.tensors[node.output].size == size and node.op not in free]


def without_values(graph):
    def refuse():
        raise AssertionError("a constant was built")

    tensors = {
        name: replace(each, make_value=refuse) if each.is_constant else each for name, each in graph.tensors.items()
    }
    return replace(graph, tensors=tensors)


# Functions and pools

FUNCTION_CASES = [Function(name) for name in FUNCTIONS]
FUNCTION_CASES += [Function("power", alpha=alpha) for alpha in (0.0, 2.0, 3.0, 6.0, -1.0, -3.0, 0.5, -0.5, 1.7)]
FUNCTION_CASES += [Function("leaky_relu", alpha=alpha) for alpha in (0.0, -0.5, 2.0)]
FUNCTION_CASES += [Function("hard_sigmoid", alpha=0.3, beta=0.1), Function("layer_norm", eps=0.5)]


@pytest.mark.parametrize("function", FUNCTION_CASES, ids=str)
def test_a_function_is_as_good_as_float32_allows(function):
    net = Net()
    sizes = np.array([[1e-3], [1], [5], [20]])
    x = (sizes * net.random.uniform(-4, 4, (4, 50))).astype(np.float32)
    x[1, 0] = 0

    with np.errstate(all="ignore"):
        ours, exact = both(net, net.op(function, net.given(values=x)))

    # At most 8 roundings, each of a value no larger than 1, the row's largest, or the result times log(result).
    largest = np.maximum(np.abs(x).max(-1, keepdims=True), 1)
    is_finite = np.isfinite(exact)
    allowed = 8 * FLOAT32_ERROR * (largest + 10 * np.abs(exact))
    assert (np.abs(ours[is_finite] - exact[is_finite]) <= allowed[is_finite]).all()
    np.testing.assert_array_equal(ours[~is_finite], exact[~is_finite])


@settings(max_examples=30)
@given(seeds, st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.sampled_from([1, 3]), st.data())
def test_an_average_is_off_by_one_rounding_of_its_pixels(seed, height, width, stride, channels, data):
    net, window = Net(seed), {"kernel": (height, width), "stride": (stride, 1)}
    pad = tuple(data.draw(st.integers(0, size - 1)) for size in (height, height, width, width))
    pool = data.draw(st.sampled_from([GlobalAvgPool(), AvgPool2d(**window), PaddedAvgPool2d(**window, pad=pad)]))
    x = net.given((2, 4, data.draw(st.sampled_from([4, 7])), channels))

    ours, exact = both(net, net.op(pool, x))

    assert (np.abs(ours - exact) <= BF16_ERROR * pool.reference([np.abs(net.values[x])])).all()


@settings(max_examples=30)
@given(seeds, st.lists(st.integers(1, 9), min_size=4, max_size=4), st.sampled_from(["corners", "centres", "origin"]))
def test_bilinear_resize_of_float32_loses_only_its_last_bits(seed, sizes, grid):
    net = Net(seed)

    ours, exact = both(net, net.op(Resize(size=tuple(sizes[2:]), grid=grid), net.given((2, *sizes[:2], 3))))

    np.testing.assert_allclose(ours, exact, atol=8 * FLOAT32_ERROR * np.abs(net.values["x"]).max())


def test_a_chain_of_constants_is_one_pass():
    net = Net()
    x = net.op(Mul(), net.noise(8), net.op(Sub(), net.fixed(3), net.given((5, 8))))
    y = net.op(Sub(), net.op(Add(), net.op(Mul(), x, net.fixed(-0.5)), net.noise((1, 8))), net.noise(8))

    assert [node.op for node in converted(net.finish([y]), net.values).nodes] == ["affine"]
    np.testing.assert_allclose(*both(net, y), atol=1e-5)


# Products


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_product_has_the_noise_of_its_formats_and_no_less(precision):
    net = Net()

    ours, exact = both(net, net.dense(net.given((16, 200)), 24), precision)

    assert NOISE[precision] / 3 < gap(ours, exact) < NOISE[precision] * sqrt(3)  # two factors and the result


@pytest.mark.parametrize(
    ("formats", "weight_bytes"),
    [
        ({"precision": "int8"}, 8 * 320),
        ({"precision": "fp8"}, 8 * 320),
        ({"precision": "bf16"}, 8 * 320 * 2),
        ({"precision": "w8a16"}, 8 * (320 + 3 * 2)),
        ({"precision": "w4a16"}, 8 * (160 + 3 * 2)),
        ({"precision": "w4a16", "group": 32}, 8 * (160 + 10 * 2)),
        ({"precision": "w4a8"}, 8 * (160 + 3)),
        ({"bits": 4}, 8 * 160),
    ],
)
def test_weights_take_the_bytes_of_their_format(formats, weight_bytes):
    net = Net()

    graph = convert(net.finish([net.dense(net.given((1, 320)), 8)]), Formats(**formats), None)

    assert (
        sum(each.nbytes for each in graph.tensors.values() if each.is_constant and len(each.shape) == 2) == weight_bytes
    )


@pytest.mark.parametrize("precision", ["w4a16", "w4a8"])
def test_depthwise_weights_have_the_type_of_the_activations(precision):
    net = Net()
    y = net.weighted(DepthwiseConv2d(), net.given((1, 5, 5, 4)), (3, 3, 4, 1))

    graph = converted(net.finish([y]), net.values, precision)

    ((x, weights, _),) = map(graph.operands, nodes_of(graph, DepthwiseConv2d))
    assert weights.is_constant
    assert weights.dtype is x.dtype


@settings(max_examples=30)
@given(seeds, st.integers(1, 40), st.integers(1, 40))
def test_searched_groups_beat_plain_rounding(seed, terms, group):
    rows = np.random.default_rng(seed).standard_t(4, (6, terms)).astype(np.float32)
    rows[0] = 0

    ours = Unpack(group).reference(in_groups(rows, group, DType.INT4, DType.BFLOAT16)).astype(np.float32)

    parts = np.split(rows[1:], range(group, terms, group), axis=1)
    steps = [np.abs(part).max(1, keepdims=True) / 7 for part in parts]
    plain = np.hstack([np.rint(part / step) * step for part, step in zip(parts, steps, strict=True)])
    assert not ours[0].any()
    assert gap(ours, rows) <= gap(plain, rows[1:]) + 2 * BF16_ERROR


def test_the_group_scales_of_w4a8_never_saturate():
    rows = np.random.default_rng(0).uniform(-120, 120, (50, 64)).astype(np.float32)

    codes, scales = in_groups(rows, 8, DType.INT4, DType.INT8)

    products = codes.astype(int) * scales.astype(int).repeat(8, axis=1)
    np.testing.assert_array_equal(Unpack(8).reference([codes, scales]), products)


def test_weights_that_are_not_numbers_are_refused():
    net = Net()
    y = net.op(FullyConnected(), net.given((1, 2)), net.fixed([[1, np.nan]]), net.fixed(0))

    with pytest.raises(InputError, match="an infinity or a NaN"):
        both(net, y, "w4a16")


# Convolutional networks in int8


@pytest.mark.parametrize("name", ["mobilenetv2", "resnet18"])
def test_a_plain_cnn_is_quantised_as_on_any_machine(name):
    graph = built(name, resolution=32)

    ours, usual = convert(graph, Formats(), None), quantiser.quantise(graph, None)

    assert [node.operator for node in ours.nodes] == [node.operator for node in usual.nodes]
    assert {node.name for node in nodes_of(ours, Clamp)} == {node.name for node in nodes_of(usual, Clamp)}


@pytest.mark.parametrize("bits", [8, 4])
def test_a_plain_cnn_has_the_values_that_it_has_on_any_machine(bits):
    net = Net()
    x = net.op(Clamp(0.0, 6.0), net.conv(net.given((1, 6, 6, 3)), 8, 3))
    x = net.op(MaxPool2d(kernel=(2, 2), stride=(2, 2)), net.op(Add(), x, net.conv(x, 8)))
    graph = net.finish([y := net.dense(net.op(GlobalAvgPool(), x), 5)])

    usual = quantiser.quantise(graph, lambda: calibration.observe(graph, [net.values]), bits)

    np.testing.assert_array_equal(both(net, y, "int8", bits=bits)[0], evaluate(usual, net.values)[y])


def test_a_block_of_splits_and_joins_stays_int8_and_is_never_rescaled_twice():
    net = Net()

    def layer(x, outputs):
        y = net.conv(x, outputs)
        return net.op(Mul(), y, net.function("sigmoid", y))

    x = layer(net.given((1, 6, 6, 3)), 16)
    halves = net.channels(x, 0, 8), net.channels(x, 8, 16)
    joined = net.op(Concat(3), *halves, net.op(Add(), halves[1], layer(halves[1], 8)))
    pooled = net.op(MaxPool2d(kernel=(3, 3), stride=(1, 1)), net.op(Pad(((0, 0), (1, 1), (1, 1), (0, 0))), joined))
    y = net.conv(net.op(Concat(3), joined, pooled), 4)

    graph = converted(net.finish([y]), net.values)

    assert [node.op for node in graph.nodes if graph.tensors[node.output].dtype.is_float] == ["dequantize"]
    assert [graph.writer[node.inputs[0]].op for node in nodes_of(graph, Table)] == ["rescale"] * 2
    assert gap(*both(net, y, "int8")) < INT8_NOISE * sqrt(10) * 2  # ten roundings, to ranges that are shared


def test_squeeze_and_excite_takes_two_passes():
    net = Net()
    y = net.conv(net.excited(net.function("silu", net.conv(net.given((2, 5, 5, 3)), 8))), 4)

    graph = converted(net.finish([y]), net.values)

    assert passes(graph, 2 * 5 * 5 * 8) == ["rescale", "table", "mul", "add"]
    assert gap(*both(net, y, "int8")) < INT8_NOISE * sqrt(8)


def test_an_output_that_joins_large_and_small_values_keeps_both():
    net = Net()
    x = net.given((1, 4, 4, 8))
    y = net.op(Concat(3), net.op(Mul(), net.conv(x, 4), net.fixed(640)), net.function("sigmoid", net.conv(x, 4)))

    ours, exact = both(net, y, "int8")

    assert gap(ours[..., 4:], exact[..., 4:]) < INT8_NOISE * sqrt(3)


# Transformers


@pytest.mark.parametrize("precision", ["int8", "fp8", "bf16"])
@pytest.mark.parametrize("hidden", [None, -1e9, -inf, float(np.finfo(np.float32).min)])
def test_attention_is_unharmed_by_its_mask(precision, hidden):
    net = Net()

    ours, exact = both(net, net.attention(net.given((2, 24, 16)), hidden), precision)

    assert gap(ours, exact) < NOISE[precision] * sqrt(9)  # the input, three weights, q, k, v, powers, result


@pytest.mark.parametrize("precision", ["int8", "fp8", "bf16"])
def test_the_passes_of_a_transformer_block(precision):
    net = Net()
    x = net.dense(net.given((1, 7, 3)), 16)
    attended = net.dense(net.attention(net.dense(net.layer_norm(x), 8)), 16)
    y = net.dense(net.layer_norm(net.op(Add(), x, attended)), 5)

    graph = converted(net.finish([y]), net.values, precision)

    norm = ["sub", "mul", "mul", "affine"]
    assert passes(graph, 7 * 7) == ["affine", "sub", "function"]
    assert passes(graph, 7 * 16) == ["affine", *norm, "affine", "add", *norm]
    assert passes(graph, 7 * 8)[4:] == ["mul"]  # after the four layers, the division by the sum of the powers


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_model(made := tmp_path_factory.mktemp("llama"), TINY_LLAMA)
    return made


@pytest.fixture(scope="module")
def llama(folder):
    graph = expanded(models.load_model(folder, {"context": 9, "batch": 2}).graph)
    sample = calibration.seeded_sample(graph)
    return graph, {name: value / 4 if name in graph.state else value for name, value in sample.items()}


@pytest.mark.parametrize("precision", ["int8", "fp8", "bf16"])
@pytest.mark.parametrize("kv", [None, "int8", "fp8", "bf16"])
def test_the_cache_has_its_own_type(llama, precision, kv):
    graph, inputs = llama

    result = converted(graph, inputs, precision, kv=kv)

    dtype = {"int8": DType.INT8, "fp8": DType.FLOAT8, "bf16": DType.BFLOAT16}[kv or precision]
    assert result.state == graph.state
    for cache, extension in ((result.tensors[a], result.tensors[b]) for a, b in graph.state.items()):
        assert (cache.dtype, extension.dtype, cache.quantisation) == (dtype, dtype, extension.quantisation)
    noise = max(NOISE[precision], {"int8": 1 / 16 / sqrt(12), "fp8": NOISE["fp8"]}.get(kv or precision, 0))
    ours = real_outputs(result, inputs)
    assert all(gap(ours[name], exact) < noise * sqrt(20) for name, exact in evaluate(graph, inputs).items())


@pytest.mark.parametrize("params", [{"prompt": 8}, {"context": 1}])
@pytest.mark.parametrize("formats", [Formats(), Formats(precision="bf16", kv="fp8")])
def test_what_starts_a_cache_is_what_a_later_step_takes(folder, llama, params, formats):
    first = convert(expanded(models.load_model(folder, params).graph), formats, None)
    later = convert(llama[0], formats, None)

    for name in first.outputs[1:]:
        made, taken = first.tensors[name], later.tensors[name.removesuffix(".new")]
        assert (made.dtype, made.quantisation) == (taken.dtype, taken.quantisation)
    assert len(first.outputs) == 3


@pytest.mark.parametrize(("kv", "nearest"), [("bf16", [0.30078125, -1000.0]), ("fp8", [0.3125, -448.0])])
@pytest.mark.parametrize("suffix", [".npy", ".bin"])
def test_a_float_cache_is_read_and_written_as_real_values(llama, tmp_path, kv, nearest, suffix):
    graph = convert(llama[0], Formats(precision="bf16", kv=kv), None)
    ends, file = endpoints(graph, ["layers.0.keys"]), tmp_path / f"keys{suffix}"

    (staged,) = tensors.read_inputs(np.resize([0.3, -1000], ends[0].shape), ends, Preprocessing()).values()
    file.write_bytes(tensors.output_bytes(staged, file))
    (again,) = tensors.read_inputs(file, ends, Preprocessing()).values()

    assert again.dtype == graph.tensors["layers.0.keys"].dtype.numpy
    assert again.astype(float).ravel()[:2].tolist() == nearest
    assert np.load(file).dtype == np.float32 if suffix == ".npy" else file.stat().st_size == again.nbytes


def test_a_note_says_when_the_int8_cache_clips(llama):
    graph, inputs = llama
    ranges = calibration.observe(graph, [inputs])

    def notes(largest):
        observed = {**ranges, "layers.0.keys.new": (-largest, 1.0), "layers.0.values.new": (-1.0, 1.0)}
        return convert(graph, Formats(), lambda: observed).notes[len(graph.notes) :]

    assert notes(7.5) == ()
    assert notes(20.0) == ("the int8 KV cache clips at 8, but layers.0.keys.new reaches 20; give --param kv=bf16",)


@pytest.mark.parametrize("precision", ["int8", "fp8", "bf16"])
def test_a_tied_head_shares_the_embedding_table(llama, precision):
    graph = convert(llama[0], Formats(precision=precision), None)

    (table,) = (each for each in graph.tensors.values() if each.shape == (50, 32))
    assert table.dtype is Formats(precision=precision).activations
    assert [node.op for node in graph.readers[table.name]] == ["gather", "fully_connected"]


# Any graph


@settings(max_examples=80)
@given(seeds, st.integers(1, 6), st.sampled_from(PRECISIONS))
def test_any_graph_converts_with_the_same_structure_whether_or_not_it_is_calibrated(seed, steps, precision):
    net = RandomNet(seed)
    graph = net.build(steps)

    result = converted(graph, net.values, precision)

    assert structure(result) == structure(convert(without_values(graph), Formats(precision=precision), None))
    ours = real_outputs(result, net.values)
    for name, exact in evaluate(graph, net.values).items():
        # A node rounds at most three times. A product of activations doubles an error, and a border widens a range.
        size = max(np.linalg.norm(exact), sqrt(exact.size))
        assert np.linalg.norm(ours[name] - exact) < 2 * NOISE[precision] * sqrt(3 * len(graph.nodes)) * size


def test_layers_keep_the_models_names():
    graph = built("vit_tiny", resolution=16)

    names = Counter(node.name for node in convert(graph, Formats(), None).nodes)

    assert all(names[f"blocks.3.{each}"] == 1 for each in ("attn.qkv", "attn.context", "attended", "mlp.fc1.gelu"))


# Models that are quantised already


def test_a_quantised_model_keeps_every_bit_and_its_float_parts_stay_int8_where_they_can():
    net = Net()
    x = net.op(Dequantize(0.05, -7), net.given(values=net.random.integers(-128, 128, (2, 3, 8), np.int8)))
    curved = net.op(Quantize(0.03, 11, "away"), net.op(Mul(), x, net.function("sigmoid", x)))
    padded = net.op(Pad(((0, 0), (0, 0), (1, 0)), 0.33), net.op(Dequantize(0.03, 11), curved))
    joined = net.op(Quantize(0.04, 3, "even"), net.op(Transpose((1, 0, 2)), net.op(Concat(2), x, padded)))
    outside = net.op(Pad(((1, 0), (0, 0), (0, 0)), 99.0), net.op(Gather(1), x, net.literal("at", np.int32([2, 0]))))
    graph = replace(net.finish([joined, outside, net.op(Cast(DType.INT32), net.op(Reshape((48,)), x))]), quantised=True)

    result = converted(graph, net.values)

    np.testing.assert_equal(evaluate(result, net.values), evaluate(graph, net.values))
    assert [result.tensors[node.output].dtype for node in nodes_of(result, Concat)] == [DType.INT8]


@needs_full_data
@pytest.mark.parametrize("file", ["tflite/mcunet_vww.tflite", "onnx/mobilenet_v2_0.35_128_qdq.onnx"])
def test_a_quantised_file_gives_what_it_gives_on_any_machine(file):
    graph = models.load_model(FULL / "models" / file, {}).graph
    inputs = calibration.seeded_sample(graph)
    usual = quantiser.quantise(graph, lambda: calibration.observe(graph, [inputs])) if graph.is_float else graph

    ours = evaluate(converted(graph, inputs), inputs)

    for name, expected in evaluate(usual, inputs).items():
        np.testing.assert_allclose(ours[name], expected, rtol=1e-6)  # a float softmax ends the ONNX file


@pytest.mark.parametrize(("key", "value"), [("precision", "bf16"), ("bits", 4)])
def test_a_quantised_model_refuses_another_precision(key, value):
    graph = quantiser.quantise(built("conv"), None)

    with pytest.raises(InputError, match=f"{key}={value}: conv is quantised already"):
        convert(graph, Formats(**{key: value}), None)


def test_4_bits_go_only_with_int8():
    with pytest.raises(ValidationError, match="cannot be combined with precision=fp8"):
        Formats(precision="fp8", bits="4")
