"""List scheduling. Of the tasks that are ready and that memory allows, take the earliest starter."""

from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from archsim.config.kea1 import INSTRUCTION_BYTES, Kea1
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Unit
from archsim.plan import CompileOptions
from archsim_compiler.kea1.lowering.tasks import COMPUTE_UNITS, Buffer, Job, Runs, Task, TaskList
from archsim_compiler.kea1.mapping.settings import Settings
from archsim_compiler.kea1.scheduling.pressure import Pressure
from archsim_compiler.kea1.scheduling.residency import Residency
from archsim_compiler.kea1.scheduling.semaphores import Pair, synchronise
from archsim_compiler.kea1.scheduling.timing import Timing
from archsim_compiler.kea1.shortage import NoRoomError

_CANDIDATES_A_UNIT = 8
_ALWAYS_ALLOWED = 2
"""Tasks this close to the oldest may run ahead even when memory is full, or units would never overlap."""
_LARGE_LOADS = 16
"""A load is large if this many fill its scratchpad."""
_VPU_LESS_MXU = {Unit.VPU: 1, Unit.MXU: -1}
"""Signs for a sum of cycles."""
_ARRAYS = (Unit.MXU, Unit.DWU)
_INDEX = attrgetter("index")


@dataclass(frozen=True)
class Schedule:
    """One program: its jobs, each with a time and addresses, and the semaphores between them."""

    jobs: list[Job]
    pairs: list[Pair]

    @cached_property
    def length(self) -> int:
        """In instructions, with two TRACEs for each layer, and the HALT."""
        traced = {job.kernel.layer for job in self.jobs if not job.is_transfer}
        return sum(job.count for job in self.jobs) + 2 * len(self.pairs) + 2 * len(traced) + 1

    @cached_property
    def events(self) -> list[tuple[Unit, Unit]]:
        """For each event, the unit that signals it and the one that waits."""
        return sorted({(pair.producer.unit, pair.waiter) for pair in self.pairs})

    def __str__(self) -> str:
        return "\n".join(f"{job.start}-{job.end} {job}" for job in sorted(self.jobs, key=attrgetter("start")))


def schedule(
    tasks: Sequence[Task], machine: Kea1, options: CompileOptions, settings: Settings, budget: int | None
) -> Iterator[Schedule]:
    """Each program as soon as it is whole. One ends before its estimated length passes `budget`."""
    return _Scheduler(tasks, machine, options, settings, budget).run()


def rehearse(tasks: Sequence[Task], machine: Kea1, options: CompileOptions, settings: Settings) -> None:
    """Raises NoRoomError unless each of a sample of tasks fits a program of its own. Its inputs come from DRAM."""
    for buffer in {buffer for task in tasks for job in task.jobs for buffer in job.buffers}:
        if not (buffer.load or buffer.writers):
            buffer.spill, buffer.spilled = Buffer(Space.DRAM, buffer.size), [Runs(0, buffer.size)]
    for _ in schedule(tasks, machine, options, settings, budget=1):
        pass


def imem_shortage(job: Job, instructions: int, machine: Kea1) -> NoRoomError:
    return NoRoomError(job.kernel.name, "IMEM", INSTRUCTION_BYTES * instructions, machine.imem.size)


def _fetches(task: Task) -> bool:
    return any(buffer.load and buffer.space is Space.SPM_A for job in task.jobs for buffer in job.buffers)


