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
from archsim.isa.kea1.footprints import Footprints, footprints
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.events import now
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans
from archsim.machines.kea1.bank_loads import bank_loads
from archsim.machines.kea1.core import Core, steps_of
from archsim.machines.kea1.energy import energy
from archsim.machines.kea1.record import Record
from archsim.machines.kea1.streams import together
from archsim.memory.lpddr import LpddrPort
from archsim.memory.port import SharedPort
from archsim.memory.scratchpad import Banks
from archsim.units import bus_client
from archsim.units.dma import DramLink
from archsim.units.progress import CORE_SIGNAL, CORE_WAIT, ProgressCounter
from archsim.units.steps import NOT_YET, Route, Steps, routes

_MOST_RUNS, _MOST_REQUESTS = 2 * 10**7, 10**7
_FIRST_CLIENT_RANK = 2**16
"""At the port, background clients rank behind the engines of all cores."""


def simulate(program: Kea1Program, machine: Kea1) -> Timeline:
    """Each core that it was compiled for runs its own stream of it, or else all of it on a part of the batch."""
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
    cores = _cores(env, port, program, machine)
    if machine.has_background:
        _run_beside_clients(env, port, cores, machine)
    else:
        env.run()

    programs = program.streams or [program] * program.cores
    records = [Record(programs[number], machine, core, number, len(cores)) for number, core in enumerate(cores)]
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
    if program.streams:
        return together(whole, records, timelines, last, machine)
    if whole.status != "ok":
        return whole
    joules = energy(program.code, machine, [record.work for record in records])
    return replace(whole, critical=records[last].path.whole(), energy=joules)


def _cores(env: Environment, port: SharedPort | LpddrPort, program: Kea1Program, machine: Kea1) -> list[Core]:
    shared = machine.shared_memory
    shared_port = SharedPort(env, shared.gb_s * 1e9 / machine.clock, whole_bytes=False) if shared else None
    counters = [ProgressCounter(env, machine.dispatch.core_signal_cycles) for _ in range(machine.cores)]
    cores: list[Core] = []
    for stream in program.streams or [program]:
        steps, touched = steps_of(stream, machine, len(cores)), footprints(stream.code, machine)
        conflicts = machine.bank_conflicts
        loads = bank_loads(touched, len(stream), conflicts) if conflicts and conflicts.enabled else None
        dram_rows = np.flatnonzero(touched.space == Space.DRAM)
        row_of_pc = np.zeros(len(stream), np.int64)
        row_of_pc[touched.pc[dram_rows]] = dram_rows
        arrivals = {pc: env.event() for pc, route in enumerate(steps.route) if route == Route.BROADCAST}
        for copy in range(stream.cores):
            own_dram = copy * stream.map.dram.total_bytes  # each copy has a map of its own, one after another
            runs = partial(_dram_runs, touched, row_of_pc, own_dram)
            link = DramLink(port, runs, len(cores) * len(Unit), shared_port, arrivals)
            cores.append(Core(env, stream, machine, steps, link, Banks(loads) if loads else None, counters))
    return cores


def _dram_runs(touched: Footprints, row_of_pc: np.ndarray, offset: int, pc: int) -> tuple[np.ndarray, int]:
    row = row_of_pc[pc]
    return offset + touched.run_starts(row, repeats=True), int(touched.run[row])


def check_size(program: Kea1Program, machine: Kea1) -> None:
    _limit(program, "instructions on all its cores", program.cores * len(program), MOST_INSTRUCTIONS)
    _check_sharing(program)
    if machine.dram.timing or machine.has_bank_conflicts:
        touched = footprints(program.code, machine)
        runs = touched.run_count[touched.space == Space.DRAM].sum()
        _limit(program, "runs of DRAM", program.cores * runs, _MOST_RUNS)
    if (background := machine.background) and background.clients:
        demand = background.clients * (background.top_gb_s or inf) * 1e9 / machine.clock
        moved = _serial_cycles(Steps.of(program.code, machine)) * min(demand, machine.port_bytes_per_cycle)
        requests = moved * background.lanes / background.window_bytes
        _limit(program, "background requests to wait beside", requests, _MOST_REQUESTS)


def _check_sharing(program: Kea1Program) -> None:
    """Cores either run one stream on their own data, and may share its loads, or have a stream each, and signal."""
    if program.streams:
        misplaced, remedy = np.flatnonzero(routes(program.code) == Route.BROADCAST), "Write route=dram."
    else:
        misplaced = np.r_[program.code.of(CORE_SIGNAL).pcs, program.code.of(CORE_WAIT).pcs]
        remedy = "It needs a program with a stream for each core."
    if len(misplaced):
        raise InputError(f"{program.locate(int(misplaced[0]))} has no meaning in this program. {remedy}")


def _serial_cycles(steps: Steps) -> int:
    """With no transfer under way, a live core starts an instruction in less time than all of them take in turn."""
    return 2 * len(steps.cycles) + sum(steps.cycles) + sum(steps.depth)


def _limit(program: Kea1Program, what: str, count: float, most: int) -> None:
    if count > most:
        raise InputError(
            f"{program.origin}: has {count:,.0f} {what}, and the most is {most:,}. Make the workload smaller."
        )


def _run_beside_clients(env: Environment, port: SharedPort | LpddrPort, cores: Sequence[Core], machine: Kea1) -> None:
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
    longest = max(_serial_cycles(core.steps) for core in cores) + machine.dispatch.core_signal_cycles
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
