"""A long tile loop that is simulated until steady, against the same loop with every tile simulated."""

import pickle

import numpy as np
import pytest

import archsim
from archsim.api import repeating
from archsim_compiler.kea1.general.mapping import loops

SMALL = {"spm_a.size": "16KiB", "spm_w.size": "64KiB", "acc.size": "32KiB", "dram.model": "ideal"}
CASES = {
    "uneven rows": ("gemm", {"m": 32001, "k": 64, "n": 64}),
    "two layers": ("mlp", {"tokens": 8192, "hidden": 64, "intermediate": 64, "gated": False}),
}


@pytest.fixture(scope="module", autouse=True)
def _short_loops_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "LONG_JOBS", 0)
        patch.setattr(repeating, "_LAP_JOBS", (128,))
        yield


@pytest.fixture(scope="module", params=CASES)
def both(request):
    workload, params = CASES[request.param]
    return [archsim.run("edge", workload, params=params, overrides=SMALL, unroll=each) for each in (False, True)]


def is_shortened(figures):
    return any("simulated until steady" in note for note in figures["notes"])


def test_a_shortened_loop_agrees_with_the_whole(both):
    short, whole = (result.to_dict() for result in both)

    assert is_shortened(short)
    assert not is_shortened(whole)
    assert short["macs"] == whole["macs"]
    for key in ("cycles", "dram_read_bytes", "dram_write_bytes", "dram_busy", "energy_joules"):
        assert short[key] == pytest.approx(whole[key], rel=0.01), key
    assert short["instructions"] == pytest.approx(whole["instructions"], rel=0.03)
    assert np.allclose(both[0].layers["cycles"], both[1].layers["cycles"], atol=0.02 * whole["cycles"])
    assert np.allclose(both[0].occupancy.mean()[2:], both[1].occupancy.mean()[2:], atol=0.03)


def test_the_tables_of_a_shortened_loop_add_up(both):
    result = pickle.loads(pickle.dumps(both[0]))
    figures = result.to_dict()

    for key in ("cycles", "dram_read_bytes", "dram_write_bytes"):
        assert result.layers[key].sum() == figures[key]
    assert result.critical_path["cycles"].sum() == figures["cycles"]
    assert {sum(states.values()) for states in figures["units"].values()} == {figures["cycles"]}
    assert result.bus["saturation"].between(0, 1.02).all()


def test_values_come_from_every_tile():
    workload, params = CASES["uneven rows"]

    figures = archsim.run("edge", workload, params=params, overrides=SMALL, verify=True).to_dict()

    assert figures["verified"]
    assert not is_shortened(figures)
