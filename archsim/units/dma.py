"""The part of a DMA unit that moves data while the unit goes on with its queue."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from simpy import Environment, Event

from archsim.kernel.events import now
from archsim.memory.lpddr import LpddrPort
from archsim.memory.port import SharedPort
from archsim.memory.scratchpad import Banks
from archsim.units.steps import Log


class Memory(NamedTuple):
    """What a core's engines reach. `runs` gives the DRAM addresses of an instruction."""

    port: SharedPort | LpddrPort
    runs: Callable[[int], tuple[np.ndarray, int]]
    banks: Banks | None


class DmaEngine:
    def __init__(self, env: Environment, memory: Memory, rank: int, bytes_per_cycle: int, log: Log) -> None:
        self._env = env
        self._memory = memory
        self._rank = rank
        self._limit = bytes_per_cycle
        self._log = log

    def transfer(self, pc: int, data_from: int, size: int, writes: bool) -> Event:
        """A process whose value is the cycle in which the engine is free again."""
        return self._env.process(self._move(pc, data_from, size, writes))

    def _move(self, pc: int, data_from: int, size: int, writes: bool) -> Generator[Event, Any, int]:
        env, (port, runs, banks) = self._env, self._memory
        yield env.timeout(data_from - now(env))
        on_chip = banks.claim(pc, data_from, -(-size // self._limit)) if banks else 0
        yield port.transfer(size, rank=self._rank, limit=self._limit, writes=writes, runs=partial(runs, pc))
        if data_from + on_chip > now(env):
            yield env.timeout(data_from + on_chip - now(env))
        self._log.free[pc] = now(env)
        return now(env)
