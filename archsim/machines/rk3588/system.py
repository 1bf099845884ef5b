"""RK3588: CPU cores, NPU cores, a GPU and the host's staging, as closed-loop clients of one port."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, inf

from simpy import Environment, Event

from archsim.config.rk3588 import PS_PER_NS, Client, Rk3588
from archsim.isa.rk3588 import Job, Script
from archsim.kernel.events import Process, now
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, ISSUE, Region, Resource, Timeline
from archsim.machines.rk3588.record import Phase, Record, stretched
from archsim.memory.loaded_port import LoadedPort
from archsim.units.bus_client import transfer

_SUM_BYTES = 4


def simulate(script: Script, machine: Rk3588) -> Timeline:
    if script.is_model:
        return _model(script, machine)
    record, names = _Board(machine).run(script.stages[0]), script.region_names()
    regions = tuple(Region(name, *record.extent(index)) for index, name in enumerate(names))
    engines = tuple({"name": name, **record.rates(index)} for index, name in enumerate(names))
    return replace(record.timeline(), regions=regions, engines=engines)


def _model(script: Script, machine: Rk3588) -> Timeline:
    """Each distinct product is simulated once. A large one of a single row is scaled up from part of its outputs."""
    samples: dict[tuple[Job, ...], tuple[Timeline, float]] = {}
    for stage in dict.fromkeys(script.stages):
        weights = sum(job.k * (job.n or 0) * job.weight_bits / 8 for job in stage)
        share = min(machine.sample.most_weight_bytes / weights, 1) if stage[0].m == 1 else 1
        sample = [job.model_copy(update={"n": ceil((job.n or 0) * share)}) for job in stage]
        scale = sum(job.n or 0 for job in stage) / sum(job.n or 0 for job in sample)
        samples[stage] = _Board(machine, gap_scale=1 / scale).run(sample).timeline(port_bins=64), scale
    timeline = in_sequence([stretched(*samples[stage], layer) for layer, stage in enumerate(script.stages)])
    scaled = sum(samples[stage][1] > 1 for stage in script.stages)
    note = f"{scaled} of the {len(script.stages)} products were scaled up from a shorter simulation"
    return replace(timeline, notes=(note,) if scaled else ())


class _Board:
    def __init__(self, machine: Rk3588, gap_scale: float = 1) -> None:
        """`gap_scale` shortens the task gap, so that stretching the result gives it back its own length."""
        self._machine, self._env, self._port = machine, Environment(), LoadedPort(machine.dram)
        self._gap = round(machine.npu.task_gap_ns * gap_scale * PS_PER_NS)
        self._phases: list[Phase] = []
        self._cores_taken = dict.fromkeys(("cpu", "npu", "gpu"), 0)
        self._host_threads: dict[int, Resource] = {}

    def run(self, jobs: Sequence[Job]) -> Record:
        """Measured while the jobs that end are running, or else for a fixed time after a warm-up."""
        env, sample = self._env, self._machine.sample
        running = [env.process(self._job(index, job, self._take_cores(job))) for index, job in enumerate(jobs)]
        if any(job.ends for job in jobs):
            start = min(_start_tick(job) for job in jobs if job.ends)
            env.run(env.all_of([process for process, job in zip(running, jobs, strict=True) if job.ends]))
        else:
            start = max(map(_start_tick, jobs)) + round(sample.warm_up_ns * PS_PER_NS)
            env.run(start + round(sample.measure_ns * PS_PER_NS))
        return Record(self._machine, jobs, self._phases, self._port.requests(), start, now(env))

    def _take_cores(self, job: Job) -> list[Resource]:
        machine, first = self._machine, self._cores_taken[job.engine]
        self._cores_taken[job.engine] += job.cores_on(machine)
        gemv_rate = (machine.cpu.gemv.top_gb_s or inf) * 1e9 / machine.clock
        bytes_per_cycle = min(gemv_rate, machine.roofs.dram_bytes_per_cycle)
        width = machine.npu.macs_per_cycle if job.engine == "npu" else bytes_per_cycle * 8 / job.weight_bits
        return [
            Resource(f"{job.engine.upper()}{core}", "unit", width)
            for core in range(first, self._cores_taken[job.engine])
        ]

    def _job(self, index: int, job: Job, cores: list[Resource]) -> Process:
        env, machine, n = self._env, self._machine, job.n or 0
        yield env.timeout(_start_tick(job))
        shares = [n * (core + 1) // len(cores) - n * core // len(cores) for core in range(len(cores))]
        if job.task == "chained":
            staging = machine.staging.chained_in, machine.staging.chained_out
            yield from self._round(index, job, cores, [n] * len(cores), len(cores) * job.m * job.k, staging)
        elif job.task == "call":
            part, staging = (
                job.model_copy(update={"k": job.k // job.k_split}),
                (machine.staging.call_in, machine.staging.call_out),
            )
            for _ in range(job.k_split):
                yield from self._round(index, part, cores, shares, job.m * part.k, staging if job.m > 1 else None)
        else:
            yield env.all_of(
                [env.process(self._alone(index, job, core, at, shares[at])) for at, core in enumerate(cores)]
            )

    def _alone(self, index: int, job: Job, core: Resource, number: int, outputs: int) -> Process:
        """A core that waits for no other."""
        machine = self._machine
        if job.task == "free":
            yield self._env.timeout(round(number * machine.npu.stagger_ns * PS_PER_NS))
            while True:
                yield from self._npu_task(index, job, core, job.n or 0)
        elif job.task == "compute":
            yield from self._wait(Phase(core, BUSY, index, now(self._env)), inf)
        else:
            client = getattr(getattr(machine, job.engine), job.task)
            size = ceil(job.k * outputs * job.weight_bits / 8) if job.ends else inf
            macs_per_byte = 8 / job.weight_bits * (job.task == "gemv")
            yield from self._move(
                Phase(core, BUSY, index, now(self._env), weights=1, macs_per_byte=macs_per_byte), client, size
            )

    def _round(
        self,
        index: int,
        job: Job,
        cores: list[Resource],
        shares: list[int],
        inputs: int,
        staging: tuple[Client, Client] | None,
    ) -> Process:
        env = self._env
        if staging:  # jobs stage at the same time, so each has a thread
            host = self._host_threads.setdefault(index, Resource(f"staging{len(self._host_threads) or ''}", "unit", 1))
            yield from self._move(Phase(host, BUSY, index, now(env)), staging[0], inputs)
        yield env.all_of(
            [env.process(self._npu_task(index, job, *each)) for each in zip(cores, shares, strict=True) if each[1]]
        )
        if staging:
            yield from self._move(
                Phase(host, BUSY, index, now(env), writes=True), staging[1], _SUM_BYTES * job.m * sum(shares)
            )

    def _npu_task(self, index: int, job: Job, core: Resource, outputs: int) -> Process:
        """For each tile of rows: gap, read, compute and write, with no overlap."""
        env, machine, npu = self._env, self._machine, self._machine.npu
        cap, weights = max(npu.tile_rows(job.k), 1), ceil(job.k * outputs * job.weight_bits / 8)
        for rows in (min(cap, job.m - first) for first in range(0, job.m, cap)):
            read, macs = weights + rows * job.k, rows * job.k * outputs
            yield from self._wait(Phase(core, ISSUE, index, now(env)), self._gap)
            yield from self._move(Phase(core, BUSY, index, now(env), weights=weights / read), npu.client, read)
            ticks = ceil(macs / npu.macs_per_cycle * machine.ticks_per_second / machine.clock)
            yield from self._wait(Phase(core, BUSY, index, now(env), macs=macs), ticks)
            yield from self._move(
                Phase(core, BUSY, index, now(env), writes=True), npu.client, _SUM_BYTES * rows * outputs
            )

    def _wait(self, phase: Phase, ticks: float) -> Process:
        self._phases.append(phase)
        phase.end = phase.start + ticks
        yield self._env.timeout(ticks)

    def _move(self, phase: Phase, client: Client, size: float) -> Process:
        self._phases.append(phase)
        env, port, tag = self._env, self._port, len(self._phases) - 1
        phase.top_rate = (client.top_gb_s or inf) / PS_PER_NS

        def send(amount: int, least_ticks: int) -> Event:
            return env.timeout(max(port.request(now(env), amount, client, tag), least_ticks))

        yield transfer(env, send, client, self._machine.lanes, size, PS_PER_NS)
        phase.end = now(self._env)


def _start_tick(job: Job) -> int:
    return round(job.start_us * 1000 * PS_PER_NS)
