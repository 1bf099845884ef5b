"""Which unit does a layer, by what each would cost on this machine."""

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.kernels import Kind, Layer
from archsim_compiler.kea1.lowering import mxu as lower_mxu
from archsim_compiler.kea1.lowering.dwconv import LARGE, SMALL, dwconv_cycles
from archsim_compiler.kea1.lowering.dwu import sub_kernels
from archsim_compiler.kea1.lowering.vector import GROUP


def preferred_kind(layer: Layer, machine: Kea1) -> Kind:
    """Move a dense layer to the DWU where that can do it, and faster."""
    if layer.kind is not Kind.DENSE:
        return layer.kind
    down, across, inputs, outputs = layer.down, layer.across, layer.source.channels, layer.result.channels
    mxu, pixels = machine.mxu, layer.result.pixels
    fits = machine.granule * LARGE**2 <= machine.spm_w.size // 2
    is_depthwise = layer.groups == inputs == outputs and not layer.is_product
    slides = down.stride == across.stride in isa.DWCONV_STRIDES and down.dilation == across.dilation == 1
    if is_depthwise and slides and fits and min(down.kernel, across.kernel) >= SMALL:
        kernel, count = sub_kernels(layer)
        passes = layer.planes * layer.taps * ceil_div(outputs, mxu.cols) * ceil_div(min(outputs, mxu.cols), mxu.rows)
        # Twice as slow still pays, because the DWU works beside the MXU.
        if count * dwconv_cycles(kernel, pixels, outputs, machine) <= 2 * passes * (pixels + mxu.setup_cycles):
            return Kind.DEPTHWISE
    elif layer.is_plain_matrix and pixels == 1:
        lanes, passes = machine.dwu.lanes, ceil_div(inputs, mxu.rows) * ceil_div(outputs, mxu.cols)
        a_group = dwconv_cycles(SMALL, ceil_div(outputs, lanes), lanes, machine) + 2 * SMALL**2 * lanes.bit_length()
        room = min(machine.spm_a.size, machine.spm_w.size, 16 * machine.acc_words, 128 * machine.dwu.max_channels)
        is_faster = ceil_div(inputs, GROUP) * a_group < passes * lower_mxu.pass_cycles(1, mxu.rows, machine)
        if is_faster and lanes * 128 <= room:
            return Kind.VECTOR
    return Kind.DENSE
