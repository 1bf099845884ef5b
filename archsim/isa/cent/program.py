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


class Reader(NamedTuple):
    """What the host can read between stages."""

    row: Callable[[int, int, int], np.ndarray]
    """From a device, a channel and a row to the values of all banks."""
    slots: Callable[[int], np.ndarray]
    """From a device to its Shared Buffer."""


Collect = Callable[[Reader, dict[str, np.ndarray]], None]
"""Adds what it reads to the tensors that the host knows."""
Finish = Callable[[Values], dict[str, np.ndarray]]
"""From the tensors that the host knows at the end to a run's results."""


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
    collect: Collect = lambda reader, known: None
    """Called once the stage has ended."""


class Stage(NamedTuple):
    """Starts when the stage before it has ended on all its devices, with every row closed."""

    devices: tuple[int, ...]
    build: Callable[[], Code]
    shape: Hashable
    """Stages of one shape differ only in devices, channels and rows, so they take the same time."""
    first_layer: int = 0
    channels: int | None = None
    """How many of a device's channels it occupies, if others serve other requests."""
    constants: Constants | None = None
    """If they are not the program's."""
    host_cycles: int = 0
    """For a stage of the host, which has no devices."""
    station: int | None = None
    """The place in the pipeline that it holds. The stages of one station serve one token at a time."""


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
    finish: Finish = lambda known: {}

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


class Group(NamedTuple):
    """Tokens of a prompt that are all timed as one of them is."""

    program: SystemProgram
    tokens: range


@dataclass(frozen=True, eq=False)
class Passes:
    """A batch or a prompt. Each token of each request is a pass through the stations, behind the one before it."""

    origin: str
    groups: tuple[Group, ...]
    """Of one request, in order."""
    batch: int
    requests: int | None
    """Set for a decode step: how many are in flight."""
    of_token: Callable[[int, int], SystemProgram]
    """From a request and one of its tokens to the program that computes it."""
    finish: Finish
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]

    def __len__(self) -> int:
        return self.batch * sum(len(program) * len(tokens) for program, tokens in self.groups)

    @property
    def metadata(self) -> Metadata:
        return {}

    def region_names(self) -> list[str]:
        return self.groups[-1].program.region_names()

    def annotated(self, **metadata: object) -> "Passes":
        return self
