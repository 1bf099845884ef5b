"""A first-come, first-served port whose latency grows with its recent load."""

from math import ceil, exp

import numpy as np

from archsim.config.rk3588 import MOST_REQUESTS, PS_PER_NS, Client, Dram
from archsim.errors import InputError
from archsim.memory.fifo_port import FifoPort

REQUEST = np.dtype([(name, np.float64) for name in ("start", "end", "consumed", "moved", "tag")])


class LoadedPort:
    """Clients slow down as latency rises, so their total levels off below the peak without any set ceiling."""

    def __init__(self, dram: Dram) -> None:
        self._dram = dram
        self._ticks_per_byte = 1e12 / dram.bytes_per_second
        self._memory, self._idle_latency = dram.load_memory_ns * PS_PER_NS, dram.idle_latency_ns * PS_PER_NS
        self._load, self._last_arrival, self._bus = 0.0, 0, FifoPort()
        self._log: list[tuple[int, int, int, float, int]] = []

    def request(self, now: int, size: int, client: Client, tag: int) -> int:
        """Returns the request's latency in ticks. `tag` says in the log whose it was."""
        moved = size * client.amplification
        service = ceil(moved * client.cost * self._ticks_per_byte)
        self._load = self._load * exp((self._last_arrival - now) / self._memory) + service / self._memory
        self._last_arrival, done = now, self._bus.serve(now, service)
        self._log.append((done - service, done, size, moved, tag))
        if len(self._log) > MOST_REQUESTS:
            raise InputError(
                f"These jobs make over {MOST_REQUESTS:,} requests, the most that is simulated. Shorten them."
            )
        load = min(self._load, self._dram.most_load)
        return max(done - now, round(self._idle_latency * (1 + self._dram.latency_growth * load / (1 - load))))

    def requests(self) -> np.ndarray:
        """When each was served, and its bytes."""
        return np.array(self._log, REQUEST)
