"""The operators that archsim reads, and the function that converts each."""

from collections.abc import Callable

from archsim.workloads.importers.tflite import composed, elementwise, layout, pools, products, recurrent, variables
from archsim.workloads.importers.tflite.call import Call

PRODUCTS = {
    "CONV_2D": products.conv,
    "DEPTHWISE_CONV_2D": products.depthwise_conv,
    "FULLY_CONNECTED": products.fully_connected,
    "TRANSPOSE_CONV": products.transpose_conv,
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), recurrent.lstm),
    "BATCH_MATMUL": products.batch_matmul,
}


CONVERTERS: dict[str, Callable[[Call], str | list[str]]] = {
    **PRODUCTS,
    **dict.fromkeys(elementwise.ARITHMETIC, elementwise.arithmetic),
    **dict.fromkeys(elementwise.RELUS, elementwise.relu),
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.function),
    **dict.fromkeys(composed.KINDS, composed.convert),
    "VAR_HANDLE": variables.handle,
    "READ_VARIABLE": variables.read,
    "ASSIGN_VARIABLE": variables.assign,
    "CALL_ONCE": variables.start,
    "DENSIFY": lambda call: [],  # its result is read as a constant
    "PRELU": elementwise.prelu,
    "SOFTMAX": elementwise.softmax,
    "QUANTIZE": elementwise.quantize,
    "DEQUANTIZE": elementwise.dequantize,
    "MAX_POOL_2D": pools.max_pool,
    "AVERAGE_POOL_2D": pools.average_pool,
    "MEAN": pools.mean,
    "RESIZE_BILINEAR": pools.resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": pools.resize_nearest,
    "RESHAPE": layout.reshape,
    "SQUEEZE": layout.squeeze,
    "EXPAND_DIMS": layout.expand_dims,
    "TRANSPOSE": layout.transpose,
    "PAD": layout.pad,
    "PADV2": layout.pad,
    "CONCATENATION": layout.concatenation,
    "PACK": layout.pack,
    "UNPACK": layout.unpack,
    "SPLIT": layout.split,
    "SPLIT_V": layout.split_v,
    "SLICE": layout.slice_,
    "STRIDED_SLICE": layout.strided_slice,
}
