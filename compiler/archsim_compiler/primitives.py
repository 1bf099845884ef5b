"""The operators that a machine with a general vector unit runs as they are. All others are rewritten into these."""

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale, Unpack
from archsim.workloads.operators.elementwise import Affine, Arithmetic, Clamp, IntegerFunction, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul
from archsim.workloads.operators.reductions import PixelSum, RowReduction

SPECIAL_FUNCTIONS = ("exp", "log", "reciprocal", "rsqrt", "tanh", "erf")
FACTOR_TYPES = (DType.INT8, DType.FLOAT8, DType.BFLOAT16)
"""What the array and the depthwise unit multiply."""

_LAYOUT = Reshape | Transpose | Slice | Concat | Pad | Gather
_PASSES = Affine | Clamp | Table | IntegerFunction | Cast | Rescale | Quantize | Dequantize | RowReduction


def is_primitive(graph: Graph, node: Node) -> bool:
    operands = graph.operands(node)
    match node.operator:
        case Conv2d(groups=groups):
            return groups == 1 and operands[0].dtype in FACTOR_TYPES
        case DepthwiseConv2d():
            outputs_a_channel = operands[1].shape[3]
            return outputs_a_channel == 1 and operands[0].dtype in FACTOR_TYPES
        case FullyConnected() | Matmul() | PixelSum():
            return operands[0].dtype in FACTOR_TYPES
        case Unpack():  # only as the weights of a Conv2d or a FullyConnected
            return all(tensor.is_constant for tensor in operands)
        case Arithmetic():
            return len(operands) == 2
        case Function(name=name):
            return name in SPECIAL_FUNCTIONS
    return isinstance(node.operator, _LAYOUT | _PASSES)
