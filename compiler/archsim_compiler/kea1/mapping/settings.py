"""The knobs that the fallback ladder and the search turn. Their defaults were fitted on the built-in models."""

from typing import NamedTuple

from archsim.config.kea1 import Kea1


class Settings(NamedTuple):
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
    dwu_share: float = 0.0
    """Of a pointwise layer's outputs, what the DWU takes where the MXU is the bottleneck."""
    lookahead: int = 96
    """Tasks that the scheduler may run ahead of the oldest."""
    run_ahead_fill: float = 0.9
    """How full a scratchpad may get through running ahead."""
    vpu_backlog: float = 2.0
    """The scheduler picks MXU tasks that keep this many tiles waiting for the VPU. 0 turns that off."""
    streams: bool = True
    """Whether a vector product may hold its ACC tile open while its inputs are being made."""
    engines: int = 2

    def piece_bytes(self, machine: Kea1) -> int:
        return int(machine.spm_a.size * self.room / 8)

    def blob_bytes(self, machine: Kea1) -> int:
        return int(machine.spm_w.size * self.room / 8)
