"""Each operator against TFLite Micro, with random scales."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import InputError
from tflite_cases import IMAGE, RELU, cases
from tflite_models import model, on_tflite_micro, tensor

MODELS = [dict(cases(np.random.default_rng(seed))) for seed in range(4)]


@pytest.mark.parametrize("name", MODELS[0])
def test_operator_equals_tflite_micro(name, kea1, tmp_path):
    for seed, models in enumerate(MODELS):
        (tmp_path / "m.tflite").write_bytes(models[name])
        plan, rng = archsim.compile(kea1, tmp_path / "m.tflite"), np.random.default_rng(seed)
        inputs = {key: rng.integers(-128, 128, shape, np.int8) for key, (shape, _) in plan.inputs.items()}

        result = plan.run(inputs, verify=True)

        assert result.verified
        np.testing.assert_equal(
            list(result.outputs.values()), on_tflite_micro(models[name], inputs.values(), len(plan.outputs))
        )
        assert all("host" not in layer["family"] for layer in result.to_dict()["layers"] if layer["macs"])


def test_a_float_model_is_quantised(kea1, tmp_path):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.normal(size=shape).astype(np.float32) for shape in (IMAGE, (5, 1, 3, 6), 5))
    operands, result = [tensor(IMAGE, dtype="float32"), tensor(w), tensor(bias)], tensor((1, 4, 19, 5), dtype="float32")
    data = model("CONV_2D", operands, [result], "Conv2D", strideH=2, strideW=1, fusedActivationFunction=RELU)
    (tmp_path / "m.tflite").write_bytes(data)

    (ours,) = archsim.run(kea1, tmp_path / "m.tflite", inputs=x).outputs.values()

    (theirs,) = on_tflite_micro(data, [x], 1)
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("kind", "message"), [("SVDF", r"not supported: SVDF \(1 node\)"), ("Mine", "custom operator Mine")]
)
def test_an_unknown_operator_is_refused_by_name(kind, message, tmp_path):
    (tmp_path / "m.tflite").write_bytes(model(kind, [tensor(IMAGE, 0.1)], [tensor(IMAGE, 0.1)]))

    with pytest.raises(InputError, match=message):
        archsim.run("kea1", tmp_path / "m.tflite")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (MODELS[0]["depthwise"][:300], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "not a TFLite"),
    ],
    ids=["truncated", "pointer", "empty"],
)
def test_a_damaged_file_is_named(data, message, tmp_path):
    (tmp_path / "m.tflite").write_bytes(data)

    with pytest.raises(InputError, match=message):
        archsim.run("kea1", tmp_path / "m.tflite")


@settings(max_examples=200)
@given(
    st.sampled_from(["conv, grouped", "Add, constant", "mean (1, 2)", "strided slice"]),
    st.integers(0, 10_000),
    st.integers(0, 255),
)
def test_any_changed_byte_is_refused_or_read(kea1, tmp_path, name, at, value):
    data = bytearray(MODELS[0][name])
    data[at % len(data)] = value
    (tmp_path / "m.tflite").write_bytes(data)

    with contextlib.suppress(InputError):
        assert archsim.estimate(kea1, tmp_path / "m.tflite")["macs"] >= 0
