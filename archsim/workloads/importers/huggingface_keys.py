"""The keys of a Hugging Face config.json that belong to no one family. A key that no table has is refused."""

import re

from archsim.config.machine import Section

Config = dict[str, object]


def part(config: Config, section: type[Section]) -> Config:
    """The section's keys that are set. To transformers, null means unset."""
    return {key: value for key, value in config.items() if key in section.model_fields and value is not None}


NULLABLE = ("sliding_window", "num_key_value_heads", "attn_logit_softcapping", "final_logit_softcapping")
"""Keys for which null switches something off. For any other, it asks for the default."""

OF_IMAGES = ("vision_config", "mm_tokens_per_image", "boi_token_index", "eoi_token_index", "image_token_index")
"""Keys beside a `text_config`, which only a prompt with images needs."""

ONLY_VALUES: dict[str, object] = {
    "add_cross_attention": False,
    "bias": False,
    "directionality": "bidi",
    "is_causal": True,
    "is_encoder_decoder": False,
    "lm_head_bias": False,
    "n_special": 0,
    "partial_rotary_factor": 1,
    "position_embedding_type": "absolute",
    "pruned_heads": {},
    "rope_interleaved": False,
    "tie_encoder_decoder": False,
    "use_bidirectional_attention": False,
    "use_mrope": False,
}
"""Keys for which any other value asks for work that archsim does not build."""

KNOWN_REFUSALS = {
    "quantization_config|quantization|compression_config": "archsim quantises a float model itself. Use the float one",
    "auto_map": "the model runs code of its own, which archsim does not read. Export it to ONNX",
    ".*(expert|moe|router).*": "archsim builds experts only as a mixtral or a qwen3_moe has them. Check the model_type",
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
        | return_dict\w* | reorder_and_upcast_attn | output_router_logits""",
    "training": r"""
        \w*dropout\w* | initializer_range | gradient_checkpointing | finetuning_task | tf_legacy_loss | loss_type
        | \w+_pdrop | router_(aux_loss_coef|jitter_noise) | n_ctx""",
    "the tokeniser": r"""
        \w+_token_ids? | tokenizer_\w+ | do_lower_case | prefix | (model_)?max_(seq_|sequence_)?len(gth)?""",
    "a task's head": r"""
        id2label | label2id | num_labels | problem_type | task_specific_params | pooler_\w+ | sbert_ce_\w+
        | sentence_transformers | encoder_stride | summary_\w+ | predict_special_tokens""",
    "choosing the next token": r"""
        min_length | max_new_tokens | do_sample | early_stopping | num_beam(s|_groups) | temperature | top_[kp]
        | typical_p | \w+_penalty | \w*no_repeat_ngram_size | bad_words_ids | num_return_sequences
        | remove_invalid_values | \w*suppress_tokens | (epsilon|eta)_cutoff""",
}
IDLE = re.compile("|".join(_IDLE.values()), re.VERBOSE)
"""Keys that change neither the work nor the values of one pass."""
