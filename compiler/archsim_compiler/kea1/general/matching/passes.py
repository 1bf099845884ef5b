"""Groups elementwise nodes into passes: one operator, with the casts, clamp, table and reduction that come free."""

from dataclasses import replace

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Tensor
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale
from archsim.workloads.operators.elementwise import Affine, Arithmetic, Clamp, IntegerFunction, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.products import DepthwiseConv2d, Matmul, Weighted
from archsim.workloads.operators.reductions import PixelSum, RowReduction, RowSum
from archsim.workloads.scaling import Scaling
from archsim_compiler.kea1.general.kernels import Pass, Reduction

SUMMING = Weighted | Matmul | PixelSum
_WIDEN_THEIR_INPUTS = Arithmetic | Affine | Clamp | Function | IntegerFunction | Quantize | Rescale | RowReduction
_ELEMENTWISE = _WIDEN_THEIR_INPUTS | Cast | Dequantize | Table
_CAN_CLAMP = Affine | Rescale | Quantize | Dequantize | Cast
_UNCHANGED = Scaling.by(1.0, 0, 0, DType.INT32)


def sums_of(graph: Graph, node: Node, passes: dict[str, Pass]) -> Tensor:
    """What a product leaves in ACC. That is not yet its result, if a pass of its own adds the bias."""
    return passes[node.output].inputs[0] if node.output in passes else graph.tensors[node.output]


def find_passes(graph: Graph) -> dict[str, Pass]:
    """By the output of their first node."""
    return _Finder(graph).run()


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._passes: dict[str, Pass] = {}
        self._first_of: dict[str, str] = {}  # for each pass's result
        self._claimed: set[str] = set()
        self._biases: dict[str, Tensor] = {}  # by the sums that still lack them

    def run(self) -> dict[str, Pass]:
        for node in self._graph.nodes:
            if node.output in self._claimed or self._is_absorbed(node):
                continue
            if isinstance(node.operator, Weighted):
                self._add_bias(node)
            elif isinstance(node.operator, RowReduction):
                self._reduce(node)
            elif isinstance(node.operator, _ELEMENTWISE):
                self._keep(node, self._start(node))
        return self._passes

    def _keep(self, first: Node, started: Pass) -> None:
        found = self._passes[first.output] = self._extended(started)
        self._first_of[found.result.name] = first.output
        self._claimed.update(node.output for node in found.nodes)

    def _start(self, node: Node) -> Pass:
        streamed = 2 if isinstance(node.operator, Arithmetic) else 1
        inputs = tuple(self._narrowest(name, node) for name in node.inputs[:streamed])
        result, parameters = self._graph.tensors[node.output], tuple(self._graph.operands(node)[streamed:])
        return Pass(node.operator, inputs, result.dtype, result, (node,), parameters, self._biases.get(inputs[0].name))

    def _extended(self, found: Pass) -> Pass:
        graph = self._graph

        def with_node(node: Node, started: Pass) -> Pass:
            return replace(started, result=graph.tensors[node.output], nodes=(*started.nodes, node))

        reader = graph.sole_reader(found.result.name)
        if reader and isinstance(reader.operator, Clamp) and isinstance(found.operator, _CAN_CLAMP):
            found = with_node(reader, replace(found, clamp=(reader.operator.min_val, reader.operator.max_val)))
            reader = graph.sole_reader(reader.output)
        if reader and isinstance(reader.operator, Cast) and not self._is_absorbed(reader):
            if isinstance(found.operator, Table):  # its output type is that of its entries
                return found
            found = with_node(reader, found)
            reader = graph.sole_reader(reader.output)
        if reader and isinstance(reader.operator, Table) and isinstance(found.operator, Affine | Rescale):
            found = with_node(reader, replace(found, table=graph.operands(reader)[1]))
        return found

    def _add_bias(self, node: Node) -> None:
        """A scaling that alone reads the sums adds it. Otherwise it is a pass that scales by 1."""
        graph, bias = self._graph, self._graph.operands(node)[2]
        if bias.is_zero:
            return
        reader = graph.sole_reader(node.output)
        if reader and self._is_absorbed(reader):
            reader = graph.sole_reader(reader.output)
        if reader and isinstance(reader.operator, Affine | Rescale):
            self._biases[node.output] = bias
            return
        result = graph.tensors[node.output]
        sums = replace(result, name=f"{result.name} before its bias")
        operator = Affine() if result.dtype.is_float else Rescale(_UNCHANGED)
        self._keep(node, Pass(operator, (sums,), result.dtype, result, (), bias=bias))

    def _reduce(self, node: Node) -> None:
        """It ends the pass that makes its terms, unless that reads ACC, whose tiles are not whole rows."""
        terms = self._narrowest(node.inputs[0], node)
        reduction = Reduction("sum" if isinstance(node.operator, RowSum) else "max", self._graph.tensors[node.output])
        first = self._first_of.get(terms.name, "")
        maker = self._passes.get(first)
        if maker and not maker.reduction and not any(map(self._is_sums, maker.inputs)):
            self._passes[first] = replace(maker, reduction=reduction)
        else:
            unread = replace(terms, name=f"terms of {node.output}", make_value=None)
            self._passes[node.output] = Pass(
                Cast(terms.dtype), (terms,), terms.dtype, unread, (node,), reduction=reduction
            )

    def _is_sums(self, tensor: Tensor) -> bool:
        writer = self._graph.writer.get(tensor.name)
        is_before_bias = tensor.name not in self._graph.tensors
        return is_before_bias or (writer is not None and isinstance(writer.operator, SUMMING))

    def _narrowest(self, name: str, reader: Node) -> Tensor:
        writer = self._graph.writer.get(name)
        if writer and writer.output not in self._claimed and self._absorbs(reader, writer):
            name = writer.inputs[0]
        return self._graph.tensors[name]

    def _is_absorbed(self, node: Node) -> bool:
        """Whether it is a Cast that all its readers do as they read."""
        if not isinstance(node.operator, Cast) or node.output in self._graph.outputs:
            return False
        return all(self._absorbs(reader, node) for reader in self._graph.readers[node.output])

    def _absorbs(self, reader: Node, node: Node) -> bool:
        if not isinstance(node.operator, Cast):
            return False
        before, after = self._graph.operands(node)[0].dtype, self._graph.tensors[node.output].dtype
        if isinstance(reader.operator, SUMMING):
            return widens_on_load(self._graph, reader, node)
        keeps_meaning = after.is_float or not before.is_float
        return isinstance(reader.operator, _WIDEN_THEIR_INPUTS) and keeps_meaning and 8 <= before.bits <= after.bits


def widens_on_load(graph: Graph, product: Node, cast: Node) -> bool:
    """Whether the weight port does this Cast of a product's second factor."""
    before, after = graph.operands(cast)[0].dtype, graph.tensors[cast.output].dtype
    is_on_array = not isinstance(product.operator, PixelSum | DepthwiseConv2d)
    is_second = product.inputs[0] != cast.output
    is_narrower = before in (DType.INT4, DType.INT8, DType.FLOAT8) and before.bits < after.bits
    return isinstance(cast.operator, Cast) and is_on_array and is_second and is_narrower
