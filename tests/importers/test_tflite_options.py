"""Forms of operators that TFLite Micro lacks, against NumPy; and options that are refused."""

import numpy as np
import pytest

from archsim import InputError
from archsim.api.models import load_model
from archsim.workloads.interpreter import evaluate
from tflite_models import integers, model, tensor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 1, 3, 4)).astype(np.float32)
OTHER = RNG.normal(size=(1, 2, 4, 5)).astype(np.float32)
STORED, SCALES = RNG.integers(-127, 128, (4, 4), np.int8), np.float32([0.01, 0.02, 0.03, 0.04])
BYTES = np.arange(256, dtype=np.uint8)


def floats(kind, expected, *operands, options=None, **fields):
    inputs, outputs = [tensor(X.shape, dtype="float32"), *operands], [tensor(expected.shape, dtype="float32")]
    return model(kind, inputs, outputs, options, **fields), X, expected


def strided(expected, *entries, **masks):
    return floats(
        "STRIDED_SLICE",
        expected,
        *(integers(*each) for each in zip(*entries, strict=True)),
        options="StridedSlice",
        **masks,
    )


def squashing(kind, function, scale, zero_point):
    data = model(kind, [tensor([256], 0.03, 120, "uint8")], [tensor([256], scale, zero_point, "uint8")])
    steps = function(0.03 * (BYTES - 120.0)) / scale
    return data, BYTES, (np.round(steps) + zero_point).clip(0, 255)


CASES = {
    "matmul, both broadcast": floats("BATCH_MATMUL", X @ OTHER, tensor(OTHER), options="BatchMatMul"),
    "matmul by int8": floats("BATCH_MATMUL", X @ STORED / 64, tensor(STORED, 1 / 64), options="BatchMatMul"),
    "keep_num_dims": floats(
        "FULLY_CONNECTED", X @ STORED.T * SCALES, tensor(STORED, SCALES), options="FullyConnected", keepNumDims=True
    ),
    "ellipsis": strided(X[..., 1:3], (0, 0, 1), (1, 3, 1), ellipsisMask=1),
    "new axis": strided(
        X[-1, None, :, ::-2],
        (-1, 0, 1),
        (0, 0, 1),
        (0, 1, 1),
        (0, 0, -2),
        shrinkAxisMask=1,
        newAxisMask=2,
        beginMask=8,
        endMask=8,
    ),
    "negative perms": floats("TRANSPOSE", X.transpose(0, 3, 1, 2), integers(0, -1, 1, -2)),
    "mean of no axes": floats("MEAN", X, integers(), options="Reducer"),
    "mean, keep_dims": floats(
        "MEAN", X.mean((0, 3), keepdims=True), integers(-1, 0, 3), options="Reducer", keepDims=True
    ),
    "one part, activated": floats("CONCATENATION", X.clip(0), options="Concatenation", fusedActivationFunction=1),
    "relu 0 to 1": floats("RELU_0_TO_1", X.clip(0, 1)),
    "squeeze": floats("SQUEEZE", X[:, 0], options="Squeeze", squeezeDims=[-3]),
    "expand": floats("EXPAND_DIMS", X[..., None], integers(-1)),
    "pack": floats("PACK", np.stack([X, -X], -2), tensor(-X), options="Pack", axis=-2, valuesCount=2),
    "reshape by its option": floats("RESHAPE", X.reshape(4, 6), options="Reshape", newShape=[4, -1]),
    "uint8 logistic": squashing("LOGISTIC", lambda x: 1 / (1 + np.exp(-x)), 1 / 256, 0),
    "tanh at another scale": squashing("TANH", np.tanh, 0.01, 100),
}


@pytest.mark.parametrize("name", CASES)
def test_an_option_is_honoured(name, tmp_path):
    data, x, expected = CASES[name]
    (tmp_path / "m.tflite").write_bytes(data)

    (ours,) = evaluate(load_model(tmp_path / "m.tflite", {}).graph, {"t0": x}).values()

    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def quantised(kind, *operands, options=None, **fields):
    return model(kind, [tensor((1, 4, 4, 4), 0.1), *operands], [tensor((1, 4, 4, 4), 0.1)], options, **fields)


def with_zero_points(weights):
    weights[0].quantization.zeroPoint = [0, 1, 2, 3]
    return weights


REFUSED = {
    "weights_format": quantised("FULLY_CONNECTED", tensor(STORED, 0.1), options="FullyConnected", weightsFormat=1),
    "quantized_dimension": quantised("FULLY_CONNECTED", tensor(STORED, SCALES, axis=1), options="FullyConnected"),
    "zero_point for each": quantised("FULLY_CONNECTED", with_zero_points(tensor(STORED, SCALES))),
    "scale for each": quantised("ADD", tensor(STORED, SCALES), options="Add"),
    "fused_activation_function TANH": quantised("ADD", tensor(STORED, 0.1), options="Add", fusedActivationFunction=4),
    "offset": strided(X[1:2], (1, 1, 1), offset=True)[0],
    "span 0 to 1": quantised("SOFTMAX", options="Softmax", beta=1.0),
    "align_corners and half": quantised(
        "RESIZE_BILINEAR", integers(4, 4), options="ResizeBilinear", alignCorners=True, halfPixelCenters=True
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_option_is_refused_by_name(message, tmp_path):
    (tmp_path / "m.tflite").write_bytes(REFUSED[message])

    with pytest.raises(InputError, match=rf"node 0 .*{message}"):
        load_model(tmp_path / "m.tflite", {})
