"""A Target is all that the rest of archsim knows about a kind of machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from archsim.config.diagram import Diagram
from archsim.config.machine import Machine, Section
from archsim.isa.program import Endpoint, Program
from archsim.kernel.timeline import Timeline
from archsim.plan import Compiled, CompileOptions, Progress
from archsim.workloads.footprint import Footprint, Memory, footprint
from archsim.workloads.graph import Graph
from archsim.workloads.operators.composite import Composite

MachineT = TypeVar("MachineT", bound=Machine)
ProgramT = TypeVar("ProgramT", bound=Program)
ParamsT = TypeVar("ParamsT", bound=Section)
Observe = Callable[[], Mapping[str, tuple[float, float]]]
"""Runs a float model on sample data, and gives the range of each tensor."""
Gauge = Callable[[Program | int, str], float]
"""Gives the quantity of this name for a case: a program, or a size."""


@dataclass(frozen=True)
class Repeats(Generic[MachineT, ParamsT]):
    """What it takes to time a long model from a sample of its identical blocks."""

    compile: Callable[[Graph, MachineT, CompileOptions, Progress | None, ParamsT], Compiled]
    """For a long model and for its samples. No choice that it makes depends on the number of blocks."""
    check_dram: Callable[[Graph | Compiled, MachineT, Footprint, int], None]
    """Refuses a sample that does not fit beside what the other blocks need. The last argument is `--param bits`."""
    layers_of: Callable[[Program], np.ndarray]
    """The layer of each instruction."""
    capacity: Callable[[MachineT], int]
    """The most instructions in one program."""


@dataclass(frozen=True)
class Backend(Generic[MachineT, ParamsT]):
    """Turns a Graph into programs."""

    params: type[ParamsT]
    """The `--param` keys that belong to this kind of machine."""
    compile: Callable[[Graph, MachineT, CompileOptions, Progress | None, ParamsT], Compiled]
    check_size: Callable[[Graph, MachineT], None] | None = None
    """Refuses a model that is too large, before any time goes on quantising it."""
    convert: Callable[[Graph, MachineT, ParamsT, Observe | None, int], Graph] | None = None
    """Puts a model into the machine's number formats, before it is compiled. The last argument is `--param bits`."""
    repeats: Repeats[MachineT, ParamsT] | None = None
    precision: Callable[[Graph, MachineT, ParamsT, int], str] | None = None
    """Names the number formats that a model will run in. The last argument is `--param bits`."""
    composites: tuple[type[Composite], ...] = ()
    """The composite operators that it takes whole. All others are expanded before it sees the Graph."""


@dataclass(frozen=True)
class Executor(Generic[MachineT, ProgramT]):
    """Computes a program's values, in the order that its timed run found."""

    inspect: Callable[[ProgramT, MachineT, Timeline], tuple[Sequence[str], Sequence[str]]]
    """Gives the races, and then the warnings."""
    execute: Callable[[ProgramT, MachineT, Timeline, Mapping[str, np.ndarray]], dict[str, np.ndarray]]
    relative_tolerance: float | None = None
    """How far an output may be from the reference. None means bit for bit."""
    execute_rounding_once: (
        Callable[[ProgramT, MachineT, Timeline, Mapping[str, np.ndarray]], dict[str, np.ndarray]] | None
    ) = None
    """As `execute`, but each sum of floats is rounded only when it is whole, as in the reference."""


@dataclass(frozen=True)
class Formats(Generic[MachineT, ProgramT]):
    """Reads, checks and writes program files."""

    suffixes: tuple[str, ...]
    load: Callable[[Path, Path | None, Path | None], ProgramT]
    """From the program's path, and those of its map and its constants if the user named them."""
    validate: Callable[[ProgramT, MachineT], None]
    files: Callable[[ProgramT, Path], dict[Path, bytes]]
    disassemble: Callable[[ProgramT], str]
    has_side_files: bool = False
    named: Callable[[str], ProgramT | None] | None = None
    """Builds a program that has a name and no file, such as gemv3_npu."""
    bind: Callable[[ProgramT, MachineT], ProgramT] | None = None
    """Gives a program from a file the inputs and outputs that it has on this machine."""
    tensors: Callable[[ProgramT], list[tuple[Endpoint, str, int]]] | None = None
    """Each tensor that a program declares, with its kind and its address in DRAM."""


class Target(ABC, Generic[MachineT, ProgramT, ParamsT]):
    """A subclass is named in the entry-point group `archsim.targets`, under the `kind` that machine files give.

    The parts are properties so that each can import its code when it is first used.
    """

    settings: type[MachineT]
    """Its fields are the keys of a machine file."""

    @property
    @abstractmethod
    def backend(self) -> Backend[MachineT, ParamsT]: ...

    @abstractmethod
    def simulate(self, program: ProgramT, machine: MachineT) -> Timeline: ...

    def check(self, compiled: Compiled, machine: MachineT) -> None:
        """Refuses steps that pass a limit, alone or together, before any of them is simulated."""

    def precision(self, programs: Sequence[ProgramT]) -> str | None:
        """The number formats of ready programs, where their instructions tell."""
        return None

    def memory(self, compiled: Compiled, machine: MachineT) -> Memory | None:
        """For steps that came without this figure, such as ready programs."""
        return Memory(*footprint(compiled.graph), None) if compiled.graph else None

    def diagram(self, machine: MachineT) -> Diagram | None:
        """For the page of a run. Without one, the page draws the run's units beside DRAM."""
        return None

    def gauge(self, machine: MachineT) -> Gauge | None:
        """None for a machine of which `archsim fit` takes only the times of workloads."""
        return None

    @property
    def executor(self) -> Executor[MachineT, ProgramT] | None:
        """None for a machine that is only timed."""
        return None

    @property
    def formats(self) -> Formats[MachineT, ProgramT] | None:
        """None for a machine without program files."""
        return None


AnyRepeats = Repeats[Machine, Section]
AnyTarget = Target[Machine, Program, Section]
"""A target of whatever kind. It is only ever given the machines, programs and parameters that it made itself."""
