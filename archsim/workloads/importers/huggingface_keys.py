"""What each key of a Hugging Face config.json means to archsim. A key that is in none of these tables is refused."""

import re
from typing import NamedTuple


class Family(NamedTuple):
    architectures: str
    """A pattern for the classes, in lower case, whose work this is."""
    keys: frozenset[str]
    """Those that transformers reads for it, and that archsim honours."""
    defaults: dict[str, object]
    """What transformers takes for an absent key, where that is not a Transformer's own default."""


_SHARED = frozenset(
    {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size", "hidden_act"}
    | {"max_position_embeddings", "tie_word_embeddings"}
)
_DECODER = (
    _SHARED
    | {"num_key_value_heads", "head_dim", "rms_norm_eps", "sliding_window", "layer_types"}
    | {"rope_theta", "rope_scaling", "rope_parameters", "original_max_position_embeddings"}
)
FAMILIES = {
    "llama": Family("llamaforcausallm", _DECODER | {"attention_bias", "mlp_bias"}, {"max_position_embeddings": 2048}),
    "mistral": Family(
        "mistralforcausallm",
        _DECODER,
        {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096},
    ),
    "qwen2": Family(
        "qwen2forcausallm",
        _DECODER | {"use_sliding_window", "max_window_layers"},
        {"max_position_embeddings": 32_768, "num_key_value_heads": 32, "sliding_window": 4096, "vocab_size": 151_936},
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

ONLY_VALUES: dict[str, object] = {
    "add_cross_attention": False,
    "bias": False,
    "directionality": "bidi",
    "is_causal": True,
    "is_encoder_decoder": False,
    "partial_rotary_factor": 1,
    "position_embedding_type": "absolute",
    "pruned_heads": {},
    "rope_interleaved": False,
    "tie_encoder_decoder": False,
    "use_mrope": False,
}
"""Keys for which any other value asks for work that archsim does not build."""

KNOWN_REFUSALS = {
    "quantization_config|quantization|compression_config": "archsim quantises a float model itself. Use the float one",
    "auto_map": "the model runs code of its own, which archsim does not read. Export it to ONNX",
    ".*(expert|moe|router).*": "archsim builds no mixture of experts. Use a dense model",
    "(kv|q)_lora_rank|qk_(no|ro)pe_head_dim|v_head_dim": "archsim builds no latent attention. Use a model without it",
}
"""A pattern for keys; the cause and the remedy."""

ACTIVATION_SYNONYMS = {
    "swish": "silu",
    "gelu_python": "gelu",
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"), "gelu_new"),
}

_IDLE = {
    "where the file came from": r"""
        _.* | .*_version | name_or_path | model_name | is_llama_config | unsloth.* | transformers\.js_config""",
    "how it is stored and computed, which is the machine's choice here": r"""
        (torch_)?dtype | use_bfloat16 | torchscript | (attn|experts)_implementation | use_flash_att\w* | pretraining_tp
        | chunk_size_feed_forward | use_cache | cache_implementation | output_(attentions|hidden_states|past|scores)
        | return_dict\w*""",
    "training": r"""
        \w*dropout\w* | initializer_range | gradient_checkpointing | finetuning_task | tf_legacy_loss | loss_type""",
    "the tokeniser": r"""
        \w+_token_ids? | tokenizer_\w+ | do_lower_case | prefix | (model_)?max_(seq_|sequence_)?len(gth)?""",
    "a task's head": r"""
        id2label | label2id | num_labels | problem_type | task_specific_params | pooler_\w+ | sbert_ce_\w+
        | sentence_transformers | encoder_stride""",
    "choosing the next token": r"""
        min_length | max_new_tokens | do_sample | early_stopping | num_beam(s|_groups) | temperature | top_[kp]
        | typical_p | \w+_penalty | \w*no_repeat_ngram_size | bad_words_ids | num_return_sequences
        | remove_invalid_values | \w*suppress_tokens | (epsilon|eta)_cutoff""",
}
IDLE = re.compile("|".join(_IDLE.values()), re.VERBOSE)
"""Keys that change neither the work nor the values of one pass."""
