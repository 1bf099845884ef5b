"""Gives buffers addresses as jobs need them: allocation, prefetch, and spills when memory is short."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from archsim.config.kea1 import WORD_BYTES
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op, Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, TaskList
from archsim_compiler.kea1.scheduling.arena import Arena, Victim
from archsim_compiler.kea1.scheduling.spills import written_runs
from archsim_compiler.kea1.scheduling.timing import Timing
from archsim_compiler.kea1.shortage import NoRoomError

SPILL = "spill"
"""The name of an evicted buffer's place in DRAM."""
_ON_CHIP = (Space.SPM_A, Space.SPM_W, Space.ACC)
_ANY_TIME = 2**60

# Fitted on the built-in models.
_WAITED_TRIPS, _WAITED_CYCLES = 4, 500  # waiting for a span beats evicting, up to so many of its transfers and cycles
_EVICTION_CYCLES = 50  # beside the transfer itself
_SOON = 16  # tasks: a buffer that is needed this soon costs twice as much to evict


@dataclass(slots=True)
class _Tenancy:
    """One stay of a buffer on chip."""

    cells: range
    arrival: list[Job]
    """What must be over before it is used: its load, or the last jobs of earlier tenants."""
    last_use: dict[Unit, Job] = field(default_factory=dict)
    last_write: dict[Unit, Job] = field(default_factory=dict)


def _latest_of_each_unit(jobs: Iterable[Job]) -> list[Job]:
    latest: dict[Unit, Job] = {}
    for job in jobs:
        if job.unit not in latest or job.end > latest[job.unit].end:
            latest[job.unit] = job
    return list(latest.values())


