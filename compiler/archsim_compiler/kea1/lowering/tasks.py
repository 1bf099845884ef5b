"""What lowering makes: tasks of jobs over buffers that have no address yet, in a correct serial order."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op, Unit
from archsim.units import instruction_set as isa
from archsim.units.steps import Route

COMPUTE_UNITS = (Unit.MXU, Unit.DWU, Unit.VPU)
_FIRST_ENGINE, _DRAM, _ACC = Unit.DMA0, Space.DRAM, Space.ACC  # a member of an Enum is slow to look up
_Made = TypeVar("_Made")

Draft = tuple[Op, dict[str, Any]]
"""An instruction whose addresses are each a Place."""


class Owner(Protocol):
    """The kernel that a job is part of."""

    @property
    def name(self) -> str: ...

    @property
    def layer(self) -> int:
        """Its row in the reports."""


class Runs(NamedTuple):
    """Bytes of a buffer."""

    start: int
    length: int
    repeats: tuple[tuple[int, int], ...] = ()
    """A count and a stride for each dimension, from the innermost out."""


@dataclass(slots=True, eq=False)
class Buffer:
    space: Space
    size: int
    name: str = ""
    high: bool = False
    """Whether it prefers the top of its memory, which keeps long-lived buffers out of the others' way."""
    make_data: Callable[[], bytes] | None = None
    """For a constant in DRAM."""
    route: Route = Route.DRAM
    load: "Job | None" = None
    """For a copy of something in DRAM: how to fetch it, again if need be."""
    writers: list[tuple["Job", int, int]] = field(default_factory=list)
    users: list["Task"] = field(default_factory=list)
    uses_left: int = 0
    spill: "Buffer | None" = None
    spilled: list[Runs] = field(default_factory=list)
    """Its place in DRAM once it has been evicted, and the parts that had been written by then."""


Place = tuple[Buffer, int]
"""An offset in a buffer."""


class Access(NamedTuple):
    """A write covers all of its range, apart from what earlier writes have covered."""

    buffer: Buffer
    low: int
    high: int


def whole(buffer: Buffer) -> Access:
    return Access(buffer, 0, buffer.size)


class View(NamedTuple):
    """Where a box lies in a buffer. `origin` is where pixel (0, 0) would be."""

    buffer: Buffer
    origin: int
    row_stride: int
    pixel_stride: int

    def at(self, row: int, col: int) -> Place:
        return self.buffer, self.origin + row * self.row_stride + col * self.pixel_stride

    def access(self, rows: range, cols: range, overreach: int = 0) -> Access:
        buffer, origin, row_stride, pixel_stride = self
        low = origin + rows.start * row_stride + cols.start * pixel_stride
        high = origin + (rows.stop - 1) * row_stride + cols.stop * pixel_stride + overreach
        return Access(buffer, low, min(high, buffer.size))


class EarlyLoad(NamedTuple):
    """When an MXU job's first LOAD_W runs ahead of it, and the jobs that this alone must follow."""

    time: int
    after: list["Job"]


@dataclass(slots=True, eq=False)
class Job:
    """Instructions that one unit runs back to back."""

    unit: Unit
    kernel: Owner
    cycles: int
    """For a transfer, only the set-up."""
    count: int
    drafts: Callable[[], list[Draft]]
    reads: Sequence[Access] = ()
    writes: Sequence[Access] = ()
    moved_bytes: int = 0
    gap_filler: Callable[[], list[Draft]] | None = None
    """For an ACC tile with gaps: writes them, where it lands on words that nothing has written."""
    loads_for_itself: bool = False
    """For the MXU: whether it has no first LOAD_W that could run ahead of it."""
    after: list["Job"] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    task: "Task | None" = None

    # Set by the scheduler. Times are modelled cycles.
    program: int = -1
    start: int = 0
    end: int = 0
    retired: int = 0
    addresses: dict[Buffer, int] = field(default_factory=dict)
    early_load: EarlyLoad | None = None

    @property
    def is_transfer(self) -> bool:
        return self.unit >= _FIRST_ENGINE

    def __str__(self) -> str:
        counts = Counter(op.name for op, _ in self.drafts())
        return f"{self.unit.name} {self.kernel.name}: " + ", ".join(f"{count} {name}" for name, count in counts.items())


@dataclass(slots=True, eq=False)
class Task:
    """Jobs that are scheduled together: work into an ACC tile and what empties it, so ACC cannot deadlock."""

    index: int
    jobs: list[Job]
    followers: list["Task"] = field(default_factory=list)
    waiting: int = 0
    """For this many other tasks."""
    ready: int = 0
    """The modelled cycle from which it could run without a stall."""
    done: bool = False
    lane: Unit = field(init=False)
    """The unit for which it queues. One that starts with a transfer is placed as freely as the VPU's."""

    def __post_init__(self) -> None:
        self.lane = min(self.jobs[0].unit, Unit.VPU)

    def __str__(self) -> str:
        return f"task {self.index}: " + "; ".join(map(str, self.jobs))


class TaskList:
    """Collects tasks, and derives every dependency from what their jobs read and write."""

    def __init__(self, machine: Kea1) -> None:
        self.machine = machine
        self.tasks: list[Task] = []
        self.barrier: list[Job] = []
        """What every job that is made from now on must follow."""
        self._shared: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """What several tasks share, such as a load, is made for the first of them."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def job(self, kernel: Owner, drafts: list[Draft], reads: Sequence[Access], writes: Sequence[Access]) -> Job:
        unit = drafts[0][0].units[0]
        cycles = moved = 0
        for op, operands in drafts:
            cycles += op.cycles(operands, self.machine)
            if unit is _FIRST_ENGINE:
                moved += isa.transfer_bytes(operands)
        return Job(unit, kernel, cycles, len(drafts), drafts.copy, reads, writes, moved, after=self.barrier.copy())

    def add(self, jobs: list[Job]) -> None:
        task = Task(len(self.tasks), jobs)
        earlier: dict[Task, None] = {}
        for job in jobs:
            job.task = task
            for access in job.reads:
                self._touch(job, access, writes=False)
            for access in job.writes:
                self._touch(job, access, writes=True)
            for each in job.after:
                if each.task is not task and each.task:
                    earlier[each.task] = None
        for each_task in earlier:
            each_task.followers.append(task)
        task.waiting = len(earlier)
        self.tasks.append(task)

    def _touch(self, job: Job, access: Access, writes: bool) -> None:
        buffer, low, high = access
        assert 0 <= low < high <= buffer.size
        assert job.task
        if buffer.space is not _DRAM and buffer not in job.buffers:
            job.buffers.append(buffer)
            buffer.users.append(job.task)
            buffer.uses_left += 1
        if buffer.load:
            job.after += buffer.load.after
            return
        for other, other_low, other_high in buffer.writers:
            if other_low < high and low < other_high and other is not job:
                job.after.append(other)
        # Lowering never writes over what it has read, so only writes need remembering.
        if writes:
            if buffer.space is _ACC:  # always written whole, so the last writer stands for all
                buffer.writers.clear()
            buffer.writers.append((job, low, high))
