"""Tiny Hugging Face models, each of which sets a few keys that change its values."""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent / "data" / "huggingface"
PUBLISHED = FOLDER / "configs"
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    1.5,
    1e308,
    float("nan"),
    "",
    "2",
    [],
    [1],
    [[]],
    {},
    {"type": []},
    {"factor": 0},
]
TOKENS = [3, 17, 7, 7, 19, 12, 1]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 20}
LLAMA = SIZES | {"model_type": "llama", "num_key_value_heads": 1, "rope_theta": 20.0}
MISTRAL, QWEN2 = LLAMA | {"model_type": "mistral"}, LLAMA | {"model_type": "qwen2", "sliding_window": 3}
BERT = SIZES | {"model_type": "bert", "num_hidden_layers": 1, "max_position_embeddings": 9}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
_LONG = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [2.0, 3.0, 5.0, 9.0]}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_ACTIVATIONS = ("gelu_new", "relu", "relu2", "relu6", "leaky_relu", "hardswish", "sigmoid", "tanh", "linear", "swish")

CONFIGS = {
    "tied": LLAMA | {"tie_word_embeddings": True, "rms_norm_eps": 0.1, "head_dim": 6},
    "attention_bias": LLAMA | {"attention_bias": True},
    "mlp_bias": LLAMA | {"mlp_bias": True},
    "hidden_act": LLAMA | {"hidden_act": "relu"},
    "window": MISTRAL | {"sliding_window": 3},
    "window of one": MISTRAL | {"sliding_window": 1},
    "window beyond the context": MISTRAL | {"sliding_window": 8},
    "window switched off": QWEN2 | {"use_sliding_window": False, "max_window_layers": 0},
    "max_window_layers": QWEN2 | {"use_sliding_window": True, "max_window_layers": 1},
    "layer_types": QWEN2 | {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]},
    "theta inside": LLAMA | {"rope_parameters": {"rope_type": "default", "rope_theta": 3.0}},
    "linear": LLAMA | {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "dynamic": LLAMA | {"max_position_embeddings": 4, "rope_scaling": {"type": "dynamic", "factor": 5.0}},
    "dynamic, within its length": LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 5.0}},
    "llama3": LLAMA | {"rope_scaling": {"rope_type": "llama3"} | _LLAMA3},
    "yarn": QWEN2 | {"rope_scaling": _YARN},
    "yarn, tuned": LLAMA
    | {"rope_parameters": _YARN | {"beta_fast": 4, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}},
    "longrope, long": LLAMA | {"original_max_position_embeddings": 6, "rope_scaling": _LONG},
    "longrope, short": LLAMA | {"rope_scaling": _LONG | {"attention_factor": 1.3}},
    "bert": BERT | {"type_vocab_size": 3, "layer_norm_eps": 0.1},
    "bert is_decoder": BERT | {"is_decoder": True},
    **{f"bert {name}": BERT | {"hidden_act": name} for name in _ACTIVATIONS},
}

VIT = {key: SIZES[key] for key in SIZES if key != "vocab_size"} | {
    "model_type": "vit",
    "image_size": 8,
    "patch_size": 4,
}
_CLASSIFIER = VIT | {"architectures": ["ViTForImageClassification"]}
VITS = {
    "vit": _CLASSIFIER | {"id2label": {"0": "a", "1": "b", "2": "c"}},
    "vit unlabelled": _CLASSIFIER | {"qkv_bias": False, "hidden_act": "relu", "layer_norm_eps": 0.1},
    "vit oblong": _CLASSIFIER | {"image_size": [9, 12], "patch_size": [4, 3], "num_channels": 1, "num_labels": 5},
    "vit encoder": VIT | {"architectures": ["ViTModel"]},
}
PREPROCESSORS = {
    "as transformers 4.13 writes it": {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4], "size": 8},
    "bicubic": {"size": {"height": 8, "width": 8}, "resample": 3, "do_normalize": False},
    "cropped": {"size": 12, "do_center_crop": True, "crop_size": 8, "do_rescale": False},
    "shortest edge": {"size": {"shortest_edge": 8}, "do_center_crop": True, "crop_size": 8, "rescale_factor": 0.01},
}


def noise(name, shape):  # RandomState, whose stream NumPy never changes
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)


