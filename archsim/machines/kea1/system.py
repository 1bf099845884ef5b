"""KEA-1: one or more cores, and any background clients, around one DRAM port."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf

import numpy as np
from simpy import Environment, Event

from archsim.config.kea1 import MOST_INSTRUCTIONS, Kea1
from archsim.errors import InputError
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import footprints
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.events import now
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans
from archsim.machines.kea1.bank_loads import bank_loads
from archsim.machines.kea1.core import Core
from archsim.machines.kea1.energy import energy
from archsim.machines.kea1.record import Record
from archsim.memory.lpddr import LpddrPort
from archsim.memory.port import SharedPort
from archsim.memory.scratchpad import Banks
from archsim.units import bus_client
from archsim.units.dma import DramLink
from archsim.units.steps import NOT_YET, Route, Steps

_MOST_RUNS, _MOST_REQUESTS = 2 * 10**7, 10**7
_FIRST_CLIENT_RANK = 2**16
"""At the port, background clients rank behind the engines of all cores."""


def simulate(program: Kea1Program, machine: Kea1) -> Timeline:
    """Every core that the program was compiled for runs it, on its own part of the batch."""
    run = _run(program, machine)
    if not machine.launch_cycles:
        return run
    launch = Timeline(machine.launch_cycles, {}, critical={"launch": spans([0], [machine.launch_cycles])})
    return replace(in_sequence([launch, run]), order=run.order)


def _dram_port(env: Environment, machine: Kea1) -> SharedPort | LpddrPort:
    if timing := machine.dram.timing:
        return LpddrPort(env, timing, machine.port_bytes_per_cycle, machine.clock)
    rates = machine.sustained_bytes_per_cycle, machine.engine_bytes_per_cycle
    return SharedPort(env, rates[0], whole_bytes=all(isinstance(rate, int) for rate in rates))


def _run(program: Kea1Program, machine: Kea1) -> Timeline:
    env = Environment()
    port = _dram_port(env, machine)
    steps = Steps.of(program.code, machine)
    cores = _cores(env, port, steps, program, machine)
    if machine.has_background:
        _run_beside_clients(env, port, cores, steps, machine)
    else:
        env.run()

    suffixes = [f".{number}" for number in range(len(cores))] if len(cores) > 1 else [""]
    records = [
        Record(program, machine, core, suffix, core is cores[0]) for core, suffix in zip(cores, suffixes, strict=True)
    ]
    timelines = [record.timeline() for record in records]
    # The run is that of a core that failed, or else of the last to end.
    last = max(range(len(cores)), key=lambda number: (timelines[number].status != "ok", timelines[number].ticks))
    whole = timelines[last]
    counters = Counter(port.counters(whole.ticks))
    for timeline in timelines:
        counters.update(timeline.counters)
    traffic = port.spans()
    tables = {resource: states for timeline in timelines for resource, states in timeline.spans.items()}
    tables[Resource("DRAM", "port", machine.roofs.dram_bytes_per_cycle)] = {
        BUSY: traffic[traffic["end"] <= whole.ticks]
    }
    whole = replace(whole, spans=tables, counters=dict(counters), views=tuple((0, record) for record in records))
    if whole.status != "ok":
        return whole
    joules = energy(program.code, machine, [record.work for record in records])
    return replace(whole, critical=records[last].critical_path(), energy=joules)


def _cores(
    env: Environment, port: SharedPort | LpddrPort, steps: Steps, program: Kea1Program, machine: Kea1
) -> list[Core]:
    touched, conflicts = footprints(program.code, machine), machine.bank_conflicts
    loads = bank_loads(touched, len(program), conflicts) if conflicts and conflicts.enabled else None
    dram_rows = np.flatnonzero(touched.space == Space.DRAM)
    row_of_pc = np.zeros(len(program), np.int64)
    row_of_pc[touched.pc[dram_rows]] = dram_rows

    def dram_runs(offset: int, pc: int) -> tuple[np.ndarray, int]:
        row = row_of_pc[pc]
        return offset + touched.run_starts(row, repeats=True), int(touched.run[row])

    shared = machine.shared_memory
    shared_port = SharedPort(env, shared.gb_s * 1e9 / machine.clock, whole_bytes=False) if shared else None
    arrivals = {pc: env.event() for pc, route in enumerate(steps.route) if route == Route.BROADCAST}
    cores = []
    for number in range(program.cores):
        own_dram = number * program.map.dram.total_bytes  # each core has a copy of the map, one after another
        link = DramLink(port, partial(dram_runs, own_dram), number * len(Unit), shared_port, arrivals)
        cores.append(Core(env, program, machine, steps, link, Banks(loads) if loads else None))
    return cores


def check_size(program: Kea1Program, machine: Kea1) -> None:
    _limit(program, "instructions on all its cores", program.cores * len(program), MOST_INSTRUCTIONS)
    if machine.dram.timing or machine.has_bank_conflicts:
        touched = footprints(program.code, machine)
        runs = touched.run_count[touched.space == Space.DRAM].sum()
        _limit(program, "runs of DRAM", program.cores * runs, _MOST_RUNS)
    if (background := machine.background) and background.clients:
        demand = background.clients * (background.top_gb_s or inf) * 1e9 / machine.clock
        moved = _serial_cycles(Steps.of(program.code, machine)) * min(demand, machine.port_bytes_per_cycle)
        requests = moved * background.lanes / background.window_bytes
        _limit(program, "background requests to wait beside", requests, _MOST_REQUESTS)


def _serial_cycles(steps: Steps) -> int:
    """With no transfer under way, a live core starts an instruction in less time than all of them take in turn."""
    return 2 * len(steps.cycles) + sum(steps.cycles) + sum(steps.depth)


def _limit(program: Kea1Program, what: str, count: float, most: int) -> None:
    if count > most:
        raise InputError(
            f"{program.origin}: has {count:,.0f} {what}, and the most is {most:,}. Make the workload smaller."
        )


def _run_beside_clients(
    env: Environment, port: SharedPort | LpddrPort, cores: Sequence[Core], steps: Steps, machine: Kea1
) -> None:
    """The clients never end, so the run does: with the cores, or once those can only be deadlocked."""
    background = machine.background
    assert background

    def send(rank: int, requests: count, size: int, least_cycles: int) -> Event:
        stream_from = machine.dram.size * (rank + 1) // (background.clients + 1)  # the clients are spread evenly
        address = np.array([stream_from + next(requests) * size])
        served = port.transfer(
            size, rank=_FIRST_CLIENT_RANK + rank, limit=size, writes=False, runs=lambda: (address, size)
        )
        return served & env.timeout(max(least_cycles, background.latency_cycles))

    for rank in range(background.clients):
        bus_client.transfer(env, partial(send, rank, count()), background, background.lanes, inf, machine.clock / 1e9)
    longest = _serial_cycles(steps)
    started_all, before = env.all_of(core.started_all for core in cores), None
    while not started_all.triggered:
        progress = [(core.log.start.count(NOT_YET), core.log.free.count(NOT_YET)) for core in cores]
        no_transfer_under_way = all(unstarted == unfinished for unstarted, unfinished in progress)
        if progress == before and no_transfer_under_way:
            break
        before = progress
        ahead_of_the_clock = max(_last_free(cores) - now(env), 0)
        env.run(started_all | env.timeout(ahead_of_the_clock + longest))
    env.run(max(now(env), _last_free(cores)) + 1)


def _last_free(cores: Sequence[Core]) -> int:
    return max(max(core.log.free) for core in cores)
