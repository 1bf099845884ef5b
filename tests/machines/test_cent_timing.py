import csv
from math import ceil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from aim_stepper import step_through
from archsim.config.cent import COMMANDS
from archsim.config.loader import load_machine
from archsim.isa.cent.records import EOC, SYNC, record
from archsim.isa.cent.trace import Trace
from archsim.machines.cent.system import simulate
from reference import FULL, ROOT

TRACES = FULL / "cent" / "traces" if FULL.is_dir() else ROOT / "tests" / "data" / "aim"
THREE_CHANNELS = load_machine("cent", {"device.channels": 3})


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def run(tmp_path, text, suffix=".cent", **overrides):
    (path := tmp_path / f"a{suffix}").write_text(text)
    return archsim.run("cent", path, overrides={key.replace("__", "."): v for key, v in overrides.items()}).to_dict()


@pytest.mark.parametrize("row", rows(TRACES / "expected.csv"), ids=lambda row: row["trace"])
def test_traces_equal_the_reference_simulator(row):
    result = archsim.run("cent", TRACES / row["trace"]).to_dict()

    found = result["details"]["commands"] | {"cycles": result["cycles"], "lines": result["instructions"]}
    keys = ("lines", "cycles", *COMMANDS, "active_cycles")
    assert {key: found[key] for key in keys} == {key: int(row[key]) for key in keys}


@pytest.mark.parametrize("row", rows(ROOT / "experiments/data/cent.csv"), ids=lambda row: " ".join([*row.values()][:7]))
def test_the_papers_accounting_gives_the_published_rows(row):
    tensor = row["tensor_devices"] if row["mapping"] == "tensor" else None
    params = {"program": "paper", "context": row["sequence_length"], "tensor": tensor}
    model = row["model"].lower().replace("-", "_")

    result = archsim.run("cent", model, overrides={"devices": row["devices"]}, params=params).to_dict()

    found = (
        1e3 * result["seconds"],
        result["tokens_per_second"],
        1e3 * result["energy_joules"],
        result["details"]["watts"],
    )
    published = [float(row[key]) for key in ("token_ms", "tokens_per_s", "token_energy_mj", "power_w")]
    assert found == pytest.approx(published, rel=1e-5)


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


def test_full_standby_adds_the_known_share():
    def energy(**overrides):
        return archsim.run(
            "cent", "llama2_7b", overrides={"devices": 8, **overrides}, params={"program": "paper"}
        ).to_dict()["energy_joules"]

    assert energy(**{"corrections.standby_all_channels": True}) / energy() == pytest.approx(1.22, abs=0.005)
    assert energy(**{"corrections.link_per_bit": True}) - energy() == pytest.approx(8 * 15 * 4096 * 4.4e-12)


def posts(senders, slots, receiver=0):
    sends = "".join(f"#! device {each}\n" + f"SEND_CXL {receiver} 0 1\n" * slots for each in senders)
    return f"{sends}#! device {receiver}\n" + "RECV_CXL\n" * slots * len(senders)


@pytest.mark.parametrize(("devices", "slots"), [(2, 1), (8, 256), (20, 1000), (32, 7)])
def test_a_lone_transfer_takes_the_published_formula(tmp_path, devices, slots):
    seconds = 180e-9 + ceil(16 * slots / 96) * 256 / (144 // devices * 4 * 2**30)

    # Then a cycle for each receive, and two to end.
    assert run(tmp_path, posts([1], slots), devices=devices)["cycles"] == ceil(seconds * 2e9) + slots + 2


def test_two_senders_share_the_receivers_link(tmp_path):
    alone, together = (run(tmp_path, posts(senders, 600))["units"] for senders in ([1], [1, 2]))
    apart = run(tmp_path, posts([1], 600) + posts([2], 600, receiver=3))["units"]

    for sender in ("CXL1", "CXL2"):
        assert together[sender]["busy"] - 360 == pytest.approx(2 * (alone["CXL1"]["busy"] - 360), rel=0.01)
        assert apart[sender]["busy"] == pytest.approx(alone["CXL1"]["busy"], abs=2)


def test_a_receive_without_a_post_is_a_deadlock(cli):
    Path("a.cent").write_text(posts([1], 1) + "RECV_CXL\n")

    status, out, _ = cli("check", "cent", "a.cent")

    assert (status, out) == (1, "a.cent: deadlock\na.cent:5: RECV_CXL on device 0 is never sent a post.\n")


def test_pnm_instructions_take_their_cycles(tmp_path):
    cycles = {"EXP 32 0 0": 44, "ACC 32 0 32": 66, "RED 1 0 0": 3, "RISCV 2 256 0 0": 52, "RISCV 8 768 0 0": 48}

    assert {line: run(tmp_path, line)["units"]["PNM0"]["busy"] for line in cycles} == cycles


@pytest.mark.parametrize("params", [{}, {"tensor": 2}])
def test_a_saved_program_times_every_stage_like_its_samples(tmp_path, params):
    setting = {"overrides": {"devices": 4}}
    plan = archsim.compile("cent", "smollm2_135m", params={"context": 20, **params}, **setting)
    plan.save(tmp_path / "a.cent")

    saved, direct = archsim.run("cent", tmp_path / "a.cent", **setting).to_dict(), plan.run().to_dict()

    for key in ("cycles", "instructions", "macs", "tokens_per_second", "units", "breakdown"):
        assert saved[key] == direct[key]
    assert saved["energy_joules"] == pytest.approx(direct["energy_joules"])
