"""Lowers a model of many rows: a plain dispatch for each product with weights, and the rest on the host."""

from collections import Counter
from math import ceil, lcm
from typing import NamedTuple

import numpy as np

from archsim.isa.xdna2 import require_within_wall
from archsim.isa.xdna2_ops import Op
from archsim.workloads.graph import Node
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.products import Conv2d, FullyConnected, Matmul
from archsim_compiler.hosting import HostWork, is_view
from archsim_compiler.xdna2.levers import padded
from archsim_compiler.xdna2.lowered import HOST_VALUES, Lowered
from archsim_compiler.xdna2.structure import VIEWS, function_of, has_bias, head_of, is_activation, source

_PRODUCTS = (FullyConnected, Conv2d)
_CHAINED_STREAMS = 3


class _Shape(NamedTuple):
    m: int
    k: int
    n: int
    has_bias: bool = False
    heads: int | None = None
    """For a product of two activations. The sizes are then those of one head."""


class _Chain(NamedTuple):
    """Two products with only an activation or a softmax between."""

    first: Node
    middle: Node
    last: Node


def lower(result: Lowered) -> None:
    _Encoder(result).lower()


class _Encoder:
    def __init__(self, result: Lowered) -> None:
        self._result, self._graph, self._machine, self._params = result, result.graph, result.machine, result.params
        depths = Counter(self._shape(node).k for node in self._graph.nodes if isinstance(node.operator, _PRODUCTS))
        self._resident_k = max(depths, key=depths.__getitem__, default=0)
        self._already_lowered: set[str] = set()

    def lower(self) -> None:
        graph, params, head = self._graph, self._params, head_of(self._graph)
        chains = {chain.first.output: chain for node in graph.nodes if (chain := self._chain_ending_in(node))}
        for node in graph.nodes:
            if node.output in self._already_lowered or isinstance(node.operator, VIEWS) or is_view(graph, node):
                continue
            if node.output in chains:
                self._chained(chains[node.output])
            elif node is head and params.head == "host":
                self._result.head_on_host(node, self._shape(node).m)
            elif node is head:
                self._product(node, self._shape(node)._replace(n=self._result.words_of(node)))
            elif isinstance(node.operator, _PRODUCTS):
                self._product(node, self._shape(node), self._fused_activation(node))
            elif isinstance(node.operator, Experts):
                self._experts(node, node.operator)
            elif isinstance(node.operator, Attention) and params.chain in ("attention", "both"):
                self._attention(node)
            else:
                self._result.leave_to_host(node)

    def _shape(self, node: Node) -> _Shape:
        second, output = self._graph.tensors[node.inputs[1]], self._graph.tensors[node.output]
        if isinstance(node.operator, Matmul):
            return _Shape(m=output.shape[1], k=second.shape[1], n=second.shape[2], heads=output.shape[0])
        n = second.shape[0]
        return _Shape(m=output.size // n, k=second.size // n, n=n, has_bias=has_bias(self._graph, node))

    def _gemm(self, node: Node, shape: _Shape, **keys: object) -> Op:
        kernels, tile, value_bits = self._machine.kernels, self._params.tile, self._result.storage.values.bits
        if shape.heads:
            keys |= {"heads": shape.heads} | ({"weight_bits": value_bits} if value_bits == 8 else {})
        else:
            keys |= self._result.of_weights(shape.k)
        k = shape.k + kernels.gemm_bias_rows if shape.has_bias else shape.k
        rows = padded(shape.m, lcm(kernels.gemm_row_step, tile[0]))
        return self._result.op(node, "gemm", m=rows, k=k, n=shape.n, tile=tile, **keys)

    def _dispatch(self, ops: list[Op], fused_in: str = "") -> None:
        shapes = " ".join(f"{op.m}x{op.k}x{op.n}" for op in ops)
        self._result.dispatch(image="resident" if self._params.resident else f"{shapes} {fused_in}".strip(), ops=ops)

    def _fused_activation(self, node: Node) -> str:
        """An activation joins the kernel, which makes it another image."""
        after = self._graph.sole_reader(node.output)
        if self._params.resident or not (after and is_activation(after)):
            return ""
        self._already_lowered.add(after.output)
        return function_of(after)

    def _product(self, node: Node, shape: _Shape, activation: str = "") -> None:
        """A resident image has one K, so the host adds the bias and the parts of a longer one."""
        if not self._params.resident:
            self._dispatch([self._gemm(node, shape)], activation)
            return
        parts = ceil(shape.k / (self._resident_k or shape.k))
        for _ in range(parts):
            self._dispatch([self._gemm(node, _Shape(shape.m, self._resident_k or shape.k, shape.n))])
        if parts > 1 or shape.has_bias:
            self._pass_on_host(node, shape.m * shape.n, operands=parts)

    def _pass_on_host(self, node: Node, size: int, operands: int) -> None:
        size_bytes = HOST_VALUES.nbytes(size)
        self._result.charge_host(node, HostWork(operands * size_bytes, size_bytes))

    def _experts(self, node: Node, experts: Experts) -> None:
        """Each expert in use takes its own tokens. Their like products follow one another, to share an image."""
        operands = self._graph.operands(node)
        _, inner, width = operands[2].shape
        tokens_of_each = sorted(rows for rows in np.bincount(experts.routes(operands).ravel()).tolist() if rows)
        self._result.choose_experts(node, experts)
        for activation in (experts.activation, ""):
            for rows in tokens_of_each:
                self._product(node, _Shape(rows, width, inner), activation)
        self._pass_on_host(node, sum(tokens_of_each) * inner, operands=2)
        for rows in tokens_of_each:
            self._product(node, _Shape(rows, inner, width))
        self._pass_on_host(node, operands[0].size, operands=experts.chosen)

    def _attention(self, node: Node) -> None:
        """The query heads that share a key head are the rows of one product."""
        sizes = Attention.sizes(self._graph.operands(node))
        groups, rows = sizes.batch * sizes.kv_heads, sizes.sharing * sizes.queries
        scores = _Shape(rows, sizes.size, sizes.positions, heads=groups)
        self._pair((node, scores), (node, _Shape(rows, sizes.positions, sizes.value_size, heads=groups)), "softmax")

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
        between = self._graph.sole_reader(first.output)
        while between and between is not last:
            self._already_lowered.add(between.output)
            between = self._graph.sole_reader(between.output)
        self._already_lowered |= {middle.output, last.output}
        self._pair((first, self._shape(first)), (last, self._shape(last)), function_of(middle))

    def _pair(self, first: tuple[Node, _Shape], last: tuple[Node, _Shape], function: str) -> None:
        """Two products in one dispatch, which keeps what lies between them on chip."""
        params, crosses_softmax = self._params, function == "softmax"
        if params.chain_via == "tile" or (params.chain_via == "cascade" and crosses_softmax):
            remedy = "A cascade cannot cross a softmax: use" if crosses_softmax else "Use chain_via=cascade or"
            require_within_wall(
                self._graph.name,
                wall="input DMAs",
                what=f"a tile that does both products up to {last[0].name}",
                needed=_CHAINED_STREAMS,
                available=self._machine.array.input_dmas,
                unit="input streams",
                remedy=f"{remedy} chain_via=memtile",
            )
        rows = params.chain_rows if params.chain_via == "memtile" else params.tile[0]
        pair = [
            self._gemm(*first, output_on_chip=True, piece_rows=rows),
            self._gemm(*last, input_on_chip=True, piece_rows=rows),
        ]
        self._dispatch(pair, function)
