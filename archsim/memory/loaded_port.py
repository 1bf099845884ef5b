"""A first-come, first-served port whose latency grows with its recent load."""

from math import ceil, exp

import numpy as np
from simpy import Environment

from archsim.config.rk3588 import MOST_REQUESTS, PS_PER_NS, PS_PER_SECOND, Client, Dram
from archsim.errors import InputError
from archsim.memory.fifo_port import FifoPort
from archsim.memory.load_counter import LoadCounter

REQUEST = np.dtype([(name, np.float64) for name in ("start", "end", "consumed", "moved", "tag")])


class LoadedPort:
    """Clients slow down as latency rises, so their total levels off below the peak without any set ceiling.

    A tick is a picosecond.
    """

    def __init__(self, env: Environment, dram: Dram) -> None:
        self.counter = LoadCounter(env, dram.bytes_per_second / PS_PER_SECOND)
        self._ticks_per_byte = PS_PER_SECOND / dram.bytes_per_second
        self._load_memory, self._most_load = dram.load_memory_ns * PS_PER_NS, dram.most_load
        self._idle_latency, self._latency_growth = dram.idle_latency_ns * PS_PER_NS, dram.latency_growth
        self._bus = FifoPort()
        self._recent_load, self._last_arrival = 0.0, 0
        self._log: list[tuple[int, int, int, float, int]] = []

    def request(self, now: int, size: int, client: Client, tag: int) -> int:
        """Returns the request's latency in ticks. `tag` says in the log whose it was."""
        moved = size * client.amplification
        service = ceil(moved * client.cost * self._ticks_per_byte)
        end = self._bus.serve(now, service)
        start = end - service
        self.counter.feed(start, end, moved)
        self._log.append((start, end, size, moved, tag))
        if len(self._log) > MOST_REQUESTS:  # the estimate before the run can be a little low
            raise InputError(
                f"These jobs make over {MOST_REQUESTS:,} requests, the most that is simulated. Shorten them."
            )

        fading = exp((self._last_arrival - now) / self._load_memory)
        load = self._recent_load = self._recent_load * fading + service / self._load_memory
        self._last_arrival = now
        if load > self._most_load:
            load = self._most_load
        latency = round(self._idle_latency * (1 + self._latency_growth * load / (1 - load)))
        return latency if latency > end - now else end - now

    def requests(self) -> np.ndarray:
        """When each was served, and its bytes."""
        return np.array(self._log, REQUEST)
