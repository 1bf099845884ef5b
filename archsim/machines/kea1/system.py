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
from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.events import now
from archsim.kernel.timeline import BUSY, Resource, Timeline
from archsim.machines.kea1.accesses import Accesses
from archsim.machines.kea1.core import Core, steps_of
from archsim.machines.kea1.energy import energy
from archsim.machines.kea1.record import Record
from archsim.memory.lpddr import LpddrPort
from archsim.memory.port import SharedPort
from archsim.memory.scratchpad import Banks
from archsim.units import bus_client
from archsim.units.dma import Memory
from archsim.units.steps import NOT_YET, TRANSFER, WORK, Step

_MOST_RUNS, _MOST_REQUESTS = 2 * 10**7, 10**7


def simulate(program: Kea1Program, machine: Kea1) -> Timeline:
    """Every core that the program was compiled for runs it, on its own part of the batch."""
    env, timing, accesses = Environment(), machine.dram.timing, Accesses(program, machine)
    port = (
        LpddrPort(env, timing, machine.port_bytes_per_cycle, machine.clock)
        if timing
        else SharedPort(env, machine.dram.bytes_per_cycle)
    )
    _check_size(program, machine, accesses)
    work, cores = steps_of(program.code, machine), []
    for number in range(program.metadata.get("cores", 1)):
        runs = partial(accesses.dram_runs, number * program.map.dram.total_bytes)
        banks = Banks(accesses.bank_words) if machine.has_bank_conflicts else None
        cores.append(Core(env, number, program, machine, work, Memory(port, runs, banks)))
    if machine.has_background:
        _run_beside_clients(env, port, cores, work, program, machine)
    else:
        env.run()

    records = [Record(program, machine, core, accesses, f".{at}" * (len(cores) > 1)) for at, core in enumerate(cores)]
    timelines = [record.timeline() for record in records]
    last = max(range(len(cores)), key=lambda at: (timelines[at].status != "ok", timelines[at].ticks))
    whole, counters = timelines[last], Counter(port.counters(timelines[last].ticks))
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
    joules = energy(program, machine, accesses, records[0].work, len(cores))
    return replace(whole, critical=records[last].critical_path(), energy=joules)


def _check_size(program: Kea1Program, machine: Kea1, accesses: Accesses) -> None:
    cores, table = program.metadata.get("cores", 1), accesses.table
    _limit(program, "instructions on all its cores", cores * len(program), MOST_INSTRUCTIONS)
    if machine.dram.timing or machine.has_bank_conflicts:
        _limit(
            program, "runs of DRAM", cores * (table.count1 * table.count2)[table.space == Space.DRAM].sum(), _MOST_RUNS
        )


def _limit(program: Kea1Program, what: str, count: float, most: int) -> None:
    if count > most:
        raise InputError(
            f"{program.origin}: has {count:,.0f} {what}, and the most is {most:,}. Make the workload smaller."
        )


def _run_beside_clients(
    env: Environment,
    port: SharedPort | LpddrPort,
    cores: Sequence[Core],
    work: Sequence[Step],
    program: Kea1Program,
    machine: Kea1,
) -> None:
    """The clients never end, so the run does: with the cores, or once those can only be deadlocked."""
    background = machine.background
    assert background

    def send(rank: int, requests: count, size: int, least_cycles: int) -> Event:
        address = np.array([machine.dram.size * (rank + 1) // (background.clients + 1) + next(requests) * size])
        served = port.transfer(size, rank=2**16 + rank, limit=size, writes=False, runs=lambda: (address, size))
        return served & env.timeout(max(least_cycles, background.latency_cycles))

    for rank in range(background.clients):
        bus_client.transfer(env, partial(send, rank, count()), background, background.lanes, inf, machine.clock / 1e9)
    # With no transfer under way, a live core starts an instruction in less time than all of them take in turn.
    longest = sum(2 + (kind in (WORK, TRANSFER)) * first + (kind == WORK) * depth for kind, first, depth, _, _ in work)
    demand = background.clients * (background.top_gb_s or inf) * 1e9 / machine.clock
    requests = longest * min(demand, machine.port_bytes_per_cycle) * background.lanes / background.window_bytes
    _limit(program, "background requests to wait beside", requests, _MOST_REQUESTS)
    started_all, before = env.all_of(core.started_all for core in cores), None
    while not started_all.triggered:
        progress = [(core.log.start.count(NOT_YET), core.log.free.count(NOT_YET)) for core in cores]
        if progress == before and all(waiting == unfinished for waiting, unfinished in progress):
            break
        before = progress
        env.run(started_all | env.timeout(longest + max(0, *(max(core.log.free) - now(env) for core in cores))))
    env.run(max(env.now, *(max(core.log.free) for core in cores)) + 1)
