"""Lowers a decode step: one fused dispatch with an op for each node, and then the output head."""

from archsim.config.xdna2 import Xdna2
from archsim.errors import CompileError
from archsim.isa.xdna2 import Dispatch
from archsim.isa.xdna2_ops import Op
from archsim.workloads.graph import Graph, Node
from archsim_compiler.xdna2.levers import Params, padded
from archsim_compiler.xdna2.lowered import (
    CONVERSIONS,
    VIEWS,
    Lowered,
    function_of,
    has_bias,
    has_constant,
    is_activation,
    source,
)

_NORMS = ("layer_norm", "rms_norm")
_ELEMENTWISE = {"add": "add", "sub": "add", "mul": "mul", "gather": "copy", "transpose": "transpose"}


def lower(graph: Graph, machine: Xdna2, params: Params) -> Lowered:
    return _Decoder(graph, machine, params).lower()


def batch_of(graph: Graph) -> int:
    return graph.tensors[graph.outputs[0]].shape[0]


class _Decoder:
    def __init__(self, graph: Graph, machine: Xdna2, params: Params) -> None:
        self._graph, self._machine, self._params, self._result = graph, machine, params, Lowered(graph)
        self._ops: list[Op] = []
        self._appended = {name for name in graph.outputs if name in graph.state.values() or name.endswith(".new")}
        attended = {node.inputs[1] for node in graph.nodes if node.op == "matmul"} & set(graph.inputs)
        self._windowed = attended - graph.state.keys() or attended
        """What a window shortens: another sequence's keys and values if there are any, and else the cache."""

    def lower(self) -> Lowered:
        graph, params, cpu = self._graph, self._params, self._machine.cpu
        head = source(graph, graph.outputs[0])
        head = head if head and head.op == "fully_connected" else None
        norm = source(graph, head.inputs[0], passes=lambda node: has_constant(graph, node)) if head else None
        for node in graph.nodes:
            is_lookup = node.op == "gather" and graph.tensors[node.inputs[0]].is_constant
            if is_lookup or (node is norm and function_of(node) in _NORMS):
                self._result.on_host.append(node.name)
            elif node is not head:
                self._node(node)
            if node.output in self._appended:
                self._vector(node, "copy", kernel=node.output)
        host_us = cpu.hand_over_us + params.draft_us * (params.speculate - 1)
        if head:
            words, width = graph.tensors[head.inputs[1]].shape
            words = min(words, params.vocabulary or words)
            if params.head == "device":
                self._dispatch()
                self._gemv(head, padded(words, self._machine.kernels.head_output_step), width, folds_bias=True)
            else:
                self._result.on_host.append(head.name)
                host_us += cpu.head_us * words * width / cpu.head_weights * batch_of(graph) * params.speculate
        self._dispatch(host_us)
        return self._result

    def _dispatch(self, host_us: float = 0) -> None:
        if self._ops:
            style = "dataflow" if self._params.dataflow else "fused"
            fields = {"image": "decoder", "style": style, "host_us": host_us, "ops": self._ops}
            self._result.dispatches.append(Dispatch.model_validate(fields))
            self._ops = []

    def _node(self, node: Node) -> None:
        graph, function = self._graph, function_of(node)
        if node.op == "clamp" and graph.is_float and not self._params.epilogue:  # a ReLU, timed as any activation
            self._vector(node, "gelu")
        if node.op in (*VIEWS, *CONVERSIONS) or self._is_absorbed(node):
            return
        if node.op == "fully_connected":
            n, k = graph.tensors[node.inputs[1]].shape
            self._gemv(node, n, k, folds_bias=self._params.epilogue and has_bias(graph, node))
            if has_bias(graph, node) and not self._params.epilogue:
                self._vector(node, "add")
        elif node.op == "matmul":
            self._attend(node)
        elif function == "softmax":
            output = graph.tensors[node.output]
            rows = padded(output.size // output.shape[-1] // batch_of(graph), self._machine.kernels.softmax_row_step)
            scores = source(graph, node.inputs[0], passes=lambda each: has_constant(graph, each))
            length = self._length(scores, output.shape[-1]) if scores and scores.op == "matmul" else output.shape[-1]
            self._vector(node, "softmax", batch_of(graph) * rows * length)
        elif function:
            self._vector(node, "norm" if function in _NORMS else "gelu")
        elif node.op in _ELEMENTWISE:
            self._vector(node, _ELEMENTWISE[node.op])
        else:
            raise CompileError(f"{graph.name}: {self._machine.name} has no decode op for {node.name}, a {node.op}.")

    def _is_absorbed(self, node: Node) -> bool:
        """A norm has its gain and shift, a softmax its scale, and with epilogue fusion a GEMV its activation."""
        graph = self._graph
        if has_constant(graph, node):
            before = source(graph, node.output, passes=lambda each: has_constant(graph, each))
            after = graph.sole_reader(node.output)
            return bool((before and function_of(before) in _NORMS) or (after and function_of(after) == "softmax"))
        before = source(graph, node.inputs[0])
        return self._params.epilogue and is_activation(node) and bool(before and before.op == "fully_connected")

    def _vector(self, node: Node, kind: str, size: int | None = None, **extras: object) -> None:
        n = (size or self._graph.tensors[node.output].size) * self._params.speculate
        self._ops.append(self._result.op(node, kind, n=n, **extras))

    def _gemv(self, node: Node, n: int, k: int, folds_bias: bool) -> None:
        params, output = self._params, self._graph.tensors[node.output]
        rows, k = output.size // output.shape[-1], k + folds_bias * self._machine.kernels.gemv_bias_rows
        self._ops.append(self._result.op(node, "gemv", m=rows * params.speculate, k=k, n=n, **params.of_weights))
        if params.weight_bits < 16:  # each output is scaled back
            self._vector(node, "mul", rows * n)

    def _length(self, product: Node, length: int) -> int:
        return min(length, self._params.window or length) if product.inputs[1] in self._windowed else length

    def _attend(self, node: Node) -> None:
        graph, params, cache = self._graph, self._params, node.inputs[1]
        (heads, k, n), rows = graph.tensors[cache].shape, graph.tensors[node.output].shape[1]
        before = source(graph, node.inputs[0])
        sums_values = bool(before and function_of(before) == "softmax")
        k, n = (self._length(node, k), n) if sums_values else (k, self._length(node, n))
        attend = self._result.op(node, "attend", heads=heads, m=rows * params.speculate, k=k, n=n)
        attend = attend.model_copy(update={"kernel": "context" if sums_values else "scores"})
        if sums_values and cache in graph.inputs:  # values are stored by token, and a GEMV wants them by dimension
            if params.transposes == "separate":
                each = {"n": batch_of(graph) * k * n, "repeat": heads // batch_of(graph)}
                self._ops.append(self._result.op(node, "transpose", **each))
            elif params.transposes == "coalesced" and cache in graph.state:  # the others can be stored turned
                self._ops.append(self._result.op(node, "transpose", n=heads * k * n))
        self._ops.append(attend)
