"""The built-in language models, which are all Llamas."""

from archsim.workloads.builtin.decoder import Phase, decoder
from archsim.workloads.graph import Graph
from archsim.workloads.rope import RopeSettings
from archsim.workloads.transformer import Transformer

_COLUMNS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_SIZES = {
    "smollm2_135m": (576, 1536, 30, 9, 3),
    "llama2_7b": (4096, 11_008, 32, 32, 32),
    "llama2_13b": (5120, 13_824, 40, 40, 40),
    "llama2_70b": (8192, 28_672, 80, 64, 8),
    "llama3_8b": (4096, 14_336, 32, 32, 8),
    "llama3_70b": (8192, 28_672, 80, 64, 8),
}


def smollm2_135m(params: Phase) -> Graph:
    """One decode step of SmolLM2-135M, or with `prompt` its prefill. `context` counts the cache and the new token."""
    return _published(
        "smollm2_135m", params, vocab_size=49_152, rope=RopeSettings(rope_theta=1e5), tie_word_embeddings=True
    )


def llama2_7b(params: Phase) -> Graph:
    """One decode step of Llama 2 7B."""
    return _published("llama2_7b", params)


def llama2_13b(params: Phase) -> Graph:
    """One decode step of Llama 2 13B."""
    return _published("llama2_13b", params)


def llama2_70b(params: Phase) -> Graph:
    """One decode step of Llama 2 70B."""
    return _published("llama2_70b", params)


def llama3_8b(params: Phase) -> Graph:
    """One decode step of Llama 3 8B."""
    return _published("llama3_8b", params, vocab_size=128_256, rope=RopeSettings(rope_theta=5e5))


def llama3_70b(params: Phase) -> Graph:
    """One decode step of Llama 3 70B."""
    return _published("llama3_70b", params, vocab_size=128_256, rope=RopeSettings(rope_theta=5e5))


def _published(name: str, params: Phase, **others: object) -> Graph:
    sizes = dict(zip(_COLUMNS, _SIZES[name], strict=True))
    return decoder(name, Transformer.model_validate({**sizes, "rms_norm_eps": 1e-5, **others}), params)
