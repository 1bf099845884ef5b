"""Whether jobs fit an RK3588, and are short enough to simulate. Nothing here gives a reported figure."""

from math import ceil, inf
from typing import NamedTuple

from archsim.config.rk3588 import MOST_REQUESTS, SUM_BYTES, Client, Rk3588
from archsim.errors import InputError
from archsim.isa.rk3588_jobs import CpuWork, Job, Mix, Script, is_on_host


def validate(script: Script, machine: Rk3588) -> None:
    for stage in dict.fromkeys(script.stages):
        _check_cores(script.origin, stage, machine)
        for job in stage:
            if job.m > 1:
                _check_depth(script.origin, job, machine)
        _check_requests(script.origin, stage, machine, script.share_simulated(stage, machine))


def _check_cores(origin: str, jobs: Mix, machine: Rk3588) -> None:
    for engine, available in {"cpu": machine.cpu.cores, "npu": machine.npu.cores, "gpu": machine.gpu.cores}.items():
        used = sum(job.cores_on(machine) for job in jobs if job.engine == engine)
        if used > available:
            raise InputError(
                f"{origin}: uses {used} {engine} cores, but {machine.name} has {available}. "
                f"Use fewer, or run with --set {engine}.cores={used}."
            )


def _check_depth(origin: str, job: Job, machine: Rk3588) -> None:
    npu, product = machine.npu, f"{origin}: a product of {job.m} rows has K = {job.depth}"
    if job.depth > npu.most_k:
        raise InputError(
            f"{product}, which is longer than the NPU was measured with ({npu.most_k}). Split K, or use one row."
        )
    if not npu.tile_rows(job.row_bytes):
        raise InputError(
            f"{product}, so its smallest tile needs {npu.tile_step_rows * job.row_bytes:,} bytes, and the NPU holds "
            f"{npu.tile_bytes:,}. Split K, or raise npu.tile_bytes."
        )


def _check_requests(origin: str, jobs: Mix, machine: Rk3588, share: float) -> None:
    requests = share * expected_requests(jobs, machine)
    if requests <= MOST_REQUESTS:
        return
    cause = f"would make about {requests:,.0f} requests, and the most is {MOST_REQUESTS:,}"
    if is_on_host(jobs):
        raise InputError(f"{origin}: a loop on the CPU {cause}. Widen cpu.stream.window_bytes.")
    if ending := [job for job in jobs if job.ends]:
        job = max(ending, key=lambda job: job.m * job.k * job.outputs)
        raise InputError(
            f"{origin}: a product of {job.m} x {job.k} x {job.n} is too large to simulate: its run {cause}. "
            "Make it smaller, or widen the clients' windows."
        )
    raise InputError(f"{origin}: {cause}. Lower sample.measure_ns, or widen the clients' windows.")


class _Effort(NamedTuple):
    """Of a job that ends, or of one repeat of a job that does not."""

    requests: float
    port_ns: float
    elapsed_ns: float


def expected_requests(jobs: Mix, machine: Rk3588) -> float:
    """Jobs that end make a known number. The others make them at a steady rate for as long as the run lasts."""
    latency_ns = _steady_latency_ns(jobs, machine)
    efforts = [(job, _effort(job, machine, latency_ns)) for job in jobs if job.task != "compute"]
    ends_ns = [1000 * job.start_us + effort.elapsed_ns for job, effort in efforts if job.ends]
    window_ns = 1000 * max(job.start_us for job in jobs) + machine.sample.warm_up_ns + machine.sample.measure_ns
    run_ns = max(ends_ns, default=window_ns)
    return sum(
        effort.requests * (1 if job.ends else max(run_ns - 1000 * job.start_us, 0) / effort.elapsed_ns)
        for job, effort in efforts
    )


def _steady_latency_ns(jobs: Mix, machine: Rk3588) -> float:
    """By bisection: the latency at which the endless jobs put just the load on the port that causes it."""
    dram, endless = machine.dram, [job for job in jobs if not job.ends and job.task != "compute"]
    low, high = dram.idle_latency_ns, 1e6 * dram.idle_latency_ns
    while endless and high > 1.01 * low:
        middle = (low * high) ** 0.5
        efforts = [_effort(job, machine, middle) for job in endless]
        load = sum(effort.port_ns / effort.elapsed_ns for effort in efforts)
        felt = min(load, dram.most_load)
        if load > 1 or dram.idle_latency_ns * (1 + dram.latency_growth * felt / (1 - felt)) > middle:
            low = middle
        else:
            high = middle
    return low


def _effort(job: Job, machine: Rk3588, latency_ns: float) -> _Effort:
    def moving(client: Client, size: float, side_by_side: int = 1) -> _Effort:
        requests = ceil(size / max(round(client.window_bytes / machine.lanes), 1))
        port_ns = side_by_side * size * client.amplification * client.cost / machine.dram.bytes_per_second * 1e9
        elapsed_ns = max(ceil(requests / machine.lanes) * latency_ns, size / (client.top_gb_s or inf))
        return _Effort(side_by_side * requests, port_ns, elapsed_ns)

    client, shares = job.client(machine), job.outputs_by_core(machine)
    if isinstance(job, CpuWork):
        return moving(client, max(job.traffic(machine) / len(shares), 1), len(shares))
    if job.engine != "npu" and not job.ends:
        return moving(client, 1000 * client.window_bytes, len(shares))
    cores, outputs = sum(share > 0 for share in shares), max(shares)
    if job.engine != "npu":
        return moving(client, job.weight_bytes(outputs), cores)

    tiles = ceil(job.m / job.tile_rows(machine))
    rows = job.m / tiles
    macs_per_ns = job.macs_per_cycle(machine) * machine.npu.efficiency * machine.clock / 1e9
    compute_ns = rows * job.depth * outputs / macs_per_ns
    all_tiles = _in_turn(
        moving(client, job.weight_bytes(outputs) + rows * job.row_bytes, cores),
        _Effort(0, 0, machine.npu.task_gap_ns + compute_ns),
        moving(client, SUM_BYTES * rows * outputs, cores),
        times=tiles,
    )
    if copies := job.staging(machine):
        inward, outward = moving(copies.inward, copies.input_bytes), moving(copies.outward, copies.output_bytes)
        return _in_turn(inward, all_tiles, outward, times=job.k_split)
    return _in_turn(all_tiles, times=job.k_split)


def _in_turn(*steps: _Effort, times: int) -> _Effort:
    return _Effort(*(times * sum(column) for column in zip(*steps, strict=True)))
