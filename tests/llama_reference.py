"""A Llama forward pass in plain NumPy, with no cache and with rotations as complex numbers."""

import json

import numpy as np
from safetensors.numpy import save_file


def random_model(folder, seed=0, **config):
    """Saves a Hugging Face folder, and returns its config and weights."""
    config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 50, "rms_norm_eps": 1e-5} | config
    config = {"rope_theta": 1e4, "head_dim": config["hidden_size"] // config["num_attention_heads"]} | config
    d, f, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    q, kv = (config["head_dim"] * config[f"num_{key}_heads"] for key in ("attention", "key_value"))
    block = {
        "self_attn.q_proj.weight": (q, d), "self_attn.k_proj.weight": (kv, d), "self_attn.v_proj.weight": (kv, d),
        "self_attn.o_proj.weight": (d, q), "mlp.gate_proj.weight": (f, d), "mlp.up_proj.weight": (f, d),
        "mlp.down_proj.weight": (d, f), "input_layernorm.weight": (d,), "post_attention_layernorm.weight": (d,),
    }  # fmt: skip
    if config["model_type"] == "qwen2":
        block |= {"self_attn.q_proj.bias": (q,), "self_attn.k_proj.bias": (kv,), "self_attn.v_proj.bias": (kv,)}
    shapes = {
        f"model.layers.{at}.{name}": shape for at in range(config["num_hidden_layers"]) for name, shape in block.items()
    }
    shapes |= {"model.embed_tokens.weight": (words, d), "model.norm.weight": (d,), "lm_head.weight": (words, d)}
    rng = np.random.default_rng(seed)
    weights = {
        name: rng.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5) + np.float32("norm" in name)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return config, weights


def forward(config, weights, tokens, dtype=np.float64):
    """The logits at every position, and each layer's keys and values as [tokens, heads, size]."""
    w = {name.removeprefix("model."): value.astype(dtype) for name, value in weights.items()}
    heads, count = config["num_attention_heads"], len(tokens)
    size = config.get("head_dim") or config["hidden_size"] // heads
    turns = np.exp(1j * np.arange(count)[:, None, None] * config["rope_theta"] ** (-np.arange(0, size, 2) / size))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * w[f"{name}.weight"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def rotate(x):
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns
        return np.concatenate([turned.real, turned.imag], -1).astype(dtype)

    x, caches = w["embed_tokens.weight"][tokens], []
    for block in (f"layers.{index}" for index in range(config["num_hidden_layers"])):
        normal = norm(x, f"{block}.input_layernorm")
        q, k, v = (linear(normal, f"{block}.self_attn.{part}_proj").reshape(count, -1, size) for part in "qkv")
        q, k, mixed = rotate(q), rotate(k), []
        caches.append((k, v))
        for head in range(heads):
            shared = head * k.shape[1] // heads
            scores = np.where(np.tri(count, dtype=bool), q[:, head] @ k[:, shared].T / size**0.5, -np.inf)
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            mixed.append(powers / powers.sum(-1, keepdims=True) @ v[:, shared])
        x = x + linear(np.concatenate(mixed, -1), f"{block}.self_attn.o_proj")
        normal = norm(x, f"{block}.post_attention_layernorm")
        gate, up = (linear(normal, f"{block}.mlp.{part}_proj") for part in ("gate", "up"))
        x = x + linear(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{block}.mlp.down_proj")
    return linear(norm(x, "norm"), "lm_head" if "lm_head.weight" in w else "embed_tokens"), caches


def last_step(tokens, caches):
    """The inputs of the decode step for the last token."""
    inputs = {"token": np.int32(tokens[-1:])}
    for index, (k, v) in enumerate(caches if len(tokens) > 1 else ()):
        inputs[f"layers.{index}.keys"] = np.float32(k[:-1].transpose(1, 2, 0))
        inputs[f"layers.{index}.values"] = np.float32(v[:-1].transpose(1, 0, 2))
    return inputs
