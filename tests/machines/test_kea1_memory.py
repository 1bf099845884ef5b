"""What the reference leaves out: LPDDR, bank conflicts, several cores and background clients."""

import numpy as np
import pytest

import archsim
from archsim.config.loader import load_machine
from archsim.isa.kea1.op import Unit
from archsim.machines.kea1.system import simulate
from archsim.units import instruction_set as isa
from programs import fill, instruction, load, nop, program, store, wait

LPDDR4 = load_machine("kea1", {"dram.model": "lpddr4"})


def sequential(count=15, size=2**16 - 64):
    return program(*(load(0, size, dram_addr=at * size) for at in range(count))), count * size


@pytest.mark.parametrize(
    ("overrides", "peak"),
    [
        ({"dram.model": "lpddr4"}, 16),
        ({"dram.model": "lpddr4", "dram.bytes_per_cycle": 64, "dma.bytes_per_cycle": 64}, 17.064),
        ({"dram.model": "lpddr5", "dram.bytes_per_cycle": 64, "dma.bytes_per_cycle": 64}, 25.6),
    ],
)
def test_a_long_read_comes_near_the_peak_and_is_refreshed_on_time(overrides, peak):
    made, size = sequential()

    timeline = simulate(made, load_machine("kea1", overrides))

    assert 0.85 < size / timeline.ticks / peak < 0.95
    assert timeline.counters["dram_refreshes"] == timeline.ticks // (3904 if peak < 20 else 3906)


def test_refresh_goes_on_while_the_port_idles():
    assert simulate(program(load(0, 64), nop(Unit.DMA0, 50_000), load(0, 64)), LPDDR4).counters["dram_refreshes"] == 12


def test_misses_in_one_bank_are_tras_plus_trp_apart_and_other_banks_overlap():
    def gaps(stride):
        timeline = simulate(program(load(0, 64, n1=30, dram_s1=stride, spm_s1=64)), LPDDR4)
        (port,) = (states["busy"] for resource, states in timeline.spans.items() if resource.role == "port")
        return np.diff(port["start"]), timeline.counters["dram_row_misses"]

    (one_bank, misses), (next_bank, _) = gaps(8 * 4096), gaps(4096)

    assert misses == 30
    assert set(one_bank) == {42 + 18}
    assert next_bank[:7].max() < 42 + 18


def test_turning_the_bus_round_costs_time():
    reads, writes = [load(0, 256)] * 20, [store(0, 256, Unit.DMA1)] * 20
    mixed, alike = (simulate(program(*reads, *each), LPDDR4) for each in (writes, [load(0, 256, Unit.DMA1)] * 20))

    assert mixed.counters["dram_turnarounds"] > 10
    assert mixed.ticks > alike.ticks


def test_a_stride_that_stays_in_one_bank_slows_two_units():
    machine = load_machine("kea1", {"bank_conflicts.enabled": True})

    def ticks(stride):
        rows = instruction(isa.MATMUL, m_inner=1000, a_inner_stride=stride)
        copy = instruction(isa.VCOPY, mode=1, dst_addr=2**17, row_bytes=16, rows=1000, dst_row_stride=stride)
        return simulate(program(rows, copy), machine).ticks

    assert ticks(16) == 1 + 4 + 1000 + 32
    assert ticks(64) == pytest.approx(2000, rel=0.01)  # 2,000 words through one port


def test_background_clients_slow_the_npu_and_leave_a_deadlock_a_deadlock():
    made, _ = sequential(2)
    alone, beside = (load_machine("kea1", {"background.clients": count}) for count in (0, 1))
    idle = simulate(program(nop(Unit.MXU, 60_000)), beside)

    (port,) = (states["busy"] for resource, states in idle.spans.items() if resource.role == "port")
    assert port["read_bytes"].sum() / idle.ticks == pytest.approx(6.91, rel=0.02)
    assert simulate(made, beside).ticks > 1.3 * simulate(made, alone).ticks
    assert simulate(program(fill(0, 64), wait(Unit.MXU)), beside).status == "deadlock"


def test_four_cores_are_exact_and_their_gain_flattens_as_the_port_fills():
    def run(cores, **options):
        return archsim.run("kea1", "mobilenetv2", overrides={"cores": cores}, params={"batch": cores}, **options)

    one, two, four, eight = run(1), run(2), run(4, verify=True), run(8)

    gains = [count * one.cycles / each.cycles for count, each in ((2, two), (4, four), (8, eight))]
    assert four.verified
    assert four.outputs["logits"].shape == (4, 1000)
    assert gains == sorted(gains)
    assert 1 > gains[0] / 2 > gains[1] / 4 > gains[2] / 8
    assert gains[2] < 16 * one.cycles / one.to_dict()["dram_read_bytes"]  # what the port could feed
    assert eight.to_dict()["bound"] == "DRAM"


def test_an_uneven_batch_gives_one_cores_outputs_even_when_saved(tmp_path):
    params, x = {"resolution": 8, "batch": 5}, np.random.default_rng(0).integers(-128, 128, (5, 8, 8, 64), np.int8)
    saved, *_ = archsim.compile("kea1", "conv", overrides={"cores": 4}, params=params).save(tmp_path / "a.keaf")

    result = archsim.run("kea1", saved, overrides={"cores": 4}, inputs=x)

    np.testing.assert_array_equal(
        result.outputs["conv"], archsim.run("kea1", "conv", params=params, inputs=x).outputs["conv"]
    )
    assert {"MXU.0", "MXU.2"} < set(result.units["name"])
    with pytest.raises(archsim.InputError, match="compiled for 4 cores"):
        archsim.run("kea1", saved)


def test_the_preset_has_the_switches_on():
    ideal, real = (archsim.run(name, "conv").to_dict() for name in ("kea1", "kea1_lpddr4"))

    assert real["cycles"] > ideal["cycles"]
    assert len(real["not_modelled"]) == len(ideal["not_modelled"]) - 2
