"""The attributes with which convolutions and pools slide a window."""

from collections.abc import Sequence

from archsim.workloads.importers.common import UnsupportedError, same_padding
from archsim.workloads.importers.composing.values import Value
from archsim.workloads.importers.composing.windows import Slide, rounded_up
from archsim.workloads.importers.onnx.call import Call, MalformedError


def slides(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> list[Slide]:
    rank = len(sizes)
    strides, dilations = call.attribute("strides", [1] * rank), call.attribute("dilations", [1] * rank)
    if min(*kernel, *strides, *dilations) < 1:
        raise MalformedError("its kernel, strides and dilations must be positive")
    pads, mode = call.attribute("pads", [0] * 2 * rank), auto_pad(call)
    befores, afters = pads[:rank], pads[rank:]
    if mode == "VALID":
        befores = afters = [0] * rank
    elif mode != "NOTSET":
        sides = same_padding(tuple(sizes), kernel, strides, dilations)
        fewer, more = sides[::2], sides[1::2]
        befores, afters = (fewer, more) if mode == "SAME_UPPER" else (more, fewer)
    if min(*befores, *afters) < 0:
        raise UnsupportedError(f"has the negative pads {pads}, which is not supported")
    found = [Slide(*each) for each in zip(sizes, kernel, strides, dilations, befores, afters, strict=True)]
    if call.attribute("ceil_mode", 0):
        found = [rounded_up(each) for each in found]
    if any(each.slack < 0 for each in found):
        raise UnsupportedError(f"has a kernel_shape of {list(kernel)}, which reaches beyond its padded input")
    return found


def auto_pad(call: Call) -> str:
    return call.choice("auto_pad", "NOTSET", ["VALID", "SAME_UPPER", "SAME_LOWER", ""]) or "NOTSET"


def kernel_of(call: Call, weights: Value) -> list[int]:
    kernel = list(weights.shape[2:])
    if call.attribute("kernel_shape", kernel) != kernel:
        raise MalformedError(f"kernel_shape differs from the weights' {kernel}")
    return kernel
