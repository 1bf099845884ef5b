"""Forms of an ONNX file that are easy to get wrong, and the messages for those that archsim refuses."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import archsim
from archsim import InputError
from onnx_models import Step, model_of, on_onnxruntime, step, whole

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1, 4, 4, 4)).astype(np.float32)
WEIGHTS = RNG.normal(size=(4, 4, 1, 1)).astype(np.float32)
CONV = step("Conv", WEIGHTS)


@pytest.fixture
def run(kea1, tmp_path):
    def output_of(model, x=X, **arguments):
        onnx.save(model, tmp_path / "m.onnx")
        result = archsim.run(kea1, tmp_path / "m.onnx", inputs=x, verify=True, **arguments)
        assert result.verified
        (output,) = result.outputs.values()
        return output

    return output_of


def pair(scale, zero_point=0, dtype=np.int8):
    return [step(op, np.float32(scale), dtype(zero_point)) for op in ("QuantizeLinear", "DequantizeLinear")]


FORMS = {
    "a pair on one branch": [CONV, *pair(0.005), step("Add", "y0")],
    "a pair on one branch, behind an Identity": [CONV, step("Identity"), *pair(0.005), step("Sub", "y0")],
    "a pair that acts as a Relu, before a float layer": [CONV, *pair(0.02, 0, np.uint8), CONV],
    "stored integers as the output": [CONV, pair(0.05, 9, np.uint8)[0], step("Concat", ..., axis=1)],
    "a pad value outside the layer's range": [CONV, step("Pad", whole(0, 0, 1, 1, 0, 0, 0, 0), np.float32(-90))],
    "a bound outside the layer's range": [CONV, step("Clip", np.float32(40)), step("Add", "y0")],
    "bounds between the model's own steps": [*pair(1), step("Clip", np.float32(-0.4), np.float32(0.4))],
    "a mask after a layer": [CONV, step("Add", np.float32([0, 0, -1e9, 0]).reshape(4, 1, 1)), step("Softmax", axis=1)],
    "seven axes": [CONV, step("Unsqueeze", whole(0, 1, 2)), step("Relu"), step("MatMul", WEIGHTS.squeeze())],
    "an empty slice, joined on": [step("Slice", whole(4), whole(9), whole(1)), step("Concat", "x", axis=1)],
    "a nearest pixel that float32 decides": [step("Resize", "", np.float32([1, 1, 2.4, 3.6]), nearest_mode="floor")],
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_close_to_onnxruntime(name, run):
    model = model_of(FORMS[name], X.shape)
    expected = on_onnxruntime(model, X)

    np.testing.assert_allclose(run(model), expected, rtol=0, atol=0.03 * np.abs(expected).max(), strict=True)


def test_bits_4_leaves_the_models_own_scales_their_8_bits(run):
    weights = Step("DequantizeLinear", [np.eye(4, dtype=np.int8).reshape(4, 4, 1, 1), np.float32(1)], {})
    model = model_of([*pair(0.03), weights, Step("Conv", ["y1", ...], {}), *pair(0.03)], X.shape)

    np.testing.assert_allclose(run(model, params={"bits": 4}), X, atol=0.016)


def test_a_model_that_takes_only_indices_still_gives_floats(run):
    table = WEIGHTS.squeeze()
    model = model_of([Step("Gather", [table, ...], {}), step("MatMul", table)], [2], dtype=np.int64)

    np.testing.assert_allclose(run(model, whole(3, 1)), table[[3, 1]] @ table, atol=0.15, strict=True)


def test_before_opset_7_an_axis_places_the_second_operand(run):
    model = model_of([step("Add", np.float32([1, 2, 3, 4]), broadcast=1, axis=1)], X.shape, opset=6)

    np.testing.assert_allclose(run(model), X + np.float32([1, 2, 3, 4]).reshape(4, 1, 1))


def test_a_sparse_initializer_and_a_local_function_are_read(run):
    model = model_of([step("Twice", domain="mine"), step("Add", "sparse")], X.shape)
    values = numpy_helper.from_array(np.float32([5]), "sparse")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(whole(2)), [4]))
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("mine", "Twice", ["a"], ["b"], body, model.opset_import[:1]))
    model.opset_import.append(helper.make_opsetid("mine", 1))

    np.testing.assert_allclose(run(model), 2 * X + np.float32([0, 0, 5, 0]))


def test_an_infinite_result_is_verified(run):
    assert np.isinf(run(model_of([step("Div", np.float32(0))], X.shape))).all()


@pytest.mark.parametrize(
    ("steps", "opset", "message"),
    [
        ([step("Relu", slope=2)], 21, r"\(Relu\) has the attribute slope"),
        ([step("Resize", "", "", whole(1, 4, 2, 2), mode="area")], 21, "mode=area"),
        ([step("Dropout")._replace(outputs=2, passes_on=1)], 9, "the output mask"),
        ([step("Dropout", np.float32(0.5), np.bool_(True))], 21, "training_mode"),
        ([step("Cast", to=onnx.TensorProto.STRING)], 21, "type string"),
        ([pair(0.1)[0], step("Exp")], 21, r"input 0 \(input\) of type int8"),
        ([Step("Hardmax", [X], {}), step("Add", "x")], 11, r"\(Hardmax\) is not supported before opset 13"),
        ([Step("RandomNormal", [], {"shape": [4]}), step("Add", "x")], 21, r"not supported: RandomNormal \(1 node\)"),
        ([step("Asinh"), step("Det"), step("Asinh")], 21, r"not supported: Asinh \(2 nodes\), Det \(1 node\)\."),
        ([step("Conv", WEIGHTS * np.inf)], 21, "an infinity or a NaN"),
        ([step("Sqrt"), CONV], 21, "not a number"),
        ([step("Reshape", whole(5, 5))], 21, r"malformed at node 0 \(Reshape\) \(64 elements"),
        ([step("Add", "nowhere")], 21, "malformed .* nowhere"),
    ],
)
def test_a_refusal_names_its_cause(steps, opset, message, run):
    with pytest.raises(InputError, match=message):
        run(model_of(steps, X.shape, opset))


@pytest.fixture
def split_model(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(model_of([CONV, CONV], X.shape), path, save_as_external_data=True, location="w.data", size_threshold=0)
    return path


def test_external_data_is_read_through_the_links_of_a_hugging_face_cache(split_model, kea1, tmp_path):
    (expected,) = archsim.run(kea1, split_model, inputs=X).outputs.values()
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    for name, blob in (("m.onnx", "1a"), ("w.data", "2b")):
        (tmp_path / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")

    (ours,) = archsim.run(kea1, tmp_path / "snapshot" / "m.onnx", inputs=X).outputs.values()

    np.testing.assert_array_equal(ours, expected)
    np.testing.assert_allclose(ours, on_onnxruntime(model_of([CONV, CONV], X.shape), X), atol=0.3)


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, r"w\.data, which is missing"), (b"short", r"w\.data: has 5 bytes"), (b"version https://git-lfs", "LFS")],
)
def test_lost_external_data_is_named(contents, message, split_model, tmp_path):
    (tmp_path / "w.data").unlink()
    if contents:
        (tmp_path / "w.data").write_bytes(contents)

    with pytest.raises(InputError, match=message):
        archsim.run("kea1", split_model)


def test_external_data_outside_the_models_folder_is_refused(split_model, tmp_path):
    model = onnx.load(split_model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../w.data"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "m.onnx").write_bytes(model.SerializeToString())

    with pytest.raises(InputError, match="within the model's folder"):
        archsim.run("kea1", tmp_path / "inner" / "m.onnx")


def test_a_quantised_model_with_seven_axes_opens_again(kea1, tmp_path):
    model = model_of(FORMS["seven axes"], X.shape)
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)

    archsim.quantize(tmp_path / "m.onnx", tmp_path / "m.kgraph.json", params={"calibration": tmp_path / "x.npy"})

    (ours,) = archsim.run(kea1, tmp_path / "m.kgraph.json", inputs=X).outputs.values()
    np.testing.assert_allclose(ours, on_onnxruntime(model, X), atol=0.3, strict=True)
