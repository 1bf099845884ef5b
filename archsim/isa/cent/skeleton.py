"""The authors' view of a token: three traces that compute nothing, and the sizes that their accounting needs."""

from dataclasses import dataclass

from archsim.isa.cent.trace import Trace
from archsim.isa.program import TimingOnly


@dataclass(frozen=True, eq=False)
class Skeleton(TimingOnly):
    block: Trace
    embedding: Trace
    weights_only: Trace
    """What the other devices of a tensor mapping do."""
    blocks: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    context: int
    copies: int
    """Blocks side by side on one device. `block` covers them all."""
    tensor: int | None
    requests: int

    def __len__(self) -> int:
        return self.blocks * len(self.block) + len(self.embedding)

    def region_names(self) -> list[str]:
        return [*(f"layers.{index}" for index in range(self.blocks)), "embedding", "sampling"]
