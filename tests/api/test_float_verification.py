"""--verify in the float precisions passes a right program, and fails one that drops a single tile."""

import numpy as np
import pytest

import archsim
from archsim.api.verification import FLOAT_TOLERANCE
from archsim.units.general.mxu import GEMM


@pytest.mark.parametrize("precision", ["bf16", "fp8", "w8a16", "w4a16"])
def test_one_dropped_tile_fails(precision, monkeypatch):
    params = {"precision": precision, "part": "block", "prompt": 4}
    plan, execute, tiles = archsim.compile("edge", "smollm2_135m", params=params), type(GEMM).execute, []

    def recorded(op, operands, storage):
        tiles.append(operands)
        execute(op, operands, storage)

    def faulty(op, operands, storage):
        is_dropped = operands == tiles[len(tiles) // 3]
        execute(op, {**operands, "k": operands["k"] - 32} if is_dropped else operands, storage)

    monkeypatch.setattr(type(GEMM), "execute", recorded)
    assert plan.run(verify=True).status == "ok"
    monkeypatch.setattr(type(GEMM), "execute", faulty)
    assert plan.run(verify=True).status == "mismatch"


def test_flipped_roundings_are_reported_but_are_no_fault(monkeypatch):
    execute = type(GEMM).execute

    def in_another_order(op, operands, storage):
        """A float32 sum may be some last bits out. Here all are, to be sure that roundings flip."""
        execute(op, operands, storage)
        if storage.unrounded_sums is None:
            _, _, _, sums = op.footprint(operands, storage.machine)
            storage.view(sums)[...] ^= np.int32(63)

    monkeypatch.setattr(type(GEMM), "execute", in_another_order)
    params = {"precision": "bf16", "part": "block", "prompt": 8}

    result = archsim.run("edge", "smollm2_135m", params=params, verify=True).to_dict()

    assert result["verified"]
    assert FLOAT_TOLERANCE < result["relative_error"] < 2**-8
