"""Cores that each run a stream of their own: their signals, their races and their critical path."""

from dataclasses import replace

import pytest

import archsim
from archsim.config.loader import load_machine
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.validate import validate
from archsim.machines.kea1.system import check_size, simulate
from archsim.machines.kea1.values import execute, inspect
from archsim.units.instruction_set import HALT
from archsim.units.progress import CORE_SIGNAL, CORE_WAIT
from programs import fill, instruction, load, nop, program, signal, store, wait

_, _, VPU, DMA0, DMA1, CTRL = Unit
MACHINE = load_machine("kea1", {"cores": 3, "dispatch.core_signal_cycles": 100})
MAILBOX = 2**19
ANNOUNCE = instruction(CORE_SIGNAL)
STORED = [signal(DMA0, 1), wait(CTRL, 1)]


def streams(*by_core):
    code = Code.from_instructions(each for own in by_core for each in (*own, instruction(HALT)))
    made = replace(program(), code=code).annotated(streams=len(by_core))
    validate(made, MACHINE)
    return made


def await_core(unit, core, count=1):
    return instruction(CORE_WAIT, unit, core=core, count=count)


def send(value):
    return [fill(0, 64, value), signal(VPU), wait(DMA0), store(0, 64, dram_addr=MAILBOX)]


RECEIVE = [load(0, 64, dram_addr=MAILBOX), store(0, 64)]


def races(made):
    return inspect(made, MACHINE, simulate(made, MACHINE))[0]


def test_a_wait_passes_when_the_signal_has_crossed_and_takes_nothing_from_it():
    made = streams([nop(CTRL, 500), ANNOUNCE], [await_core(DMA0, 0), await_core(DMA0, 0)], [await_core(VPU, 0)])

    _, sent, _, first, second, _, other, _ = simulate(made, MACHINE).order.tolist()

    assert (sent, first, second, other) == (500, 601, 602, 601)


def test_values_cross_through_dram_and_the_critical_path_follows_them():
    made = streams([nop(VPU, 900), *send(7), *STORED, ANNOUNCE], [await_core(DMA0, 0), *RECEIVE])

    timeline = simulate(made, MACHINE)

    assert execute(made, MACHINE, timeline, {})["out"][:65].tolist() == [7] * 64 + [0]
    assert races(made) == []
    cycles = {cause: (table["end"] - table["start"]).sum() for cause, table in timeline.critical.items()}
    assert (cycles["core signal"], sum(cycles.values())) == (101, timeline.ticks)
    assert cycles["VPU"] > 900
    waits = [states for resource, states in timeline.spans.items() if "sync: another core" in states]
    assert len(waits) == 1


@pytest.mark.parametrize(
    ("sender", "receiver"),
    [
        ([*send(7), *STORED, ANNOUNCE], [nop(DMA0, 5000), *RECEIVE]),  # late enough, but only by luck
        ([*send(7), ANNOUNCE], [await_core(DMA0, 0), *RECEIVE]),  # the store may still be under way
        ([ANNOUNCE, *send(7), *STORED, ANNOUNCE], [await_core(DMA0, 0), *RECEIVE]),
        ([*send(7), *STORED, ANNOUNCE], [await_core(DMA1, 0), *RECEIVE]),
        ([*send(7), *STORED, ANNOUNCE], send(8)),
        (RECEIVE[:1], send(8)),
    ],
    ids=["no wait", "no drain", "an earlier signal", "another engine waits", "two writes", "a write over a read"],
)
def test_an_exchange_that_nothing_orders_is_a_race(sender, receiver):
    [race] = races(streams(sender, receiver))

    assert f"DRAM address {MAILBOX}" in race
    assert "CORE_WAIT" in race


def test_order_passes_through_a_third_core_and_through_a_cores_own_semaphores():
    relay = [await_core(VPU, 0), signal(VPU), wait(CTRL), ANNOUNCE]
    receiver = [await_core(DMA1, 1), signal(DMA1), wait(DMA0), *RECEIVE]

    assert races(streams([*send(7), *STORED, ANNOUNCE], relay, receiver)) == []
    assert races(streams([*send(7), *STORED, ANNOUNCE], [await_core(VPU, 0), ANNOUNCE], receiver)) != []


def test_interleaved_writes_that_share_no_byte_do_not_race():
    def columns(first):
        return [
            fill(0, 64),
            signal(VPU),
            wait(DMA0),
            store(0, 8, dram_addr=MAILBOX + first, n1=4, dram_s1=16, spm_s1=8),
        ]

    assert races(streams(columns(0), columns(8))) == []
    assert len(races(streams(columns(0), columns(7)))) == 1


def test_cores_that_wait_for_each_other_are_a_deadlock_that_names_both():
    timeline = simulate(streams([await_core(CTRL, 1), ANNOUNCE], [await_core(CTRL, 0), ANNOUNCE]), MACHINE)

    assert timeline.status == "deadlock"
    assert [error.split(" is blocked on ")[1][:6] for error in timeline.errors] == ["core 1", "core 0"]


def test_streams_are_refused_where_they_cannot_run():
    with pytest.raises(archsim.InputError, match="compiled for 4 cores"):
        streams([], [], [], [])
    with pytest.raises(archsim.InputError, match="must be 2 streams"):
        validate(program().annotated(streams=2), MACHINE)
    with pytest.raises(archsim.InputError, match="a stream for each core"):
        check_size(program(ANNOUNCE), MACHINE)
