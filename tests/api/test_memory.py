"""The figures `parameters` and `memory`. Expected sizes follow from the models' published shapes."""

from pathlib import Path

import pytest

import archsim
from huggingface_models import PUBLISHED

LLAMA3_8B = 8_030_261_248
TOKEN_OF_CACHE = 2 * 32 * 8 * 128
"""The keys and values of one token of Llama 3 8B."""


def figures(machine, workload, **params):
    return archsim.run(machine, workload, params=params).to_dict()


@pytest.mark.parametrize(
    ("params", "weight_bytes", "kv_bytes"),
    [
        ({"context": 1000, "batch": 2}, 2, 2 * 2000),
        ({"context": 1, "kv": "fp8"}, 2, 1),
        ({"prompt": 1024}, 2, 2 * 1024),
    ],
)
def test_a_sampled_model_counts_all_its_blocks(params, weight_bytes, kv_bytes):
    result = figures("tpu_v6e", "llama3_8b", **params)

    assert result["parameters"] == LLAMA3_8B
    assert result["memory"]["weights_bytes"] == pytest.approx(weight_bytes * LLAMA3_8B, rel=0.001)
    assert result["memory"]["kv_bytes"] == kv_bytes * TOKEN_OF_CACHE
    assert result["memory"]["capacity_bytes"] == 32 * 2**30


@pytest.mark.parametrize("bits", [8, 4])
def test_a_product_keeps_its_weights_its_bias_and_both_ends(bits):
    result = figures("kea1", "gemm", m=32, k=64, n=128, bits=bits)

    assert result["parameters"] == 64 * 128 + 128
    assert list(result["memory"].values()) == [64 * 128 * bits // 8 + 4 * 128, 0, 32 * (64 + 128), 4 * 2**30]


def test_a_program_without_its_model_has_memory_but_no_parameters():
    result = figures("kea1", next((Path(__file__).parents[1] / "data" / "conformance").glob("*.keaf")))

    assert result["parameters"] is None
    assert 0 < result["memory"]["activation_bytes"] < result["memory"]["capacity_bytes"]


def test_compare_shows_precision_and_devices(cli):
    settings = "--set", "cent:devices=8", "--param", "cent:precision=int8", "--param", "tpu_v6e:precision=w8a16"

    _, out, _ = cli("compare", "mlp", "tpu_v6e", "cent", *settings)

    rows = [line.split()[:3] for line in out.splitlines()[:3]]
    assert rows == [["machine", "precision", "devices"], ["tpu_v6e", "w8a16", "1"], ["cent", "8", "infeasible"]]


def test_an_imported_model_counts_its_constants(tmp_path):
    archsim.quantize("conv", tmp_path / "a.kgraph.json", params={"resolution": 8, "in_channels": 4, "out_channels": 6})

    assert figures("kea1", tmp_path / "a.kgraph.json")["parameters"] == 6 * 3 * 3 * 4 + 6


@pytest.mark.parametrize(("precision", "weight_bytes"), [("bf16", 2), ("w8a16", 1 + 2 / 128)])
def test_dram_holds_every_expert_and_a_token_reads_only_its_own(precision, weight_bytes):
    """A token of Mixtral uses 2 of the 8 experts in each of 32 layers, and one row of the embedding."""
    result = archsim.run(
        "tpu_v6e", PUBLISHED / "mixtral_8x7b.json", params={"precision": precision}, overrides={"dram.size": "128GiB"}
    ).to_dict()

    in_use = result["parameters"] - 32 * 6 * 3 * 4096 * 14_336 - 32_000 * 4096
    assert result["memory"]["weights_bytes"] == pytest.approx(weight_bytes * result["parameters"], rel=0.001)
    assert result["dram_read_bytes"] == pytest.approx(weight_bytes * in_use, rel=0.005)
    assert any("3 of the 32 identical blocks" in note for note in result["notes"])


def test_only_the_layers_without_a_window_keep_the_whole_context():
    result = figures("tpu_v6e", PUBLISHED / "gemma2_9b.json", context=6000)

    assert result["memory"]["kv_bytes"] == 21 * (6000 + 4096) * 2 * 8 * 256 * 2
    assert any("3 of the 21 identical blocks" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("machine", "workload", "params", "remedies"),
    [
        # 15 GiB of weights leave room for 136,000 tokens of 128 KiB.
        ("tpu_v6e", "llama3_8b", {"context": 32_768, "batch": 16}, "context=8192, or with --param batch=4"),
        # 46.7 billion parameters take 44 GiB in 8 bits.
        ("tpu_v6e", PUBLISHED / "mixtral_8x7b.json", {}, "precision=w4a16"),
    ],
)
def test_a_model_that_does_not_fit_says_what_would(machine, workload, params, remedies):
    with pytest.raises(archsim.CompileError, match=rf"--set dram.size=.* It would fit with --param {remedies}\.$"):
        archsim.run(machine, workload, params=params)


@pytest.mark.parametrize(("params", "remedy"), [({}, "precision=w8a16"), ({"weight_bits": 16}, "weight_bits=8")])
def test_the_remedy_is_in_the_words_that_the_user_chose(params, remedy):
    """7 billion weights take 12.6 GiB in BF16."""
    with pytest.raises(archsim.CompileError, match=rf"It would fit with --param {remedy}\.$"):
        archsim.run("xdna2", "llama2_7b", overrides={"dram.size": "8GiB"}, params=params)


def test_a_model_that_nothing_makes_fit_says_so():
    with pytest.raises(archsim.CompileError, match="No narrower precision, shorter context or smaller batch"):
        archsim.run("edge", "gemm", overrides={"dram.size": "1MiB"}, params={"k": 2048, "n": 2048})


def test_cent_is_told_how_many_devices_are_enough():
    """Two would hold the 24 GiB, but give each of the 40 blocks one channel of 0.5 GiB, and a block takes 0.6."""
    with pytest.raises(archsim.CompileError, match="--set devices=4 is enough"):
        archsim.run("cent", "llama2_13b", overrides={"devices": 1})
