"""Lowers a model of many rows: a plain dispatch for each product with weights, and the rest on the host."""

from collections import Counter
from math import ceil, lcm
from typing import NamedTuple

from archsim.config.xdna2 import Xdna2
from archsim.isa.xdna2 import Dispatch, require_within_wall
from archsim.isa.xdna2_ops import Op
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.products import Conv2d, FullyConnected, Matmul
from archsim_compiler.xdna2.levers import Params, padded
from archsim_compiler.xdna2.lowered import VIEWS, Lowered, function_of, has_bias, is_activation, source

_PRODUCTS = (FullyConnected, Conv2d)
_CHAINED_STREAMS = 3


class _Shape(NamedTuple):
    m: int
    k: int
    n: int


class _Chain(NamedTuple):
    """Two products with only an activation or a softmax between."""

    first: Node
    middle: Node
    last: Node


def lower(graph: Graph, machine: Xdna2, params: Params) -> Lowered:
    return _Encoder(graph, machine, params).lower()


class _Encoder:
    def __init__(self, graph: Graph, machine: Xdna2, params: Params) -> None:
        self._graph, self._machine, self._params, self._result = graph, machine, params, Lowered(graph)
        depths = Counter(self._shape(node).k for node in graph.nodes if isinstance(node.operator, _PRODUCTS))
        self._resident_k = max(depths, key=depths.__getitem__, default=0)
        self._already_lowered: set[str] = set()

    def lower(self) -> Lowered:
        chains = {chain.first.output: chain for node in self._graph.nodes if (chain := self._chain_ending_in(node))}
        for node in self._graph.nodes:
            if node.output in self._already_lowered:
                continue
            if node.output in chains:
                self._chained(chains[node.output])
            elif isinstance(node.operator, _PRODUCTS) and self._params.resident:
                self._resident(node)
            elif isinstance(node.operator, _PRODUCTS):
                self._alone(node)
            elif not isinstance(node.operator, VIEWS):
                self._result.on_host.append(node.name)
        return self._result

    def _shape(self, node: Node) -> _Shape:
        """For a product of two activations, that of one head."""
        second, output = self._graph.tensors[node.inputs[1]], self._graph.tensors[node.output]
        if isinstance(node.operator, Matmul):
            return _Shape(m=output.shape[1], k=second.shape[1], n=second.shape[2])
        n = second.shape[0]
        return _Shape(m=output.size // n, k=second.size // n, n=n)

    def _gemm(self, node: Node, fixed_k: int | None = None, **keys: object) -> Op:
        kernels, tile = self._machine.kernels, self._params.tile
        m, k, n = self._shape(node)
        if isinstance(node.operator, Matmul):
            keys["heads"] = self._graph.tensors[node.output].shape[0]
        else:
            keys |= self._params.of_weights
            if has_bias(self._graph, node):
                k += kernels.gemm_bias_rows
        rows = padded(m, lcm(kernels.gemm_row_step, tile[0]))
        return self._result.op(node, "gemm", m=rows, k=fixed_k or k, n=n, tile=tile, **keys)

    def _dispatch(self, ops: list[Op], fused_in: str = "") -> None:
        shapes = " ".join(f"{op.m}x{op.k}x{op.n}" for op in ops)
        image = "resident" if self._params.resident else f"{shapes} {fused_in}".strip()
        self._result.dispatches.append(Dispatch(image=image, ops=tuple(ops)))

    def _alone(self, node: Node) -> None:
        """An activation joins the kernel, which makes it another image."""
        after = self._graph.sole_reader(node.output)
        if after and is_activation(after):
            self._already_lowered.add(after.output)
            self._dispatch([self._gemm(node)], function_of(after))
        else:
            self._dispatch([self._gemm(node)])

    def _resident(self, node: Node) -> None:
        """One image has one K. Biases, activations and the sum over parts of K go to the host."""
        for _ in range(ceil(self._shape(node).k / self._resident_k)):
            self._dispatch([self._gemm(node, self._resident_k)])

    def _chain_ending_in(self, last: Node) -> _Chain | None:
        graph, wanted = self._graph, self._params.chain
        if isinstance(last.operator, FullyConnected) and wanted in ("feed_forward", "both"):
            middle = source(graph, last.inputs[0])
            may_chain = is_activation(middle)
        elif isinstance(last.operator, Matmul) and wanted in ("attention", "both"):
            middle = source(graph, last.inputs[0])
            may_chain = function_of(middle) == "softmax"
        else:
            return None
        if not (middle and may_chain):
            return None
        first = source(graph, middle.inputs[0], through_gains=True)
        if not first or type(first.operator) is not type(last.operator):
            return None
        is_private = graph.sole_reader(first.output) and graph.sole_reader(middle.output)
        return _Chain(first, middle, last) if is_private else None

    def _chained(self, chain: _Chain) -> None:
        first, middle, last = chain
        params, crosses_softmax = self._params, isinstance(first.operator, Matmul)
        if params.chain_via == "tile" or (params.chain_via == "cascade" and crosses_softmax):
            remedy = "A cascade cannot cross a softmax: use" if crosses_softmax else "Use chain_via=cascade or"
            require_within_wall(
                self._graph.name,
                wall="input DMAs",
                what=f"a tile that does both {first.name} and {last.name}",
                needed=_CHAINED_STREAMS,
                available=self._machine.array.input_dmas,
                unit="input streams",
                remedy=f"{remedy} chain_via=memtile",
            )
        rows = params.chain_rows if params.chain_via == "memtile" else params.tile[0]
        self._already_lowered |= {middle.output, last.output}
        pair = [
            self._gemm(first, output_on_chip=True, piece_rows=rows),
            self._gemm(last, input_on_chip=True, piece_rows=rows),
        ]
        self._dispatch(pair, function_of(middle))
