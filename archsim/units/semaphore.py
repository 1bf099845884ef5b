"""A counting semaphore whose waiters are served by rank, not in order of arrival."""

from collections.abc import Generator
from typing import Any

from simpy import Environment, Event

from archsim.kernel.events import Ranked, now


class Semaphore:
    def __init__(self, env: Environment, most: int) -> None:
        self.count = 0
        self.overflowed_at: int | None = None
        self._env = env
        self._most = most
        self._waiters: list[Ranked] = []

    def give(self, amount: int, at: int) -> None:
        """Add `amount` in cycle `at`, before any waiter of that cycle looks."""
        self._env.timeout(at - self._env.now, amount).callbacks.append(self._add)

    def take(self, amount: int, at: int, rank: int) -> Generator[Event, Any, int]:
        """Subtract `amount` in the first cycle from `at` in which that is possible, and return the cycle."""
        yield Ranked(self._env, rank).fire(at)
        while self.count < amount:
            self._waiters.append(look_again := Ranked(self._env, rank))
            yield look_again
        self.count -= amount
        return now(self._env)

    def _add(self, gift: Event) -> None:
        self.count += gift.value  # type: ignore[operator]
        if self.count > self._most and self.overflowed_at is None:
            self.overflowed_at = now(self._env)
        while self._waiters:
            self._waiters.pop().fire(now(self._env))
