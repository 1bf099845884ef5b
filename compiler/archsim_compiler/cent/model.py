"""A Llama-family model as the lowering sees it: sizes in slots, and weights in the machine's order."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import ceil

import numpy as np

from archsim.errors import CompileError
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.workloads.transformer import Transformer

STREAM = 1
"""The first slot of the vector that passes from block to block."""


class Part(IntEnum):
    """The layers of a block, in order."""

    ATTENTION_NORM = 0
    QKV = 1
    ROPE_AND_CACHE = 2
    ATTENTION = 3
    OUTPUT = 4
    FFN_NORM = 5
    GATE_AND_UP = 6
    DOWN = 7
    HAND_OVER = 8


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    config: Transformer
    hardware: CentHardwareSpec
    context: int
    reserved: int
    """The context that the caches have rows for."""
    weight: Callable[[str], np.ndarray]
    biased: frozenset[str] = frozenset()
    """The products that have a bias."""
    forgotten: int = 0
    """The tokens that have left a sliding window, and so are not in `context`."""

    def slots(self, values: int) -> int:
        return ceil(values / self.hardware.burst_length)

    @cached_property
    def width(self) -> int:
        """In slots."""
        return self.slots(self.config.hidden_size)

    @cached_property
    def head(self) -> int:
        """Each head is padded to whole slots."""
        return self.slots(self.config.head_size)

    @cached_property
    def top(self) -> int:
        """Where the second vector lies, at the end of the Shared Buffer: keys, queries, or the residual."""
        size = max(self.width, self.head * max(self.config.num_attention_heads, 2 * self.config.kv_heads))
        return self.hardware.shared_buffer_slots - size

    @cached_property
    def paired(self) -> np.ndarray:
        """RoPE turns value i of a head with value i + half; rotate_pairs wants those side by side."""
        return np.arange(self.config.head_size).reshape(2, -1).T.ravel()

    def by_head(self, values: np.ndarray, heads: range, rotates: bool) -> np.ndarray:
        """Some heads of the first axis, in the machine's order and each padded to whole slots."""
        size = self.config.head_size
        picked = values.reshape(-1, size, *values.shape[1:])[heads.start : heads.stop]
        padded = np.zeros((len(heads), self.head * self.hardware.burst_length, *values.shape[1:]), np.float32)
        padded[:, :size] = picked[:, self.paired] if rotates else picked
        return padded.reshape(-1, *values.shape[1:])

    def require_room(self, what: str, needed: int) -> None:
        if needed > (slots := self.hardware.shared_buffer_slots):
            raise CompileError(
                f"{self.name}: {what} needs {needed:,} slots of the Shared Buffer, and there are {slots:,}. "
                "Raise device.shared_buffer_slots."
            )
