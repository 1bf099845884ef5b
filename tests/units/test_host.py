import pytest

import archsim
from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.config.loader import load_machine
from archsim.plan import CompileOptions
from archsim.workloads.operators.layout import Reshape, Slice
from archsim_compiler.kea1 import compile_graph
from float_graphs import Net


def on_host(**overrides):
    """A tanh of 1,000 floats, of which 100 are kept."""
    net = Net()
    kept = net.op(Slice(((0, 100, 1),)), net.function("tanh", net.given((1000,))))
    graph = net.finish([net.op(Reshape((10, 10)), kept)])
    return Plan(compile_graph(graph, load_machine("kea1", overrides), CompileOptions()), Preprocessing()).run()


def test_its_bytes_are_in_the_traffic():
    result = on_host()

    found = result.to_dict()
    assert (found["dram_read_bytes"], found["dram_write_bytes"], found["dram_busy"]) == (4400, 4400, 8800 // 16)
    assert result.layers["dram_read_bytes"].tolist() == [4000, 400, 0]
    assert result.bus["read_bytes"].sum() == pytest.approx(4400)


def test_the_slower_of_its_arithmetic_and_the_port_sets_its_time():
    assert on_host(**{"host.ops_per_cycle": 1}).cycles == 2000 + 2000 + 200
    assert on_host(**{"dram.bytes_per_cycle": 2}).cycles == 2000 + 8800 // 2


def test_its_operations_and_its_bytes_take_energy():
    result = on_host(**{"host.pj_per_op": 5})

    joules, per_bit = result.to_dict()["energy_by_part"], result.machine.energy.dram_pj_per_bit.ideal
    assert (1e12 * joules["host"], 1e12 * joules["DRAM"]) == pytest.approx((2200 * 5, 8800 * 8 * per_bit))
    assert on_host(energy="none").to_dict()["energy_joules"] is None


@pytest.mark.parametrize(("call_cycles", "is_said"), [(2000, True), (0, False)])
def test_a_large_share_is_said_first_with_its_remedy(call_cycles, is_said):
    sizes = {"width": 192, "heads": 2, "hidden": 192, "blocks": 1, "frames": 1}
    host = {"host.call_cycles": call_cycles, "host.ops_per_cycle": 64}

    result = archsim.run("kea1", "conformer", overrides=host, params=sizes)

    first, second, *_ = result.summary().splitlines()
    share = result.to_dict()["units"]["host"]["busy"] / result.cycles
    assert (share > 0.2, f"{share:.0%} of the time is on the host" in first) == (is_said, is_said)
    assert ("edge, or with --set vpu.general=true" in second) == is_said
