"""The DRAM that a model needs on a machine that stores values in formats of its own."""

from math import ceil

from archsim.workloads.dtypes import DType
from archsim.workloads.footprint import Footprint, footprint
from archsim.workloads.graph import Graph, Tensor
from archsim.workloads.operators.products import Weighted


def footprint_as_stored(graph: Graph, weight_bits: float, values: DType, sums: DType) -> Footprint:
    """Products keep their weights in `weight_bits` and write `sums`. All other tensors hold `values`."""
    products = [node for node in graph.nodes if isinstance(node.operator, Weighted)]
    weights, results = {node.inputs[1] for node in products}, {node.output for node in products}

    def stored_bytes(tensor: Tensor) -> int:
        if tensor.is_zero:
            return 0
        if tensor.name in weights:
            return ceil(tensor.size * weight_bits / 8)
        return (sums if tensor.name in results else values).nbytes(tensor.size)

    return footprint(graph, stored_bytes)
