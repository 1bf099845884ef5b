"""The families that archsim builds from a Hugging Face config, each as a row of facts about transformers' model."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from archsim.workloads.builtin.layouts import Layout
from archsim.workloads.transformer import Anatomy


class Family(NamedTuple):
    architectures: str
    """A pattern for the classes, in lower case, whose work this is."""
    keys: Set[str]
    """Those that transformers reads for it, and that archsim honours."""
    defaults: Mapping[str, object]
    """What transformers takes for a key that is absent or that it does not read, unless a Transformer does too."""
    anatomy: Anatomy = Anatomy()
    layout: Layout = Layout()
    spellings: Mapping[str, str] = {}
    """For a key, Llama's name for it."""
    unread: Set[str] = frozenset()
    """Keys that its published configs have, and transformers does not read."""


def _sizes(width: int, inner: int, layers: int, heads: int, kv_heads: int | None, vocabulary: int) -> dict[str, object]:
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
    }


_SHARED = frozenset(
    {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size", "hidden_act"}
    | {"max_position_embeddings", "tie_word_embeddings"}
)
_DECODER = (
    _SHARED
    | {"num_key_value_heads", "head_dim", "rms_norm_eps", "sliding_window"}
    | {"rope_theta", "rope_scaling", "rope_parameters", "original_max_position_embeddings"}
)
_LAYERED = _DECODER | {"layer_types"}
_QWEN = _LAYERED | {"use_sliding_window", "max_window_layers"}
_QWEN_DEFAULTS = {"max_position_embeddings": 32_768, "sliding_window": 4096, "use_sliding_window": False}
_GEMMA2 = (_LAYERED - {"hidden_act"}) | {"hidden_activation", "attention_bias", "query_pre_attn_scalar"}
_GEMMA_DEFAULTS = {"hidden_act": "gelu_new", "head_dim": 256, "tie_word_embeddings": True}
_GEMMA2_DEFAULTS = _GEMMA_DEFAULTS | {"query_pre_attn_scalar": 256, "sliding_window": 4096}
_EXPERTS = {"num_experts", "num_local_experts", "num_experts_per_tok"}
_GPT2_SPELLINGS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "activation_function": "hidden_act",
    "layer_norm_epsilon": "layer_norm_eps",
}
_GPT2_NAMES = {
    ".transformer.": ".",
    ".wte.": ".embed_tokens.",
    ".wpe.": ".embed_positions.",
    ".h.": ".layers.",
    ".ln_1.": ".input_layernorm.",
    ".attn.c_attn.": ".self_attn.qkv_proj.",
    ".attn.c_proj.": ".self_attn.o_proj.",
    ".ln_2.": ".post_attention_layernorm.",
    ".mlp.c_fc.": ".mlp.up_proj.",
    ".mlp.c_proj.": ".mlp.down_proj.",
    ".ln_f.": ".norm.",
}

