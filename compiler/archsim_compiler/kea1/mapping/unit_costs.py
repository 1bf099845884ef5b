"""What a piece of a kernel costs on the MXU and on the DWU, from the instructions' own costs."""

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Kernel

SMALL, LARGE = isa.DWCONV_KERNELS
"""The sides of a DWCONV's window."""
GROUP = 2 * SMALL
"""Inputs that one DWCONV adds into a row times a matrix: the two window rows that a stride of 2 steps over."""
_MOST_DWCONV_ROWS = isa.DWCONV.field["out_h"].range[-1]


def pass_cycles(pixels: int, k_rows: int, machine: Kea1) -> int:
    """A pass is one tile of weights. With a second bank, its LOAD_W hides under the MATMUL before it."""
    load = isa.LOAD_W.cycles({"k_rows": k_rows, "dtype": 0}, machine)
    product = isa.MATMUL.cycles({"m_outer": 1, "m_inner": pixels, "dtype": 0}, machine)
    return max(product, load + 1) if machine.mxu.banks > 1 else load + product


def dwconv_cycles(side: int, pixels: int, channels: int, machine: Kea1) -> int:
    shape = {"out_h": 1, "out_w": pixels, "channels": channels, "kernel": side == LARGE}
    return isa.DWCONV.cycles(shape, machine)


def mxu_tile_pixels(channels: int, tile_words: int, machine: Kea1) -> int:
    return min(tile_words // round_up(channels, machine.mxu.cols), machine.mxu.max_rows)


def dwu_tile_pixels(channels: int, tile_words: int, machine: Kea1) -> int:
    return min(tile_words // round_up(channels, machine.granule), _MOST_DWCONV_ROWS)


def passes(kernel: Kernel, channels: int, pixel_elements: int, taps_a_run: int, machine: Kea1) -> int:
    """Over a chunk of inputs, for one plane of weights and one array's width of outputs."""
    run = (taps_a_run - 1) * pixel_elements + channels
    return kernel.taps // taps_a_run * ceil_div(run, machine.mxu.rows)


def best_taps_a_run(kernel: Kernel, channels: int, pixel_elements: int, machine: Kea1) -> int:
    """The taps of a window's row lie side by side, so they can share passes."""
    row = kernel.across.taps
    if row == 1 or kernel.across.dilation > 1:
        return 1
    return min(1, row, key=lambda taps: passes(kernel, channels, pixel_elements, taps, machine))


def fewest_passes(kernel: Kernel, channels: int, machine: Kea1) -> int:
    """Over unpadded pixels."""
    return passes(kernel, channels, channels, best_taps_a_run(kernel, channels, channels, machine), machine)


def dwconvs(kernel: Kernel, side: int) -> int:
    """How many DWCONVs of this side cover the kernel's window."""
    return kernel.planes * ceil_div(kernel.down.taps, side) * ceil_div(kernel.across.taps, side)


def best_dwconv_side(kernel: Kernel) -> int:
    """The one that covers the kernel's window with the fewest taps."""
    sides = [side for side in (SMALL, LARGE) if side <= min(kernel.down.taps, kernel.across.taps)]
    return min(sides, key=lambda side: side**2 * dwconvs(kernel, side))


def diagonal_offsets(pixel_bytes: int, lanes: int) -> range:
    """Where each DWCONV of Method.DIAGONALS starts. With a stride of 2, its window's rows are half a pixel apart."""
    return range(1 - lanes, max(pixel_bytes // 2 + 1 - lanes, 0), SMALL)


def diagonal_margin(channels: int, machine: Kea1) -> int:
    """How far those DWCONVs reach past either end of a block."""
    lanes = machine.dwu.lanes
    return diagonal_offsets(round_up(channels, machine.granule), lanes).stop + lanes + SMALL
