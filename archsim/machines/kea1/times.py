"""A core's log after the run, as arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.code import Code
from archsim.units.steps import NOT_YET, Log


@dataclass(frozen=True)
class Times:
    """By pc: when each instruction entered its queue, started, freed what it held, and left the pipeline."""

    dispatched: np.ndarray
    start: np.ndarray
    free: np.ndarray
    retired: np.ndarray

    @staticmethod
    def of(log: Log, code: Code, machine: Kea1) -> "Times":
        dispatched, start, free = np.array([log.dispatched, log.start, log.free], np.int64)
        depths = code.by_pc(lambda op, operands: op.depth(machine))
        return Times(dispatched, start, free, retired=free + depths * (start != NOT_YET))

    @cached_property
    def started(self) -> np.ndarray:
        """False above the entry, and behind a deadlock."""
        return self.start != NOT_YET

    @cached_property
    def cycles(self) -> int:
        """The length of the run."""
        return int(max(self.start.max() + 1, self.retired.max()))

    def at_head(self, pcs: np.ndarray) -> np.ndarray:
        """For all that one unit started: the first cycle in which each was at the head of the queue."""
        previous_start = np.r_[0, self.start[pcs]][:-1]
        return np.maximum(self.dispatched[pcs], previous_start) + 1
