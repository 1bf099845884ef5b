import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simpy import Environment

from archsim.config.loader import load_machine
from archsim.isa.kea1.op import Unit
from archsim.machines.kea1.system import simulate
from archsim.memory.lpddr import LpddrPort
from programs import load, program, store

PAGE, ROW = 4096, 8 * 4096
RUNS = np.arange(3000)
MEBIBYTE = np.array([0]), 2**20

# GB/s from DRAMsim3 for LPDDR4-4266, 32 bits wide. A stream is the starts of its runs, their length, and if it writes.
DRAMSIM3 = {
    "read": (15.70, [(*MEBIBYTE, False)]),
    "write": (15.72, [(*MEBIBYTE, True)]),
    "both": (14.01, [(*MEBIBYTE, False), (np.array([2**24]), 2**20, True)]),
    "64 B of every 256 B": (15.67, [(RUNS * 256, 64, False)]),
    "64 B of every 1 KiB": (15.61, [(RUNS * 1024, 64, False)]),
    "64 B of every 4 KiB": (5.71, [(RUNS * PAGE, 64, False)]),
    "random 64 B": (5.50, [(np.random.default_rng(0).integers(0, 2**24, len(RUNS)) * 64, 64, False)]),
    "rows of one bank": (0.99, [(RUNS * ROW, 64, False)]),
}


def served(streams, overrides=None, limit=64):
    """The port's spans, and the nanosecond in which each stream was done. All start together."""
    machine = load_machine("kea1_lpddr4", {"dram.bytes_per_cycle": 64} | (overrides or {}))
    env, done = Environment(), {}
    port = LpddrPort(env, machine.dram.timing, machine.port_bytes_per_cycle, machine.clock)

    def client(rank, starts, length, writes):
        runs = np.array(starts), length
        yield port.transfer(len(starts) * length, rank=rank, limit=limit, writes=writes, runs=lambda: runs)
        done[rank] = env.now

    for rank, stream in enumerate(streams):
        env.process(client(rank, *stream))
    env.run()
    return port.spans(), [done[rank] for rank in range(len(streams))]


def gaps(starts, **timing):
    spans, _ = served([(starts, 64, False)], {f"dram.lpddr4.{key}": value for key, value in timing.items()})
    return np.diff(spans["start"]).tolist()


@pytest.mark.parametrize("case", DRAMSIM3)
def test_bandwidth_is_within_15_percent_of_dramsim3(case):
    expected, streams = DRAMSIM3[case]

    spans, done = served(streams)

    moved = spans["read_bytes"].sum() + spans["written_bytes"].sum()
    print(f"{case}: {moved / max(done):.2f} GB/s")
    assert moved / max(done) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(
    ("case", "stride", "moves"),
    [
        ("read", 64, [load]),
        ("write", 64, [store]),
        ("both", 64, [load, store]),
        ("64 B of every 256 B", 256, [load]),
        ("64 B of every 1 KiB", 1024, [load]),
        ("64 B of every 4 KiB", PAGE, [load]),
        ("rows of one bank", ROW, [load]),
    ],
)
def test_a_dma_gets_the_same_once_it_is_set_up(case, stride, moves):
    count, instructions = 1000, []
    shape = {"size": 64 * count} if stride == 64 else {"size": 64, "n1": count, "dram_s1": stride, "spm_s1": 64}
    for engine, move in enumerate(moves):
        instructions.append(move(engine * 2**17, unit=Unit(Unit.DMA0 + engine), dram_addr=engine * 2**24, **shape))
    set_up = 16 + 2 * shape.get("n1", 1)

    timeline = simulate(program(*instructions), load_machine("kea1_lpddr4"))

    assert len(moves) * count * 64 / (timeline.ticks - set_up) == pytest.approx(DRAMSIM3[case][0], rel=0.15)


def test_rows_in_other_banks_open_trrd_apart():
    assert gaps(np.arange(20) * PAGE)[:7] == [10] * 7


def test_no_more_than_four_rows_open_in_tfaw():
    assert gaps(np.arange(8) * PAGE, tfaw_ns=100) == [10, 10, 10, 70, 10, 10, 10]


def test_rows_of_one_bank_open_tras_plus_trp_apart():
    assert gaps(np.arange(5) * ROW) == [42 + 18] * 4


def test_a_short_queue_sees_too_little_to_open_rows_ahead():
    """The next request gets in when the last is read, and then needs tRCD."""
    assert gaps(np.arange(8) * PAGE, queue_bursts=1) == [18] * 7


def test_a_request_for_a_free_bank_overtakes_one_that_waits_for_its_bank():
    _, (first, same_bank, other_bank) = served([([0], 64, False), ([ROW], 64, False), ([PAGE], 64, False)])

    assert first == 18 + 17 + 4  # tRCD, the read latency and a burst
    assert (other_bank, same_bank) == (first + 10, first + 42 + 18)


def test_a_write_is_not_starved_by_reads_that_never_touch_its_bank():
    reads = (np.arange(400) % 2 * PAGE, 256, False)

    _, (all_read, written) = served([reads, ([5 * PAGE], 64, True)])

    assert written < 300 < 400 * 15 < all_read


@pytest.mark.parametrize(
    ("overrides", "trfc_ns"),
    [
        ({}, 380),  # 4 GiB on two channels is 16 Gb on each
        ({"dram.size": "2GiB"}, 280),
        ({"dram.size": "3GiB"}, 380),
        ({"dram.lpddr4.bus_bytes": 8}, 280),
        ({"dram.model": "lpddr5"}, 280),
        ({"dram.model": "lpddr5", "dram.size": "2GiB"}, 210),
        ({"dram.lpddr4.trfc_ns": 280}, 280),
    ],
)
def test_a_refresh_takes_the_trfc_of_the_die_unless_one_is_given(overrides, trfc_ns):
    spans, _ = served([([0], 2**18, False)], overrides)

    longest_pause = (spans["start"][1:] - spans["end"][:-1]).max()
    assert longest_pause == 21 + trfc_ns + 18  # close all rows, refresh, and open the row again


def test_a_machine_that_is_changed_again_follows_its_new_capacity():
    assert load_machine(load_machine("kea1_lpddr4"), {"dram.size": "1GiB"}).dram.timing.trfc_ns == 280


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 3 * ROW), min_size=1, max_size=20), st.integers(1, 9000), st.booleans()),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 64),
    st.sampled_from([1, 4, 32]),
)
def test_every_byte_moves_once_and_never_faster_than_bus_or_client(streams, limit, queue_bursts):
    spans, done = served(streams, {"dram.lpddr4.queue_bursts": queue_bursts}, limit)

    sizes = np.array([len(starts) * length for starts, length, _ in streams])
    writes = np.array([writes for *_, writes in streams])
    assert (spans["read_bytes"].sum(), spans["written_bytes"].sum()) == (sizes[~writes].sum(), sizes[writes].sum())
    assert (spans["start"][1:] >= spans["end"][:-1]).all()
    assert (spans["read_bytes"] + spans["written_bytes"] <= 17.064 * (spans["end"] - spans["start"])).all()
    assert (np.array(done) * limit >= sizes).all()
    assert max(done) >= spans["end"].max()