FAMILIES = {
    "llama": Family("llamaforcausallm", _LAYERED | {"attention_bias", "mlp_bias"}, {"max_position_embeddings": 2048}),
    "mistral": Family(
        "mistralforcausallm",
        _LAYERED,
        {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096},
    ),
    "qwen2": Family(
        "qwen2forcausallm",
        _QWEN,
        _QWEN_DEFAULTS | {"num_key_value_heads": 32, "vocab_size": 151_936, "max_window_layers": 28, "qkv_bias": True},
    ),
    "qwen3": Family(
        "qwen3forcausallm",
        _QWEN | {"attention_bias"},
        _QWEN_DEFAULTS | _sizes(4096, 22_016, 32, 32, 32, 151_936) | {"head_dim": 128, "max_window_layers": 28},
        Anatomy(norms_heads=True),
    ),
    "gemma": Family(
        "gemmaforcausallm",
        _LAYERED | {"attention_bias"},
        _GEMMA_DEFAULTS | _sizes(3072, 24_576, 28, 16, 16, 256_000) | {"max_position_embeddings": 8192},
        Anatomy(gain_offset=1, scales_embedding=True),
        unread={"hidden_activation"},
    ),
    "gemma2": Family(
        "gemma2forcausallm",
        _GEMMA2 | {"attn_logit_softcapping", "final_logit_softcapping"},
        _GEMMA2_DEFAULTS
        | _sizes(2304, 9216, 26, 8, 4, 256_000)
        | {"max_position_embeddings": 8192, "sliding_window_pattern": 2}
        | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
        Anatomy(gain_offset=1, scales_embedding=True, norms_results=True),
        spellings={"hidden_activation": "hidden_act"},
        unread={"sliding_window_size"},
    ),
    "gemma3_text": Family(
        "gemma3for(causallm|conditionalgeneration)",
        _GEMMA2 | {"final_logit_softcapping", "sliding_window_pattern", "rope_local_base_freq"},
        _GEMMA2_DEFAULTS
        | _sizes(2304, 9216, 26, 8, 4, 262_208)
        | {"max_position_embeddings": 131_072, "sliding_window_pattern": 6}
        | {"rope_theta": 1e6, "rope_local_base_freq": 1e4},
        Anatomy(gain_offset=1, scales_embedding=True, norms_results=True, norms_heads=True),
        Layout({".language_model.model.": ".", ".language_model.": "."}),
        spellings={"hidden_activation": "hidden_act"},
        unread={"attn_logit_softcapping"},
    ),
    "phi3": Family(
        "phi3forcausallm",
        _DECODER | {"partial_rotary_factor"},
        _sizes(3072, 8192, 32, 32, None, 32_064)
        | {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
        unread={"auto_map", "interpolate_factor", "full_attn_mod"},
    ),
    "gpt2": Family(
        "gpt2lmheadmodel",
        (_SHARED - {"intermediate_size", "hidden_act"})
        | {*_GPT2_SPELLINGS, "scale_attn_weights", "scale_attn_by_inverse_layer_idx"},
        {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "vocab_size": 50_257}
        | {"max_position_embeddings": 1024, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5}
        | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
        Anatomy(norm="layer", is_gated=False, positions="learned"),
        Layout(_GPT2_NAMES, is_transposed=True),
        _GPT2_SPELLINGS,
    ),
    "mixtral": Family(
        "mixtralforcausallm",
        _DECODER | _EXPERTS,
        _sizes(4096, 14_336, 32, 32, 8, 32_000)
        | {"rms_norm_eps": 1e-5, "max_position_embeddings": 131_072, "rope_theta": 1e6}
        | {"num_local_experts": 8, "num_experts_per_tok": 2},
        layout=Layout(
            {".block_sparse_moe.": ".mlp.", ".w1.": ".gate_proj.", ".w3.": ".up_proj.", ".w2.": ".down_proj."}
        ),
        spellings={"num_experts": "num_local_experts"},
    ),
    "qwen3_moe": Family(
        "qwen3moeforcausallm",
        _DECODER
        | _EXPERTS
        | {"attention_bias", "use_sliding_window", "moe_intermediate_size", "norm_topk_prob"}
        | {"decoder_sparse_step", "mlp_only_layers"},
        _QWEN_DEFAULTS
        | _sizes(2048, 6144, 24, 32, 4, 151_936)
        | {"num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": False},
        Anatomy(norms_heads=True),
        spellings={"num_experts": "num_local_experts"},
        unread={"use_qk_norm", "shared_expert_intermediate_size"},
    ),
    "bert": Family(
        r"bert(model|lmheadmodel|for\w+)",
        _SHARED | {"layer_norm_eps", "type_vocab_size", "is_decoder"},
        {"hidden_act": "gelu", "vocab_size": 30_522},
    ),
    "vit": Family(
        "vit(model|forimageclassification)",
        (_SHARED - {"vocab_size", "max_position_embeddings"})
        | {"layer_norm_eps", "qkv_bias", "image_size", "patch_size", "num_channels"},
        {"hidden_act": "gelu", "qkv_bias": True},
    ),
}

NESTED = {"gemma3": "gemma3_text"}
"""Models of text and images, and the family of their `text_config`."""

COMMON_KEYS = frozenset[str]().union(*(FAMILIES[name].keys for name in ("llama", "qwen2", "bert", "vit")))
"""Configs often carry these into a family that does not read them. Any other suggests a wrong model_type."""
