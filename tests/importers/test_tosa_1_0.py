"""TOSA 1.0 in and out. What archsim writes must read back alike, and Arm's reference model must agree with both."""

import numpy as np
import onnx
import pytest

import archsim
from archsim import InputError
from archsim.api.models import load_model
from archsim.workloads.importers.tosa import read_tosa
from archsim.workloads.interpreter import evaluate
from archsim_compiler.tosa.writer import Value, integers
from onnx_models import model_of, step, whole
from reference import FULL, needs_full_data
from tflite_cases import cases
from tosa_tools_driver import needs_tosa_tools, on_reference_model, validated

RNG = np.random.default_rng(0)
TFLITE_MODELS = dict(cases(RNG))
JUDGES = ["archsim", pytest.param("tosa-tools", marks=needs_tosa_tools)]


def noise(graph):
    rng, inputs = np.random.default_rng(1), {}
    for each in (graph.tensors[name] for name in graph.inputs):
        values = rng.normal(size=each.shape) if each.dtype.is_float else rng.integers(-128, 128, each.shape)
        inputs[each.name] = values.astype(each.dtype.numpy)
    return inputs


def answers(judge, path, inputs, count):
    if judge == "archsim":
        return [list(evaluate(read_tosa(path), inputs).values())]
    printed = validated(path)
    return [on_reference_model(printed, inputs.values(), count), list(evaluate(read_tosa(printed), inputs).values())]


