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


class Anatomy(Section):
    """What a family of decoders fixes, whatever its config says. The defaults are Llama's."""

    norm: Literal["rms", "layer"] = "rms"
    gain_offset: float = 0.0
    """What is added to a norm's saved weights to make its gains."""
    norms_heads: bool = False
    """Whether each head's query and key are normalised, before they are turned."""
    norms_results: bool = False
    """Whether attention and the feed-forward block each have a norm after them, as well as before."""
    scales_embedding: bool = False
    """By the square root of the width."""
    is_gated: bool = True
    positions: Literal["rope", "learned"] = "rope"


class Transformer(Section):
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Depth
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    vocab_size: Count = 32_000
    hidden_act: Activation = "silu"
    rms_norm_eps: Positive = 1e-6
    layer_norm_eps: Positive = 1e-12
    max_position_embeddings: Length = 512

    # A decoder.
    anatomy: Anatomy = Field(default_factory=Anatomy)
    rope: RopeSettings = Field(default_factory=RopeSettings)
    sliding_rope: RopeSettings | None = None
    """For the sliding layers, if they have settings of their own."""
    tie_word_embeddings: bool = False
    qkv_bias: bool = False
    attention_bias: bool = False
    """On the output of attention, as well as on Q, K and V."""
    mlp_bias: bool = False
    sliding_window: Length | None = None
    """The most tokens that a sliding layer attends to, the new one included."""
    sliding_layers: frozenset[int] = frozenset()
    query_pre_attn_scalar: Positive | None = None
    """Scores are divided by its square root. By default it is the size of a head."""
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    attn_logit_softcapping: Positive | None = None
    final_logit_softcapping: Positive | None = None

    # A mixture of experts.
    expert_layers: frozenset[int] = frozenset()
    num_local_experts: Annotated[int, Field(ge=0, le=4096)] = 0
    num_experts_per_tok: Count = 1
    moe_intermediate_size: Count | None = None
    """The inner width of an expert. By default it is `intermediate_size`."""
    norm_topk_prob: bool = True

    # An encoder.
    type_vocab_size: Count = 2
    is_decoder: bool = False
    """Then no token attends to a later one."""

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def is_llama(self) -> bool:
        """Whether its blocks are Llama's, apart from biases, windows and the activation."""
        extras = self.expert_layers or self.query_pre_attn_scalar or self.rope.partial_rotary_factor < 1
        return self.anatomy == Anatomy() and not extras

    def attended(self, layer: int, context: int) -> int:
        """How many of the `context` tokens the newest one attends to."""
        return min(self.sliding_window, context) if self.sliding_window and layer in self.sliding_layers else context

    def score_scale(self, layer: int) -> float:
        scale = (self.query_pre_attn_scalar or self.head_size) ** -0.5 if self.scale_attn_weights else 1.0
        return float(scale / (layer + 1) if self.scale_attn_by_inverse_layer_idx else scale)

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if self.num_attention_heads % self.kv_heads:
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if not self.head_dim and self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads, or head_dim be given")
        if 0 < self.num_local_experts < self.num_experts_per_tok:
            raise ValueError("num_experts_per_tok must not exceed the number of experts")
        return self
