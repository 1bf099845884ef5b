"""Cycle counts are deterministic, so the compiler's targets are tests."""

import numpy as np
import pytest

import archsim
from archsim.config.loader import load_machine
from archsim_compiler.quantiser import quantise
from floors import floors
from models import built
from reference import FULL, MOBILENETV2, REAL_GRAPH, needs_full_data


def assert_meets_default_targets(result):
    found = result.to_dict()
    assert (found["status"], found["programs"], found["host_ops"], found["warnings"]) == ("ok", 1, [], [])
    assert found["cycles"] <= 1_190_000
    assert found["dram_read_bytes"] + found["dram_write_bytes"] <= 4_500_000


@pytest.fixture(scope="module")
def real_plan():
    return archsim.compile("kea1", REAL_GRAPH)


@needs_full_data
@pytest.mark.parametrize("case", range(4))
def test_real_mobilenetv2_gives_the_golden_logits(real_plan, case):
    golden = np.load(MOBILENETV2 / "golden_io.npz")

    result = real_plan.run(golden[f"input_{case}"])

    assert np.array_equal(result.outputs["fc"], golden[f"output_{case}"])
    assert_meets_default_targets(result)


@needs_full_data
@pytest.mark.parametrize(("photo", "best"), [("cat", 285), ("espresso", 967), ("tripod", 872), ("palace", 698)])
def test_real_mobilenetv2_knows_the_photos(real_plan, photo, best):
    assert f"classes {best}, " in real_plan.run(FULL / "models" / "photos" / f"{photo}.jpg").summary()


def test_built_in_mobilenetv2():
    result = archsim.run("kea1", "mobilenetv2", verify=True)

    assert result.verified
    assert_meets_default_targets(result)
    assert result.cycles < 1_181_840  # the MXU's floor, because the DWU takes part of its work
    assert result.layers["utilisation"].max() <= 1
    assert archsim.run("kea1", "mobilenetv2").cycles == result.cycles  # without weights or calibration


def test_resnet18_runs_as_several_programs():
    result = archsim.run("kea1", "resnet18", verify=True)

    assert result.verified
    assert not result.warnings
    assert result.cycles <= 8_300_000
    assert f"{result.to_dict()['programs']} programs, one after another" in result.summary()


@pytest.mark.parametrize("name", ["mobilenetv1", "resnet50"])
def test_the_other_networks_are_exact(name):
    result = archsim.run("kea1", name, params={"resolution": 64}, verify=True)

    assert result.verified
    assert not result.warnings


def test_the_floors_are_those_worked_out_for_kea1(kea1):
    found = floors(quantise(built("mobilenetv2"), None), kea1)

    assert found["MXU"] == 1_181_840
    assert found["VPU"] == pytest.approx(435_673, abs=100)
    assert found["DRAM"] == pytest.approx(3_837_960 / 16, rel=0.001)


def array(rows, cols):
    return {"mxu.rows": rows, "mxu.cols": cols}


@pytest.mark.parametrize(
    ("overrides", "params", "most"),
    [
        (array(8, 8), {}, 1.4),
        (array(12, 20), {}, 1.4),
        (array(32, 32), {}, 1.46),  # misses the goal of 1.4; docs/performance.md says why
        ({"dram.bytes_per_cycle": 2}, {}, 1.4),
        ({"dram.bytes_per_cycle": 3}, {}, 1.4),
        ({"dram.bytes_per_cycle": 64}, {}, 1.4),
        ({"bank_conflicts.enabled": True}, {}, 1.1),
        ({}, {"resolution": 96}, 1.4),
        ({}, {"resolution": 225}, 1.4),
        ({}, {"batch": 4}, 1.4),
        ({"spm_a.size": "64KiB"}, {}, 2),
        ({"spm_w.size": "64KiB"}, {}, 2),
        ({"acc.size": "32KiB"}, {}, 2),
    ],
    ids=str,
)
def test_mobilenetv2_is_exact_and_near_its_floor_elsewhere(overrides, params, most):
    machine = load_machine("kea1", overrides)
    found, peaks = floors(quantise(built("mobilenetv2", **params), None), machine), machine.roofs.macs_per_cycle
    with_dwu = found | {"MXU": found["MXU"] * peaks["MXU"] / sum(peaks.values())}  # which can take some of its work

    result = archsim.run(machine, "mobilenetv2", params=params, verify=True)

    assert result.verified
    assert not result.warnings
    assert max(with_dwu.values()) <= result.cycles <= most * max(found.values())
