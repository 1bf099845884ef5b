"""The hand-over between the dispatcher and one unit."""

from simpy import Environment, Event


class Queue:
    """An in-order queue. Its cycles live in the Log; this wakes whoever needs one not yet written.

    The unit sleeps on an empty queue and the dispatcher on a full one, so there is never a second sleeper.
    """

    def __init__(self, env: Environment, pcs: list[int], depth: int) -> None:
        self.pcs = pcs
        self.depth = depth
        self.sleeper: Event | None = None
        self._env = env

    def sleep(self) -> Event:
        self.sleeper = self._env.event()
        return self.sleeper

    def wake(self) -> None:
        if self.sleeper:
            self.sleeper.succeed()
            self.sleeper = None
