"""Conv and ConvTranspose."""

from collections.abc import Sequence

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.convolutions import conv_transposed, convolved
from archsim.workloads.importers.composing.values import FLOATS, Value
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.windows import auto_pad, kernel_of, slides


def conv(call: Call) -> Value:
    x, weights, bias = call.real(0), call.real(1), call.optional(2, FLOATS)
    window = slides(call, x.shape[2:], kernel_of(call, weights))
    return convolved(call.compose, x, weights, bias, window, call.attribute("group", 1))


def conv_transpose(call: Call) -> Value:
    x, weights, bias = call.real(0), call.real(1), call.optional(2, FLOATS)
    ones = [1] * len(x.shape[2:])
    strides, dilations = call.attribute("strides", ones), call.attribute("dilations", ones)
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(kernel_of(call, weights), dilations, strict=True)]
    cuts = _cuts(call, x.shape[2:], reach, strides)
    return conv_transposed(call.compose, x, weights, bias, strides, cuts, call.attribute("group", 1), dilations)


def _cuts(call: Call, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> list[slice]:
    """The part of the whole result that is kept, along each axis."""
    rank, mode = len(sizes), auto_pad(call)
    pads, extra = call.attribute("pads", [0] * 2 * rank), call.attribute("output_padding", [0] * rank)
    wanted = call.attribute("output_shape", list[int]())[-rank:]
    if not wanted and mode.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    if wanted and call.opset < 11:
        raise UnsupportedError("has output_shape or auto_pad before opset 11, where runtimes disagree on its padding")
    cuts = []
    for axis in range(rank):
        whole = strides[axis] * (sizes[axis] - 1) + kernel[axis] + extra[axis]
        start, stop = pads[axis], whole - pads[rank + axis]
        if wanted:
            excess = whole - wanted[axis]
            if excess < 0 and mode.startswith("SAME"):
                raise UnsupportedError(f"has auto_pad={mode} with a stride beyond its kernel, which is not supported")
            start = max(excess // 2 if mode == "SAME_UPPER" else excess - excess // 2, 0)
            stop = start + wanted[axis]
        if start < 0:
            raise UnsupportedError(f"has the negative pads {pads}, which is not supported")
        cuts.append(slice(start, stop))
    return cuts
