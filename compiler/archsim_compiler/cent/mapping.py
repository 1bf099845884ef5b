"""Which devices and channels each block gets."""

from math import ceil
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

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
    samples: Annotated[Count, Field(ge=2)] = 6
    """How many tokens of a prompt are simulated."""


class Mapping(NamedTuple):
    tensor: int | None
    channels: int
    blocks: int
    blocks_per_device: int
    """At most."""
    requests: int
    """One is in flight for each station."""

    @property
    def copies(self) -> int:
        """Blocks side by side on a device."""
        return 1 if self.tensor else self.blocks_per_device

    def station(self, block: int) -> int:
        """Blocks of one station share their channels, and so serve one token at a time between them."""
        return block * self.requests // self.blocks

    def devices(self, block: int) -> range:
        if not self.tensor:
            device = block // self.blocks_per_device
            return range(device, device + 1)
        return range(self.station(block) * self.tensor, (self.station(block) + 1) * self.tensor)

    def channels_of(self, block: int) -> range:
        first = block % self.copies * self.channels
        return range(first, first + self.channels)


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
