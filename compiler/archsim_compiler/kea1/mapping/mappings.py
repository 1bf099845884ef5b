"""Mappings: plain data that says how each kernel runs. It is all that lowering sees of this stage."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.op import Unit
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Kernel, Segment


class Method(Enum):
    """A way to compute a kernel, and the unit that does it. Each has its lowering."""

    CONVOLUTION = "convolution", Unit.MXU, False
    PRODUCT = "product", Unit.MXU, False
    DIAGONALS = "diagonals", Unit.DWU, False
    VECTOR = "row times matrix", Unit.DWU, False
    DEPTHWISE = "depthwise", Unit.DWU, True
    GLOBAL_POOL = "global pool", Unit.DWU, True
    MAX_POOL = "max pool", Unit.VPU, True
    ADD = "add", Unit.VPU, True

    def __init__(self, label: str, unit: Unit, keeps_channels: bool) -> None:
        self.label = label
        self.unit = unit
        self.keeps_channels = keeps_channels
        """Whether a chunk of the output needs only the same chunk of the input."""


class Chunk(NamedTuple):
    """Output channels that are made together."""

    channels: range
    method: Method
    tile_pixels: int
    """The most output pixels of one task. For a global pool, the most input pixels of one load."""
    dwconv_side: int = 0
    """For a depthwise convolution or a global pool: the widest window of its DWCONVs."""


class Input(NamedTuple):
    """How a kernel reads one tensor: where its producer left it on chip, or from DRAM a window at a time."""

    on_chip: bool
    chunks: tuple[range, ...]
    alignment: int
    """A chunk's channels are padded to a multiple of this."""
    dtype: DType
    taps_a_run: tuple[int, ...] = ()
    """For each chunk, how many adjacent taps the MXU reads as one run of bytes."""
    in_strips: bool = False
    """Whether DMA gathers all the taps of each output into one run."""
    streamed: bool = False
    """Whether each chunk is taken as soon as the chain before has made it."""

    def pixel_elements(self, channels: range) -> int:
        return round_up(len(channels), self.alignment)

    def pixel_bytes(self, channels: range) -> int:
        return self.dtype.nbytes(self.pixel_elements(channels))


class Framing(NamedTuple):
    """Makes each block of a tensor the padded window of its only reader."""

    reader: Kernel
    held: tuple[range, ...]
    """The rows in each block, halo and padding included."""
    carry_in_dram: bool
    """Whether the rows that two blocks share go by DMA, to spare the VPU."""


class Output(NamedTuple):
    """How a kernel's result lies in SPM_A: a block for each band, column and chunk."""

    bands: tuple[range, ...]
    columns: tuple[range, ...]
    dtype: DType
    """On chip, which may be narrower than in the Graph."""
    alignment: int
    """A chunk's channels are padded to a multiple of this."""
    reach: int
    """The elements that a reader takes from a pixel at once, however few it has."""
    margin: int
    """Written bytes at both ends of a block, for a reader that runs over them."""
    framing: Framing | None
    leaves_chip: bool
    """Whether it is stored to DRAM too."""

    @property
    def gap(self) -> int:
        """Spare pixels between rows."""
        return self.framing.reader.across.border if self.framing else 0


@dataclass(frozen=True)
class Mapping:
    """How a kernel runs. From the outside in, it loops over images, bands, columns, chunks, tiles and inputs."""

    kernel: Kernel
    bands: tuple[range, ...]
    columns: tuple[range, ...]
    """Of the output. Some are empty, where the next kernel of the chain needs nothing new."""
    chunks: tuple[Chunk, ...]
    inputs: tuple[Input, ...]
    output: Output
    load_bytes: int
    """The most weights in one load."""
    weight_type: DType
    """Of the weights that the MXU loads."""
    spread_inputs: int = 0
    """For a row times a matrix: the most inputs that are spread over the DWU's lanes at once."""

    def __str__(self) -> str:
        lines = [str(self.kernel), f"  rows {_sizes(self.bands)}, columns {_sizes(self.columns)}"]
        for method in dict.fromkeys(chunk.method for chunk in self.chunks):
            own = [chunk for chunk in self.chunks if chunk.method is method]
            lines.append(
                f"  channels {_sizes(chunk.channels for chunk in own)} on the {method.unit.name} ({method.label}), "
                f"in tiles of up to {own[0].tile_pixels} pixels"
            )
        for name, read in zip(self.kernel.inputs, self.inputs, strict=True):
            place = "on chip" if read.on_chip else "from DRAM"
            manner = " in strips" if read.in_strips else " as it is made" if read.streamed else ""
            lines.append(f"  reads {name} {place}{manner}, channels {_sizes(read.chunks)}")
        framing = self.output.framing
        kept = f"into the windows of {framing.reader.name}" if framing else "on chip"
        lines.append(f"  writes {'to DRAM' if self.output.leaves_chip else kept}")
        return "\n".join(lines)


def _sizes(parts: Iterable[range]) -> str:
    """As "3x16 + 8", for three parts of 16 and one of 8."""
    counts = Counter(len(part) for part in parts if part)
    return " + ".join(f"{count}x{size}" if count > 1 else str(size) for size, count in counts.items())


class Visit(NamedTuple):
    """One band of one image, through all the kernels of a chain."""

    chain: int
    image: int
    band: int


@dataclass(frozen=True)
class MappedSegment:
    segment: Segment
    machine: Kea1
    chains: tuple[tuple[Mapping, ...], ...]
    """Within a chain, a chunk goes through every kernel before the next chunk begins."""
    runs: tuple[range, ...]
    """The chains that are fused: a band goes through all of a run before the next band begins."""

    @cached_property
    def mappings(self) -> dict[str, Mapping]:
        """By the name of their kernel's output."""
        return {mapping.kernel.output: mapping for chain in self.chains for mapping in chain}

    @cached_property
    def chain_of(self) -> dict[str, int]:
        return {mapping.kernel.output: index for index, chain in enumerate(self.chains) for mapping in chain}

    @cached_property
    def fetched(self) -> set[str]:
        """The tensors that some kernel reads from DRAM."""
        return {
            name
            for mapping in self.mappings.values()
            for name, read in zip(mapping.kernel.inputs, mapping.inputs, strict=True)
            if not read.on_chip
        }

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for run in self.runs:
            chains = [self.chains[index] for index in run]
            yield "run: " + " | ".join(", ".join(each.kernel.name for each in chain) for chain in chains)
            yield from (str(mapping) for chain in chains for mapping in chain)
