"""The DRAM controller's load counter, which Linux shows on an RK3588 as /sys/class/devfreq/dmc/load."""

from collections import deque
from typing import NamedTuple

from simpy import Environment, Event, Store

from archsim.kernel.events import Process, now

_BACKLOG = 4096
"""The counter catches up after this many transfers even if nobody asks, so that it never holds many."""


class Reading(NamedTuple):
    tick: int
    moved_bytes: float
    """Since the run began."""
    peak_bytes_per_tick: float

    def load_since(self, earlier: "Reading") -> float:
        """The share of the port's peak that was used between the two readings."""
        return (self.moved_bytes - earlier.moved_bytes) / ((self.tick - earlier.tick) * self.peak_bytes_per_tick)


class LoadCounter:
    """A process beside a port. The port feeds it each transfer, and any process may sample it while the run goes on.

    It sleeps until it is sampled or has a backlog, so it costs no event for a cycle or for a transfer.
    """

    def __init__(self, env: Environment, peak_bytes_per_tick: float) -> None:
        self._env, self._peak = env, peak_bytes_per_tick
        self._uncounted: deque[tuple[int, int, float]] = deque()
        self._questions = Store(env)
        env.process(self._run())

    def feed(self, start: int, end: int, moved_bytes: float) -> None:
        """The bus moves these bytes at an even rate between two ticks, after all that was fed before."""
        self._uncounted.append((start, end, moved_bytes))
        if len(self._uncounted) % _BACKLOG == 0:
            self.sample()

    def sample(self) -> Event:
        """Fires in this tick, with a Reading."""
        answer = self._env.event()
        self._questions.put(answer)
        return answer

    def _run(self) -> Process:
        counted, uncounted = 0.0, self._uncounted
        while True:
            answer = yield self._questions.get()
            tick = now(self._env)
            while uncounted and uncounted[0][1] <= tick:
                counted += uncounted.popleft()[2]
            answer.succeed(Reading(tick, counted + self._moved_of_current_transfer(tick), self._peak))

    def _moved_of_current_transfer(self, tick: int) -> float:
        if not self._uncounted:
            return 0.0
        start, end, moved_bytes = self._uncounted[0]
        return moved_bytes * (tick - start) / (end - start) if tick > start else 0.0