class _Scheduler:
    def __init__(
        self, tasks: Sequence[Task], machine: Kea1, options: CompileOptions, settings: Settings, budget: int | None
    ) -> None:
        self._tasks, self._machine, self._budget = tasks, machine, budget
        self._options, self._settings = options, settings
        self._pressure = Pressure(tasks, machine, settings.run_ahead_fill, settings.run_ahead_reserve)
        self._ready: list[list[Task]] = [[] for _ in COMPUTE_UNITS]
        self._program = -1
        self._open_until = -1
        """The last task to use an ACC tile that an earlier task has left open."""
        self._begin_program()

    def run(self) -> Iterator[Schedule]:
        for task in self._tasks:
            if not task.waiting:
                self._ready[task.lane].append(task)
        for oldest in self._tasks:
            while not oldest.done:
                task = self._choose(oldest)
                if self._budget and oldest.index > self._open_until:
                    if self._is_full_for(task, self._budget):
                        self._residency.empty()
                        yield self._end_program()
                        self._begin_program()
                    self._places_to_cut += 1
                self._place(task, oldest.index)
        yield self._end_program()

    def _end_program(self) -> Schedule:
        ended = Schedule(self._jobs, synchronise(self._jobs))
        if self._places_to_cut == 1 and ended.length > self._machine.imem_instructions:  # only at its start
            raise imem_shortage(ended.jobs[-1], ended.length, self._machine)
        return ended

    def _begin_program(self) -> None:
        self._program += 1
        self._jobs: list[Job] = []
        self._places_to_cut = 0
        for waiting in (task for ready in self._ready for task in ready):
            waiting.ready = 0
        self._length = 0
        self._awaited = [[-1] * len(Unit) for _ in Unit]
        """For each unit, the modelled cycle up to which it has waited for each other."""
        self._timing = Timing(self._machine, self._options, self._settings)
        self._residency = Residency(TaskList(self._machine), self._timing, self._options.prefetch, self._commit)

    def _choose(self, oldest: Task) -> Task:
        horizon = oldest.index + self._settings.lookahead
        if oldest.index <= self._open_until:
            horizon = min(horizon, self._open_until)
        best = oldest
        best_start = max(oldest.ready, self._timing.frontier(oldest.jobs[0].unit))
        for unit, ready in zip(COMPUTE_UNITS, self._ready, strict=True):
            frontier = self._timing.frontier(unit)
            for task in ready[:_CANDIDATES_A_UNIT]:
                if frontier >= best_start or task.index > horizon:
                    break
                if task.ready < best_start and self._may_run_ahead(task, oldest.index):
                    best, best_start = task, max(task.ready, frontier)
        return self._balanced(best, best_start, oldest.index, horizon) if self._settings.vpu_backlog else best

    def _balanced(self, task: Task, start: int, oldest: int, horizon: int) -> Task:
        """An MXU task that starts as early, and feeds the VPU if that is about to idle, or else spares it."""

        def feeds_vpu(each: Task) -> bool:
            return sum(job.cycles * _VPU_LESS_MXU.get(job.unit, 0) for job in each.jobs) >= 0

        a_tile = self._machine.acc_words / 4 / self._machine.vpu.lanes
        is_hungry = self._timing.last_end(Unit.VPU) - start < self._settings.vpu_backlog * a_tile
        if task.jobs[0].unit is Unit.MXU and feeds_vpu(task) != is_hungry:
            for other in self._ready[Unit.MXU][: 3 * _CANDIDATES_A_UNIT]:
                is_near = other.index <= horizon and other.ready <= start
                if is_near and feeds_vpu(other) == is_hungry and self._may_run_ahead(other, oldest):
                    return other
        return task

    def _may_run_ahead(self, task: Task, oldest: int) -> bool:
        if self._closer(task) is not task:
            return False
        if not self._settings.fetches_ahead and task.lane is Unit.VPU and not task.ready and _fetches(task):
            return False
        return task.index - oldest <= _ALWAYS_ALLOWED or self._pressure.allows(task, oldest)

    @staticmethod
    def _closer(task: Task) -> Task:
        """The last task to use the ACC tile that this one opens. ACC cannot spill, so no program ends before it."""
        for buffer, _, _ in task.jobs[0].writes:
            if buffer.space is Space.ACC and buffer.users[0] is task:
                return buffer.users[-1]
        return task

    def _is_full_for(self, task: Task, budget: int) -> bool:
        together = [each for each in self._tasks[task.index : self._closer(task).index + 1] if not each.done]
        least = sum(job.count for each in together for job in each.jobs)
        if least >= self._machine.imem_instructions:
            raise imem_shortage(task.jobs[0], least + 1, self._machine)
        # With a SIGNAL and a WAIT for each job, and a few loads for each task.
        length = self._length + least + sum(2 * len(each.jobs) + 8 for each in together)
        is_near_the_end = length > budget // 2 and bool(self._jobs)
        return is_near_the_end and length + self._residency.instructions_to_empty() > budget

    def _place(self, task: Task, oldest: int) -> None:
        residency, program = self._residency, self._program
        self._pressure.begin(task, oldest)
        if (closer := self._closer(task)) is not task:
            self._open_until = closer.index
        for job, following in zip(task.jobs, [*task.jobs[1:], None], strict=True):
            if program:
                job.after = [each for each in job.after if each.program == program]
            self._place_job(job, continues=following is not None and following.unit is job.unit)
        on_arrays = [job for job in task.jobs if job.unit in _ARRAYS]
        last_of_unit = {job.unit: job for job in on_arrays}
        residency.release_dead({job: last_of_unit[job.unit] for job in on_arrays})
        task.done = True
        self._pressure.end(task, oldest)
        self._ready[task.lane].remove(task)
        for follower in task.followers:
            follower.waiting -= 1
            if not follower.waiting:
                follower.ready = self._unstalled_start(follower, program)
                insort(self._ready[follower.lane], follower, key=_INDEX)

    def _place_job(self, job: Job, continues: bool) -> None:
        timing, residency = self._timing, self._residency
        residency.admit(job, max(timing.ready(job, job.unit), timing.frontier(job.unit)))
        # A large load is worth a SIGNAL in the middle of a task, so that the next can take its place.
        frees_early = False
        for each in job.buffers if continues else ():
            if each.uses_left == 1 and each.load and each.size * _LARGE_LOADS >= each.space.size(self._machine):
                frees_early = True
        if job.is_transfer:
            timing.place_transfer(job, Space.SPM_A)
        else:
            weights = residency.arrival(job.reads[0].buffer) if job.unit is Unit.MXU else []
            timing.place_compute(job, continues and not frees_early, weights)
        self._commit(job)
        residency.note_use(job)
        if frees_early:
            residency.release_dead({})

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
        job.program = self._program
        self._jobs.append(job)
        self._length += job.count
        awaited = self._awaited[job.unit]
        for earlier in job.after:  # a SIGNAL and a WAIT, unless an earlier pair covers it
            if earlier.unit is not job.unit and earlier.end > awaited[earlier.unit]:
                awaited[earlier.unit] = earlier.end
                self._length += 2
