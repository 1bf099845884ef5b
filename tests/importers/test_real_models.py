"""Public models, against what their own runtimes give."""

import numpy as np
import pytest

import archsim
from archsim.api import models, quantising
from archsim.workloads.dtypes import DType
from archsim.workloads.interpreter import every_value
from archsim.workloads.operators.conversions import Rescale
from models import cosine
from reference import FULL, needs_full_data

pytestmark = needs_full_data
TFLITE, ONNX, PHOTOS = (FULL / "models" / folder for folder in ("tflite", "onnx", "photos"))
TFLITE_MODELS = [
    "ad01_int8", "kws_ref_model", "mcunet_vww", "micro_speech_quantized", "mobilenet_v1_0.25_128_quant",
    "person_detect", "pretrainedResnet_quant", "tf2_mobilenet_v2_1.0_224_ptq", "vww_96_int8",
]  # fmt: skip


def assert_products_ran_on_the_npu(result):
    assert (result.status, result.warnings) == ("ok", ())
    assert not any("host" in layer["family"] for layer in result.to_dict()["layers"] if layer["macs"])


@pytest.mark.parametrize("name", TFLITE_MODELS)
def test_tflite_equals_its_goldens(name):
    plan, golden = archsim.compile("kea1", TFLITE / f"{name}.tflite"), np.load(TFLITE / f"{name}.golden.npz")

    for image, expected in zip(golden["inputs"], golden["output_intfc"], strict=True):
        result = plan.run(image)
        np.testing.assert_array_equal(*result.outputs.values(), expected, strict=True)
    assert_products_ran_on_the_npu(result)
    assert result.cycles >= archsim.estimate("kea1", TFLITE / f"{name}.tflite")["cycles"]


def test_a_uint8_model_takes_a_photos_own_pixels():
    result = archsim.run("kea1", TFLITE / "mobilenet_v1_0.25_128_quant.tflite", inputs=PHOTOS / "espresso.jpg")

    assert result.to_dict()["top_classes"][0][0] == 967 + 1


@pytest.mark.parametrize(
    ("name", "least_cosine", "most_steps"),
    [
        ("mnist", 0.98, None),
        ("mobilenet_v2_0.35_128_tfs_channel_first", 0.98, None),
        ("mobilenet_v2_0.35_128_qdq", 0.99, 6),
        ("shufflenet-v2-12-int8", 0.99, 6),
    ],
)
def test_onnx_logits_are_near_onnxruntimes(name, least_cosine, most_steps):
    path, golden = ONNX / f"{name}.onnx", np.load(ONNX / f"{name}.golden.npz")
    params = {"calibration": str(ONNX / f"{name}.golden.npz")}
    graph, plan = (
        quantising.quantised(models.load_model(path, params), True),
        archsim.compile("kea1", path, params=params),
    )
    stored = [
        node.output
        for node in graph.nodes
        if isinstance(node.operator, Rescale) and graph.tensors[node.output].dtype is DType.INT8
    ]
    if name.startswith("shufflenet"):  # its bias is added after the last product
        stored = [graph.writer[graph.outputs[0]].inputs[0]]
    scale, zero_point = graph.tensors[stored[-1]].quantisation

    for image, expected in zip(golden["inputs"], golden["logits"], strict=True):
        result = plan.run(image, verify=True)
        logits = scale * (dict(every_value(graph, {graph.inputs[0]: image}))[stored[-1]].astype(int) - zero_point)
        assert cosine(logits, expected) >= least_cosine
        assert most_steps is None or round(np.abs(logits - expected).max() / scale) <= most_steps
    assert_products_ran_on_the_npu(result)


def test_tosa_equals_its_golden():
    folder = FULL / "kea1" / "tosa"
    golden = np.load(folder / "mnv2_first_blocks_io.npz")

    result = archsim.run("kea1", folder / "mnv2_first_blocks.tosa.mlir", inputs=golden["input"])

    assert np.array_equal(*result.outputs.values(), golden["output"])
    assert_products_ran_on_the_npu(result)


def test_trained_resnet18_knows_the_photos():
    plan = archsim.compile("kea1", "resnet18", params={"weights": "timm/resnet18.a1_in1k", "calibration": str(PHOTOS)})

    top = {photo.stem: plan.run(photo).to_dict()["top_classes"][0] for photo in PHOTOS.glob("*.jpg")}

    assert [top[name][0] for name in ("cat", "espresso", "tripod")] == [285, 967, 872]
    assert 698 in top["palace"]
