"""Every column that the reference simulator measured."""

import hashlib

import numpy as np
import pytest

import archsim
from reference import CONFORMANCE, MOBILENETV2, SIDES, expected_rows, needs_full_data

ROWS = expected_rows(CONFORMANCE)


def columns(result, hashed):
    found = result.to_dict()
    for unit, states in found["units"].items():
        found |= {f"{unit}_{state}": cycles for state, cycles in states.items()}
    if hashed:
        (output,) = result.outputs.values()
        found["output_sha256"] = hashlib.sha256(output.tobytes()).hexdigest()
    return found


def assert_matches(result, row):
    expected = {key: value for key, value in row.items() if value and key != "program"}
    found = columns(result, "output_sha256" in expected)
    assert {key: str(found[key]) for key in expected} == expected


@pytest.mark.parametrize("name", ROWS)
def test_conformance_program(name, kea1):
    result = archsim.run(kea1, CONFORMANCE / f"{name}.kasm", values=bool(ROWS[name]["output_sha256"]), **SIDES)

    assert_matches(result, ROWS[name])


@needs_full_data
def test_the_whole_corpus_is_used():
    assert len(ROWS) == 80


@needs_full_data
@pytest.mark.parametrize(("suffix", "published_cycles"), [("", 3_230_350), ("_unscheduled", 3_854_857)])
def test_published_mobilenetv2(suffix, published_cycles, kea1):
    rows, image = expected_rows(MOBILENETV2), np.load(MOBILENETV2 / "golden_io.npz")["input_0"]

    features = archsim.run(kea1, MOBILENETV2 / f"features{suffix}.keaf", inputs=image)
    classifier = archsim.run(kea1, MOBILENETV2 / f"classifier{suffix}.keaf", inputs=features.outputs["mnv2.53.out"])

    assert_matches(features, rows[f"features{suffix}"])
    assert_matches(classifier, rows[f"classifier{suffix}"])
    assert features.cycles + classifier.cycles == published_cycles
