import numpy as np
import pytest

from archsim.workloads.graph import macs
from archsim.workloads.interpreter import evaluate, every_value
from archsim.workloads.operators.elementwise import Clamp
from archsim_compiler.quantiser import quantise
from models import built, quantised


def noise(graph, seed):
    return {"input": np.random.default_rng(seed).integers(-128, 128, graph.tensors["input"].shape, np.int8)}


@pytest.mark.parametrize(
    ("name", "published_gmacs"),
    [("mobilenetv1", 0.569), ("mobilenetv2", 0.301), ("resnet18", 1.814), ("resnet50", 4.089)],
)
def test_models_have_their_published_size(name, published_gmacs):
    graph = built(name)
    assert round(sum(macs(graph, node) for node in graph.nodes) / 1e9, 3) == published_gmacs


@pytest.mark.parametrize("name", ["mobilenetv2", "mobilenetv1", "resnet18"])
def test_no_layer_is_dead_or_saturated_and_the_clamps_clip(name):
    graph = quantised(name)
    values = dict(every_value(graph, noise(graph, 5)))

    for node in graph.nodes:
        if isinstance(node.operator, Clamp):
            before, low, high = values[node.inputs[0]], node.operator.min_val, node.operator.max_val
            assert (before < low).any()
            assert (before > high).any() or name == "resnet18"  # a ReLU has no top
        value, reader = values[node.output], graph.sole_reader(node.output)
        if value.dtype == np.int8 and not (reader and isinstance(reader.operator, Clamp)):
            assert len(np.unique(value)) > 100
            assert np.isin(value, (-128, 127)).mean() < 0.02
    assert (values["logits"] != evaluate(graph, noise(graph, 6))["logits"]).mean() > 0.9


def test_quantised_values_follow_the_float_model():
    params = {"resolution": 12, "in_channels": 8, "out_channels": 8}
    graph, inputs = quantised("conv", **params), noise(built("conv", **params), 1)

    def real(name, stored):
        scale, zero_point = graph.tensors[name].quantisation
        return (scale * (stored.astype(np.int32) - zero_point)).astype(np.float32)

    expected = evaluate(built("conv", **params), {"input": real("input", inputs["input"])})["conv"]
    error = real("conv", evaluate(graph, inputs)["conv"]) - expected
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(expected)


def test_timing_alone_builds_no_weight():
    graph = built("resnet50")

    quantise(graph, None)

    assert not any("value" in vars(tensor) for tensor in graph.tensors.values())
