"""Events for processes that keep their own time, which may be ahead of the clock."""

from collections.abc import Generator
from typing import Any

from simpy import Environment, Event
from simpy.events import NORMAL

Process = Generator[Event, Any, None]


class Ranked(Event):
    """Comes after the ordinary events of its tick, and after those of a lower rank."""

    def __init__(self, env: Environment, rank: int) -> None:
        # Born successful, as SimPy's own Timeout is.
        self.env = env
        self.callbacks = []
        self._ok = True
        self._value = None
        self._priority = NORMAL + 1 + rank

    def fire(self, tick: int) -> "Ranked":
        self.env.schedule(self, self._priority, tick - self.env.now)  # type: ignore[arg-type]
        return self


def now(env: Environment) -> int:
    return env.now  # type: ignore[return-value]  # every delay is whole
