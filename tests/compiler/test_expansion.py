"""Every rewrite into primitives, against the reference of the operator that it replaces."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from archsim.api import models, quantising
from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.conversions import Cast, FlipSign, Rescale, Unpack
from archsim.workloads.operators.elementwise import Add, Affine, Clamp, Mul
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.integer_norms import LayerNorm, Softmax, TfliteSoftmax
from archsim.workloads.operators.layout import Concat, Gather, Pad, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d, PaddedAvgPool2d, Resize
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected
from archsim.workloads.scaling import Scaling
from archsim_compiler.expansion import expand
from archsim_compiler.primitives import is_primitive
from reference import FULL, needs_full_data

few = settings(max_examples=30)
seeds = st.integers(0, 2**16)
int8s = st.integers(-128, 127)


def tuples(count, least, most):
    return st.tuples(*[st.integers(least, most)] * count)


images = st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(1, 9), st.integers(1, 5))


class Case(GraphBuilder):
    """A graph with seeded inputs. Floats are small and whole, so that their sums are exact in any order."""

    def __init__(self, seed=0):
        super().__init__("case")
        self.random, self.values = np.random.default_rng(seed), {}

    def draw(self, shape, dtype, limits=None):
        least, most = limits or ((-8, 8) if dtype.is_float else dtype.limits)
        return self.random.integers(least, most, shape, endpoint=True).astype(dtype.numpy)

    def given(self, shape, dtype=DType.INT8, limits=None):
        name = self.input(self.fresh("x"), shape, dtype)
        self.values[name] = self.draw(shape, dtype, limits)
        return name

    def fixed(self, shape, dtype, limits=None):
        return self.literal("c", self.draw(shape, dtype, limits))

    def then(self, operator, *inputs):
        try:
            return self.derive(operator, operator.kind, inputs)
        except InputError as error:
            assume("window" not in str(error))
            raise

    def check(self, *outputs):
        graph = self.finish(outputs)
        expanded = assert_expands(graph, self.values)
        assert expanded.writer[outputs[0]].name == graph.writer[outputs[0]].name
        return expanded


def assert_expands(graph, values, left=()):
    expanded = expand(graph)

    assert [node.op for node in expanded.nodes if not is_primitive(expanded, node)] == list(left)
    for node in expanded.nodes:
        result = expanded.tensors[node.output]
        assert node.operator.result_type(expanded.operands(node)) == (result.shape, result.dtype)
    assert (expanded.inputs, expanded.outputs) == (graph.inputs, graph.outputs)
    got = evaluate(expanded, values)
    for name, expected in evaluate(graph, values).items():
        np.testing.assert_array_equal(got[name], expected, strict=True)
    return expanded


def of_kind(graph, kind):
    return [node for node in graph.nodes if isinstance(node.operator, kind)]


@few
@given(seeds, images, tuples(2, 1, 4), tuples(2, 1, 3), tuples(4, 0, 2), st.sampled_from([DType.INT8, DType.FLOAT32]))
def test_max_pool(seed, shape, kernel, stride, pad, dtype):
    case = Case(seed)

    case.check(case.then(MaxPool2d(kernel=kernel, stride=stride, pad=pad), case.given(shape, dtype)))


@pytest.mark.parametrize("narrow", [DType.BFLOAT16, DType.FLOAT8])
def test_a_pool_of_a_widened_image_pads_the_narrow_one(narrow):
    case = Case()
    wide = case.then(Cast(DType.FLOAT32), case.given((1, 5, 6, 3), narrow, (-8, -1)))

    graph = case.check(case.then(MaxPool2d(kernel=(3, 3), stride=(2, 2), pad=(1, 1, 1, 1)), wide))

    assert [graph.tensors[node.output].dtype for node in of_kind(graph, Pad)] == [narrow, narrow]


@few
@given(seeds, images, st.none() | tuples(2, 1, 4), tuples(2, 1, 3), st.integers(-300, 300), int8s, st.integers(0, 9))
def test_scaled_means(seed, shape, kernel, stride, input_zp, output_zp, left_shift):
    case, shift = Case(seed), (34 + left_shift,)
    scaling = Scaling(
        multiplier=(1_234_567_891,), shift=shift, input_zp=input_zp, output_zp=output_zp, left_shift=left_shift
    )
    pool = AvgPool2d(kernel=kernel, stride=stride, scaling=scaling) if kernel else GlobalAvgPool(scaling)

    case.check(case.then(pool, case.given(shape)))


@few
@given(seeds, images, tuples(2, 1, 6), tuples(2, 1, 3), st.just((0,) * 4) | tuples(4, 0, 2), st.sampled_from([0, 128]))
def test_padded_mean(seed, shape, kernel, stride, pad, offset):
    case = Case(seed)

    case.check(case.then(PaddedAvgPool2d(kernel=kernel, stride=stride, pad=pad, offset=offset), case.given(shape)))


@few
@given(seeds, images, tuples(2, 1, 19), st.sampled_from(["corners", "centres", "origin"]))
def test_resize(seed, shape, size, grid):
    case = Case(seed)

    case.check(case.then(Resize(size=size, grid=grid), case.given(shape)))


@few
@given(seeds, images, st.integers(-4, 3), st.integers(0, 30), st.sampled_from([0, 2**15, 2**31 - 1]))
def test_softmax(seed, shape, axis, frac_bits, largest):
    case = Case(seed)
    exponentials = case.fixed((256,), DType.INT32, (0, largest))

    case.check(case.then(Softmax(axis=axis, frac_bits=frac_bits), case.given(shape), exponentials))


@few
@given(seeds, st.sampled_from([1, 2, 10, 1001, 9000]), st.integers(2**30, 2**31 - 1), st.integers(10, 28))
def test_tflite_softmax(seed, width, multiplier, left_shift):
    case, rows = Case(seed), 1 + 4000 // width

    case.check(case.then(TfliteSoftmax(multiplier=multiplier, left_shift=left_shift), case.given((rows, width))))


@few
@given(seeds, st.integers(1, 70), int8s, st.integers(0, 2**20), st.integers(0, 30), st.sampled_from([None, (3, 4)]))
def test_layer_norm(seed, width, input_zp, eps_term, frac_bits, limits):
    case, norm = Case(seed), LayerNorm(input_zp=input_zp, eps_term=eps_term, frac_bits=frac_bits)
    gain, bias = case.fixed((width,), DType.INT8), case.fixed((width,), DType.INT32)

    case.check(case.then(norm, case.given((2, 9, width), limits=limits), gain, bias))


@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT8])
def test_flip_sign(dtype):
    case = Case()

    case.check(case.then(FlipSign(), case.given((4000,), dtype)))


@pytest.mark.parametrize("dtype", [DType.INT32, DType.FLOAT32])
def test_a_sum_of_many_saturates_once(dtype):
    case = Case()

    case.check(case.then(Add(), *(case.given(shape, dtype) for shape in [(9, 8), (8,), (9, 1), (9, 8)])))


def weights_as(case, form, shape, dtype):
    if form == "unpack":
        terms = np.prod(shape[1:])
        scales = case.fixed((shape[0], -(-terms // 4)), dtype, (1, 2))
        return case.then(Unpack(4), case.fixed(shape, DType.INT4), scales)
    if form == "cast":
        return case.then(Cast(dtype), case.fixed(shape, DType.INT4))
    return case.given(shape, dtype) if form == "input" else case.fixed(shape, dtype)


@settings(max_examples=80)
@given(
    seeds,
    tuples(3, 1, 3),
    tuples(2, 1, 3),
    st.fixed_dictionaries({"pad": tuples(4, 0, 1), "stride": tuples(2, 1, 2), "dilation": tuples(2, 1, 2)}),
    st.sampled_from([DType.INT8, DType.BFLOAT16, DType.FLOAT8]),
    st.sampled_from(["constant", "cast", "unpack", "input"]),
    st.booleans(),
    st.booleans(),
)
def test_convolutions(seed, sizes, kernel, window, dtype, form, depthwise, bias_is_input):
    assume(not (depthwise and form == "unpack"))
    case, (groups, inputs, outputs) = Case(seed), sizes
    channels = groups * outputs
    zero_points = {} if dtype.is_float else {"input_zp": -7, "weight_zp": 3}
    if depthwise:
        conv, shape, inputs = DepthwiseConv2d(**window, **zero_points), (*kernel, groups, outputs), 1
    else:
        conv, shape = Conv2d(groups=groups, **window, **zero_points), (channels, *kernel, inputs)
    bias = (case.given if bias_is_input else case.fixed)(
        (channels,), DType.FLOAT32 if dtype.is_float else DType.INT32, (-9, 9)
    )
    sums = case.then(conv, case.given((2, 5, 6, groups * inputs), dtype), weights_as(case, form, shape, dtype), bias)
    if dtype.is_float:
        scaled = case.then(Affine(), sums, case.fixed((channels,), DType.FLOAT32), case.fixed((1,), DType.FLOAT32))
    else:
        scaled = case.then(Rescale(Scaling.by(np.linspace(0.001, 0.003, channels), 0, 5)), sums)

    graph = case.check(case.then(Cast(dtype), case.then(Clamp(-90, 100), scaled)))

    for node in of_kind(graph, Conv2d | DepthwiseConv2d):
        _, weights, bias = graph.operands(node)
        assert bias.is_constant
        if form == "cast" and isinstance(node.operator, DepthwiseConv2d):  # only the array widens as it loads
            assert weights.is_constant
        elif form in ("cast", "unpack"):
            assert graph.operands(graph.writer[weights.name])[0].dtype is DType.INT4
    if not bias_is_input:
        assert all(graph.tensors[node.output].dtype is dtype for node in of_kind(graph, Concat))


def test_constants_fold_without_being_built():
    case, built = Case(), []
    weights = case.constant("w", (3, 2), DType.FLOAT32, lambda: built.append("w") or np.ones((3, 2), np.float32))
    narrow = case.then(Cast(DType.BFLOAT16), case.then(Transpose((1, 0)), case.then(Mul(), weights, weights)))
    y = case.then(FullyConnected(), case.given((4, 3), DType.BFLOAT16), narrow, case.zeros("b", 2))
    case.then(Function("gelu"), y)

    graph = expand(case.finish([y], ["a note"]))

    assert ([node.op for node in graph.nodes], graph.notes, built) == (["fully_connected"], ("a note",), [])
    case.check(y)


def test_tied_weights_stay_packed_for_the_array():
    case = Case()
    table = weights_as(case, "unpack", (6, 8), DType.BFLOAT16)
    rows = case.then(Gather(0), table, case.given((3,), DType.INT32, (0, 5)))

    graph = case.check(case.then(FullyConnected(), rows, table, case.zeros("b", 6)))

    assert [node.op for node in graph.nodes] == ["unpack", "gather", "fully_connected"]
    assert graph.operands(graph.nodes[1])[0].is_constant


def test_an_output_of_constants_keeps_its_node():
    case = Case()
    known = case.then(Mul(), case.fixed((3,), DType.INT32, (0, 9)), case.fixed((3,), DType.INT32, (0, 9)))

    case.check(known, case.then(Add(), known, case.given((3,), DType.INT32)))


def test_what_has_no_exact_form_is_left_for_the_host():
    case = Case()
    x = case.then(Function("gelu"), case.given((1, 4, 4, 2), DType.FLOAT32))
    y = case.then(Conv2d(groups=2), x, case.fixed((2, 1, 1, 1), DType.FLOAT32), case.zeros("b", 2))

    assert_expands(case.finish([y]), case.values, left=["function", "conv2d"])


@needs_full_data
@pytest.mark.parametrize(
    "file",
    [
        "models/tflite/kws_ref_model.tflite",
        "models/tflite/micro_speech_quantized.tflite",
        "models/tflite/mobilenet_v1_0.25_128_quant.tflite",
        "models/tflite/person_detect.tflite",
        "models/tflite/pretrainedResnet_quant.tflite",
        "models/onnx/mnist.onnx",
        "kea1/vit/mini_vit_int8.kgraph.json",
    ],
)
def test_public_models_become_primitives(file):
    graph, case = quantising.quantised(models.load_model(FULL / file, {}), True), Case()
    values = {name: case.draw(graph.tensors[name].shape, graph.tensors[name].dtype) for name in graph.inputs}

    assert_expands(graph, values)
