"""The free choices behind a segment's mappings, which the search turns. Defaults were fitted on the built-in models."""

from collections.abc import Iterator
from math import inf, lcm
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div

_LARGER = ({"band": 2}, {"band": 2, "block": 2}, {"block": 2}, {"working_set": 2}, {"load": 2})
_OTHERS = (
    {"band": 4, "block": 4}, {"band": 4},
    {"band": 1 / 2}, {"block": 1 / 2}, {"load": 1 / 2}, {"band": 1 / 2, "block": 1 / 2},
    {"band": 1 / 4}, {"block": 1 / 4}, {"load": 1 / 4}, {"band": 1 / 8}, {"block": 1 / 8}, {"load": 1 / 8},
)  # fmt: skip
"""Factors on the shares. A machine that names its `compiler.step_size` is given only the first group."""
_AMPLE_CYCLES = 1024
"""A step that takes so long hides its set-up, and a longer one only overlaps less. So more memory leaves it alone."""
_MOST = {"band": 1 / 2, "block": 1 / 4, "load": 1 / 4, "working_set": 1.5}


class Settings(NamedTuple):
    """Shares are of a memory, or of as much of it as is ample."""

    room: float = 1.0
    """The share of each memory that blocks, tiles and loads are sized for."""
    band: float = 1 / 8
    """The share of ACC that one band of rows fills, an array wide. Smaller bands overlap more, and cost more set-up."""
    block: float = 1 / 16
    """The share of SPM_A for one block of a tensor."""
    load: float = 1 / 8
    """The share of SPM_W for one load."""
    working_set: float = 0.75
    """The share of SPM_A for the bands that a run of kernels passes along."""
    has_products: bool = True
    """If not, sizes follow the depthwise unit, so that the idle array has no say in them."""

    def neighbours(self, machine: Kea1) -> Iterator["Settings"]:
        """The most promising first. Halving a share gives what a machine with half of that memory would start from."""
        for factors in (
            _LARGER if machine.compiler.step_size else (_LARGER[0], {"working_set": 1 / 2}, *_LARGER[1:], *_OTHERS)
        ):
            changed = {name: getattr(self, name) * factor for name, factor in factors.items()}
            if all(share <= _MOST[name] for name, share in changed.items()):
                yield self._replace(**changed)

    def block_bytes(self, machine: Kea1) -> int:
        return self._step(machine.spm_a.size, self.block, _USUAL.block, _AMPLE_CYCLES * machine.vpu.lanes, machine)

    def load_bytes(self, machine: Kea1) -> int:
        """The most of SPM_W for one load."""
        ample = _AMPLE_CYCLES * machine.mxu.load_bytes_per_cycle * machine.mxu.arrays
        return self._step(machine.spm_w.size, self.load, _USUAL.load, ample, machine)

    def _step(self, memory_bytes: int, share: float, usual: float, ample_bytes: int, machine: Kea1) -> int:
        if step_size := machine.compiler.step_size:
            return max(int(min(memory_bytes * share, step_size) * self.room), 1)
        return max(int(min(memory_bytes, ample_bytes / usual) * share * self.room), 1)

    def tile_width(self, machine: Kea1) -> int:
        """Blocks are cut into chunks of a multiple of this."""
        return lcm(machine.mxu.rows, machine.mxu.cols) if self.has_products else 2 * machine.dwu.lanes

    def band_rows(self, machine: Kea1) -> int:
        """By default, enough to hide the loading of a tile of weights, as far as ACC can hold two such bands."""
        mxu, hiding = machine.mxu, hiding_rows(machine) if self.has_products else 1
        all_of_acc = machine.acc_words * self.room / (mxu.cols if self.has_products else self.tile_width(machine))
        ample = inf if machine.compiler.step_size else max(2 * hiding, 4 * mxu.pipeline_depth)
        usual = min(max(all_of_acc * _USUAL.band, hiding), ample)
        return max(int(min(usual * self.band / _USUAL.band, all_of_acc * _MOST["band"], mxu.max_rows)), 1)


_USUAL = Settings()


def hiding_rows(machine: Kea1) -> int:
    """The least power of two whose rows take as long as the next tile of 8-bit weights takes to load."""
    mxu = machine.mxu
    loading = mxu.load_setup_cycles + ceil_div(mxu.rows * mxu.cols, mxu.load_bytes_per_cycle)
    return 1 << (loading - 1).bit_length()
