"""Drafting and costing a DWCONV."""

from archsim.config.kea1 import Kea1
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft

SMALL, LARGE = isa.DWCONV_KERNELS
_MOST_SIDE = isa.DWCONV.field["out_h"].range[-1]


def dwconv(kernel: int, a: moves.Place, w: moves.Place, acc: Buffer, accumulate: bool, /, **shape: int) -> Draft:
    defaults = {"out_h": 1, "out_w": 1, "stride": 0}
    places = {"a_addr": a, "w_addr": w, "acc_addr": (acc, 0)}
    return isa.DWCONV, defaults | places | shape | {"kernel": kernel == LARGE, "acc_mode": accumulate}


def dwconv_cycles(kernel: int, pixels: int, channels: int, machine: Kea1) -> int:
    shape = {"out_h": 1, "out_w": pixels, "channels": channels, "kernel": kernel == LARGE}
    return isa.DWCONV.cycles(shape, machine)


def tile_pixels(width: int, tile_words: int, machine: Kea1) -> int:
    return min(tile_words // round_up(width, machine.granule), _MOST_SIDE)
