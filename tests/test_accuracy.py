"""Trained models on edge, against transformers' answers in float32."""

import runpy

import pytest

from reference import FULL, ROOT, needs_full_data, slow

pytestmark = slow


@pytest.fixture(scope="module")
def accuracy():
    return runpy.run_path(str(ROOT / "experiments" / "accuracy.py"))


def test_smollm2_in_bf16_gives_the_next_token_of_float32(accuracy):
    row = accuracy["next_tokens"]("bf16")

    assert row["cases"] == 32
    assert row["same"] >= 30


def test_smollm2_with_8_bit_weights_stays_among_the_best_five(accuracy):
    assert accuracy["next_tokens"]("w8a16")["in_best_five"] == 32


@needs_full_data
def test_vit_in_bf16_names_the_class_of_float32(accuracy):
    row = accuracy["classes"](FULL / "models" / "photos", "bf16")

    assert row["same"] == row["cases"] == 4
