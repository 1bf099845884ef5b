"""What the rest of archsim knows about a program of any machine."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypedDict

from archsim.workloads.dtypes import DType


@dataclass(frozen=True)
class Endpoint:
    """An input or output, dense and unpadded. A real value is `scale * (stored - zero_point)`."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    scale: float | None = None
    zero_point: int = 0


class LayerMapping(NamedTuple):
    """How a compiler laid a layer onto one core. reports/glossary.py defines each field."""

    tiles: str
    order: str
    fused: str | None
    on_chip: str
    floor_cycles: int
    floor_by: str
    forecast_cycles: int | None = None


class Metadata(TypedDict, total=False):
    """What a compiler notes about a program, to be stored with it."""

    array: tuple[int, int]
    """The rows and columns of the array that it was compiled for."""
    cores: int
    """How many cores run it, each on its own part of the batch."""
    streams: int
    """How many cores it has instructions for. Those of each end with a HALT."""
    long_names: dict[str, str]
    """The model's name for each tensor whose name the program's file has to shorten."""
    layers: list[object]
    """The layer table, as it was stored."""
    model_size: dict[str, int]
    """The count of the model's parameters, and the bytes of each part of its memory."""
    layer_runs: list[tuple[int, int]]
    """In program order: a layer's index, and how many instructions in a row belong to it."""
    mappings: dict[int, LayerMapping]
    """By a layer's index. The first program of a segment has those of all its layers."""
    loop_pairs: list[float]
    """Only for a program whose long loops are shortened: how many pairs of laps each one's measured pair stands for."""


class Program(Protocol):
    def __len__(self) -> int:
        """The number of instructions."""

    @property
    def inputs(self) -> tuple[Endpoint, ...]: ...

    @property
    def outputs(self) -> tuple[Endpoint, ...]: ...

    @property
    def metadata(self) -> Metadata: ...

    def region_names(self) -> list[str]:
        """The layers of a program that has no layer table: the regions that it marks."""

    def annotated(self, **metadata: object) -> "Program":
        """The same program, to be stored with more metadata."""


class TimingOnly:
    """A base for programs that compute no values and store no metadata."""

    inputs: tuple[Endpoint, ...] = ()
    outputs: tuple[Endpoint, ...] = ()

    @property
    def metadata(self) -> Metadata:
        return {}

    def region_names(self) -> list[str]:
        return []

    def annotated(self, **metadata: object) -> Self:
        return self
