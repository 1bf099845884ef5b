"""Lowers a decode step: one fused dispatch with an op for each node, and then the output head."""

from archsim.config.xdna2 import Xdna2
from archsim.errors import CompileError
from archsim.isa.xdna2 import Dispatch
from archsim.isa.xdna2_ops import Kind, Op
from archsim.workloads.graph import Graph, Node, Operator
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub
from archsim.workloads.operators.layout import Gather, Transpose
from archsim.workloads.operators.products import FullyConnected, Matmul
from archsim_compiler.xdna2.levers import Params, padded
from archsim_compiler.xdna2.lowered import (
    CONVERSIONS,
    NORMS,
    VIEWS,
    Lowered,
    function_of,
    has_bias,
    is_activation,
    is_gain_or_shift,
    source,
)

_ELEMENTWISE: dict[type[Operator], Kind] = {Add: "add", Sub: "add", Mul: "mul", Gather: "copy", Transpose: "transpose"}


def lower(graph: Graph, machine: Xdna2, params: Params) -> Lowered:
    return _Decoder(graph, machine, params).lower()


def batch_of(graph: Graph) -> int:
    return graph.tensors[graph.outputs[0]].shape[0]


class _Decoder:
    def __init__(self, graph: Graph, machine: Xdna2, params: Params) -> None:
        self._graph, self._machine, self._params, self._result = graph, machine, params, Lowered(graph)
        self._ops: list[Op] = []
        self._appended = {name for name in graph.outputs if name in graph.state.values() or name.endswith(".new")}
        attended = {node.inputs[1] for node in graph.nodes if isinstance(node.operator, Matmul)} & set(graph.inputs)
        of_another_sequence = attended - graph.state.keys()
        self._windowed = of_another_sequence or attended
        """What a window shortens: another sequence's keys and values if there are any, and else the cache."""

    def lower(self) -> Lowered:
        graph, params = self._graph, self._params
        last = source(graph, graph.outputs[0])
        head = last if last and isinstance(last.operator, FullyConnected) else None
        before_head = source(graph, head.inputs[0], through_gains=True) if head else None
        for node in graph.nodes:
            is_lookup = isinstance(node.operator, Gather) and graph.tensors[node.inputs[0]].is_constant
            is_final_norm = node is before_head and function_of(node) in NORMS
            if is_lookup or is_final_norm:
                self._result.on_host.append(node.name)
            elif node is not head:
                self._node(node)
            if node.output in self._appended:
                self._vector(node, "copy", kernel=node.output)
        host_us = self._machine.cpu.hand_over_us + params.draft_us * (params.speculate - 1)
        if head:
            host_us += self._head(head)
        self._dispatch(host_us)
        return self._result

    def _head(self, node: Node) -> float:
        """Returns the microseconds that it takes on the host."""
        graph, params, cpu = self._graph, self._params, self._machine.cpu
        words, width = graph.tensors[node.inputs[1]].shape
        words = min(words, params.vocabulary or words)
        if params.head == "device":
            self._dispatch()
            self._gemv(node, padded(words, self._machine.kernels.head_output_step), width, folds_bias=True)
            return 0
        self._result.on_host.append(node.name)
        return cpu.head_us * words * width / cpu.head_weights * batch_of(graph) * params.speculate

    def _dispatch(self, host_us: float = 0) -> None:
        if self._ops:
            style = "dataflow" if self._params.dataflow else "fused"
            fields = {"image": "decoder", "style": style, "host_us": host_us, "ops": self._ops}
            self._result.dispatches.append(Dispatch.model_validate(fields))
            self._ops = []

    def _node(self, node: Node) -> None:
        graph, operator, function = self._graph, node.operator, function_of(node)
        if isinstance(operator, Clamp) and graph.is_float and not self._params.epilogue:
            self._vector(node, "gelu")  # a ReLU, timed as any activation
        elif isinstance(operator, VIEWS + CONVERSIONS) or self._is_absorbed(node):
            return
        elif isinstance(operator, FullyConnected):
            n, k = graph.tensors[node.inputs[1]].shape
            self._gemv(node, n, k, folds_bias=self._params.epilogue and has_bias(graph, node))
            if has_bias(graph, node) and not self._params.epilogue:
                self._vector(node, "add")
        elif isinstance(operator, Matmul):
            self._attend(node)
        elif function == "softmax":
            self._softmax(node)
        elif function:
            self._vector(node, "norm" if function in NORMS else "gelu")
        elif type(operator) in _ELEMENTWISE:
            self._vector(node, _ELEMENTWISE[type(operator)])
        else:
            raise CompileError(
                f"{graph.name}: {self._machine.name} has no decode op for {node.name}, a {operator.kind}."
            )

    def _is_absorbed(self, node: Node) -> bool:
        """A norm has its gain and shift, a softmax its scale, and with epilogue fusion a GEMV its activation."""
        graph = self._graph
        if is_gain_or_shift(graph, node):
            follows_a_norm = function_of(source(graph, node.output, through_gains=True)) in NORMS
            return follows_a_norm or function_of(graph.sole_reader(node.output)) == "softmax"
        before = source(graph, node.inputs[0])
        follows_a_gemv = before is not None and isinstance(before.operator, FullyConnected)
        return self._params.epilogue and follows_a_gemv and is_activation(node)

    def _softmax(self, node: Node) -> None:
        graph, output = self._graph, self._graph.tensors[node.output]
        batch, length = batch_of(graph), output.shape[-1]
        rows = padded(output.size // length // batch, self._machine.kernels.softmax_row_step)
        scores = source(graph, node.inputs[0], through_gains=True)
        if scores and isinstance(scores.operator, Matmul):
            length = self._within_window(scores, length)
        self._vector(node, "softmax", batch * rows * length)

    def _vector(self, node: Node, kind: Kind, size: int | None = None, **extras: object) -> None:
        n = (size or self._graph.tensors[node.output].size) * self._params.speculate
        self._ops.append(self._result.op(node, kind, n=n, **extras))

    def _gemv(self, node: Node, n: int, k: int, folds_bias: bool) -> None:
        params, output = self._params, self._graph.tensors[node.output]
        rows = output.size // output.shape[-1]
        if folds_bias:
            k += self._machine.kernels.gemv_bias_rows
        self._ops.append(self._result.op(node, "gemv", m=rows * params.speculate, k=k, n=n, **params.of_weights))
        if params.weight_bits < 16:  # each output is scaled back
            self._vector(node, "mul", rows * n)

    def _within_window(self, product: Node, length: int) -> int:
        return min(length, self._params.window or length) if product.inputs[1] in self._windowed else length

    def _attend(self, node: Node) -> None:
        graph, params, cache = self._graph, self._params, node.inputs[1]
        heads, k, n = graph.tensors[cache].shape
        rows = graph.tensors[node.output].shape[1] * params.speculate
        sums_values = function_of(source(graph, node.inputs[0])) == "softmax"
        if sums_values:
            k = self._within_window(node, k)
        else:
            n = self._within_window(node, n)
        kernel = "context" if sums_values else "scores"
        attend = self._result.op(node, "attend", kernel=kernel, heads=heads, m=rows, k=k, n=n)
        if sums_values and cache in graph.inputs:  # values are stored by token, and a GEMV wants them by dimension
            if params.transposes == "separate":
                batch = batch_of(graph)
                self._ops.append(self._result.op(node, "transpose", n=batch * k * n, repeat=heads // batch))
            elif params.transposes == "coalesced" and cache in graph.state:  # the others can be stored turned
                self._ops.append(self._result.op(node, "transpose", n=heads * k * n))
        self._ops.append(attend)
