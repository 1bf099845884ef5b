"""What the array or the depthwise unit does of a product or a sum over pixels."""

from collections.abc import Callable, Sequence

from archsim.workloads.graph import Graph, Node, Operator, Tensor
from archsim.workloads.operators.conversions import Unpack
from archsim.workloads.operators.products import (
    Conv2d,
    Convolution,
    DepthwiseConv2d,
    FullyConnected,
    Matmul,
    Weighted,
    WindowSum,
)
from archsim.workloads.operators.reductions import PixelSum
from archsim_compiler.kea1.general.kernels import Depthwise, PixelTotal, Product, Summing, Weights, Window
from archsim_compiler.kea1.general.matching.passes import widens_on_load
from archsim_compiler.kea1.general.views import View
from archsim_compiler.kea1.geometry import Axis

FAMILIES: dict[type[Operator], str] = {
    Conv2d: "conv",
    DepthwiseConv2d: "depthwise",
    FullyConnected: "fully connected",
    Matmul: "matmul",
    PixelSum: "pool",
    WindowSum: "pool",
}


def second_factor(graph: Graph, node: Node) -> Weights | Tensor:
    """As it is stored, before the weight port widens it. A Tensor is one that is not known until the run."""
    tensor = graph.operands(node)[1]
    if writer := graph.writer.get(tensor.name):
        if isinstance(writer.operator, Unpack):
            codes, scales = graph.operands(writer)
            return Weights(codes, scales, writer.operator.group)
        if widens_on_load(graph, node, writer):
            tensor = graph.operands(writer)[0]
    return Weights(tensor) if tensor.is_constant and isinstance(node.operator, Weighted) else tensor


def head_of(graph: Graph, node: Node, sums: Tensor, view_of: Callable[[str, Sequence[int]], View]) -> Summing:
    """`view_of` gives a tensor's view, copied first unless it is dense along one of the given axes."""
    operator, source = node.operator, view_of(node.inputs[0], [-1])
    if isinstance(operator, PixelSum):
        return PixelTotal(sums, source, operator.input_zp)
    weights = second_factor(graph, node)
    if isinstance(operator, Matmul):
        assert isinstance(weights, Tensor)
        return Product(sums, source, view_of(weights.name, [-1, -2]), (operator.a_zp, operator.b_zp))
    assert isinstance(operator, Weighted)
    zero_points = operator.input_zp, operator.weight_zp
    if isinstance(weights, Weights):
        weights = weights._replace(sparsity=operator.pattern)
    if isinstance(operator, FullyConnected):
        if isinstance(weights, Tensor):
            by_term = view_of(weights.name, [-1, -2]).transposed([1, 0])
            return Product(sums, source, by_term.broadcast((1, *by_term.shape)), zero_points)
        return Product(sums, source, weights, zero_points)
    assert isinstance(operator, Convolution)
    assert isinstance(weights, Weights)
    if isinstance(operator, DepthwiseConv2d):
        return Depthwise(sums, source, weights.codes, zero_points, _window(operator, weights.codes.shape[:2]))
    window = _window(operator, weights.codes.shape[1:3])
    if window.taps > 1 or any(operator.pad):
        return Product(sums, source, weights, zero_points, window)
    batch, height, width, channels = source.shape
    pixels = range(batch), range(0, height, operator.stride[0]), range(0, width, operator.stride[1]), range(channels)
    return Product(sums, source.sliced(pixels), weights, zero_points)


def _window(operator: Convolution, kernel: Sequence[int]) -> Window:
    top, bottom, left, right = operator.pad
    down = Axis(kernel[0], operator.stride[0], operator.dilation[0], top, bottom)
    across = Axis(kernel[1], operator.stride[1], operator.dilation[1], left, right)
    return Window(down, across)
