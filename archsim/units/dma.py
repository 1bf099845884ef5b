"""The part of a DMA unit that moves data while the unit goes on with its queue."""

from collections.abc import Generator
from typing import Any

from simpy import Environment, Event

from archsim.kernel.events import now
from archsim.memory.port import SharedPort
from archsim.units.steps import Log


class DmaEngine:
    def __init__(self, env: Environment, port: SharedPort, rank: int, bytes_per_cycle: int, log: Log) -> None:
        self._env = env
        self._port = port
        self._rank = rank
        self._limit = bytes_per_cycle
        self._log = log

    def transfer(self, pc: int, data_from: int, size: int, writes: bool) -> Event:
        """A process whose value is the cycle in which the engine is free again."""
        return self._env.process(self._move(pc, data_from, size, writes))

    def _move(self, pc: int, data_from: int, size: int, writes: bool) -> Generator[Event, Any, int]:
        yield self._env.timeout(data_from - now(self._env))
        yield self._port.transfer(size, rank=self._rank, limit=self._limit, writes=writes)
        self._log.free[pc] = now(self._env)
        return now(self._env)
