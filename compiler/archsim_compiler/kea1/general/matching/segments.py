"""Cuts a graph of primitives into segments of kernels. Whatever is no primitive goes to the host between them."""

from dataclasses import replace
from itertools import groupby

from archsim.plan import HostStep, Layer
from archsim.workloads.graph import Graph, Node, macs
from archsim.workloads.operators.conversions import Unpack
from archsim.workloads.operators.products import Convolution, DepthwiseConv2d
from archsim_compiler.kea1.general.kernels import Kernel, Segment, Weights
from archsim_compiler.kea1.general.matching.fusing import fuse
from archsim_compiler.kea1.general.matching.heads import second_factor
from archsim_compiler.primitives import is_primitive


def match(graph: Graph) -> tuple[list[Segment | HostStep], list[Layer]]:
    """The parts in order, and a row of the reports for each layer."""
    parts: list[Segment | HostStep] = []
    layers: list[Layer] = []
    of_constants = {node.output: node for node in graph.nodes if all(each.is_constant for each in graph.operands(node))}
    others = (node for node in graph.nodes if node.output not in of_constants or node.output in graph.outputs)
    for on_chip, group in groupby(others, lambda node: _runs_on_chip(graph, node)):
        nodes = list(group)
        widened = dict.fromkeys(name for node in nodes for name in node.inputs if name in of_constants)
        part = graph.part([*(of_constants[name] for name in widened if name not in graph.outputs), *nodes])
        part = replace(
            part, outputs=tuple(name for name in part.outputs if name not in widened or name in graph.outputs)
        )
        if on_chip:
            parts.append(segment := fuse(part))
            _number(segment.kernels, layers)
        else:
            parts.append(HostStep(part, len(layers)))
            layers += [Layer(node.output, f"host {node.op}", macs(graph, node)) for node in part.nodes]
    return parts, layers


def _runs_on_chip(graph: Graph, node: Node) -> bool:
    if isinstance(node.operator, Convolution) and not isinstance(second_factor(graph, node), Weights):
        return False
    if isinstance(node.operator, DepthwiseConv2d) and not graph.operands(node)[1].is_constant:
        return False
    return is_primitive(graph, node) and not isinstance(node.operator, Unpack)


def _number(kernels: tuple[Kernel, ...], layers: list[Layer]) -> None:
    """Kernels that make one tensor together, such as the copies of a concatenation, share a row."""
    row_of: dict[str, int] = {}
    for kernel in kernels:
        if kernel.name not in row_of or kernel.macs:
            row_of[kernel.name] = len(layers)
            layers.append(Layer(kernel.name, kernel.family, kernel.macs))
        kernel.layer = row_of[kernel.name]
        if kernel.family == "pool" and not layers[kernel.layer].macs:  # and not that of a cast before it
            layers[kernel.layer] = Layer(kernel.name, kernel.family, 0)
