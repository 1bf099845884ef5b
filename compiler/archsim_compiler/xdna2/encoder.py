"""Lowers a model of many rows: a plain dispatch for each product with weights, and the rest on the host."""

from collections import Counter
from math import lcm

from archsim.config.xdna2 import Xdna2
from archsim.isa.xdna2 import Dispatch, refuse
from archsim.isa.xdna2_ops import Op
from archsim.workloads.graph import Graph, Node
from archsim_compiler.xdna2.levers import Params, padded
from archsim_compiler.xdna2.lowered import VIEWS, Lowered, function_of, has_bias, has_constant, is_activation, source

_PRODUCTS = ("fully_connected", "conv2d")
_CHAINED_STREAMS = 3


def lower(graph: Graph, machine: Xdna2, params: Params) -> Lowered:
    return _Encoder(graph, machine, params).lower()


class _Encoder:
    def __init__(self, graph: Graph, machine: Xdna2, params: Params) -> None:
        self._graph, self._machine, self._params, self._result = graph, machine, params, Lowered(graph)
        depths = Counter(self._shape(node)[1] for node in graph.nodes if node.op in _PRODUCTS)
        self._resident_k = depths.most_common(1)[0][0] if depths else 0
        self._on_device: set[str] = set()

    def lower(self) -> Lowered:
        chains = dict(filter(None, map(self._chain_ending_in, self._graph.nodes)))
        for node in self._graph.nodes:
            if node.output in self._on_device:
                continue
            if node.output in chains:
                self._chained(chains[node.output])
            elif node.op in _PRODUCTS:
                self._resident(node) if self._params.resident else self._alone(node)
            elif node.op not in VIEWS:
                self._result.on_host.append(node.name)
        return self._result

    def _shape(self, node: Node) -> tuple[int, int, int]:
        """M, K and N; for a product of two activations, those of one head."""
        second, output = self._graph.tensors[node.inputs[1]], self._graph.tensors[node.output]
        if node.op == "matmul":
            return output.shape[1], second.shape[1], second.shape[2]
        return output.size // second.shape[0], second.size // second.shape[0], second.shape[0]

    def _gemm(self, node: Node, k: int | None = None, **extras: object) -> Op:
        (m, depth, n), machine, tile = self._shape(node), self._machine, self._params.tile
        if node.op == "matmul":
            extras["heads"] = self._graph.tensors[node.output].shape[0]
        else:
            extras |= self._params.of_weights
            depth += machine.kernels.gemm_bias_rows * has_bias(self._graph, node)
        rows = padded(m, lcm(machine.kernels.gemm_row_step, tile[0]))
        return self._result.op(node, "gemm", m=rows, k=k or depth, n=n, tile=tile, **extras)

    def _dispatch(self, ops: list[Op], fused_in: str = "") -> None:
        image = " ".join([*(f"{op.m}x{op.k}x{op.n}" for op in ops), fused_in]).strip()
        self._result.dispatches.append(Dispatch(image="resident" if self._params.resident else image, ops=tuple(ops)))

    def _alone(self, node: Node) -> None:
        """An activation joins the kernel, which makes it another image."""
        after = self._graph.sole_reader(node.output)
        if after and is_activation(after):
            self._on_device.add(after.output)
        self._dispatch([self._gemm(node)], function_of(after) if after and is_activation(after) else "")

    def _resident(self, node: Node) -> None:
        """One image has one K. Biases, activations and the sum over parts of K go to the host."""
        for _ in range(-(-self._shape(node)[1] // self._resident_k)):
            self._dispatch([self._gemm(node, self._resident_k)])

    def _chain_ending_in(self, last: Node) -> tuple[str, list[Node]] | None:
        """Two products with only an activation or a softmax between, under the name of the first."""
        graph, chain = self._graph, self._params.chain
        wanted = {"fully_connected": "feed_forward", "matmul": "attention"}.get(last.op)
        middle = source(graph, last.inputs[0]) if wanted and chain in (wanted, "both") else None
        if not middle or not (function_of(middle) == "softmax" if last.op == "matmul" else is_activation(middle)):
            return None
        first = source(graph, middle.inputs[0], passes=lambda node: has_constant(graph, node))
        if first and first.op == last.op and all(graph.sole_reader(each.output) for each in (first, middle)):
            return first.output, [first, middle, last]
        return None

    def _chained(self, nodes: list[Node]) -> None:
        (first, middle, last), params, array = nodes, self._params, self._machine.array
        crosses_softmax = first.op == "matmul"
        if params.chain_via == "tile" or (params.chain_via == "cascade" and crosses_softmax):
            remedy = "A cascade cannot cross a softmax: use" if crosses_softmax else "Use chain_via=cascade or"
            what = f"a tile that does both {first.name} and {last.name}"
            streams = _CHAINED_STREAMS, array.input_dmas, "input streams"
            refuse(self._graph.name, "input DMAs", what, *streams, f"{remedy} chain_via=memtile")
        rows = params.chain_rows if params.chain_via == "memtile" else params.tile[0]
        self._on_device |= {middle.output, last.output}
        pair = [
            self._gemm(first, output_on_chip=True, piece_rows=rows),
            self._gemm(last, input_on_chip=True, piece_rows=rows),
        ]
        self._dispatch(pair, function_of(middle))
