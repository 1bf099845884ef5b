"""Lowers a decode step: one fused dispatch with an op for each node, and then the output head."""

from collections import Counter

import numpy as np

from archsim.isa.xdna2_ops import Kind, Op
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Node, Operator
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.layout import Gather, Transpose
from archsim.workloads.operators.products import FullyConnected, Matmul
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.hosting import is_view
from archsim_compiler.xdna2.levers import padded
from archsim_compiler.xdna2.lowered import Lowered
from archsim_compiler.xdna2.structure import (
    CONVERSIONS,
    NORMS,
    VIEWS,
    batch_of,
    function_of,
    has_bias,
    head_of,
    is_activation,
    is_gain_or_shift,
    source,
    stored_as,
)

_ELEMENTWISE: dict[type[Operator], Kind] = {Add: "add", Sub: "add", Mul: "mul", Gather: "copy", Transpose: "transpose"}


def lower(result: Lowered) -> None:
    _Decoder(result).lower()


class _Decoder:
    def __init__(self, result: Lowered) -> None:
        self._result, self._graph, self._machine, self._params = result, result.graph, result.machine, result.params
        self._ops: list[Op] = []
        graph = result.graph
        self._appended = {name: place for place, name in enumerate(graph.outputs) if place or name in graph.caches}
        attended = {name for node in graph.nodes for name in self._keys_and_values(node)} & set(graph.inputs)
        of_another_sequence = attended - graph.state.keys()
        self._windowed = of_another_sequence or attended
        """What a window shortens: another sequence's keys and values if there are any, and else the cache."""

    def _keys_and_values(self, node: Node) -> list[str]:
        operands = node.inputs[1:5] if isinstance(node.operator, Attention | Matmul) else ()
        return [stored_as(self._graph, name) for name in operands]

    def lower(self) -> None:
        graph, params, result = self._graph, self._params, self._result
        head = head_of(graph)
        before_head = source(graph, head.inputs[0], through_gains=True) if head else None
        follows_host_head: set[str] = set()
        for node in graph.nodes:
            if isinstance(node.operator, Gather) and graph.tensors[node.inputs[0]].is_constant:
                self._on_host(node)
            elif node is head:
                self._head(node)
                follows_host_head |= {node.output} if params.head == "host" else set()
            elif follows_host_head.intersection(node.inputs):
                follows_host_head.add(node.output)
                self._on_host(node)
            elif node is before_head and function_of(node) in NORMS:
                self._on_host(node)
            else:
                self._node(node)
            if node.output in self._appended:  # each copy has an address of its own, and so a kernel
                self._vector(node, "copy", kernel=f"output {self._appended[node.output]}")
        self._dispatch()
        if result.dispatches:
            host_us = self._machine.cpu.hand_over_us + params.draft_us * (params.speculate - 1)
            result.dispatches[-1] = result.dispatches[-1].model_copy(update={"host_us": host_us})

    def _on_host(self, node: Node) -> None:
        """It ends the dispatch, unless it needs nothing from it."""
        if any(name in self._graph.writer for name in node.inputs):
            self._dispatch()
        if not is_view(self._graph, node):
            self._result.leave_to_host(node)

    def _head(self, node: Node) -> None:
        words, width = self._graph.tensors[node.inputs[1]].shape
        rows = self._graph.tensors[node.output].size // words
        self._dispatch()
        if self._params.head == "device":
            outputs = padded(self._result.words_of(node), self._machine.kernels.head_output_step)
            self._gemv(node, rows, width, outputs, folds_bias=True)
        else:
            self._result.head_on_host(node, rows * self._params.speculate)

    def _dispatch(self) -> None:
        if self._ops:
            style = "dataflow" if self._params.dataflow else "fused"
            self._result.dispatch(image="decoder", style=style, ops=self._ops)
            self._ops = []

    def _node(self, node: Node) -> None:
        graph, operator, function = self._graph, node.operator, function_of(node)
        if isinstance(operator, Clamp) and graph.is_float and not self._params.epilogue:
            self._vector(node, "gelu")  # a ReLU, timed as any activation
        elif isinstance(operator, VIEWS + CONVERSIONS) or is_view(graph, node) or self._is_absorbed(node):
            return
        elif isinstance(operator, FullyConnected):
            n, k = graph.tensors[node.inputs[1]].shape
            folds_bias = self._params.epilogue and has_bias(graph, node)
            self._gemv(node, graph.tensors[node.output].size // n, k, n, folds_bias)
            if has_bias(graph, node) and not folds_bias:
                self._vector(node, "add")
        elif isinstance(operator, Attention):
            self._attention(node, operator)
        elif isinstance(operator, Experts):
            self._experts(node, operator)
        elif isinstance(operator, Rope):
            self._vector(node, "mul", kernel="rope")
        elif isinstance(operator, Matmul):
            self._matmul(node)
        elif function == "softmax":
            self._lone_softmax(node)
        elif function:
            self._vector(node, "norm" if function in NORMS else "gelu")
        elif type(operator) in _ELEMENTWISE:
            self._vector(node, _ELEMENTWISE[type(operator)])
        else:
            self._on_host(node)

    def _is_absorbed(self, node: Node) -> bool:
        """A norm has its gain and shift, a softmax its scale, and with epilogue fusion a GEMV its activation."""
        graph = self._graph
        if is_gain_or_shift(graph, node):
            norm = source(graph, node.output, through_gains=True)
            follows_a_norm = norm is not None and function_of(norm) in NORMS and len(norm.inputs) == 1
            return follows_a_norm or function_of(graph.sole_reader(node.output)) == "softmax"
        before = source(graph, node.inputs[0])
        follows_a_gemv = before is not None and isinstance(before.operator, FullyConnected)
        return self._params.epilogue and follows_a_gemv and is_activation(node)

    def _vector(self, node: Node, kind: Kind, size: int | None = None, **extras: object) -> None:
        n = (size or self._graph.tensors[node.output].size) * self._params.speculate
        self._ops.append(self._result.op(node, kind, n=n, **extras))

    def _gemv(self, node: Node, rows: int, k: int, n: int, folds_bias: bool = False, count: int = 1) -> None:
        """`count` products of this shape, each with its own weights."""
        result = self._result
        depth = k + self._machine.kernels.gemv_bias_rows if folds_bias else k
        gemv = result.op(node, "gemv", m=rows * self._params.speculate, k=depth, n=n, **result.of_weights(k))
        self._ops += [gemv] * count
        if result.storage.weight_bits < DType.BFLOAT16.bits:  # each output is scaled back
            self._vector(node, "mul", count * rows * n)

    def _experts(self, node: Node, experts: Experts) -> None:
        """The host sees the router's scores, since a dispatch cannot choose its own addresses.

        Each expert in use then takes its own tokens. Their like ops follow one another, to share a kernel.
        """
        operands = self._graph.operands(node)
        _, inner, width = operands[2].shape
        tokens_of_each = [rows for rows in np.bincount(experts.routes(operands).ravel()).tolist() if rows]
        self._dispatch()
        self._result.choose_experts(node, experts)
        for rows, count in sorted(Counter(tokens_of_each).items()):
            self._gemv(node, rows, width, inner, count=2 * count)
            if not self._params.epilogue:
                self._vector(node, "gelu", count * rows * inner)
            self._vector(node, "mul", count * rows * inner)
            self._gemv(node, rows, inner, width, count=count)
        self._vector(node, "mul", experts.chosen * operands[0].size)
        if experts.chosen > 1:
            self._vector(node, "add", repeat=experts.chosen - 1)

    def _attention(self, node: Node, attention: Attention) -> None:
        sizes = attention.sizes(self._graph.operands(node))
        values = stored_as(self._graph, node.inputs[4 if sizes.cached else 2])
        groups, rows = sizes.batch * sizes.kv_heads, sizes.sharing * sizes.queries
        length = self._within_window(values, sizes.positions)
        self._attend(node, "scores", groups, rows, sizes.size, length)
        if attention.soft_cap:
            self._vector(node, "gelu", groups * rows * length)
        if len(node.inputs) % 2 == 0:  # a mask
            self._vector(node, "add", groups * rows * length)
        self._softmax(node, groups * rows, length)
        self._transpose(node, values, groups, length * sizes.value_size)
        self._attend(node, "context", groups, rows, length, sizes.value_size)

    def _matmul(self, node: Node) -> None:
        """One of the two products of an attention that is spelled out."""
        graph, cache = self._graph, stored_as(self._graph, node.inputs[1])
        heads, k, n = graph.tensors[node.inputs[1]].shape
        rows = graph.tensors[node.output].shape[1]
        if function_of(source(graph, node.inputs[0])) == "softmax":
            k = self._within_window(cache, k)
            self._transpose(node, cache, heads, k * n)
            self._attend(node, "context", heads, rows, k, n)
        else:
            self._attend(node, "scores", heads, rows, k, self._within_window(cache, n))

    def _lone_softmax(self, node: Node) -> None:
        graph, output = self._graph, self._graph.tensors[node.output]
        length, scores = output.shape[-1], source(graph, node.inputs[0], through_gains=True)
        if scores and isinstance(scores.operator, Matmul):
            length = self._within_window(stored_as(graph, scores.inputs[1]), length)
        self._softmax(node, output.size // output.shape[-1], length)

    def _softmax(self, node: Node, rows: int, length: int) -> None:
        batch = batch_of(self._graph)
        of_a_request = padded(max(rows // batch, 1), self._machine.kernels.softmax_row_step)
        self._vector(node, "softmax", batch * of_a_request * length)

    def _within_window(self, cache: str, length: int) -> int:
        return min(length, self._params.window or length) if cache in self._windowed else length

    def _attend(self, node: Node, kernel: str, heads: int, rows: int, k: int, n: int) -> None:
        bits = self._result.storage.cache.bits
        narrow = {} if bits == DType.BFLOAT16.bits else {"weight_bits": bits}
        m = rows * self._params.speculate
        self._ops.append(self._result.op(node, "attend", kernel=kernel, heads=heads, m=m, k=k, n=n, **narrow))

    def _transpose(self, node: Node, values: str, groups: int, size: int) -> None:
        """Values are stored by token, and a GEMV wants them by dimension. Another sequence's can be stored turned."""
        graph, wanted, batch = self._graph, self._params.transposes, batch_of(self._graph)
        storage = self._result.storage
        keys = {} if storage.cache.bits == storage.values.bits else {"value_bits": storage.cache.bits}
        if wanted == "separate" and values in graph.inputs:
            self._ops.append(self._result.op(node, "transpose", n=batch * size, repeat=groups // batch or 1, **keys))
        elif wanted == "coalesced" and values in graph.state:
            self._ops.append(self._result.op(node, "transpose", n=groups * size, **keys))
