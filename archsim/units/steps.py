"""Instructions as units see them, and the cycles that units write down."""

from dataclasses import dataclass
from typing import Final

WORK: Final = 0
TRANSFER: Final = 1
SIGNAL: Final = 2
WAIT: Final = 3
MARK: Final = 4

Step = tuple[int, int, int, int, int]
"""Kind and four integers. Plain tuples, because building objects would cost as much as simulating.

WORK      occupancy, pipeline depth, and the two parts of the unit that it holds (which may be the same)
TRANSFER  set-up cycles, bytes, whether it writes to the port, unused
SIGNAL    event, increment, unused, unused
WAIT      event, threshold, unused, unused
MARK      nothing: it takes a slot and no more
"""

NOT_YET: Final = -1


@dataclass(frozen=True)
class Log:
    """By pc: when each instruction entered its queue, started, and freed what it held."""

    dispatched: list[int]
    start: list[int]
    free: list[int]

    @staticmethod
    def empty(length: int) -> "Log":
        return Log([NOT_YET] * length, [NOT_YET] * length, [NOT_YET] * length)
