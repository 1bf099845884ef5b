"""What lowering makes: tasks of jobs over buffers that have no address yet, in a correct serial order."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op, Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.kernels import Layer

Draft = tuple[Op, dict[str, Any]]
"""An instruction whose addresses are pairs of a Buffer and an offset."""


@dataclass(slots=True, eq=False)
class Buffer:
    space: Space
    size: int
    name: str = ""
    high: bool = False
    """Whether it prefers the top of its memory, which keeps long-lived buffers out of the others' way."""
    make_data: Callable[[], bytes] | None = None
    """For a constant in DRAM."""
    load: "Job | None" = None
    """For a copy of something in DRAM: how to fetch it, again if need be."""
    writers: list[tuple["Job", int, int]] = field(default_factory=list)
    users: list["Task"] = field(default_factory=list)
    uses_left: int = 0
    spill: "Buffer | None" = None
    spilled: list[tuple[int, int]] = field(default_factory=list)
    """Its place in DRAM once it has been evicted, and the parts that had been written by then."""


class Access(NamedTuple):
    """A write covers all of its range, apart from what earlier writes have covered."""

    buffer: Buffer
    low: int
    high: int


def whole(buffer: Buffer) -> Access:
    return Access(buffer, 0, buffer.size)


@dataclass(slots=True, eq=False)
class Job:
    """Instructions that one unit runs back to back."""

    unit: Unit
    layer: Layer
    cycles: int
    """For a transfer, only the set-up."""
    count: int
    drafts: Callable[[], list[Draft]]
    reads: Sequence[Access] = ()
    writes: Sequence[Access] = ()
    moved_bytes: int = 0
    gap_filler: Callable[[], list[Draft]] | None = None
    """For an ACC tile with gaps: writes them, where it lands on words that nothing has written."""
    after: list["Job"] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    task: "Task | None" = None

    # Set by the scheduler. Times are modelled cycles.
    program: int = -1
    start: int = 0
    end: int = 0
    retired: int = 0
    addresses: dict[Buffer, int] = field(default_factory=dict)
    early_load: "tuple[int, list[Job]] | None" = None
    """When an MXU job's first LOAD_W may run ahead of it, and the jobs that this alone must follow."""


@dataclass(slots=True, eq=False)
class Task:
    """Jobs that are scheduled together: work into an ACC tile and what empties it, so ACC cannot deadlock."""

    index: int
    jobs: list[Job]
    followers: list["Task"] = field(default_factory=list)
    waiting: int = 0
    ready: int = 0
    done: bool = False


class TaskList:
    """Collects tasks, and derives every dependency from what their jobs read and write."""

    def __init__(self, machine: Kea1) -> None:
        self.machine = machine
        self.tasks: list[Task] = []
        self._shared: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def job(self, layer: Layer, drafts: list[Draft], reads: Sequence[Access], writes: Sequence[Access]) -> Job:
        unit = drafts[0][0].units[0]
        cycles = sum(op.cycles(operands, self.machine) for op, operands in drafts)
        moved = sum(isa.transfer_bytes(operands) for _, operands in drafts) if unit == Unit.DMA0 else 0
        return Job(unit, layer, cycles, len(drafts), drafts.copy, reads, writes, moved)

    def add(self, jobs: list[Job]) -> None:
        task = Task(len(self.tasks), jobs)
        earlier: dict[Task, None] = {}
        for job in jobs:
            job.task = task
            for accesses, writes in ((job.reads, False), (job.writes, True)):
                for buffer, low, high in accesses:
                    self._touch(job, buffer, low, high, writes)
            for each in job.after:
                if each.task is not task and each.task:
                    earlier[each.task] = None
        for each_task in earlier:
            each_task.followers.append(task)
        task.waiting = len(earlier)
        self.tasks.append(task)

    def _touch(self, job: Job, buffer: Buffer, low: int, high: int, writes: bool) -> None:
        assert 0 <= low < high <= buffer.size
        assert job.task
        if buffer.space is not Space.DRAM and buffer not in job.buffers:
            job.buffers.append(buffer)
            buffer.users.append(job.task)
            buffer.uses_left += 1
        if buffer.load:
            job.after += buffer.load.after
            return
        job.after += [
            other
            for other, other_low, other_high in buffer.writers
            if other_low < high and low < other_high and other is not job
        ]
        # Lowering never writes over what it has read, so only writes need remembering.
        if writes:
            if buffer.space is Space.ACC:  # always written whole, so the last writer stands for all
                buffer.writers.clear()
            buffer.writers.append((job, low, high))
