import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import archsim
from archsim import InputError
from archsim.api.models import load_model
from archsim.workloads.operators import evaluate, macs
from models import built, cosine

LLAMA = {
    "model_type": "llama", "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 1, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 8, "vocab_size": 50, "rms_norm_eps": 1e-5, "rope_theta": 100.0,
}  # fmt: skip
SHAPES = {
    "self_attn.q_proj": (32, 48), "self_attn.k_proj": (16, 48), "self_attn.v_proj": (16, 48),
    "self_attn.o_proj": (48, 32), "mlp.gate_proj": (80, 48), "mlp.up_proj": (80, 48), "mlp.down_proj": (48, 80),
    "input_layernorm": (48,), "post_attention_layernorm": (48,),
}  # fmt: skip


def forward(w, tokens):
    """The last token's logits, and the keys and values of all, with no cache and rotations as complex numbers."""

    def norm(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain

    def rotate(x):
        turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(
            1j * np.arange(len(tokens))[:, None, None] * 100.0 ** (-np.arange(4) / 4)
        )
        return np.concatenate([turned.real, turned.imag], -1)

    x = w["embed_tokens"][tokens]
    q, k, v = ((norm(x, w["input_layernorm"]) @ w[f"self_attn.{part}_proj"].T).reshape(len(x), -1, 8) for part in "qkv")
    q, k, heads = rotate(q), rotate(k), []
    for head in range(4):
        weights = np.exp(k[:, head // 2] @ q[-1, head] / np.sqrt(8))
        heads.append(weights / weights.sum() @ v[:, head // 2])
    x = x[-1] + w["self_attn.o_proj"] @ np.concatenate(heads)
    gate, up = (w[f"mlp.{part}_proj"] @ norm(x, w["post_attention_layernorm"]) for part in ("gate", "up"))
    return w["lm_head"] @ norm(x + w["mlp.down_proj"] @ (gate / (1 + np.exp(-gate)) * up), w["norm"]), k, v


def test_a_decode_step_from_a_folder_equals_a_full_forward_pass(tmp_path):
    rng, tokens = np.random.default_rng(0), [3, 41, 7, 7, 19, 28]
    shapes = SHAPES | {"embed_tokens": (50, 48), "norm": (48,), "lm_head": (50, 48)}
    w = {name: (rng.normal(size=shape) / 7 + (len(shape) == 1)).astype(np.float32) for name, shape in shapes.items()}
    prefixes = {name: "model.layers.0." if name in SHAPES else "" if name == "lm_head" else "model." for name in w}
    save_file({f"{prefixes[name]}{name}.weight": value for name, value in w.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    logits, k, v = forward(w, tokens)
    cache = {"layers.0.keys": k[:-1].transpose(1, 2, 0), "layers.0.values": v[:-1].transpose(1, 0, 2)}
    inputs = {"token": np.int32(tokens[-1:]), **{name: value.astype(np.float32) for name, value in cache.items()}}

    exact = evaluate(load_model(tmp_path, {"context": 6}).graph, inputs)
    result = archsim.run("kea1", tmp_path, params={"context": 6}, inputs=inputs, verify=True)

    np.testing.assert_allclose(exact["logits"][0], logits, atol=1e-4)
    np.testing.assert_allclose(exact["layers.0.keys.new"][..., 0], k[-1], atol=1e-4)
    assert result.verified
    assert cosine(result.outputs["logits"], logits) > 0.99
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
        ({"model_type": "mamba"}, "model_type mamba is not supported"),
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
