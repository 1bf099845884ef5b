"""Lower bounds on cycles, worked out from the model and the machine alone."""

from math import ceil, prod

from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.pools import GlobalAvgPool
from archsim.workloads.operators.products import DepthwiseConv2d, Weighted


def floors(graph, machine):
    """The MXU's rows plus its set-up for each weight tile, the VPU's requantising and adding, and DRAM traffic.

    A product with a single row is left off the MXU's floor, since the DWU can do it.
    """
    mxu = vpu = 0
    traffic = sum(graph.tensors[name].nbytes for name in (*graph.inputs, *graph.outputs))
    for node in graph.nodes:
        *pixels, channels = graph.tensors[node.output].shape
        if isinstance(node.operator, Weighted | Add | GlobalAvgPool):
            vpu += prod(pixels) * ceil(channels / machine.vpu.lanes)
        if isinstance(node.operator, Weighted):
            weights = graph.tensors[node.inputs[1]]
            traffic += weights.dtype.nbytes(weights.size) + 12 * channels
            if not isinstance(node.operator, DepthwiseConv2d) and prod(pixels) > 1:
                tiles = ceil(weights.size / channels / machine.mxu.rows) * ceil(channels / machine.mxu.cols)
                mxu += tiles * (prod(pixels) + machine.mxu.setup_cycles)
    return {"MXU": mxu, "VPU": vpu, "DRAM": ceil(traffic / machine.dram.bytes_per_cycle)}