def vit_images(config):
    """Two of them, channels last."""
    return noise("images", (2, *np.broadcast_to(config["image_size"], 2), config.get("num_channels", 3)))


def photo():
    return (128 + 40 * noise("photo", (16, 24, 3))).clip(0, 255).astype(np.uint8)


def _decoder_modules(config):
    """Each module's weight shape, and whether it has a bias."""
    width, hidden = config["hidden_size"], config["intermediate_size"]
    size = config.get("head_dim", width // config["num_attention_heads"])
    q, kv = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    attention, mlp = config.get("attention_bias"), config.get("mlp_bias")
    qkv = attention or config["model_type"] == "qwen2"
    block = {
        "self_attn.q_proj": ((q, width), qkv),
        "self_attn.k_proj": ((kv, width), qkv),
        "self_attn.v_proj": ((kv, width), qkv),
        "self_attn.o_proj": ((width, q), attention),
        "mlp.gate_proj": ((hidden, width), mlp),
        "mlp.up_proj": ((hidden, width), mlp),
        "mlp.down_proj": ((width, hidden), mlp),
        "input_layernorm": ((width,), False),
        "post_attention_layernorm": ((width,), False),
    }
    table = ((config["vocab_size"], width), False)
    modules = {f"model.layers.{at}.{name}": block[name] for at in range(config["num_hidden_layers"]) for name in block}
    modules |= {"model.embed_tokens": table, "model.norm": ((width,), False)}
    return modules if config.get("tie_word_embeddings") else modules | {"lm_head": table}


def _bert_modules(config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    block = {f"attention.{name}": (width, width) for name in ("self.query", "self.key", "self.value", "output.dense")}
    block |= {"intermediate.dense": (hidden, width), "output.dense": (width, hidden)}
    block |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    rows = {"word": config["vocab_size"], "position": config["max_position_embeddings"]}
    rows["token_type"] = config.get("type_vocab_size", 2)
    modules = {f"encoder.layer.0.{name}": (shape, True) for name, shape in block.items()}
    modules |= {f"embeddings.{name}_embeddings": ((count, width), False) for name, count in rows.items()}
    return modules | {"embeddings.LayerNorm": ((width,), True)}


def _vit_modules(config):
    width, hidden, qkv = config["hidden_size"], config["intermediate_size"], config.get("qkv_bias", True)
    block = {f"attention.attention.{name}": ((width, width), qkv) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": ((width, width), True)}
    block |= {"intermediate.dense": ((hidden, width), True), "output.dense": ((width, hidden), True)}
    block |= {"layernorm_before": ((width,), True), "layernorm_after": ((width,), True)}
    patch = (width, config.get("num_channels", 3), *np.broadcast_to(config["patch_size"], 2))
    modules = {f"vit.encoder.layer.{at}.{name}": block[name] for at in range(2) for name in block}
    modules |= {"vit.embeddings.patch_embeddings.projection": (patch, True), "vit.layernorm": ((width,), True)}
    classes = config.get("num_labels", len(config.get("id2label", "ab")))
    return modules if config["architectures"] == ["ViTModel"] else modules | {"classifier": ((classes, width), True)}


def _vit_tokens(config):
    patches = np.prod(np.broadcast_to(config["image_size"], 2) // np.array(config["patch_size"]))
    rows = {"vit.embeddings.cls_token": 1, "vit.embeddings.position_embeddings": 1 + patches}
    return {name: noise(name, (1, count, config["hidden_size"])) for name, count in rows.items()}


def write_config(config, folder):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def save_model(folder, config, **other_tensors):
    weights = _vit_tokens(config) if config["model_type"] == "vit" else {}
    modules = {"bert": _bert_modules, "vit": _vit_modules}.get(config["model_type"], _decoder_modules)(config)
    for name, (shape, has_bias) in modules.items():
        spread = 1 if "intermediate" in name else 0.3  # wide enough for ReLU6 to clip
        weights[f"{name}.weight"] = spread * noise(name, shape) + np.float32(len(shape) == 1)
        if has_bias:
            weights[f"{name}.bias"] = 0.3 * noise(f"{name}.bias", shape[:1])
    save_file(weights | other_tensors, folder / "model.safetensors", metadata={"format": "pt"})
    write_config(config, folder)
