from dataclasses import dataclass

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, TensorType
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.products import FullyConnected
from archsim_compiler.calibration import observe
from archsim_compiler.passes import GRAPH_PASSES, fold_affine
from archsim_compiler.quantiser import quantise


@dataclass(frozen=True)
class Sine(Operator):
    kind = "sine"

    def result_type(self, inputs):
        return TensorType(inputs[0].shape, inputs[0].dtype)

    def reference(self, inputs):
        return np.sin(inputs[0])


def test_an_operator_that_the_quantiser_does_not_know_stays_float_between_integer_layers():
    rng, builder = np.random.default_rng(0), GraphBuilder("waves")
    x, w = rng.normal(size=(2, 8, 8)).astype(np.float32) / 2
    weights = [builder.literal("w", w), builder.zeros("b", 8)]
    first = builder.node(FullyConnected(), "first", [builder.input("x", x.shape, DType.FLOAT32), *weights])
    last = builder.node(FullyConnected(), "last", [builder.node(Sine(), "wave", [first]), *weights])
    graph = fold_affine(builder.finish([last]))

    quantised = quantise(graph, lambda: observe(graph, [{"x": x}]))
    for rewrite in GRAPH_PASSES:
        quantised = rewrite(quantised)

    layer = ["quantize", "fully_connected", "rescale", "dequantize"]
    assert [node.op for node in quantised.nodes] == [*layer, "sine", *layer]
    np.testing.assert_allclose(evaluate(quantised, {"x": x})["last"], np.sin(x @ w.T) @ w.T, atol=0.05)
