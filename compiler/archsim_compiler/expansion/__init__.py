"""Rewrites a Graph into the primitives of a general vector unit, keeping every bit of its outputs.

The one freedom is the order in which a float product adds its terms, which no operator defines.
"""

from dataclasses import replace

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.conversions import FlipSign, RoundTo
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.integer_norms import LayerNorm, Softmax, TfliteSoftmax
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d, PaddedAvgPool2d, Resize
from archsim.workloads.operators.products import Weighted
from archsim.workloads.operators.scans import RunningSum, TopK
from archsim_compiler.expansion import elementwise, norms, pools, products, scans
from archsim_compiler.expansion.folding import fold_constants
from archsim_compiler.expansion.rewriter import Rewriter
from archsim_compiler.passes import drop_unused
from archsim_compiler.primitives import FACTOR_TYPES


def expand(graph: Graph) -> Graph:
    """Operators that have no exact form in primitives stay as they are, for the host."""
    for step in (drop_unused, fold_constants, _rewrite, drop_unused, fold_constants, _drop_unused_tensors):
        graph = step(graph)
    return graph


def _rewrite(graph: Graph) -> Graph:
    out = Rewriter(graph)
    for node in graph.nodes:
        out.rewrite(node, _expanded)
    return out.finish()


def _expanded(out: Rewriter, node: Node) -> str | None:
    """Adds the primitives that compute a node, and names their result. None leaves the node as it is."""
    x = node.inputs[0]
    is_integer = not out.dtype(x).is_float
    match node.operator:
        case Weighted() as product if out.dtype(x) in FACTOR_TYPES:
            return products.weighted(out, product, node)
        case MaxPool2d() as pool:
            return pools.max_pool(out, pool, x)
        case AvgPool2d(scaling=scaling) as pool if is_integer and scaling:
            return pools.scaled_mean(out, x, pool.kernel, pool.stride, scaling)
        case GlobalAvgPool(scaling=scaling) if is_integer and scaling:
            return pools.scaled_mean(out, x, out.shape(x)[1:3], (1, 1), scaling)
        case PaddedAvgPool2d() as pool if is_integer:
            return pools.padded_mean(out, pool, x)
        case Resize() as resize if is_integer:
            return pools.resize(out, resize, x)
        case Softmax() as softmax:
            return norms.softmax(out, softmax, *node.inputs)
        case TfliteSoftmax() as softmax:
            return norms.tflite_softmax(out, softmax, x)
        case LayerNorm() as norm:
            return norms.layer_norm(out, norm, *node.inputs)
        case TopK(k=k):
            return scans.top_k(out, x, k)
        case RunningSum():
            return scans.running_sum(out, x)
        case RoundTo(format=DType.FLOAT8, saturates=True):
            return out.cast(out.cast(x, DType.FLOAT8), DType.FLOAT32)
        case FlipSign():
            return elementwise.flip_sign(out, x)
        case Add() if len(node.inputs) > 2:
            return elementwise.sum_of(out, node.inputs)
    return None


def _drop_unused_tensors(graph: Graph) -> Graph:
    used = {*graph.inputs, *graph.outputs, *(name for node in graph.nodes for name in (*node.inputs, node.output))}
    return replace(graph, tensors={name: tensor for name, tensor in graph.tensors.items() if name in used})
