"""A tiny random model of each family of language models, made and run by transformers."""

import numpy as np
import torch
import transformers

from huggingface_models import write_config

TOKENS = np.random.default_rng(0).integers(3, 50, (2, 7), dtype=np.int32)
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LLAMA = _SIZES | _IDS | {"intermediate_size": 48, "num_key_value_heads": 2, "rope_theta": 20.0}
_GEMMA = _LLAMA | {"head_dim": 12, "query_pre_attn_scalar": 5, "sliding_window": 3}
_GEMMA3 = _GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 3, "rope_local_base_freq": 4.0}
_GPT2 = _IDS | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 9, "vocab_size": 50}
_LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 3.0, 5.0]}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
_MOE = _LLAMA | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 16}

FAMILIES = {
    "llama": _LLAMA | {"rope_scaling": _LLAMA3 | {"rope_type": "llama3"}, "tie_word_embeddings": True},
    "mistral": _LLAMA | {"sliding_window": 3},
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 12},
    "gemma": _LLAMA | {"head_dim": 12, "hidden_act": "gelu"},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3_text": _GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}},
    "phi3": _LLAMA | {"sliding_window": 4},
    "gpt2": _GPT2,
    "mixtral": _LLAMA | {"num_local_experts": 4},
    "qwen3_moe": _MOE | {"norm_topk_prob": True},
}
"""Configs as transformers 4 writes them, by model_type."""
VARIANTS = {
    "qwen3 biased": FAMILIES["qwen3"]
    | {"attention_bias": True, "use_sliding_window": True, "sliding_window": 2, "max_window_layers": 1},
    "gemma2 uncapped": _GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
    "gemma2 untied": FAMILIES["gemma2"] | {"tie_word_embeddings": False, "hidden_activation": "relu"},
    "gemma3_text capped": _GEMMA3 | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3 nested": {"text_config": FAMILIES["gemma3_text"], "vision_config": _VISION, "mm_tokens_per_image": 1},
    "phi3 partial": _LLAMA
    | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 4, "rope_scaling": _LONGROPE},
    "gpt2 by layer": _GPT2 | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 20, "activation_function": "relu"},
    "gpt2 unscaled": _GPT2 | {"scale_attn_weights": False, "tie_word_embeddings": False, "layer_norm_epsilon": 0.1},
    "qwen3_moe partly dense": _MOE | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    "qwen3_moe sliding": _MOE | {"use_sliding_window": True, "sliding_window": 3},
}


def config_of(name):
    return (FAMILIES | VARIANTS)[name] | {"model_type": name.split()[0]}


def made(folder):
    """From the folder's config."""
    config = transformers.AutoConfig.from_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def saved(name, folder, **how):
    """Its norms and biases are random too, and its weights large enough for attention to be uneven."""
    model = made(write_config(config_of(name), folder))
    torch.manual_seed(0)
    for key, weights in model.named_parameters():
        is_gain = weights.ndim == 1 and "weight" in key and "gemma" not in name
        weights.data = 0.2 * torch.randn(weights.shape) + is_gain
    model.save_pretrained(folder, **how)
    return model


@torch.no_grad()
def logits(model, tokens):
    """Of the last token."""
    return model(torch.tensor(tokens).long()).logits[:, -1].float().numpy()


def next_step(prefill_outputs, tokens):
    """The inputs of the decode step after a prefill."""
    return {name: value for name, value in prefill_outputs.items() if name != "logits"} | {"token": tokens}
