"""A model given another batch or resolution equals the same model made at that size."""

from fractions import Fraction
from math import ceil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim import InputError
from archsim._files import write_files
from archsim.api.models import load_model
from archsim.workloads.interpreter import evaluate
from archsim.workloads.kgraph import kgraph_files
from archsim.workloads.resize import carried_shape
from tflite_models import integers, model, network, on_tflite_micro, step, tensor

SCALE = 0.05
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (4, 3, 3, 4), np.int8)
HALVING = {"strideH": 2, "strideW": 2}


def image(batch, size, channels=4):
    return tensor((batch, size, size, channels), SCALE)


def halved(x, batch, size):
    """By a convolution with SAME padding."""
    y, bias = image(batch, ceil(size / 2)), tensor(np.zeros(4, np.int32), [SCALE * 0.001] * 4)
    return step("CONV_2D", [x, tensor(WEIGHTS, [0.001] * 4), bias], [y], "Conv2D", **HALVING), y


def same_padding(batch, size):
    conv, y = halved(image(batch, size), batch, size)
    pooled, window = image(batch, ceil(size / 4)), {"filterHeight": 3, "filterWidth": 3, **HALVING}
    return network(conv, step("AVERAGE_POOL_2D", [y], [pooled], "Pool2D", **window))


def channels_first(batch, size):
    x, moved = tensor((batch, 4, size, size), SCALE), image(batch, size)
    return network(step("TRANSPOSE", [x, integers(0, 2, 3, 1)], [moved]), halved(moved, batch, size)[0])


def mean(batch, size):
    return model("MEAN", [image(batch, size), integers(1, 2)], [tensor((batch, 4), SCALE / 4)], "Reducer")


def classifier(batch, size):
    pooled, window = image(batch, 1), {"filterHeight": size, "filterWidth": size, "strideH": 1, "strideW": 1}
    return network(
        step("MAX_POOL_2D", [image(batch, size)], [pooled], "Pool2D", padding=1, **window),
        step("RESHAPE", [pooled, integers(batch, 4)], [tensor((batch, 4), SCALE)]),
    )


def pyramid(kind, options):
    def make(batch, size):
        x, up = image(batch, size), image(batch, size)
        conv, small = halved(x, batch, size)
        resize = step(kind, [small, integers(size, size)], [up], options)
        return network(conv, resize, step("CONCATENATION", [x, up], [image(batch, size, 8)], "Concatenation", axis=3))

    return make


def tokens(batch, size):
    x, part = image(batch, size), image(batch, size, 2)
    joined, flat = image(batch, size, 6), tensor((batch, size * size, 6), SCALE)
    return network(
        step("SLICE", [x, integers(0, 0, 0, 1), integers(batch, size, size, 2)], [part]),
        step("CONCATENATION", [x, part], [joined], "Concatenation", axis=3),
        step("RESHAPE", [joined, integers(batch, size * size, 6)], [flat]),
    )


MODELS = {
    "SAME padding": (same_padding, 9),
    "channels first": (channels_first, 9),
    "mean": (mean, 16),
    "classifier": (classifier, 11),
    "nearest pyramid": (pyramid("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"), 12),
    "bilinear pyramid": (pyramid("RESIZE_BILINEAR", "ResizeBilinear"), 6),
    "slice and reshape": (tokens, 11),
}


def saved(data, folder, suffix=".tflite"):
    (folder / "m.tflite").write_bytes(data)
    if suffix != ".tflite":
        write_files(kgraph_files(load_model(folder / "m.tflite", {}).graph, folder / f"m{suffix}"))
    return folder / f"m{suffix}"


def on_noise(path, **params):
    graph = load_model(path, params).graph
    x = np.random.default_rng(1).integers(-128, 128, graph.tensors[graph.inputs[0]].shape, np.int8)
    (y,) = evaluate(graph, {graph.inputs[0]: x}).values()
    return x, y, graph.notes


@pytest.mark.parametrize("suffix", [".tflite", ".kgraph.json"])
@pytest.mark.parametrize("name", MODELS)
def test_a_resized_model_equals_one_made_at_that_size(name, suffix, tmp_path):
    make, other_size = MODELS[name]
    path = saved(make(1, 8), tmp_path, suffix)

    for batch, size in ((1, other_size), (3, 8), (2, other_size)):
        x, y, _ = on_noise(path, batch=batch, resolution=size)

        (expected,) = on_tflite_micro(make(batch, size), [x], 1)
        assert y.shape == expected.shape
        np.testing.assert_equal(y, expected)


def test_a_tflite_constant_holds_where_it_can_with_a_note(tmp_path):
    path = saved(model("RESIZE_BILINEAR", [image(1, 4), integers(8, 8)], [image(1, 8)], "ResizeBilinear"), tmp_path)

    _, y, notes = on_noise(path, resolution=6)

    assert y.shape == (1, 8, 8, 4)
    assert notes == ("at this size, a resize keeps its output size, as in LiteRT: t2",)


def test_an_image_of_no_size_takes_the_resolution(tmp_path):
    x = image(1, 1)
    x[0].shapeSignature = [-1, -1, -1, 4]
    path = saved(network(halved(x, 1, 1)[0]), tmp_path)

    assert on_noise(path, resolution=7)[1].shape == (1, 4, 4, 4)
    with pytest.raises(InputError, match=r"has no size\. Give --param resolution"):
        load_model(path, {})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (model("RELU", [tensor((1, 9), SCALE)], [tensor((1, 9), SCALE)]), "no input of this model is an image"),
        (model("RESHAPE", [image(1, 4), integers(2, 2, 16)], [tensor((2, 2, 16), SCALE)]), "has the fixed shape"),
        (model("SLICE", [image(1, 9), integers(0, 2, 2, 0), integers(1, 6, 6, 4)], [image(1, 6)]), "a fixed part"),
    ],
    ids=range(3),
)
@pytest.mark.parametrize("suffix", [".tflite", ".kgraph.json"])
def test_a_size_without_a_rule_is_refused(data, message, suffix, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(saved(data, tmp_path, suffix), {"resolution": 6})


def tosa_pool(size):
    x = f"tensor<1x{size}x{size}x64xi8>"
    window = f"kernel = array<i64: {size}, {size}>, stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>"
    return (
        f"func.func @main(%x: {x}) {{ %y = tosa.avg_pool2d %x {{{window}}} : ({x}) -> tensor<1x1x1x64xi8> return %y }}"
    )


def test_a_tosa_pool_over_the_image_stays_so_and_rounds_as_tosa_does(tmp_path):
    for size in (2, 3):
        (tmp_path / f"{size}.mlir").write_text(tosa_pool(size))

    np.testing.assert_equal(on_noise(tmp_path / "3.mlir", resolution=2)[1], on_noise(tmp_path / "2.mlir")[1])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(2, 5), st.integers(1, 5), st.booleans()), min_size=1, max_size=5))
def test_merged_axes_grow_together(axes):
    def merged(column):
        sizes = []
        for axis in axes:
            joins_the_last = axis[2] and sizes
            sizes.append((sizes.pop() if joins_the_last else 1) * axis[column])
        return tuple(sizes)

    was, now, _ = zip(*axes, strict=True)

    assert carried_shape(was, merged(0), now, batch_growth=Fraction(1)) == merged(1)
