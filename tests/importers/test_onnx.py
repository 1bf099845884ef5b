"""Each operator against onnxruntime: the imported float Graph closely, and the quantised program by cosine."""

import numpy as np
import onnx
import pytest
from onnx import helper

import archsim
from archsim import InputError
from archsim.api.quantising import folded
from archsim.workloads.importers.onnx import read_onnx
from archsim.workloads.interpreter import evaluate
from models import cosine
from onnx_models import Step, model_of, on_onnxruntime, step, whole

RNG = np.random.default_rng(0)
IMAGE = (2, 6, 7, 19)


def real(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def save(path, steps, shape=IMAGE, opset=21, dtype=np.float32):
    onnx.save(model_of(steps, shape, opset, dtype), path)
    return path


CONV = step("Conv", real(6, 6, 3, 3) / 7, pads=[1] * 4)
CASES = {
    "conv 1x3, strides 2 and 1, uneven padding": [
        step("Conv", real(5, 6, 1, 3), real(5), strides=[2, 1], pads=[0, 2, 1, 0])
    ],
    "grouped, dilated": [step("Conv", real(9, 2, 3, 2), group=3, dilations=[2, 3])],
    "depthwise": [step("Conv", real(12, 1, 2, 4), group=6, auto_pad="SAME_LOWER")],
    "1-D": [
        step("Reshape", whole(0, 0, -1)),
        step("Conv", real(4, 6, 5), strides=[3], pads=[1, 2]),
        step("MaxPool", kernel_shape=[2]),
    ],
    "batch norm": [
        CONV,
        step("BatchNormalization", real(6), real(6), real(6), real(6) ** 2 + 0.1),
        step("Clip", np.float32(0), np.float32(6)),
    ],
    "residual": [CONV, step("Relu"), CONV, step("Add", "y1"), step("Relu")],
    "squeeze and excite": [
        CONV,
        step("GlobalAveragePool"),
        step("Conv", real(6, 6, 1, 1)),
        step("HardSigmoid"),
        step("Mul", "y0"),
    ],
    "constants": [CONV, step("Sub", real(7, 1)), step("Div", real(19) ** 2 + 1), step("Add", "x")],
    **{
        op: [CONV, step(op)]
        for op in ("Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "LeakyRelu", "GlobalMaxPool", "Identity")
    },
    "max pool": [CONV, step("MaxPool", kernel_shape=[2, 4], strides=[2, 2], ceil_mode=1)],
    **{
        f"average {count}": [CONV, step("AveragePool", kernel_shape=[3, 2], pads=[1, 0, 1, 1], count_include_pad=count)]
        for count in range(2)
    },
    "mean": [CONV, step("ReduceMean", whole(1, 3), keepdims=0)],
    "gemm": [
        CONV,
        step("Flatten"),
        step("Gemm", real(4, 798), real(4), transB=1, alpha=0.01, beta=0.2),
        step("Softmax"),
    ],
    "attention": [
        step("Transpose", perm=[0, 1, 3, 2]),
        step("MatMul", "x"),
        step("LayerNormalization", real(19), real(19)),
    ],
    "softmax over channels": [CONV, step("Softmax", axis=1)],
    "split and concat": [
        CONV,
        step("Split", whole(4, 2), axis=1)._replace(outputs=2),
        step("Concat", "x", "y1.1", axis=1),
    ],
    "slice": [CONV, step("Slice", whole(-2, 1), whole(-100, 2**62), whole(3, 1), whole(-3, 2))],
    "gather": [CONV, step("Gather", np.int64(2), axis=1), step("Unsqueeze", whole(0)), step("Squeeze")],
    "shape arithmetic": [
        CONV,
        step("Shape", end=1),
        step("Concat", whole(-1), axis=0),
        Step("Reshape", ["y0", ...], {}),
    ],
    "nhwc": [
        step("Transpose", perm=[0, 3, 1, 2]),
        step("Conv", real(3, 19, 1, 1)),
        step("Transpose", perm=[0, 2, 3, 1]),
    ],
    **{
        f"pad {mode}": [CONV, step("Pad", whole(0, 0, 1, 2, 0, 1, 0, 3), mode=mode)]
        for mode in ("constant", "reflect", "edge")
    },
    **{
        f"resize {mode} {grid}": [
            CONV,
            step("Resize", "", "", whole(2, 6, 16, 11), mode=mode, coordinate_transformation_mode=grid),
        ]
        for mode in ("nearest", "linear")
        for grid in ("half_pixel", "align_corners", "asymmetric")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_float_operator_equals_onnxruntime(name, kea1, tmp_path):
    path, x = save(tmp_path / "m.onnx", CASES[name]), np.random.default_rng(1).normal(size=IMAGE).astype(np.float32)
    expected = on_onnxruntime(path, x)

    (imported,) = evaluate(folded(read_onnx(path, {})), {"x": x}).values()
    result = archsim.run(kea1, path, inputs=x, verify=True)

    np.testing.assert_allclose(imported, expected, atol=1e-4, rtol=1e-4, strict=True)
    assert result.verified
    assert cosine(*result.outputs.values(), expected) > 0.995
    assert all("host" not in layer["family"] for layer in result.to_dict()["layers"] if layer["macs"])


def scales(scale, zero_point, dtype=np.uint8):
    return np.float32(scale), np.array(zero_point).astype(dtype)


def test_qlinear_with_integer_ends_is_within_a_step(kea1, tmp_path):
    w, bias = RNG.integers(0, 256, (5, 6, 1, 3), np.uint8), RNG.integers(-999, 999, 5, np.int32)
    conv = step(
        "QLinearConv",
        *scales(0.05, 120),
        w,
        *scales(0.01, 70),
        *scales(0.3, 100),
        bias,
        strides=[2, 1],
        pads=[0, 2, 1, 0],
    )
    path, x = save(tmp_path / "m.onnx", [conv], dtype=np.uint8), RNG.integers(0, 256, IMAGE, np.uint8)

    (ours,) = archsim.run(kea1, path, inputs=x).outputs.values()

    assert (ours.dtype, ours.shape) == (np.uint8, (2, 5, 4, 19))
    assert np.abs(ours.astype(int) - on_onnxruntime(path, x)).max() <= 1


def test_qdq_in_int4_runs_as_int4(kea1, tmp_path):
    int4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    pair = [step(op, *scales(0.4, 0, int4)) for op in ("QuantizeLinear", "DequantizeLinear")]
    w = Step("DequantizeLinear", [RNG.integers(-8, 8, (6, 6, 3, 3)).astype(int4), *scales(0.03, 0, int4)], {})
    steps = [*pair, w, Step("Conv", ["y1", ...], {}), *pair, Step("Conv", [..., "y2"], {}), *pair]
    path, x = save(tmp_path / "m.onnx", steps), real(*IMAGE)

    plan = archsim.compile(kea1, path)

    assert cosine(*plan.run(x).outputs.values(), on_onnxruntime(path, x)) > 0.97
    assert "dtype=int4" in "".join(
        file.read_text() for file in plan.save(tmp_path / "m.kasm") if file.suffix == ".kasm"
    )


def test_symbolic_dimensions_are_bound_by_parameters(tmp_path):
    path = save(tmp_path / "m.onnx", [CONV], ("N", 6, "rows", 9))

    assert archsim.compile("kea1", path, params={"rows": 4}).inputs["x"][0] == (1, 6, 4, 9)
    assert archsim.compile("kea1", path, params={"batch": 3, "resolution": 5}).inputs["x"][0] == (3, 6, 5, 9)
    with pytest.raises(InputError, match=r"axis 2 of the input x is an unknown dimension. Bind it with --param rows="):
        archsim.compile("kea1", path)
    with pytest.raises(InputError, match="Did you mean batch"):
        archsim.compile("kea1", path, params={"rows": 4, "bach": 2})


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (step("Asinh", name="wave"), r"not supported: Asinh \(1 node\). The first is node wave"),
        (step("Mine", domain="my.ops"), r"not supported: my.ops.Mine \(1 node\)"),
    ],
)
def test_an_unknown_operator_is_refused_by_name(last, message, tmp_path):
    with pytest.raises(InputError, match=message):
        archsim.run("kea1", save(tmp_path / "m.onnx", [CONV, last]))


def test_any_truncation_is_refused(tmp_path):
    whole_file = save(tmp_path / "m.onnx", [CONV]).read_bytes()
    for length in range(0, len(whole_file) - 30, 37):
        (tmp_path / "m.onnx").write_bytes(whole_file[:length])
        with pytest.raises(InputError, match="truncated"):
            archsim.run("kea1", tmp_path / "m.onnx")


def test_without_calibration_data_the_result_says_so(tmp_path):
    assert "its values mean little" in archsim.run("kea1", save(tmp_path / "m.onnx", [CONV])).summary().replace(
        "\n", " "
    )


@pytest.mark.parametrize("observer", ["minmax", "percentile"])
def test_quantize_saves_a_kgraph_and_reports_each_layer(observer, cli, tmp_path):
    path, data = save(tmp_path / "m.onnx", CASES["residual"], (1, 6, 7, 19)), real(8, 6, 7, 19)
    np.savez("data.npz", data)

    status, out, _ = cli("quantize", path, "-o", "q.kgraph.json", "--calibration", "data.npz", "--observer", observer)

    errors = {line.split()[0]: float(line.split()[2][:-1]) for line in out.splitlines()[1:-1]}
    assert status == 0
    assert {"y1", "y2", "y4"} <= errors.keys()
    assert 0 < min(errors.values()) <= max(errors.values()) < 4
    assert (
        cosine(*archsim.run("kea1", "q.kgraph.json", inputs=data[:1]).outputs.values(), on_onnxruntime(path, data[:1]))
        > 0.999
    )
