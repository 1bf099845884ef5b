"""Programs: of one device, and of a whole system."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from archsim.errors import CallError, InputError
from archsim.isa.cent.checks import check
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.instructions import CentInstruction
from archsim.isa.cent.operands import require_type
from archsim.isa.cent.routines import Constants
from archsim.isa.cent.state import Preload, Values
from archsim.isa.program import Endpoint, Metadata

RowReader = Callable[[int, int, int], np.ndarray]
"""From a device, a channel and a row to the values of all banks."""


@dataclass(frozen=True)
class CentProgram:
    """The instructions of one device, checked against its hardware."""

    hardware: CentHardwareSpec
    instructions: tuple[CentInstruction, ...]
    constants: Constants = field(default_factory=Constants)

    def __post_init__(self) -> None:
        require_type("hardware", self.hardware, CentHardwareSpec)
        require_type("instructions", self.instructions, Iterable)
        require_type("constants", self.constants, Constants)
        object.__setattr__(self, "instructions", tuple(self.instructions))
        if not self.instructions:
            raise InputError("a program needs at least one instruction")
        for index, instruction in enumerate(self.instructions):
            try:
                check(instruction, self.hardware)
            except CallError:
                raise
            except ValueError as error:
                raise InputError(f"instruction {index}, {instruction.opcode}: {error}") from None


@dataclass
class Stream:
    """One device's part of a stage."""

    code: list[CentInstruction] = field(default_factory=list)
    layers: dict[int, int] = field(default_factory=dict)
    """From each instruction that starts a layer to that layer, counted from the stage's first."""
    preloads: list[Preload] = field(default_factory=list)
    slots: list[tuple[int, Callable[[Values], np.ndarray]]] = field(default_factory=list)
    """What the host puts in the Shared Buffer."""
    lines: list[int] = field(default_factory=list)
    """Where each instruction stands in its file, if it has one."""


class Code(NamedTuple):
    streams: Sequence[Stream]
    collect: Callable[[RowReader], dict[str, np.ndarray]] = lambda read: {}
    """The outputs that the host reads once the stage has ended."""
    result: tuple[str, int, int] | None = None
    """The name, slot and length of what it leaves in its first device's Shared Buffer, to verify it by."""


class Stage(NamedTuple):
    """Starts when the stage before it has ended on all its devices, with every row closed."""

    devices: tuple[int, ...]
    build: Callable[[], Code]
    shape: Hashable
    """Stages of one shape differ only in devices, channels and rows, so they take the same time."""
    first_layer: int = 0
    channels: int | None = None
    """How many of a device's channels it occupies, if others serve other requests."""


class Sample(NamedTuple):
    """The stage that is timed for all of its shape."""

    stage: Stage
    code: Code


@dataclass(frozen=True, eq=False)
class SystemProgram:
    origin: str
    stages: tuple[Stage, ...]
    layer_names: tuple[str, ...]
    constants: Constants = field(default_factory=Constants)
    requests: int | None = None
    """Set for a decode step: how many are in flight. The host's sampling is then its last layer."""
    inputs: tuple[Endpoint, ...] = ()
    outputs: tuple[Endpoint, ...] = ()

    @cached_property
    def samples(self) -> dict[Hashable, Sample]:
        """The first stage of each shape."""
        firsts: dict[Hashable, Stage] = {}
        for stage in self.stages:
            firsts.setdefault(stage.shape, stage)
        return {shape: Sample(stage, stage.build()) for shape, stage in firsts.items()}

    def __len__(self) -> int:
        return sum(len(stream.code) for stage in self.stages for stream in self.samples[stage.shape].code.streams)

    def place(self, device: int, stream: Stream, pc: int) -> str:
        return f"{self.origin}:{stream.lines[pc]}" if stream.lines else f"{self.origin}, device {device}, pc {pc}"

    @property
    def metadata(self) -> Metadata:
        return {}

    def region_names(self) -> list[str]:
        return list(self.layer_names)

    def annotated(self, **metadata: object) -> "SystemProgram":
        return self
