"""What both lowerings build, and the questions that both ask of a graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from archsim.isa.xdna2 import Dispatch
from archsim.isa.xdna2_ops import Op
from archsim.plan import Layer
from archsim.workloads import operators
from archsim.workloads.graph import Graph, Node

VIEWS = ("reshape", "slice", "concat")
CONVERSIONS = ("rescale", "clamp", "quantize", "dequantize", "flip_sign")
"""What an integer model has between its layers. The array works in bf16, so they fall away."""


@dataclass
class Lowered:
    graph: Graph
    dispatches: list[Dispatch] = field(default_factory=list)
    layers: dict[str, Layer] = field(default_factory=dict)
    on_host: list[str] = field(default_factory=list)

    def op(self, node: Node, kind: Any, **sizes: Any) -> Op:
        self.layers.setdefault(node.output, Layer(node.output, kind, operators.macs(self.graph, node)))
        return Op(kind=kind, name=node.output, **sizes)


def function_of(node: Node) -> str:
    named = {"softmax": "softmax", "tflite_softmax": "softmax", "layernorm": "layer_norm", "table": "table"}
    return node.attrs["name"] if node.op == "function" else named.get(node.op, "")


def is_activation(node: Node | None) -> bool:
    return node is not None and function_of(node) not in ("", "softmax", "layer_norm", "rms_norm")


def has_bias(graph: Graph, node: Node) -> bool:
    return not graph.tensors[node.inputs[2]].is_zero


def has_constant(graph: Graph, node: Node) -> bool:
    return node.op in ("mul", "add") and any(graph.tensors[name].is_constant for name in node.inputs)


def source(graph: Graph, name: str, passes: Callable[[Node], bool] = lambda node: False) -> Node | None:
    """The node that makes a tensor, looking through views, conversions and whatever `passes`."""
    node = graph.writer.get(name)
    while node and (node.op in (*VIEWS, *CONVERSIONS) or passes(node)):
        node = next((graph.writer[each] for each in node.inputs if each in graph.writer), None)
    return node
