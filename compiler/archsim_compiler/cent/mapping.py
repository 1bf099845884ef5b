"""Which devices and channels each block gets."""

from math import ceil
from typing import Annotated, Literal, NamedTuple

from archsim.config.cent import Cent
from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count
from archsim.errors import CompileError


class Params(Section):
    program: Annotated[Literal["executable", "paper"], AnyCase] = "executable"
    tensor: Count | None = None
    """The devices that share each block. Without it, each block is a stage of a pipeline."""
    channels: Count | None = None
    """For each block of a pipeline, if fewer than its share."""


class Mapping(NamedTuple):
    tensor: int | None
    channels: int
    blocks: int
    blocks_per_device: int
    """At most."""
    requests: int
    """One is in flight for each stage."""

    @property
    def copies(self) -> int:
        """Blocks side by side on a device."""
        return 1 if self.tensor else self.blocks_per_device

    @property
    def stacked(self) -> int:
        """The most blocks that have rows in the same channels."""
        return self.blocks_per_device if self.tensor else 1

    def devices(self, block: int) -> range:
        if not self.tensor:
            device = block // self.blocks_per_device
            return range(device, device + 1)
        stage = block * self.requests // self.blocks
        return range(stage * self.tensor, (stage + 1) * self.tensor)

    def channels_of(self, block: int) -> range:
        first = block % self.copies * self.channels
        return range(first, first + self.channels)

    def blocks_below(self, block: int) -> int:
        """How many earlier blocks have rows in the same channels."""
        return sum(self.devices(each) == self.devices(block) for each in range(block)) if self.tensor else 0


def map_blocks(blocks: int, machine: Cent, params: Params) -> Mapping:
    devices, channels = machine.devices, machine.device.channels
    if params.tensor and devices % params.tensor:
        raise CompileError(f"--param tensor={params.tensor}: must divide the {devices} devices. Change either.")
    teams = devices // (params.tensor or 1)
    blocks_per_device = ceil(blocks / teams)
    share = channels if params.tensor else channels // blocks_per_device
    if not share:
        raise CompileError(
            f"{blocks} blocks need a channel each, and there are {devices * channels}. Add devices, or use tensor=1."
        )
    if (params.channels or share) > share:
        raise CompileError(f"--param channels={params.channels}: each block can have {share}. Add devices.")
    stages = min(teams, blocks) if params.tensor else blocks
    return Mapping(params.tensor, params.channels or share, blocks, blocks_per_device, stages)
