"""Rotary position embeddings, which turn each pair of a head's values by an angle that grows with the position."""

from math import ceil, floor, log, pi, sqrt
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Positive

_NEEDED_KEYS = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "longrope": ("short_factor", "long_factor"),
}


class RopeSettings(Section):
    """The keys are those of Hugging Face's `rope_parameters`.

    Every type but the default slows some pairs down, so that a model reaches past the length it was trained on.
    """

    rope_type: Literal["default", "linear", "dynamic", "llama3", "yarn", "longrope"] = "default"
    rope_theta: Annotated[float, Field(gt=1, le=1e30)] = 10_000.0
    factor: Positive | None = None
    max_position_embeddings: Positive = 2048
    original_max_position_embeddings: Annotated[Positive, Field(gt=1)] = 2048
    attention_factor: Positive | None = None
    partial_rotary_factor: Annotated[Positive, Field(le=1)] = 1
    """The share of each head that is turned."""
    # llama3
    low_freq_factor: Positive = 1
    high_freq_factor: Positive = 4
    # yarn
    beta_fast: Positive = 32
    beta_slow: Positive = 1
    mscale: Positive | None = None
    mscale_all_dim: Positive | None = None
    truncate: bool = True
    # longrope
    short_factor: tuple[Positive, ...] = ()
    long_factor: tuple[Positive, ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for key in _NEEDED_KEYS.get(self.rope_type, ()):
            if key not in self.model_fields_set:
                raise ValueError(f"the rope_type {self.rope_type} needs the key {key}")
        if self.low_freq_factor >= self.high_freq_factor:
            raise ValueError("low_freq_factor must be less than high_freq_factor")
        return self

    def turned(self, head_size: int) -> int:
        """How many of a head's values are turned. They are its first."""
        return int(head_size * self.partial_rotary_factor)

    def cos_and_sin(self, head_size: int, position: int) -> tuple[np.ndarray, np.ndarray]:
        """At the newest token."""
        cos, sin = self.tables(head_size, range(position, position + 1))
        return cos[0], sin[0]

    def tables(self, width: int, positions: range) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and the sines, with a row for each position. Value i is paired with value i + width / 2."""
        angles = np.tile(np.outer(positions, self._frequencies(width, length=positions.stop)), 2)
        return self._amplitude * np.cos(angles), self._amplitude * np.sin(angles)

    @property
    def _stretch(self) -> float:
        return self.factor or self.max_position_embeddings / self.original_max_position_embeddings

    def _frequencies(self, head_size: int, length: int) -> np.ndarray:
        """In radians a token."""
        depths = np.linspace(0, 1, head_size // 2, endpoint=False)
        plain = self.rope_theta**-depths
        match self.rope_type:
            case "default":
                return plain
            case "linear":
                return plain / self._stretch
            case "dynamic":  # the slowest pair is stretched as the sequence outgrows the model, and the fastest never
                excess = max(length / self.max_position_embeddings - 1, 0)
                return plain / (1 + self._stretch * excess) ** np.linspace(0, 1, len(plain))
            case "longrope":
                is_long = length > self.original_max_position_embeddings
                return plain / np.array(self.long_factor if is_long else self.short_factor)
            case "llama3":
                turns = plain * self.original_max_position_embeddings / (2 * pi)
                kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
            case "yarn":
                kept = self._kept_by_yarn(head_size)
        return plain * (kept + (1 - kept) / self._stretch)

    def _kept_by_yarn(self, head_size: int) -> np.ndarray:
        """The share of each pair's frequency that is not stretched: all of a fast pair's, none of a slow one's."""

        def pair_that_makes(turns: float) -> float:
            return head_size / 2 * log(self.original_max_position_embeddings / (2 * pi * turns), self.rope_theta)

        fast, slow = pair_that_makes(self.beta_fast), pair_that_makes(self.beta_slow)
        if self.truncate:
            fast, slow = floor(fast), ceil(slow)
        fast, slow = max(fast, 0), min(slow, head_size - 1)
        ramp = (np.arange(head_size // 2) - fast) / (slow - fast or 0.001)
        return 1 - ramp.clip(0, 1)

    @property
    def _amplitude(self) -> float:
        """YaRN and LongRoPE also lengthen queries and keys, to keep the softmax as sharp over more tokens."""
        if self.rope_type not in ("yarn", "longrope"):
            return 1.0
        if self.attention_factor:
            return self.attention_factor
        growth = max(log(self._stretch), 0)
        if self.rope_type == "longrope":
            return sqrt(1 + growth / log(self.original_max_position_embeddings))
        if self.mscale and self.mscale_all_dim:
            return (1 + 0.1 * self.mscale * growth) / (1 + 0.1 * self.mscale_all_dim * growth)
        return 1 + 0.1 * growth
