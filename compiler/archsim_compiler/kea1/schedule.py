"""Pass 5: list scheduling. Of the tasks that are ready and that memory allows, take the earliest starter."""

from bisect import insort
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.table import Unit
from archsim.plan import CompileOptions
from archsim_compiler.kea1.residency import NoRoomError, Residency
from archsim_compiler.kea1.tasks import Buffer, Job, Task, TaskList
from archsim_compiler.kea1.tiling import Settings
from archsim_compiler.kea1.timing import Timing

_SCRATCHPADS = (Space.SPM_A, Space.SPM_W)
_CANDIDATES_A_UNIT = 8
_ALWAYS_ALLOWED = 2
"""Tasks this close to the oldest may run ahead even when memory is full, or units would never overlap."""
_INDEX = attrgetter("index")


def schedule(
    tasks: Sequence[Task], machine: Kea1, options: CompileOptions, settings: Settings, budget: int | None
) -> list[list[Job]]:
    """The placed jobs of each program. A program ends before its estimated length passes `budget`."""
    return _Scheduler(tasks, machine, options, settings, budget).run()


class _Pressure:
    """The live bytes of each scratchpad at each task, if those not yet scheduled run in order."""

    def __init__(self, tasks: Sequence[Task], machine: Kea1, fill: float) -> None:
        self._limits = [fill * space.size(machine) for space in _SCRATCHPADS]
        self._buffers = [
            list(
                dict.fromkeys(
                    each for job in task.jobs for each in job.buffers if each.space is not Space.ACC
                )
            )
            for task in tasks
        ]
        changes = [[0] * (len(tasks) + 1) for _ in _SCRATCHPADS]
        for buffer in {each for buffers in self._buffers for each in buffers}:
            changes[buffer.space][buffer.users[0].index] += buffer.size
            changes[buffer.space][buffer.users[-1].index + 1] -= buffer.size
        self._live = list(np.cumsum(changes, axis=1))

    def allows(self, task: Task, oldest: int) -> bool:
        added = [0, 0]
        for buffer in self._unborn(task):
            added[buffer.space] += buffer.size
        return all(
            not more or live[oldest : task.index].max() + more <= limit
            for more, live, limit in zip(added, self._live, self._limits, strict=True)
        )

    def begin(self, task: Task, oldest: int) -> None:
        for buffer in self._unborn(task) if task.index > oldest else ():
            self._live[buffer.space][oldest : buffer.users[0].index] += buffer.size

    def end(self, task: Task, oldest: int) -> None:
        for buffer in self._buffers[task.index]:
            if not buffer.uses_left and buffer.users[-1].index > oldest:
                self._live[buffer.space][oldest : buffer.users[-1].index + 1] -= buffer.size

    def _unborn(self, task: Task) -> list[Buffer]:
        return [buffer for buffer in self._buffers[task.index] if buffer.uses_left == len(buffer.users)]


