"""The free choices behind a segment's mappings, which the search turns. Defaults were fitted on the built-in models."""

from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim_compiler.kea1.general.kernels import Copy, Segment


class Settings(NamedTuple):
    room: float = 1.0
    """The share of each memory that blocks, tiles and loads are sized for."""
    band: float = 1 / 8
    """The share of ACC that one band of rows fills, an array wide. Smaller bands overlap more, and cost more set-up."""
    block: float = 1 / 16
    """The share of SPM_A for one block of a tensor."""
    working_set: float = 0.75
    """The share of SPM_A for the bands that a run of kernels passes along."""

    def in_effect(self, segment: Segment, machine: Kea1) -> tuple[float, ...]:
        """Settings that agree in this give the same program, as they do where a limit of the machine overrules them."""
        has_runs = sum(not (isinstance(each.head, Copy) and each.head.is_preload) for each in segment.kernels) > 1
        return self.room, self.band_rows(machine), self.block_bytes(machine), self.working_set * has_runs

    def block_bytes(self, machine: Kea1) -> int:
        return max(int(_at_most_a_step(machine.spm_a.size * self.block, machine) * self.room), 1)

    def load_bytes(self, machine: Kea1) -> int:
        """The most of SPM_W for one load."""
        return max(int(_at_most_a_step(machine.spm_w.size / 8, machine) * self.room), 1)

    def band_rows(self, machine: Kea1) -> int:
        return max(min(int(machine.acc_words * self.room * self.band) // machine.mxu.cols, machine.mxu.max_rows), 1)


def _at_most_a_step(size: float, machine: Kea1) -> float:
    return min(size, machine.compiler.step_size or size)
