"""The dimensions of a transformer, under the names that a Hugging Face config.json gives them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from archsim._files import read_json
from archsim.config.quantities import Count
from archsim.config.validation import validated
from archsim.errors import InputError

LLAMA_FAMILY = ("llama", "mistral", "qwen2")
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Transformer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True, protected_namespaces=())

    model_type: str = "llama"
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Annotated[Count, Field(le=1024)]
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    vocab_size: Count = 32_000
    max_position_embeddings: Annotated[int, Field(ge=1)] = 512
    rms_norm_eps: _Positive = 1e-6
    layer_norm_eps: _Positive = 1e-12
    rope_theta: _Positive = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    tie_word_embeddings: bool = False

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.num_attention_heads % self.kv_heads:
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if not self.head_dim and self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads, or head_dim be given")
        return self


def read_config(path: Path) -> Transformer:
    data = read_json(path)
    if isinstance(data, dict) and isinstance(data.get("model_type"), str):
        data["model_type"] = data["model_type"].strip().lower()
    if isinstance(data, dict) and data.get("model_type", "llama") not in (*LLAMA_FAMILY, "bert"):
        known = ", ".join([*LLAMA_FAMILY, "bert"])
        raise InputError(f"{path}: the model_type {data['model_type']} is not supported. Choose from: {known}.")
    return validated(Transformer, data, str(path))
