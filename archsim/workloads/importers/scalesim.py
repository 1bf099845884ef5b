"""A SCALE-Sim topology as a Graph. Each row is a layer by itself, with its own input and output."""

from functools import partial
from math import prod, sqrt
from pathlib import Path

import numpy as np

from archsim.config.sparsity import Pattern
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.builtin.checkpoint import SEEDED, seeded_normal
from archsim.workloads.builtin.network import PIXELS
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.scalesim_rows import Row, read_rows
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d
from archsim.workloads.pruning import pruned_weights


def read_topology(path: Path) -> Graph:
    rows, notes = read_rows(path)
    builder = GraphBuilder(path.stem, str(path))
    outputs = [_layer(builder, _as_product(row)) for row in rows]
    return builder.finish(outputs, [SEEDED, "each row reads its own input from DRAM", *notes])


def _as_product(row: Row) -> Row:
    """A filter as wide as the input and one cell high is SCALE-Sim's way to write a GEMM as a convolution."""
    height, width = row.size
    if row.kernel != (1, width) or row.stride != (1, 1) or row.is_depthwise:
        return row
    return row._replace(size=(height, 1), kernel=(1, 1), channels=width * row.channels)


def _layer(builder: GraphBuilder, row: Row) -> str:
    name = builder.fresh(row.name)
    x = builder.input(builder.fresh(f"{name}.input"), (row.batch, *row.size, row.channels), DType.FLOAT32, PIXELS)
    if row.is_depthwise:
        shape, outputs = (*row.kernel, row.channels, row.filters), row.channels * row.filters
    else:
        shape, outputs = (row.filters, *row.kernel, row.channels), row.filters
    make_weights = partial(_weights, name, shape, outputs, row.sparsity)
    w = builder.constant(builder.fresh(f"{name}.w"), shape, DType.FLOAT32, make_weights)
    bias = builder.constant(
        builder.fresh(f"{name}.b"), (outputs,), DType.FLOAT32, partial(np.zeros, outputs, np.float32)
    )
    bottom, right = row.overhang
    convolution = DepthwiseConv2d if row.is_depthwise else Conv2d
    operator = convolution(pad=(0, bottom, 0, right), stride=row.stride).marked(row.sparsity)
    return builder.node(operator, name, [x, w, bias])


def _weights(name: str, shape: Shape, outputs: int, sparsity: Pattern) -> np.ndarray:
    weights = seeded_normal(0, name, shape) / sqrt(prod(shape) // outputs)
    return pruned_weights(weights, sparsity) if sparsity.is_sparse else weights
