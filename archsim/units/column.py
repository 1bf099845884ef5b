"""A column of an array: a DMA channel that fills a few buffers, and tiles that compute on them."""

from collections import deque
from typing import NamedTuple

from simpy import Environment

from archsim.kernel.events import Process, now
from archsim.memory.fifo_port import FifoPort


class Pace(NamedTuple):
    """Ticks for each byte."""

    fabric: float
    channel: float
    compute: float


class Column:
    """A moment here is a pair: its tick, and how many ticks of the path that led to it were compute."""

    def __init__(self, env: Environment, fabric: FifoPort, chunk_bytes: int, buffers: int) -> None:
        self.ended = (0, 0)
        self._env, self._fabric, self._channel = env, fabric, FifoPort()
        self._chunk_bytes, self._buffers = chunk_bytes, buffers

    def run(self, size: int, pace: Pace) -> Process:
        """Fetches each chunk as soon as a buffer is free, and computes on it once the chunk before is done."""
        env, fabric, channel = self._env, self._fabric, self._channel
        computed = (0, 0)  # the moment at which the tiles finish the last chunk that arrived
        buffers_free = deque([computed] * self._buffers)
        compute_on_path = 0
        for left in range(size, 0, -self._chunk_bytes):
            free_at, compute_until_free = buffers_free.popleft()
            if free_at > now(env):
                compute_on_path = compute_until_free
                yield env.timeout(free_at - now(env))

            amount, asked = min(left, self._chunk_bytes), now(env)
            through_fabric = fabric.serve(asked, int(amount * pace.fabric) + 1)
            through_channel = channel.serve(asked, int(amount * pace.channel) + 1)
            arrival = max(through_fabric, through_channel)
            yield env.timeout(arrival - asked)

            start, compute_until_start = max((arrival, compute_on_path), computed)
            ticks = int(amount * pace.compute) + 1 if pace.compute else 0
            computed = start + ticks, compute_until_start + ticks
            buffers_free.append(computed)
        self.ended = computed
        yield env.timeout(computed[0] - now(env))