class _Scheduler:
    def __init__(
        self,
        tasks: Sequence[Task],
        machine: Kea1,
        options: CompileOptions,
        settings: Settings,
        budget: int | None,
    ) -> None:
        self._tasks, self._machine, self._options, self._settings, self._budget = (
            tasks,
            machine,
            options,
            settings,
            budget,
        )
        self._pressure = _Pressure(tasks, machine, settings.run_ahead_fill)
        self._ready: list[list[Task]] = [[] for _ in range(Unit.VPU + 1)]
        self._programs: list[list[Job]] = []
        self._open_until = -1
        self._begin_program()

    def run(self) -> list[list[Job]]:
        for task in self._tasks:
            if not task.waiting:
                self._ready[task.jobs[0].unit].append(task)
        for oldest in self._tasks:
            while not oldest.done:
                task = self._choose(oldest)
                if self._budget and oldest.index > self._open_until:
                    self._make_room_for(task, self._budget)
                self._place(task, oldest.index)
        return self._programs

    def _begin_program(self) -> None:
        self._programs.append([])
        self._length = 0
        self._awaited = [[-1] * len(Unit) for _ in Unit]
        self._timing = Timing(self._machine, self._options, self._settings.engines)
        self._residency = Residency(
            TaskList(self._machine), self._timing, self._options.prefetch, self._commit
        )

    def _choose(self, oldest: Task) -> Task:
        horizon = oldest.index + self._settings.lookahead
        if oldest.index <= self._open_until:
            horizon = min(horizon, self._open_until)
        best = oldest
        best_start = max(oldest.ready, self._timing.frontier(oldest.jobs[0].unit))
        for unit, ready in zip(Unit, self._ready, strict=False):
            frontier = self._timing.frontier(unit)
            for task in ready[:_CANDIDATES_A_UNIT]:
                if frontier >= best_start or task.index > horizon:
                    break
                if (
                    task.ready < best_start
                    and self._closer(task) is task
                    and (
                        task.index - oldest.index <= _ALWAYS_ALLOWED
                        or self._pressure.allows(task, oldest.index)
                    )
                ):
                    best, best_start = task, max(task.ready, frontier)
        if self._settings.balance and best.jobs[0].unit is Unit.MXU:

            def surplus(task):
                return sum(
                    j.cycles * (1 if j.unit is Unit.VPU else -1 if j.unit is Unit.MXU else 0)
                    for j in task.jobs
                )

            backlog = self._timing._gaps[2].frontier - best_start
            low = backlog < self._settings.balance
            if (surplus(best) < 0) == low:
                for task in self._ready[0][: _CANDIDATES_A_UNIT * 3]:
                    if (
                        task.index <= horizon
                        and task.ready <= best_start
                        and (surplus(task) < 0) != low
                        and self._pressure.allows(task, oldest.index)
                    ):
                        return task
        return best

    @staticmethod
    def _closer(task: Task) -> Task:
        """The last task to use the ACC tile that this one opens. ACC cannot spill, so no program ends before it."""
        for buffer, _, _ in task.jobs[0].writes:
            if buffer.space is Space.ACC and buffer.users[0] is task:
                return buffer.users[-1]
        return task

    def _make_room_for(self, task: Task, budget: int) -> None:
        together = [each for each in self._tasks[task.index : self._closer(task).index + 1] if not each.done]
        needed = sum(job.count + 2 for each in together for job in each.jobs) + 8 * len(together)
        near_the_end = self._length + needed > budget // 2
        if (
            near_the_end
            and self._programs[-1]
            and self._length + needed + self._residency.instructions_to_empty() > budget
        ):
            self._residency.empty()
            self._begin_program()
            for waiting in (each for ready in self._ready for each in ready):
                waiting.ready = 0
        least = sum(job.count for each in together for job in each.jobs)
        if least >= self._machine.imem_instructions:
            raise NoRoomError(task.jobs[0].layer.name, "IMEM", 32 * (least + 1), self._machine.imem.size)

    def _place(self, task: Task, oldest: int) -> None:
        timing, residency, program = self._timing, self._residency, len(self._programs) - 1
        self._pressure.begin(task, oldest)
        self._open_until = max(
            self._open_until, closer.index if (closer := self._closer(task)) is not task else -1
        )
        for job, following in zip(task.jobs, [*task.jobs[1:], None], strict=True):
            if program:
                job.after = [each for each in job.after if each.program == program]
            residency.admit(job, max(timing.ready(job, job.unit), timing.frontier(job.unit)))
            # A large load is worth a SIGNAL in the middle of a task, so that the next can take its place.
            frees = any(
                each.load
                and each.uses_left == 1
                and each.size >= each.space.size(self._machine) / self._settings.early
                for each in job.buffers
            )
            if job.unit >= Unit.DMA0:
                timing.place_transfer(job, Space.SPM_A)
            else:
                weights = residency.arrival(job.reads[0].buffer) if job.unit is Unit.MXU else []
                timing.place_compute(
                    job, following is not None and following.unit is job.unit and not frees, weights
                )
            self._commit(job)
            residency.note_use(job)
            if frees:
                residency.release_dead({})
        last_of_unit = {job.unit: job for job in task.jobs if job.unit < Unit.VPU}
        residency.release_dead({job: last_of_unit[job.unit] for job in task.jobs if job.unit < Unit.VPU})
        task.done = True
        self._pressure.end(task, oldest)
        self._ready[task.jobs[0].unit].remove(task)
        for follower in task.followers:
            follower.waiting -= 1
            if not follower.waiting:
                follower.ready = self._unstalled_start(follower, program)
                insort(self._ready[follower.jobs[0].unit], follower, key=_INDEX)

    @staticmethod
    def _unstalled_start(task: Task, program: int) -> int:
        """The earliest start from which the task's first unit never waits for an input."""
        start = elapsed = 0
        for job in task.jobs:
            if job.unit is not task.jobs[0].unit:
                break
            for earlier in job.after:
                if earlier.program == program:
                    start = max(start, earlier.retired + 1 - elapsed)
            elapsed += job.cycles
        return start

    def _commit(self, job: Job) -> None:
        job.program = len(self._programs) - 1
        self._programs[-1].append(job)
        self._length += job.count
        awaited = self._awaited[job.unit]
        for earlier in job.after:  # a SIGNAL and a WAIT, unless an earlier pair covers it
            if earlier.unit is not job.unit and earlier.end > awaited[earlier.unit]:
                awaited[earlier.unit] = earlier.end
                self._length += 2
