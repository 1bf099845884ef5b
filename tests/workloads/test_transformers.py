import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import archsim
from archsim import InputError
from archsim.api.models import load_model
from archsim.workloads.graph import macs
from archsim.workloads.interpreter import evaluate
from llama_reference import forward, last_step, random_model
from models import built

LLAMA = {
    "model_type": "llama", "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 1, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 8, "vocab_size": 50, "rms_norm_eps": 1e-5, "rope_theta": 100.0,
}  # fmt: skip


def test_a_decode_step_from_a_folder_equals_a_full_forward_pass(tmp_path):
    tokens = [3, 41, 7, 7, 19, 28]
    (*_, logits), caches = forward(*random_model(tmp_path, **LLAMA), tokens)
    inputs, (k, _) = last_step(tokens, caches), caches[0]

    exact = evaluate(load_model(tmp_path, {"context": 6}).graph, inputs)
    result = archsim.run("kea1", tmp_path, params={"context": 6}, inputs=inputs, verify=True)

    np.testing.assert_allclose(exact["logits"][0], logits, atol=1e-4)
    np.testing.assert_allclose(exact["layers.0.keys.new"][..., 0], k[-1], atol=1e-4)
    assert result.verified
    assert np.corrcoef(result.outputs["logits"][0], logits)[0, 1] > 0.99
    assert set(result.layers.query("family == 'matmul'")["unit"]) == {"MXU"}


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("vit_tiny", {}, 196 * 768 * 192 + 12 * (197 * 12 * 192**2 + 2 * 197**2 * 192) + 192 * 1000),
        ("bert_base", {}, 12 * (128 * 12 * 768**2 + 2 * 128**2 * 768)),
        ("smollm2_135m", {"context": 11}, 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536 + 21) + 576 * 49_152),
    ],
)
def test_macs_follow_from_the_dimensions(name, params, expected):
    graph = built(name, **params)

    assert sum(macs(graph, node) for node in graph.nodes) == expected


def test_vit_runs_exactly_with_its_products_on_the_npu():
    result = archsim.run("kea1", "vit_tiny", params={"resolution": 32}, verify=True)

    on_host = result.layers[result.layers["family"].str.startswith("host")]
    assert result.verified
    assert on_host["macs"].sum() == 0
    assert "blocks.0.attn.softmax" in result.to_dict()["host_ops"]
    assert on_host["cycles"].sum() == pytest.approx(result.to_dict()["units"]["host"]["busy"], abs=len(on_host))


def test_a_bert_config_runs_exactly(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"model_type": "bert", "head_dim": None}))

    assert archsim.run("kea1", tmp_path / "config.json", params={"context": 9, "batch": 2}, verify=True).verified


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "cobra"}, "model_type cobra is not supported"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"hidden_size": "wide"}, "hidden_size is 'wide'"),
    ],
)
def test_a_bad_config_is_named(changes, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes))

    with pytest.raises(InputError, match=message):
        archsim.run("kea1", tmp_path)


def test_weights_for_another_model_are_named(tmp_path):
    save_file({"conv1.weight": np.zeros((64, 3, 3, 3), np.float32)}, tmp_path / "w.safetensors")

    with pytest.raises(InputError, match=r"conv1.weight is F32 \[64, 3, 3, 3\], but the model needs"):
        archsim.run("kea1", "resnet18", params={"weights": str(tmp_path / "w.safetensors")})
