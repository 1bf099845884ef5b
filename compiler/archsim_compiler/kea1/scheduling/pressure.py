"""How far the scheduler may run ahead before a scratchpad overflows."""

from collections.abc import Sequence

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.lowering.tasks import Buffer, Task

_SCRATCHPADS = (Space.SPM_A, Space.SPM_W)


class Pressure:
    """The live bytes of each scratchpad at each task, if those not yet scheduled run in order."""

    def __init__(self, tasks: Sequence[Task], machine: Kea1, fill: float, reserve: float) -> None:
        self._limits = [fill * space.size(machine) for space in _SCRATCHPADS]
        acc = Space.ACC
        self._buffers = [
            list({each: None for job in task.jobs for each in job.buffers if each.space is not acc}) for task in tasks
        ]
        changes = [[0] * (len(tasks) + 1) for _ in _SCRATCHPADS]
        for buffer in {each for buffers in self._buffers for each in buffers}:
            changes[buffer.space][buffer.users[0].index] += buffer.size
            changes[buffer.space][buffer.users[-1].index + 1] -= buffer.size
        self._live = list(np.cumsum(changes, axis=1))
        if reserve:  # what does not fit beside it is taken to be spilled
            spaces = zip(self._live, self._limits, _SCRATCHPADS, strict=True)
            self._live = [np.minimum(live, int(limit - reserve * space.size(machine))) for live, limit, space in spaces]

    def allows(self, task: Task, oldest: int) -> bool:
        added = [0, 0]
        for buffer in self._not_yet_used(task):
            added[buffer.space] += buffer.size
        for more, live, limit in zip(added, self._live, self._limits, strict=True):
            if more and np.maximum.reduce(live[oldest : task.index]) + more > limit:
                return False
        return True

    def begin(self, task: Task, oldest: int) -> None:
        """The buffers of a task that runs ahead are live from now on."""
        for buffer in self._not_yet_used(task) if task.index > oldest else ():
            self._live[buffer.space][oldest : buffer.users[0].index] += buffer.size

    def end(self, task: Task, oldest: int) -> None:
        """And those that it was the last to use are live no longer."""
        for buffer in self._buffers[task.index]:
            if not buffer.uses_left and buffer.users[-1].index > oldest:
                self._live[buffer.space][oldest : buffer.users[-1].index + 1] -= buffer.size

    def _not_yet_used(self, task: Task) -> list[Buffer]:
        return [buffer for buffer in self._buffers[task.index] if buffer.uses_left == len(buffer.users)]
