"""What a transformer is built from, under Hugging Face's names where it has them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count, Positive
from archsim.workloads.rope import RopeSettings

Depth = Annotated[Count, Field(le=1024)]
Length = Annotated[int, Field(ge=1)]
Activation = Literal[
    "silu", "gelu", "gelu_new", "relu", "relu2", "relu6", "leaky_relu", "hardswish", "sigmoid", "tanh", "linear"
]


class Transformer(Section):
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Depth
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    vocab_size: Count = 32_000
    hidden_act: Activation = "silu"

    # A Llama-family decoder.
    rms_norm_eps: Positive = 1e-6
    rope: RopeSettings = Field(default_factory=RopeSettings)
    tie_word_embeddings: bool = False
    qkv_bias: bool = False
    attention_bias: bool = False
    """On the output of attention, as well as on Q, K and V."""
    mlp_bias: bool = False
    sliding_window: Length | None = None
    """The most tokens that a sliding layer attends to, the new one included."""
    sliding_layers: frozenset[int] = frozenset()

    # An encoder.
    layer_norm_eps: Positive = 1e-12
    max_position_embeddings: Length = 512
    type_vocab_size: Count = 2
    is_decoder: bool = False
    """Then no token attends to a later one."""

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def attended(self, layer: int, context: int) -> int:
        """How many of the `context` tokens the newest one attends to."""
        return min(self.sliding_window, context) if self.sliding_window and layer in self.sliding_layers else context

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.num_attention_heads % self.kv_heads:
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if not self.head_dim and self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads, or head_dim be given")
        return self
