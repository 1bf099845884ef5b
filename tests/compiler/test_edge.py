"""Whole models on the edge preset, and what the general back end promises about their programs."""

import json

import pytest

import archsim
from archsim.config.loader import load_machine
from archsim_compiler.kea1.general.matching import masks
from reference import slow


@pytest.mark.parametrize(
    ("workload", "params", "floor", "most"),
    [
        ("efficientnet_b0", {}, 0.26e6, 0.6e6),
        ("vit_tiny", {}, 0.64e6, 0.9e6),
        pytest.param("yolov8n", {}, 3.03e6, 4.1e6, marks=slow),
        pytest.param("bert_base", {}, 5.63e6, 6.75e6, marks=slow),
        pytest.param("smollm2_135m", {"prompt": 512}, 26.5e6, 37.5e6, marks=slow),  # less the masked scores
        pytest.param("smollm2_135m", {}, 5.25e6, 6.1e6, marks=slow),
        pytest.param("smollm2_135m", {"precision": "w4a8"}, 2.7e6, 3.4e6, marks=slow),
    ],
)
def test_a_model_is_one_program_near_its_floor(workload, params, floor, most):
    found = archsim.run("edge", workload, params=params).to_dict()

    assert (found["programs"], found["host_ops"]) == (1, [])
    assert floor < found["cycles"] <= most


@pytest.fixture
def llama(tmp_path):
    def write(**keys):
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 16}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024}
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "mistral", **sizes, **heads, **keys}))
        return tmp_path

    return write


def test_scores_that_outgrow_the_chip_never_go_to_dram(llama):
    tokens, heads = 512, 4
    assert heads * tokens**2 >= load_machine("edge").spm_a.size

    found = archsim.run("edge", llama(), params={"prompt": tokens}).to_dict()

    keys_and_values, logits = 2 * tokens * 16, 16 * 4
    assert found["dram_write_bytes"] <= keys_and_values + logits


@pytest.mark.parametrize(("machine", "keys", "size", "output_size"), [("edge", 4096, 1, 4), ("tpu_v6e", 32768, 2, 2)])
def test_scores_of_very_many_keys_never_go_to_dram(machine, keys, size, output_size):
    params = {"heads": 2, "kv_heads": 1, "q_len": 512, "kv_len": keys, "head_dim": 32}

    found = archsim.run(machine, "attention", params=params).to_dict()

    queries, keys_and_values = 2 * 512 * 32, 2 * keys * 32
    assert found["dram_write_bytes"] <= queries * output_size + (queries + keys_and_values) * size


@pytest.mark.parametrize(("window", "most_left"), [(None, 0.8), (32, 0.6)])
def test_hidden_scores_are_skipped_and_no_bit_changes(llama, monkeypatch, window, most_left):
    def run():
        small = {"mxu.rows": 8, "mxu.cols": 8, "acc.size": "8KiB"}
        return archsim.run("edge", llama(sliding_window=window), overrides=small, params={"prompt": 64}, verify=True)

    skipping = run()
    monkeypatch.setattr(masks, "_WORTH_SKIPPING", 0)
    whole = run()

    assert (skipping.verified, whole.verified) == (True, True)
    assert skipping.to_dict()["macs"] < whole.to_dict()["macs"] - (1 - most_left) * 2 * 4 * 64 * 64 * 8


def test_splits_and_concatenations_of_channels_copy_nothing():
    layers = archsim.run("edge", "yolov8n", params={"resolution": 32}).layers

    copies = layers[layers["family"] == "copy"]["name"]
    assert not [name for name in copies if "concat" in name or name.startswith(("m2.", "m4.", "m6.", "m8."))]
    assert "detections" in set(copies)  # its last transpose moves channels off the last axis


def test_keys_and_values_that_outgrow_the_chip_come_back_a_head_at_a_time(tmp_path):
    tokens, width, spm_a = 192, 256, 64 * 1024
    sizes = {"hidden_size": width, "num_attention_heads": 4, "num_hidden_layers": 1, "intermediate_size": 16}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "vocab_size": 8, **sizes}))
    assert 2 * tokens * width > spm_a

    result = archsim.run("edge", tmp_path, params={"context": tokens}, overrides={"spm_a.size": spm_a}, verify=True)

    of_attention = result.layers[result.layers["name"].str.endswith(("scores", "context"))]
    assert result.verified
    assert of_attention["dram_read_bytes"].sum() <= 2 * 3 * tokens * width  # queries, keys and values, twice at most


def test_small_heads_share_their_transfers():
    params = {"heads": 64, "q_len": 8, "head_dim": 16}

    found = archsim.run("tpu_v6e", "attention", params=params, verify=True).to_dict()

    assert found["verified"]
    assert found["instructions"] < 4 * params["heads"]  # two products each, and no load or semaphore of its own