def check_export(judge, source, folder, tolerance=0):
    graph = load_model(source, {}).graph
    inputs = noise(graph)
    expected = evaluate(graph, inputs)

    archsim.quantize(source, folder / "m.mlir")

    for outputs in answers(judge, folder / "m.mlir", inputs, len(expected)):
        for ours, theirs in zip(outputs, expected.values(), strict=True):
            np.testing.assert_allclose(ours.astype(theirs.dtype), theirs, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("name", TFLITE_MODELS)
def test_a_tflite_operator_is_exported_bit_for_bit(name, judge, tmp_path):
    (tmp_path / "m.tflite").write_bytes(TFLITE_MODELS[name])

    check_export(judge, tmp_path / "m.tflite", tmp_path)


@needs_full_data
@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("name", ["kws_ref_model", "mobilenet_v1_0.25_128_quant"])
def test_a_real_model_is_exported_bit_for_bit(name, judge, tmp_path):
    check_export(judge, FULL / "models" / "tflite" / f"{name}.tflite", tmp_path)


def real(*shape):
    return RNG.normal(size=shape).astype(np.float32)


CONV = step("Conv", real(6, 3, 3, 3) / 5, real(6), strides=[2, 2], group=2)
FLOAT_MODELS = {
    "a CNN": [
        CONV,
        step("Relu"),
        step("GlobalAveragePool"),
        step("Flatten"),
        step("Gemm", real(6, 4)),
        step("Softmax"),
    ],
    "attention": [
        step("Transpose", perm=[0, 1, 3, 2]),
        step("MatMul", "x"),
        step("LayerNormalization", real(8), real(8)),
        step("Gelu"),
    ],
    "searches": [step("Round"), step("CumSum", np.int64(1)), step("TopK", whole(2))._replace(outputs=2, passes_on=1)],
    "choices": [
        step("Less", np.float32(0.3)),
        step("Where", "x", real(8)),
        step("Resize", "", "", whole(1, 6, 9, 5), mode="linear"),
    ],
}


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_a_float_model_is_exported_as_its_kgraph_is(name, judge, tmp_path):
    onnx.save(model_of(FLOAT_MODELS[name], (1, 6, 7, 8)), tmp_path / "m.onnx")
    for saved in ("m.kgraph.json", "direct.mlir"):
        archsim.quantize(tmp_path / "m.onnx", tmp_path / saved)

    check_export(judge, tmp_path / "m.kgraph.json", tmp_path, tolerance=2e-5)

    assert (tmp_path / "direct.mlir").read_text() == (tmp_path / "m.mlir").read_text()


def test_an_exported_network_stays_on_the_device_and_keeps_its_scales(cli):
    params = ["--param", "resolution=32", "--param", "classes=5"]
    cli("quantize", "resnet18", "-o", "m.mlir", "--function", "net", *params)
    image = RNG.normal(size=(1, 32, 32, 3)).astype(np.float32)

    ours = archsim.run("kea1", "m.mlir", params={"function": "net"}, inputs=image)

    theirs = archsim.run("kea1", "resnet18", params={"resolution": 32, "classes": 5}, inputs=image)
    np.testing.assert_equal(ours.outputs, theirs.outputs)
    assert ours.to_dict()["host_ops"] == []
    assert ours.cycles == pytest.approx(theirs.cycles, rel=0.02)


@needs_full_data
def test_what_tosa_cannot_express_is_named(tmp_path):
    (vit,) = (FULL / "kea1" / "vit").glob("*.kgraph.json")

    with pytest.raises(InputError, match=r"no exact form of layernorm \(\d nodes\)\."):
        archsim.quantize(vit, tmp_path / "m.mlir")
    assert not (tmp_path / "m.mlir").exists()


# Operators that archsim reads but never writes


def function_of(kind, operands, result, **attributes):
    """One operator. Its first operand is the input, a tuple is a shape, and any other array is a constant."""
    lines, values = [], [Value("%x", operands[0].shape, operands[0].dtype.name)]
    for number, each in enumerate(operands[1:]):
        is_shape, array = isinstance(each, tuple), np.asarray(each)
        values.append(Value(f"%{number}", array.shape, "shape" if is_shape else array.dtype.name))
        stored = f"tensor<{array.size}xindex>" if is_shape else values[-1].type
        op = "const_shape" if is_shape else "const"
        lines.append(
            f'%{number} = "tosa.{op}"() <{{values = dense<{array.tolist()}> : {stored}}}> : () -> {values[-1].type}'
        )
    made, table = Value("%y", *result).type, ", ".join(f"{key} = {value}" for key, value in attributes.items())
    names, types = ", ".join(each.name for each in values), ", ".join(each.type for each in values)
    lines.append(f'%y = "tosa.{kind}"({names}) {{{table}}} : ({types}) -> {made}')
    head = f'func.func @main(%x: {values[0].type} {{tosa.tensor_name = "x"}}) -> ({made} {{tosa.tensor_name = "y"}}) {{'
    return "\n".join([head, *lines, f"return %y : {made}", "}"]), operands[0]


def ints(*shape, dtype=np.int8, most=127):
    return RNG.integers(-most, most, shape).astype(dtype)


X, WIDE, ZERO = ints(1, 4, 5, 3), ints(2, 7, dtype=np.int32, most=2**30), np.float32([0])
POOL = {"kernel": integers([3, 2]), "stride": integers([1, 2]), "pad": integers([1, 1, 0, 1])}
RESCALE = {"per_channel": "false", "input_unsigned": "false", "output_unsigned": "false"}
RESCALE |= {"rounding_mode": "#tosa.rounding_mode<SINGLE_ROUND>", "scale32": "false"}
BITS = RNG.integers(0, 32, (2, 7)).astype(np.int32)
READ_ONLY = {
    "a padded average": function_of(
        "avg_pool2d", [X, np.int8([9]), np.int8([-4])], ((1, 4, 3, 3), "int8"), acc_type="i32", **POOL
    ),
    "a float average": function_of(
        "avg_pool2d", [real(1, 4, 5, 3), ZERO, ZERO], ((1, 4, 3, 3), "float32"), acc_type="f32", **POOL
    ),
    "a transposed convolution": function_of(
        "transpose_conv2d",
        [X, ints(2, 3, 2, 3), np.int32([5, -9]), np.int8([7]), np.int8([-2])],
        ((1, 9, 13, 2), "int32"),
        acc_type="i32",
        out_pad=integers([-1, 1, 0, -1]),
        stride=integers([2, 3]),
    ),
    "conv3d": function_of(
        "conv3d",
        [ints(1, 3, 4, 3, 2), ints(2, 2, 2, 1, 2), np.int32([5]), np.int8([7]), np.int8([0])],
        ((1, 3, 2, 3, 2), "int32"),
        acc_type="i32",
        pad=integers([1, 0, 0, 0, 0, 0]),
        stride=integers([1, 2, 1]),
        dilation=integers([1, 1, 1]),
    ),
    **{
        f"resize, {mode}": function_of(
            "resize", [X, (4, 2, 6, 4), (-1, 0), (1, 0)], ((1, 8, 7, 3), dtype), mode=f"#tosa.resize_mode<{mode}>"
        )
        for mode, dtype in (("BILINEAR", "int32"), ("NEAREST_NEIGHBOR", "int8"))
    },
    "a short rescale": function_of(
        "rescale", [X, np.int16([20000]), np.int8([8]), np.int8([3]), np.int16([0])], (X.shape, "int16"), **RESCALE
    ),
    "a rounding shift": function_of("arithmetic_right_shift", [WIDE, BITS], (WIDE.shape, "int32"), round="true"),
    "a shift that overflows": function_of("logical_left_shift", [WIDE, BITS], (WIDE.shape, "int32")),
    "a cast that wraps": function_of("cast", [WIDE], (WIDE.shape, "int8")),
    "a cast that saturates": function_of("cast", [real(9) * 200], ((9,), "int8")),
    "negate": function_of("negate", [X, np.int8([30]), np.int8([50])], (X.shape, "int8")),
    "argmax": function_of("argmax", [X], ((1, 5, 3), "int32"), axis="1 : i32"),
    "reduce_min": function_of("reduce_min", [X], ((1, 4, 1, 3), "int8"), axis="2 : i32"),
    "reverse": function_of("reverse", [X], (X.shape, "int8"), axis="2 : i32"),
    "scatter": function_of("scatter", [ints(2, 4, 3), np.int32([[3, 0], [1, 2]]), ints(2, 2, 3)], ((2, 4, 3), "int8")),
    "gather": function_of("gather", [ints(2, 4, 3), np.int32([[3, 0], [1, 1]])], ((2, 2, 3), "int8")),
}


@needs_tosa_tools
@pytest.mark.parametrize("name", READ_ONLY)
def test_an_operator_equals_the_reference_model(name, tmp_path):
    text, x = READ_ONLY[name]
    (tmp_path / "m.mlir").write_text(text)
    printed = validated(tmp_path / "m.mlir")

    ours = archsim.run("edge", printed, inputs=x, verify=True).outputs["y"]

    (theirs,) = on_reference_model(printed, [x], 1)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01 if x.dtype == ours.dtype == np.float32 else 0)


