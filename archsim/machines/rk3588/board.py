"""CPU cores, NPU cores, a GPU and the host's staging, as closed-loop clients of one port."""

from collections import Counter
from collections.abc import Sequence
from math import ceil, inf

from simpy import Environment, Event

from archsim.config.rk3588 import PS_PER_NS, SUM_BYTES, Client, Rk3588
from archsim.isa.rk3588_jobs import CpuWork, Job
from archsim.kernel.events import Process, now
from archsim.kernel.timeline import BUSY, ISSUE, Resource
from archsim.machines.rk3588.record import Phase, Record
from archsim.memory.load_counter import Reading
from archsim.memory.loaded_port import LoadedPort
from archsim.units.bus_client import transfer


class Board:
    """Runs one mix. A job's place in the mix, its `index`, is its layer in the reports."""

    def __init__(self, machine: Rk3588, share: float = 1) -> None:
        """With a `share` below 1, every transfer, gap and computation is that much shorter."""
        self.env = Environment()
        self.port = LoadedPort(self.env, machine.dram)
        self._machine, self._share = machine, share
        self._task_gap = round(machine.npu.task_gap_ns * share * PS_PER_NS)
        self._phases: list[Phase] = []
        self._cores_taken: Counter[str] = Counter()
        self._host_threads: dict[int, Resource] = {}

    def run(self, jobs: Sequence[Job]) -> Record:
        running = [self.env.process(self._job(index, job, self._take_cores(job))) for index, job in enumerate(jobs)]
        readings: list[Reading] = []
        self.env.run(self.env.process(self._measure(jobs, running, readings)))
        first, last = readings
        return Record(self._machine, jobs, self._phases, self.port.requests(), first, last)

    def _measure(self, jobs: Sequence[Job], running: Sequence[Event], readings: list[Reading]) -> Process:
        """Samples the load counter before and after the jobs that end, or else around a fixed time after a warm-up."""
        env, sample = self.env, self._machine.sample
        if any(job.ends for job in jobs):
            opens = min(_start_tick(job) for job in jobs if job.ends)
            closed: Event = env.all_of([process for process, job in zip(running, jobs, strict=True) if job.ends])
        else:
            opens = max(map(_start_tick, jobs)) + round(sample.warm_up_ns * PS_PER_NS)
            closed = env.timeout(opens + round(sample.measure_ns * PS_PER_NS))
        yield env.timeout(opens)
        readings.append((yield self.port.counter.sample()))
        yield closed
        readings.append((yield self.port.counter.sample()))

    def _take_cores(self, job: Job) -> list[Resource]:
        machine, first = self._machine, self._cores_taken[job.engine]
        self._cores_taken[job.engine] += job.cores_on(machine)
        if job.engine == "npu":
            macs_per_cycle = job.macs_per_cycle(machine)
        elif isinstance(job, CpuWork):
            macs_per_cycle = machine.cpu.macs_per_ns * 1e9 / machine.clock
        else:  # a MAC for each weight that it can read
            gemv_bytes_per_cycle = (machine.cpu.gemv.top_gb_s or inf) * 1e9 / machine.clock
            macs_per_cycle = min(gemv_bytes_per_cycle, machine.roofs.dram_bytes_per_cycle) * 8 / job.weight_bits
        numbers = range(first, self._cores_taken[job.engine])
        return [Resource(f"{job.engine.upper()}{number}", "unit", macs_per_cycle) for number in numbers]

    def _job(self, index: int, job: Job, cores: list[Resource]) -> Process:
        env = self.env
        yield env.timeout(_start_tick(job))
        outputs = dict(zip(cores, job.outputs_by_core(self._machine), strict=True))
        if job.task in ("chained", "call"):
            for _ in range(job.k_split):
                yield from self._round(index, job, outputs)
        elif isinstance(job, CpuWork):
            yield env.all_of([env.process(self._loop(index, job, core, len(cores))) for core in cores])
        elif job.task == "free":
            yield env.all_of([env.process(self._free_running(index, job, core, at)) for at, core in enumerate(cores)])
        elif job.task == "compute":
            yield env.all_of([env.process(self._wait(Phase(core, BUSY, index, now(env)), inf)) for core in cores])
        else:
            yield env.all_of([env.process(self._read(index, job, core, outputs[core])) for core in cores])

    def _read(self, index: int, job: Job, core: Resource, outputs: int) -> Process:
        macs_per_byte = 8 / job.weight_bits if job.task == "gemv" else 0
        phase = Phase(core, BUSY, index, now(self.env), weight_share=1, macs_per_byte=macs_per_byte)
        yield from self._move(phase, job.client(self._machine), job.weight_bytes(outputs) if job.ends else inf)

    def _loop(self, index: int, job: CpuWork, core: Resource, cores: int) -> Process:
        """A core computes while its bytes move, so the slower of the two sets its time."""
        env, client, start = self.env, job.client(self._machine), now(self.env)
        computed = start + ceil(self._share * job.compute_ns(self._machine) * PS_PER_NS / cores)
        reading = Phase(core, BUSY, index, start, macs=self._share * job.macs / cores)
        yield from self._move(reading, client, job.read_bytes / cores)
        writing = Phase(core, BUSY, index, now(env), writes=True)
        yield from self._move(writing, client, job.written_bytes / cores)
        if computed > now(env):
            reading.top_rate = writing.top_rate = 0  # the port did not hold it up
            yield from self._wait(Phase(core, BUSY, index, now(env)), computed - now(env))

    def _free_running(self, index: int, job: Job, core: Resource, number: int) -> Process:
        yield self.env.timeout(round(number * self._machine.npu.stagger_ns * PS_PER_NS))
        while True:
            yield from self._npu_task(index, job, core, job.outputs)

    def _round(self, index: int, job: Job, outputs: dict[Resource, int]) -> Process:
        """The host stages the inputs, each core does its task, and the host stages the results."""
        env, staging = self.env, job.staging(self._machine)
        if staging:
            copying_in = Phase(self._host_thread(index), BUSY, index, now(env))
            yield from self._move(copying_in, staging.inward, staging.input_bytes)
        tasks = [self._npu_task(index, job, core, share) for core, share in outputs.items() if share]
        yield env.all_of([env.process(task) for task in tasks])
        if staging:
            copying_out = Phase(self._host_thread(index), BUSY, index, now(env), writes=True)
            yield from self._move(copying_out, staging.outward, staging.output_bytes)

    def _host_thread(self, index: int) -> Resource:
        """Jobs stage at the same time, so each has a thread."""
        name = f"staging{len(self._host_threads) or ''}"
        return self._host_threads.setdefault(index, Resource(name, "unit", 1))

    def _npu_task(self, index: int, job: Job, core: Resource, outputs: int) -> Process:
        """For each tile of rows: gap, read, compute and write, with no overlap."""
        env, machine, npu = self.env, self._machine, self._machine.npu
        tile_rows, weight_bytes = job.tile_rows(machine), job.weight_bytes(outputs)
        for first_row in range(0, job.m, tile_rows):
            rows = min(tile_rows, job.m - first_row)
            read_bytes, macs = weight_bytes + rows * job.row_bytes, self._share * rows * job.depth * outputs
            compute_ticks = ceil(macs / (core.width * npu.efficiency) * machine.ticks_per_second / machine.clock)
            yield from self._wait(Phase(core, ISSUE, index, now(env)), self._task_gap)
            reading = Phase(core, BUSY, index, now(env), weight_share=weight_bytes / read_bytes)
            yield from self._move(reading, npu.client, read_bytes)
            yield from self._wait(Phase(core, BUSY, index, now(env), macs=macs), compute_ticks)
            writing = Phase(core, BUSY, index, now(env), writes=True)
            yield from self._move(writing, npu.client, SUM_BYTES * rows * outputs)

    def _wait(self, phase: Phase, ticks: float) -> Process:
        self._phases.append(phase)
        phase.end = phase.start + ticks
        yield self.env.timeout(ticks)

    def _move(self, phase: Phase, client: Client, size: float) -> Process:
        env, port, tag = self.env, self.port, len(self._phases)
        self._phases.append(phase)
        size = size if size == inf else ceil(self._share * size)
        phase.top_rate = (client.top_gb_s or inf) / PS_PER_NS

        def send(amount: int, least_ticks: int) -> Event:
            latency = port.request(now(env), amount, client, tag)
            return env.timeout(latency if latency > least_ticks else least_ticks)

        yield transfer(env, send, client, self._machine.lanes, size, PS_PER_NS)
        phase.end = now(env)


def _start_tick(job: Job) -> int:
    return round(job.start_us * 1000 * PS_PER_NS)
