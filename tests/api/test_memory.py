"""The figures `parameters` and `memory`. Expected sizes follow from the models' published shapes."""

import pytest

import archsim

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
        ({"precision": "w8a16"}, 1 + 2 / 128, 2 * 128),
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


def test_a_saved_program_has_its_memory_but_no_parameters(tmp_path):
    (path, *_) = archsim.compile("kea1", "gemm").save(tmp_path / "gemm.keaf")

    result = figures("kea1", path)

    assert result["parameters"] is None
    assert result["memory"]["weights_bytes"] == pytest.approx(256 * 256, rel=0.1)


def test_compare_shows_precision_and_devices(cli):
    settings = "--set", "cent:devices=8", "--param", "tpu_v6e:precision=w8a16"

    _, out, _ = cli("compare", "llama2_7b", "tpu_v6e", "cent", *settings)

    rows = [line.split()[:3] for line in out.splitlines()[:3]]
    assert rows == [["machine", "precision", "devices"], ["tpu_v6e", "w8a16", "1"], ["cent", "bf16", "8"]]
