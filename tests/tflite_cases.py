"""A small int8 model of each common TFLite operator, with random scales."""

import numpy as np

from tflite_models import integers, model, tensor

IMAGE = (1, 7, 19, 6)
SAME, VALID, RELU, RELU6 = 0, 1, 1, 3


def cases(rng):
    def q(low=0.01, high=0.1):
        return float(np.float32(rng.uniform(low, high))), int(rng.integers(-40, 40))

    def weights(shape, axis, outputs):
        scales = rng.uniform(0.001, 0.004, outputs).astype(np.float32)
        bias = tensor(rng.integers(-3000, 3000, outputs, np.int32), scales * np.float32(x[0]))
        return [tensor(rng.integers(-127, 128, shape, np.int8), scales, axis=axis), bias]

    def keeps(kind, shape, *operands, options=None, **fields):
        return model(kind, [tensor(IMAGE, *x), *operands], [tensor(shape, *x)], options, **fields)

    def maps(kind, shape, *operands, options=None, result=None, **fields):
        return model(kind, [tensor(IMAGE, *x), *operands], [tensor(shape, *result or y)], options, **fields)

    x, y = q(), q(0.05, 0.1)
    strided, plain = {"strideH": 2, "strideW": 1, "padding": SAME}, {"strideH": 1, "strideW": 1, "padding": VALID}
    pool = {"options": "Pool2D", "filterHeight": 2, "filterWidth": 3}
    yield (
        "conv 1x3, strides 2 and 1",
        maps("CONV_2D", (1, 4, 19, 5), *weights((5, 1, 3, 6), 0, 5), options="Conv2D", **strided),
    )
    yield (
        "conv, uneven padding",
        maps(
            "CONV_2D",
            (1, 4, 19, 5),
            *weights((5, 2, 4, 6), 0, 5),
            options="Conv2D",
            fusedActivationFunction=RELU6,
            **strided,
        ),
    )
    yield (
        "conv, dilated",
        maps(
            "CONV_2D",
            (1, 3, 13, 4),
            *weights((4, 3, 3, 6), 0, 4),
            options="Conv2D",
            dilationHFactor=2,
            dilationWFactor=3,
            **plain,
        ),
    )
    yield "conv, grouped", maps("CONV_2D", (1, 5, 17, 9), *weights((9, 3, 3, 2), 0, 9), options="Conv2D", **plain)
    yield (
        "depthwise",
        maps(
            "DEPTHWISE_CONV_2D",
            (1, 4, 19, 12),
            *weights((1, 6, 7, 12), 3, 12),
            options="DepthwiseConv2D",
            depthMultiplier=2,
            **strided,
        ),
    )
    yield "fully connected", maps("FULLY_CONNECTED", (7, 5), *weights((5, 114), 0, 5), options="FullyConnected")
    yield (
        "matmul",
        maps("BATCH_MATMUL", (1, 7, 19, 4), tensor((1, 7, 4, 6), *q(0.001, 0.01)), options="BatchMatMul", adjY=True),
    )
    for kind in ("Add", "Sub", "Mul"):
        constant = tensor(rng.integers(-128, 128, 6, np.int8), *q(0.005, 0.02))
        for label, other in (
            ("", tensor(IMAGE, *q())),
            (", broadcast", tensor((1, 1, 1, 6), *q())),
            (", constant", constant),
        ):
            yield (
                kind + label,
                maps(kind.upper(), IMAGE, other, options=kind, fusedActivationFunction=int(rng.choice([0, RELU]))),
            )
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield f"{kind}, padded", keeps(kind, (1, 4, 19, 6), **pool, **strided)
        yield f"{kind}, stride 9", keeps(kind, (1, 6, 2, 6), **pool, **plain | {"strideW": 9})
    yield (
        "whole average",
        keeps("AVERAGE_POOL_2D", (1, 1, 1, 6), options="Pool2D", filterHeight=7, filterWidth=19, **plain),
    )
    for axes, shape in (((1, 2), (1, 6)), ((2,), (1, 7, 6)), ((1, 3), (1, 19))):
        yield f"mean {axes}", maps("MEAN", shape, integers(*axes), options="Reducer", result=q(0.005, 0.02))
    yield "logistic", maps("LOGISTIC", IMAGE, result=(1 / 256, -128))
    yield "tanh", maps("TANH", IMAGE, result=(1 / 128, 0))
    yield "softmax", maps("SOFTMAX", IMAGE, options="Softmax", beta=0.8, result=(1 / 256, -128))
    yield "hard swish", maps("HARD_SWISH", IMAGE, result=q())
    yield "leaky relu", maps("LEAKY_RELU", IMAGE, options="LeakyRelu", alpha=0.2)
    yield "relu", maps("RELU", IMAGE)
    yield "relu6", keeps("RELU6", IMAGE)
    yield "quantize", maps("QUANTIZE", IMAGE)
    yield "pad", keeps("PAD", (1, 10, 22, 7), integers([[0, 0], [1, 2], [0, 3], [1, 0]]))
    yield "transpose", keeps("TRANSPOSE", (1, 6, 7, 19), integers(0, 3, 1, 2))
    yield "concat", keeps("CONCATENATION", (1, 7, 19, 8), tensor((1, 7, 19, 2), *x), options="Concatenation", axis=-1)
    yield "slice", keeps("SLICE", (1, 2, 15, 6), integers(0, 3, 4, 0), integers(1, 2, -1, 6))
    bounds = integers(0, 2, 1, 5), integers(1, 3, -2, 0), integers(1, 1, 3, -1)
    yield (
        "strided slice",
        keeps("STRIDED_SLICE", (1, 6, 6), *bounds, options="StridedSlice", endMask=8, shrinkAxisMask=2),
    )
    yield (
        "split",
        model(
            "SPLIT",
            [integers(3), tensor(IMAGE, *x)],
            [tensor((1, 7, 19, 2), *x) for _ in range(3)],
            "Split",
            numSplits=3,
        ),
    )
    for label, grid in (("", {}), (", corners", {"alignCorners": True}), (", centres", {"halfPixelCenters": True})):
        yield (
            "bilinear" + label,
            keeps("RESIZE_BILINEAR", (1, 16, 11, 6), integers(16, 11), options="ResizeBilinear", **grid),
        )
        yield (
            "nearest" + label,
            keeps("RESIZE_NEAREST_NEIGHBOR", (1, 16, 11, 6), integers(16, 11), options="ResizeNearestNeighbor", **grid),
        )
