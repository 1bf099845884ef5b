"""Models of one layer, for studying a shape."""

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builtin.network import Network
from archsim.workloads.graph import Graph


class Gemm(Section):
    m: Count = 256
    k: Count = 256
    n: Count = 256
    batch: Count = 1
    seed: Cycles = 0


class Conv(Section):
    batch: Count = 1
    resolution: Count = 56
    height: Count | None = None
    width: Count | None = None
    in_channels: Count = 64
    out_channels: Count = 64
    kernel: Count = 3
    stride: Count = 1
    padding: Cycles | None = None
    depthwise: bool = False
    seed: Cycles = 0


def gemm(params: Gemm) -> Graph:
    """One product of an m by k input and k by n weights."""
    net = Network("gemm", (params.batch * params.m, params.k), params.seed)
    return net.finish(net.dense("gemm", net.input, params.n))


def conv(params: Conv) -> Graph:
    """One convolution, dense or depthwise."""
    image = params.height or params.resolution, params.width or params.resolution
    net = Network("conv", (params.batch, *image, params.in_channels), params.seed)
    window = params.kernel, params.stride
    if params.depthwise:
        return net.finish(net.depthwise("conv", net.input, *window, pad=params.padding))
    return net.finish(net.conv("conv", net.input, params.out_channels, *window, pad=params.padding))
