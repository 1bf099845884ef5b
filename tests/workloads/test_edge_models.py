"""YOLOv8n and EfficientNet-B0, against the figures that their makers publish."""

from pathlib import Path

import numpy as np
import pytest

import archsim
from archsim.api import models, quantising
from archsim.workloads.graph import macs
from archsim.workloads.interpreter import every_value
from archsim.workloads.operators.products import Weighted
from archsim_compiler.calibration import seeded_sample
from models import built
from reference import FULL, needs_full_data


def has_batch_norm(node):
    """Published counts hold its gain and its shift, which are one bias once it is folded in."""
    if node.name.startswith("m22"):
        return node.name.endswith((".0.linear", ".1.linear"))
    return ".se." not in node.name and node.name != "logits"


@pytest.mark.parametrize(
    ("name", "gmacs", "digits", "parameters", "shape"),
    [("yolov8n", 4.37, 2, 3_157_200, (1, 84, 8400)), ("efficientnet_b0", 0.386, 3, 5_288_548, (1, 1000))],
)
def test_they_have_their_published_size(name, gmacs, digits, parameters, shape):
    graph = built(name)
    layers = [node for node in graph.nodes if isinstance(node.operator, Weighted)]
    stored = {tensor for node in layers for tensor in graph.operands(node)[1:] if not tensor.is_zero}
    gains = sum(graph.operands(node)[2].size for node in layers if has_batch_norm(node))

    assert round(sum(macs(graph, node) for node in layers) / 1e9, digits) == gmacs
    assert sum(tensor.size for tensor in stored) + gains == parameters
    assert [graph.tensors[name].shape for name in graph.outputs] == [shape]


@pytest.mark.parametrize(("name", "resolution"), [("yolov8n", 160), ("efficientnet_b0", 128)])
def test_a_signal_keeps_its_size_through_the_depth(name, resolution):
    graph = built(name, resolution=resolution)

    for tensor, value in every_value(graph, seeded_sample(graph)):
        if tensor.endswith(".linear") and ".se." not in tensor:
            assert 1 < value.std() < 9, tensor


def test_yolos_boxes_have_the_sides_that_its_bins_expect():
    graph = built("yolov8n", resolution=64, batch=2, classes=3)
    values = dict(every_value(graph, seeded_sample(graph)))
    # The second image's cell in row 1 and column 2 of the 4 by 4 grid, which follows the 8 by 8 one.
    x, y, width, height, *scores = values["detections"][1, :, 64 + 4 + 2]

    powers = np.exp(values["m22.p4.box.2"][1, 1, 2].reshape(4, 16))
    left, top, right, bottom = powers @ np.arange(16) / powers.sum(1)
    corners = 16 * np.array([2.5 - left, 1.5 - top, 2.5 + right, 1.5 + bottom])
    np.testing.assert_allclose([x - width / 2, y - height / 2, x + width / 2, y + height / 2], corners, atol=1e-3)
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-values["m22.p4.class.2.linear"][1, 1, 2])), atol=1e-6)


def test_yolo_refuses_a_resolution_whose_grids_would_not_meet():
    with pytest.raises(archsim.InputError, match=r"resolution=100.*multiple of 32\. Try 128"):
        built("yolov8n", resolution=100)


@needs_full_data
def test_trained_efficientnet_knows_a_photo():
    photo = FULL / "models" / "photos" / "espresso.jpg"
    model = models.load_model(Path("efficientnet_b0"), {"weights": "timm/efficientnet_b0.ra_in1k"})

    logits = dict(every_value(model.graph, next(quantising.samples(model, photo))))["logits"]

    assert (logits.argmax(), model.graph.notes) == (967, ())
