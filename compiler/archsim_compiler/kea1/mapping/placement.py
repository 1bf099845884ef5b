"""Which unit does a kernel, by what each would cost on this machine."""

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.kernels import Kernel, Kind
from archsim_compiler.kea1.mapping import unit_costs
from archsim_compiler.kea1.mapping.mappings import Method
from archsim_compiler.kea1.mapping.unit_costs import GROUP, LARGE, SMALL

_USUAL_METHOD = {
    Kind.CONVOLUTION: Method.CONVOLUTION,
    Kind.PRODUCT: Method.PRODUCT,
    Kind.GLOBAL_POOL: Method.GLOBAL_POOL,
    Kind.MAX_POOL: Method.MAX_POOL,
    Kind.ADD: Method.ADD,
}


def best_method(kernel: Kernel, machine: Kea1, fits_int4: bool) -> Method:
    """A row times a matrix waits for its weights, so one whose weights can be packed stays with the MXU."""
    if _suits_depthwise(kernel, machine) and _depthwise_pays(kernel, machine):
        return Method.DEPTHWISE
    if _suits_vector(kernel, machine) and not fits_int4 and _vector_pays(kernel, machine):
        return Method.VECTOR
    return _USUAL_METHOD[kernel.kind]


def methods(kernel: Kernel, machine: Kea1) -> list[Method]:
    """All that can compute it."""
    found = [_USUAL_METHOD[kernel.kind]]
    if _suits_depthwise(kernel, machine):
        found.append(Method.DEPTHWISE)
    if _suits_vector(kernel, machine):
        found.append(Method.VECTOR)
    return found


def _suits_depthwise(kernel: Kernel, machine: Kea1) -> bool:
    down, across, channels = kernel.down, kernel.across, kernel.result.channels
    is_depthwise = kernel.kind is Kind.CONVOLUTION and kernel.groups == kernel.source.channels == channels
    slides = (
        down.stride == across.stride and down.stride in isa.DWCONV_STRIDES and down.dilation == across.dilation == 1
    )
    weights_fit = machine.granule * LARGE**2 <= machine.spm_w.size // 2
    return is_depthwise and slides and weights_fit and min(down.taps, across.taps) >= SMALL


def _suits_vector(kernel: Kernel, machine: Kea1) -> bool:
    most_lanes = min(
        machine.spm_a.size // 128, machine.spm_w.size // 128, machine.acc_words // 8, machine.dwu.max_channels
    )
    return kernel.is_plain_matrix and kernel.result.pixels == 1 and machine.dwu.lanes <= most_lanes


def _depthwise_pays(kernel: Kernel, machine: Kea1) -> bool:
    channels, mxu = kernel.result.channels, machine.mxu
    side, pixels = unit_costs.best_dwconv_side(kernel), kernel.result.pixels
    on_dwu = unit_costs.dwconvs(kernel, side) * unit_costs.dwconv_cycles(side, pixels, channels, machine)
    passes = kernel.planes * kernel.taps * ceil_div(channels, mxu.cols) * ceil_div(min(channels, mxu.cols), mxu.rows)
    # Twice as slow still pays, because the DWU works beside the MXU.
    return on_dwu <= 2 * passes * (pixels + mxu.setup_cycles)


def _vector_pays(kernel: Kernel, machine: Kea1) -> bool:
    inputs, outputs, lanes, mxu = kernel.source.channels, kernel.result.channels, machine.dwu.lanes, machine.mxu
    spreading = 2 * SMALL**2 * lanes.bit_length()  # the copies that repeat a group's inputs over all lanes
    a_group = unit_costs.dwconv_cycles(SMALL, ceil_div(outputs, lanes), lanes, machine) + spreading
    on_mxu = ceil_div(inputs, mxu.rows) * ceil_div(outputs, mxu.cols) * unit_costs.pass_cycles(1, mxu.rows, machine)
    return ceil_div(inputs, GROUP) * a_group < on_mxu
