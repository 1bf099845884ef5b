import pytest

import archsim
from archsim import CompileError

SMALL = {"m": 2, "k": 32, "n": 16}


@pytest.mark.parametrize(
    ("machine", "params", "name"),
    [
        ("kea1", {}, "int8"),
        ("kea1", {"bits": 4}, "int4"),
        ("edge", {"bits": 4}, "int4"),
        *(("edge", {"precision": name}, name) for name in ("int8", "fp8", "bf16", "w8a16", "w4a16", "w4a8")),
    ],
)
def test_a_model_and_its_stored_program_report_their_precision(machine, params, name, tmp_path):
    plan = archsim.compile(machine, "gemm", params=SMALL | params)
    path, *_ = plan.save(tmp_path / "gemm.keaf")

    assert plan.run().to_dict()["precision"] == archsim.run(machine, path).to_dict()["precision"] == name
    assert f"MAC in {name}," in plan.run().summary()


@pytest.mark.parametrize(
    ("machine", "params", "name"),
    [("xdna2", {}, "bf16"), ("xdna2", {"weight_bits": 4}, "w4a16"), ("rk3588", {}, "int8")],
)
def test_a_machine_that_is_only_timed_names_its_precision_and_refuses_fp8(machine, params, name):
    plain, named = (archsim.run(machine, "gemm", params=params | more) for more in ({}, {"precision": name.upper()}))

    assert (plain.to_dict()["precision"], plain.cycles) == (name, named.cycles)
    with pytest.raises(CompileError, match=f"precision=fp8: {machine} has no FP8"):
        archsim.run(machine, "gemm", params=params | {"precision": "fp8"})


@pytest.mark.parametrize("machine", ["xdna2", "rk3588"])
@pytest.mark.parametrize(
    ("name", "bits"), [("bf16", 16), ("int8", 8), ("w8a16", 8.25), ("w4a16", 4.25), ("w4a8", 4.25)]
)
def test_its_weights_take_the_bits_of_the_precision_with_their_scales(machine, name, bits):
    found = archsim.run(machine, "gemm", params={"m": 1, "k": 512, "n": 64, "precision": name, "group": 64}).to_dict()

    assert found["precision"] == name
    assert 0 <= found["memory"]["weights_bytes"] - 512 * 64 * bits / 8 <= 2 * 64  # and the bias


def test_a_precision_and_a_width_that_disagree_are_refused():
    with pytest.raises(CompileError, match="weight_bits is 8"):
        archsim.run("xdna2", "gemm", params={"precision": "w4a16", "weight_bits": 8})


def test_cent_refuses_integers():
    with pytest.raises(CompileError, match="precision=int8: cent computes this in bf16 alone"):
        archsim.run("cent", "smollm2_135m", params={"precision": "int8"})


@pytest.mark.parametrize(
    ("machine", "params", "idle"),
    [
        ("edge", {"group": 8, "kv": "int8"}, ["group", "kv"]),
        ("edge", {"group": 8, "precision": "w4a8"}, []),
        ("kea1", {"group": 8}, ["group"]),
        ("rk3588", {"bits": 4}, ["bits"]),
    ],
)
def test_a_parameter_without_effect_gets_a_note(machine, params, idle):
    notes = archsim.run(machine, "gemm", params=SMALL | params).to_dict()["notes"]

    assert [note.split()[0] for note in notes if "has no effect" in note] == idle
