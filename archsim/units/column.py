"""A column of an array: a DMA channel that fills a few buffers, and tiles that compute on them."""

from collections import deque
from collections.abc import Generator
from typing import Any, NamedTuple

from simpy import Environment, Event

from archsim.kernel.events import now
from archsim.memory.fifo_port import FifoPort


class Pace(NamedTuple):
    """Ticks for each byte."""

    fabric: float
    channel: float
    compute: float


def run_column(
    env: Environment, fabric: FifoPort, size: int, chunk: int, buffers: int, pace: Pace
) -> Generator[Event, Any, tuple[int, int]]:
    """Returns when the column ended, and how many ticks of the path that led there were compute."""
    channel = FifoPort()
    freed = deque([(0, 0)] * buffers)  # the same pair for each buffer
    computing = 0
    for left in range(size, 0, -chunk):
        free_at, on_path = freed.popleft()
        if free_at > now(env):
            computing = on_path
            yield env.timeout(free_at - now(env))
        amount, asked = min(left, chunk), now(env)
        arrival = max(
            fabric.serve(asked, int(amount * pace.fabric) + 1), channel.serve(asked, int(amount * pace.channel) + 1)
        )
        yield env.timeout(arrival - asked)
        start, on_path = max((arrival, computing), freed[-1] if freed else (0, 0))
        ticks = int(amount * pace.compute) + 1 if pace.compute else 0
        freed.append((start + ticks, on_path + ticks))
    yield env.timeout(freed[-1][0] - now(env))
    return freed[-1]