class Residency:
    """The on-chip memories during one program. A load is placed in the past, as early as memory allows."""

    def __init__(self, drafter: TaskList, timing: Timing, prefetch: bool, commit: Callable[[Job], None]) -> None:
        machine = drafter.machine
        self._drafter, self._timing, self._prefetch, self._commit = drafter, timing, prefetch, commit
        self._arenas = [Arena(space.size(machine), machine.granule) for space in _ON_CHIP]
        self._tenants: list[dict[Buffer, _Tenancy]] = [{} for _ in _ON_CHIP]
        self._dead: list[Buffer] = []
        self._stores: dict[Buffer, Job] = {}
        self._load, self._store = isa.load_and_store(machine)
        self._acc_written = bytearray(0 if machine.vpu.general else machine.acc_words)
        """Only KEA-1's own instructions leave gaps in a tile."""
        self._bytes_per_cycle = machine.roofs.dram_bytes_per_cycle

    def arrival(self, buffer: Buffer) -> list[Job]:
        return self._tenants[buffer.space][buffer].arrival

    def admit(self, job: Job, needed_at: int) -> None:
        """Bring the job's buffers on chip, and make it follow their arrival."""
        for buffer in job.buffers:
            if buffer not in self._tenants[buffer.space] and not self._bring(buffer, job, needed_at):
                self._repack(buffer.space, job, needed_at)
        for buffer in job.buffers:
            tenancy = self._tenants[buffer.space][buffer]
            job.addresses[buffer] = address = tenancy.cells.start * self._arenas[buffer.space].cell
            job.after += tenancy.arrival
            if not tenancy.last_use and self._acc_written and buffer.space is Space.ACC:
                if job.gap_filler and self._acc_written.find(0, address, address + buffer.size) >= 0:
                    job.drafts = job.gap_filler
                    job.count = len(job.drafts())
                self._acc_written[address : address + buffer.size] = b"\1" * buffer.size

    def note_use(self, job: Job) -> None:
        unit, end, tenants = job.unit, job.end, self._tenants
        for buffer in job.buffers:
            last_use = tenants[buffer.space][buffer].last_use
            if unit not in last_use or end > last_use[unit].end:
                last_use[unit] = job
            buffer.uses_left -= 1
            if not buffer.uses_left:
                self._dead.append(buffer)
        for buffer, _, _ in job.writes:
            if buffer in job.addresses:  # else it is in DRAM
                last_write = tenants[buffer.space][buffer].last_write
                if unit not in last_write or end > last_write[unit].end:
                    last_write[unit] = job

    def release_dead(self, closers: dict[Job, Job]) -> None:
        """`closers` maps a job to a later one that stands for it, which spares its unit a SIGNAL."""
        for buffer in self._dead:
            tenancy = self._tenants[buffer.space].pop(buffer)
            self._arenas[buffer.space].release(
                tenancy.cells, [closers.get(job, job) for job in tenancy.last_use.values()]
            )
        self._dead.clear()

    def instructions_to_empty(self) -> int:
        """A generous count of what `empty` would add."""
        return 4 * sum(bool(tenancy.last_write) for tenants in self._tenants for tenancy in tenants.values())

    def empty(self) -> None:
        """Store all that the next program needs."""
        for tenants in self._tenants:
            for buffer in list(tenants):
                self._evict(buffer)

    def _bring(self, buffer: Buffer, job: Job, needed_at: int, lowest: bool = False) -> bool:
        """Whether it found room. `lowest` takes the first free cells, however late they fall free."""
        space, arena = buffer.space, self._arenas[buffer.space]
        load = None
        if buffer.load:
            load = replace(buffer.load, after=[each for each in buffer.load.after if each in job.after], addresses={})
        elif buffer.spill:
            load = self._spill_job(self._load, buffer, job)
            load.after = [self._stores[buffer]] if buffer in self._stores else []
        cells = arena.cells_for(buffer.size)
        if lowest:
            found = arena.soonest(cells, _ANY_TIME, high=False)
            first = found.first if found else None
        elif load:
            wanted = max(needed_at - 2 * self._timing.transfer_cycles(load), self._timing.load_backlog(space))
            first = self._find(buffer, job, cells, 0, wanted)
        else:
            first = self._find(buffer, job, cells, needed_at, needed_at)
        if first is None:
            return False
        span = range(first, first + cells)
        tenancy = self._tenants[space][buffer] = _Tenancy(span, _latest_of_each_unit(arena.take(span)))
        if load:
            load.after += tenancy.arrival
            if not self._prefetch:
                load.after += job.after
                if job.unit in self._timing.latest:
                    load.after.append(self._timing.latest[job.unit])
            self._transfer(load, buffer, tenancy)
            tenancy.arrival = [load]
        return True

    def _find(self, buffer: Buffer, job: Job, cells: int, early_enough: int, wanted: int) -> int | None:
        """The first of some free cells. Others are evicted if there are none, or if that is cheaper than waiting."""
        space, arena = buffer.space, self._arenas[buffer.space]
        found = arena.soonest(cells, early_enough, buffer.high)
        if self._dead and (not found or found.free_at > wanted):
            self.release_dead({})
            found = arena.soonest(cells, early_enough, buffer.high)
        patience = _WAITED_TRIPS * buffer.size / self._bytes_per_cycle + _WAITED_CYCLES
        if space is Space.ACC or (found and found.free_at - wanted <= patience):
            return found.first if found else None
        assert job.task
        victims = [
            self._as_victim(each, tenancy, job.task.index)
            for each, tenancy in self._tenants[space].items()
            if each not in job.buffers
        ]
        first = arena.cheapest(cells, wanted, victims)
        if first is None:
            return None
        for each, tenancy in list(self._tenants[space].items()):
            if tenancy.cells.start < first + cells and first < tenancy.cells.stop:
                self._evict(each)
        return first

    def _as_victim(self, buffer: Buffer, tenancy: _Tenancy, now: int) -> Victim:
        """Its price is its traffic, and more if it is needed soon."""
        cycles = buffer.size / self._bytes_per_cycle + _EVICTION_CYCLES
        free_at = max(job.retired for job in tenancy.last_use.values())
        if tenancy.last_write:
            free_at = max(free_at, max(job.retired for job in tenancy.last_write.values()) + int(cycles))
        next_user = buffer.users[len(buffer.users) - buffer.uses_left]
        distance = max(next_user.index - now, 1)
        trips = 2 if tenancy.last_write else 1
        return Victim(tenancy.cells, free_at, cycles * trips * (1 + _SOON / distance))

    def _repack(self, space: Space, job: Job, needed_at: int) -> None:
        """The last resort: empty a scratchpad, and bring the job's own buffers back side by side."""
        own = [buffer for buffer in job.buffers if buffer.space is space]
        arena, scale = self._arenas[space], WORD_BYTES if space is Space.ACC else 1
        needed = sum(arena.cells_for(buffer.size) for buffer in own)
        if space is Space.ACC or needed > arena.cells:
            there = space.size(self._drafter.machine)
            raise NoRoomError(job.kernel.name, space.name, max(needed * arena.cell, there + 1) * scale, there * scale)
        for buffer in list(self._tenants[space]):
            self._evict(buffer)
        for buffer in own:
            self._bring(buffer, job, needed_at, lowest=True)

    def _evict(self, buffer: Buffer) -> None:
        tenancy = self._tenants[buffer.space].pop(buffer)
        if tenancy.last_write:
            buffer.spill = buffer.spill or Buffer(Space.DRAM, buffer.size, SPILL)
            buffer.spilled = written_runs(buffer, self._drafter.machine)
            store = self._stores[buffer] = self._spill_job(self._store, buffer, next(iter(tenancy.last_write.values())))
            store.after = list(tenancy.last_write.values())
            self._transfer(store, buffer, tenancy)
        last_jobs = list(tenancy.last_use.values()) or tenancy.arrival
        self._arenas[buffer.space].release(tenancy.cells, last_jobs)

    def _spill_job(self, op: Op, buffer: Buffer, cause: Job) -> Job:
        assert buffer.spill
        drafts = []
        for start, length, repeats in buffer.spilled:
            alike_on_both_sides = (moves.Repeat(times, stride, stride) for times, stride in repeats)
            drafts += moves.transfer(op, (buffer.spill, start), (buffer, start), length, *alike_on_both_sides)
        return self._drafter.job(cause.kernel, drafts, (), ())

    def _transfer(self, job: Job, buffer: Buffer, tenancy: _Tenancy) -> None:
        job.addresses[buffer] = tenancy.cells.start * self._arenas[buffer.space].cell
        self._timing.place_transfer(job, buffer.space)
        tenancy.last_use[job.unit] = max(job, tenancy.last_use.get(job.unit, job), key=lambda each: each.end)
        self._commit(job)