# Functions, and the spellings of MLIR's releases

SEVERAL = """module attributes {tosa.description = "two networks"} {
  func.func private @both(%a: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
    %k = "tosa.const"() <{values = dense_resource<k> : tensor<2xi32>}> : () -> tensor<2xi32>
    %0 = tosa.add %a, %k : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
    return %0, %k : tensor<2xi32>, tensor<2xi32>
  }
  func.func @twice(%x: tensor<2xi32>) -> tensor<2xi32> {
    %0:2 = call @both(%x) : (tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>)
    %sum, %k = func.call @both(%0#0) : (tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>)
    return %sum : tensor<2xi32>
  }
  func.func @sizes(%x: tensor<2xi32>) -> tensor<2xi32> {
    %y = tosa.abs %x : (tensor<2xi32>) -> tensor<2xi32>
    return %y : tensor<2xi32>
  }
}
{-# dialect_resources: { builtin: { k: "0x040000000100000010000000" } } #-}
"""


def test_a_function_is_chosen_by_name_and_may_call_others(cli, tmp_path):
    (tmp_path / "m.mlir").write_text(SEVERAL)
    np.save("x.npy", [-5, 3])

    for name, expected in (("twice", [-3, 35]), ("@sizes", [5, 3])):
        assert cli("run", "kea1", "m.mlir", "--function", name, "--input", "x.npy", "--output", "y.npy")[0] == 0
        assert np.load("y.npy").tolist() == expected
    assert "has 2 functions: @twice, @sizes. Choose one with --function" in cli("run", "kea1", "m.mlir")[2]
    assert "Did you mean twice" in cli("run", "kea1", "m.mlir", "--function", "twise")[2]


@pytest.mark.parametrize("mode", ['"DOUBLE_ROUND"', "DOUBLE_ROUND", "#tosa.rounding_mode<DOUBLE_ROUND>"])
def test_the_spellings_of_earlier_releases_and_quantised_types_are_read(mode, tmp_path):
    stored = "tensor<3x!quant.uniform<i8:f32, 0.25:-2>>"
    constants = (("m", 2**30, "i32"), ("s", 32, "i8"), ("z", -2, "i8"))
    lines = [
        f'%{n} = "tosa.const"() <{{values = dense<{v}> : tensor<1x{t}>}}> : () -> tensor<1x{t}>'
        for n, v, t in constants
    ]
    (tmp_path / "m.mlir").write_text(f"""func.func @f(%x: {stored}) -> {stored} {{ {" ".join(lines)}
      %y = tosa.rescale %x, %m, %s, %z, %z {{input_unsigned = false, output_unsigned = false, per_channel = false,
        rounding_mode = {mode}, scale32 = true}}
        : ({stored}, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> {stored}
      return %y : {stored} }}""")

    result = archsim.run("kea1", tmp_path / "m.mlir", inputs=np.float32([0.25, -3, 10]))

    assert result.outputs["y"].tolist() == [-1, -5, 8]  # a quarter of 1, -12 and 40 steps, rounded twice
