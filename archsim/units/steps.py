"""Instructions as units see them, and the cycles that units write down.

Both are plain lists by pc, because building an object for each instruction would cost as much as simulating it.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Final

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.footprints import footprints
from archsim.isa.kea1.op import Action
from archsim.units.semaphore import events_and_amounts

# The units' loops compare with these, which is faster than looking them up in the enum.
WORK, TRANSFER, GIVE, TAKE = Action.WORK, Action.TRANSFER, Action.GIVE, Action.TAKE

NOT_YET: Final = -1


class Route(IntEnum):
    """Where a transfer finds its bytes."""

    DRAM = 0
    BROADCAST = 1
    """The first core reads DRAM, and leaves a copy in the shared memory, which the others read."""
    SHARED = 2
    """They lie in the shared memory: since before the program started, or because a core wrote them there."""
    PRELOADED = 3
    """They were put where the transfer would put them before the program started, so it takes no time."""


def routes(code: Code) -> np.ndarray:
    return code.by_pc(lambda op, operands: operands.get("route", 0))


@dataclass(frozen=True)
class Steps:
    """What the definitions say of each instruction of a program, on one machine."""

    action: list[Action]
    cycles: list[int]
    depth: list[int]
    resource: list[int]
    other_resource: list[int]
    event: list[int]
    amount: list[int]
    dram_bytes: list[int]
    writes_dram: list[bool]
    route: list[int]

    @staticmethod
    def of(code: Code, machine: Kea1) -> "Steps":
        resource, other_resource = np.zeros((2, len(code)), np.int64)
        for op, (pcs, operands) in code.columns.items():
            resource[pcs], other_resource[pcs] = op.holds(operands)
        events, amounts = events_and_amounts(code)
        read_bytes, written_bytes = footprints(code, machine).dram_bytes(len(code))
        return Steps(
            action=code.by_pc(lambda op, operands: op.action, object).tolist(),
            cycles=code.by_pc(lambda op, operands: op.cycles(operands, machine)).tolist(),
            depth=code.by_pc(lambda op, operands: op.depth(machine)).tolist(),
            resource=resource.tolist(),
            other_resource=other_resource.tolist(),
            event=events.tolist(),
            amount=amounts.tolist(),
            dram_bytes=(read_bytes + written_bytes).tolist(),
            writes_dram=(written_bytes > 0).tolist(),
            route=routes(code).tolist(),
        )


@dataclass(frozen=True)
class Log:
    """When each instruction entered its queue, started, and freed what it held."""

    dispatched: list[int]
    start: list[int]
    free: list[int]

    @staticmethod
    def empty(length: int) -> "Log":
        return Log([NOT_YET] * length, [NOT_YET] * length, [NOT_YET] * length)
