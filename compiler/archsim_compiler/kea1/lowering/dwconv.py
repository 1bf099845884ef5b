"""Drafting a DWCONV."""

from archsim.units import instruction_set as isa
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Place
from archsim_compiler.kea1.mapping.unit_costs import LARGE


def dwconv(side: int, image: Place, weights: Place, acc: Buffer, accumulate: bool, /, **shape: int) -> Draft:
    defaults = {"out_h": 1, "out_w": 1, "stride": 0}
    places = {"a_addr": image, "w_addr": weights, "acc_addr": (acc, 0)}
    return isa.DWCONV, defaults | places | shape | {"kernel": side == LARGE, "acc_mode": accumulate}
