"""The counting semaphores, or events, which are all that orders one unit's work after another's.

SIGNAL adds to one once its unit has drained, and WAIT blocks its unit until it can subtract. Neither holds a
resource, touches memory or takes energy beyond its fetch.
"""

from collections.abc import Generator, Iterator

import numpy as np
from simpy import Environment, Event

from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import U8, U32, Number
from archsim.isa.kea1.op import Action, Fault, Op, Unit
from archsim.kernel.events import Ranked, now

MOST_COUNT = 2**31 - 1
NO_EVENT = -1

_EVENT = Number("event", U8, at=3, below="dispatch.events")


class _Signal(Op):
    units = tuple(Unit)
    fields = (_EVENT, Number("inc", U32, at=4))
    action = Action.GIVE


class _Wait(Op):
    units = tuple(Unit)
    fields = (_EVENT, Number("threshold", U32, at=4))
    action = Action.TAKE

    def faults_of_order(self, code: Code) -> Iterator[Fault]:
        """Rule D: read from the top, the program never takes more from an event than it has given."""
        waits = code.of(self)
        events, changes = events_and_amounts(code)
        changes[waits.pcs] *= -1
        for event in set(waits.operands["event"].tolist()):
            pcs = np.flatnonzero(events == event)
            overdrawn = pcs[np.cumsum(changes[pcs]) < 0]
            if len(overdrawn):
                text = f"waits for more than event {event} has been given so far (Rule D). Move its SIGNAL above it."
                yield Fault(int(overdrawn[0]), text)


SIGNAL = _Signal("SIGNAL", opcode=0x02)
WAIT = _Wait("WAIT", opcode=0x03)


def events_and_amounts(code: Code) -> tuple[np.ndarray, np.ndarray]:
    """By pc: the event of each SIGNAL and WAIT, and how much it gives or takes."""
    events, amounts = np.full(len(code), NO_EVENT), np.zeros(len(code), np.int64)
    for op, amount in ((SIGNAL, "inc"), (WAIT, "threshold")):
        pcs, operands = code.of(op)
        events[pcs], amounts[pcs] = operands["event"], operands[amount]
    return events, amounts


class Semaphore:
    """Its waiters are served by rank, not in order of arrival. One that cannot pass holds back no other."""

    instructions: tuple[Op, ...] = (SIGNAL, WAIT)

    def __init__(self, env: Environment) -> None:
        self.count = 0
        self.overflowed_at: int | None = None
        self._env = env
        self._waiters: list[Ranked] = []

    def give(self, amount: int, at: int) -> None:
        """Add `amount` in cycle `at`, before any waiter of that cycle looks."""
        self._env.timeout(at - self._env.now, amount).callbacks.append(self._add)

    def take(self, amount: int, at: int, rank: int) -> Generator[Event, object, int]:
        """Subtract `amount` in the first cycle from `at` in which that is possible, and return the cycle."""
        yield Ranked(self._env, rank).fire(at)
        while self.count < amount:
            look_again = Ranked(self._env, rank)
            self._waiters.append(look_again)
            yield look_again
        self.count -= amount
        return now(self._env)

    def _add(self, gift: Event) -> None:
        self.count += gift.value  # type: ignore[operator]
        if self.count > MOST_COUNT and self.overflowed_at is None:
            self.overflowed_at = now(self._env)
        while self._waiters:
            self._waiters.pop().fire(now(self._env))
