"""Events for processes that keep their own time, which may be ahead of the clock."""

from collections.abc import Generator
from typing import Any

from simpy import Environment, Event
from simpy.events import NORMAL, EventPriority

Process = Generator[Event, Any, None]


class Ranked(Event):
    """Fires at `tick`, after that tick's ordinary events and after those of a lower rank."""

    def __init__(self, env: Environment, tick: int, rank: int) -> None:
        # Born triggered, as SimPy's own Timeout is.
        self.env = env
        self.callbacks = []
        self._ok = True
        self._value = None
        env.schedule(self, EventPriority(NORMAL + 1 + rank), tick - env.now)


def now(env: Environment) -> int:
    return env.now  # type: ignore[return-value]  # every delay is whole
