import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aim_stepper import step_through
from archsim.config.cent import COMMANDS
from archsim.config.loader import load_machine
from archsim.isa.cent.records import EOC, SYNC, record
from archsim.isa.cent.trace import Trace
from archsim.machines.cent.system import simulate
from cent_programs import run

THREE_CHANNELS = load_machine("cent", {"device.channels": 3})
masks, banks, row_numbers, sizes = st.integers(1, 7), st.sampled_from([0, 1, 5]), st.integers(0, 2), st.integers(1, 40)
accesses = st.builds(record, st.sampled_from(["AiM WR_SBK", "AiM RD_SBK"]), masks, st.just(1), banks, row_numbers)
records = st.one_of(
    accesses.map(lambda each: [each]),
    st.builds(lambda each, count: [each] * count, accesses, sizes),
    st.tuples(
        st.builds(
            record, st.sampled_from(["AiM MAC_SBK", "AiM COPY_BKGB", "AiM COPY_GBBK"]), masks, sizes, banks, row_numbers
        )
    ),
    st.tuples(
        st.builds(record, st.sampled_from(["AiM MAC_ABK", "AiM EWMUL", "AiM WR_GB"]), masks, sizes, row=row_numbers)
    ),
    st.tuples(
        st.builds(record, st.sampled_from(["AiM AF", "AiM WR_BIAS", "AiM RD_MAC", "AiM WR_ABK", "AiM EWADD"]), masks)
    ),
    st.just([SYNC]),
)


@settings(max_examples=150)
@given(st.lists(records, max_size=16))
def test_random_traces_equal_a_cycle_by_cycle_reading_of_the_rules(parts):
    trace = [*(each for part in parts for each in part), EOC]

    timeline = simulate(Trace(trace), THREE_CHANNELS)

    counts = {name: count for name, count in timeline.counters.items() if count and name in COMMANDS}
    assert ((timeline.ticks, counts) if timeline.status == "ok" else None) == step_through(trace, THREE_CHANNELS)


def test_requests_that_close_each_others_rows_for_ever_are_a_deadlock(tmp_path):
    # The MAC may precharge 54 cycles after the write's ACT, and the write may activate before the MAC's row is ready.
    trace = "W MEM 0 0 0\nAiM MAC_ABK 1 0x80000000 1\nAiM EOC"

    found = run(tmp_path, trace, ".trace", gaps__act_wr__cycles=300)

    assert found["status"] == "deadlock"
    assert "channel 0 waits for ever" in found["errors"][0]
    assert run(tmp_path, trace, ".trace", gaps__act_wr__cycles=300, quirks__overtaking="off")["status"] == "ok"


@settings(max_examples=150)
@given(
    st.lists(records, max_size=8),
    st.dictionaries(st.sampled_from(sorted(THREE_CHANNELS.gaps)), st.integers(0, 400), max_size=6),
    st.booleans(),
)
def test_any_gap_table_comes_to_an_end(parts, gaps, refresh):
    overrides = {f"gaps.{name}.cycles": cycles for name, cycles in gaps.items()}
    machine = load_machine(THREE_CHANNELS, overrides | {"refresh.enabled": refresh, "refresh.interval_cycles": 1300})

    timeline = simulate(Trace([*(each for part in parts for each in part), EOC]), machine)

    assert timeline.status == "ok" or "waits for ever" in timeline.errors[0]


def test_switches_undo_the_quirks_and_add_refresh(tmp_path):
    lone_write, forwarded = "W MEM 0 0 0\nAiM EOC", "W MEM 0 0 0\nW MEM 0 0 0\nR MEM 0 9 7\nAiM EOC"
    long = "".join(f"AiM MAC_ABK 64 0x80000000 {row}\n" for row in range(200)) + "AiM EOC"

    plain, refreshed = (run(tmp_path, long, ".trace", refresh__enabled=on) for on in (False, True))

    # ACT in cycle 1, WR 28 later, 8 until it is due, and the barrier after that.
    assert run(tmp_path, lone_write, ".trace", quirks__overtaking=False)["cycles"] == 1 + 28 + 8 + 1
    assert run(tmp_path, forwarded, ".trace")["details"]["commands"]["RD"] == 0
    assert (
        run(tmp_path, forwarded, ".trace", quirks__blind_forwarding="off", quirks__overtaking="off")["details"][
            "commands"
        ]["RD"]
        == 1
    )
    assert refreshed["details"]["commands"]["REF"] == 32 * (refreshed["cycles"] // 3800)
    assert refreshed["cycles"] / plain["cycles"] == pytest.approx(3800 / (3800 - 240), rel=0.02)
    assert "DRAM refresh" in set(plain["not_modelled"]) - set(refreshed["not_modelled"])
