"""The free choices behind a segment's mappings, which the search turns. Defaults were fitted on the built-in models."""

from collections.abc import Sequence
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim_compiler.kea1.geometry import ranges
from archsim_compiler.kea1.mapping.mappings import Method


class Tiling(NamedTuple):
    """How one chain is cut."""

    bands: int
    columns: int
    width: int
    """Channels in a chunk."""
    mxu_tile: int
    dwu_tile: int
    """The most ACC words in a tile."""
    starts_run: bool = False
    """Whether all earlier chains finish first. Within a run, bands pass from chain to chain."""
    carry_in_dram: bool = False
    """Whether the idle DMA engines carry halo rows, to spare the VPU."""
    dwu_chunks: int = 0
    """How many lanes' worth of a pointwise kernel's outputs the idle DWU takes from the MXU."""
    strips: bool = False
    """Whether DMA gathers all the taps of each output into one run."""
    depth: int = 0
    """The most input channels in one fetch from DRAM. 0 stands for as many as fit."""
    load_bytes: int = 0
    """The most weights in one load. 0 leaves it to the Settings."""


class Way(NamedTuple):
    """To run a lone kernel, with the cost model's forecast for it."""

    fold: int
    """Adjacent pixels that count as one."""
    method: Method
    tiling: Tiling
    cycles: float = 0
    instructions: int = 0
    ample: tuple[int, int, int] = (0, 0, 0)
    """The bytes of SPM_A, SPM_W and ACC beyond which it gains nothing."""


Tilings = tuple[Tiling, ...]
"""One for each chain."""


def runs_of(tilings: Sequence[Tiling]) -> list[range]:
    starts = [index for index, tiling in enumerate(tilings) if tiling.starts_run]
    return ranges([*starts, len(tilings)])


class Settings(NamedTuple):
    """For a whole segment."""

    room: float = 1.0
    """The share of each memory that tiles and loads are sized for."""
    working_set: float = 0.75
    largest_buffer: float = 1 / 6
    """Shares of that room in SPM_A: for a run in serial order, and for any one buffer."""
    mxu_tile: float = 1 / 4
    dwu_tile: float = 1 / 4
    """Shares of that room in ACC."""
    instruction_price: float = 4.0
    """In cycles."""
    carry_bias: float = 1.4
    """How much more of a bottleneck than the rest the VPU must be, for halos to go through DRAM."""
    dwu_price: float = 1.1
    """What a cycle of the DWU counts beside one of the MXU, where the two could share a pointwise kernel."""
    lookahead: int = 96
    """Tasks that the scheduler may run ahead of the oldest."""
    run_ahead_fill: float = 0.9
    """How full a scratchpad may get through running ahead."""
    run_ahead_reserve: float = 0
    """The share of a scratchpad that running ahead may always take, even if other buffers must then spill."""
    vpu_backlog: float = 2.0
    """The scheduler picks MXU tasks that keep this many tiles waiting for the VPU. 0 turns that off."""
    streams: bool = True
    """Whether a row times a matrix may hold its ACC tile open while its inputs are being made."""
    engines: int = 2
    shares_engines: bool = True
    """Whether a transfer may take either engine, so that one sets up while the other moves bytes."""
    stores_apart: bool = False
    """If not, whether stores go with the weights, and leave their engine to the loads of SPM_A."""
    fetches_ahead: bool = True
    """Whether a task that waits for nothing but DRAM may run ahead, and so take the port before older tasks do."""
    port_bytes_per_cycle: float = 0
    """What the scheduler expects of DRAM. 0 stands for the width of the port, less what refresh takes."""

    def piece_bytes(self, machine: Kea1) -> int:
        """The most of SPM_A for one streamed buffer."""
        return int(machine.spm_a.size * self.room / 8)

    def load_bytes(self, machine: Kea1) -> int:
        """The most of SPM_W for one load of weights."""
        return int(machine.spm_w.size * self.room / 8)
