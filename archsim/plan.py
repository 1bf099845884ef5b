"""What a compiler returns: programs in order, host steps between them, and the layer table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from archsim.config import HIGHEST_EFFORT
from archsim.config.machine import Machine, Section
from archsim.config.quantities import Whole
from archsim.errors import CompileError
from archsim.isa.program import Endpoint, LayerMapping, Program
from archsim.workloads.footprint import Memory
from archsim.workloads.graph import Graph, Tensor

Progress = Callable[[int, int], None]
"""Told how many trials of a search are done, and how many there are."""


class CompileOptions(Section):
    effort: Annotated[Whole, Field(ge=1, le=HIGHEST_EFFORT)] = 1
    fusion: bool = True
    prefetch: bool = True
    overlap: bool = True

    def require_defaults(self, machine: Machine) -> None:
        if self != CompileOptions():
            raise CompileError(f"{machine.name} has no schedule to steer. Leave out the compiler's options.")


class TimingOptions(CompileOptions):
    """For programs that will only be timed, so that a back end may leave out the middle of a long tile loop."""

    lap_jobs: int
    """How much of such a loop is measured at once."""


class Layer(NamedTuple):
    """A row of the reports. `macs` is what the model asks for, or None where no model is known."""

    name: str
    family: str
    macs: int | None


class HostStep(NamedTuple):
    """Operators that the machine cannot run. Node i of the graph is layer `first_layer + i`."""

    graph: Graph
    first_layer: int

    @property
    def inputs(self) -> tuple[Endpoint, ...]:
        return endpoints(self.graph, self.graph.inputs)

    @property
    def outputs(self) -> tuple[Endpoint, ...]:
        return endpoints(self.graph, self.graph.outputs)


@dataclass(frozen=True, eq=False)
class Compiled:
    """What a back end makes of a model. Steps run one after another, and hand tensors on by name."""

    name: str
    machine: Machine
    steps: tuple[Program | HostStep, ...]
    layers: tuple[Layer, ...]
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    graph: Graph | None = None
    """The model, where it is known, to verify against."""
    notes: tuple[str, ...] = ()
    left_to_host: tuple[str, ...] = ()
    """Nodes that run on the host outside any host step. A note says what they are charged."""
    precision: str | None = None
    """The number formats, as `--param precision` names them, where they are known."""
    memory: Memory | None = None
    """What it keeps in DRAM. Where the back end does not say, the Target works it out."""
    parameters: int | None = None
    """The model's learned values, where they are known."""

    @property
    def programs(self) -> tuple[Program, ...]:
        return tuple(step for step in self.steps if not isinstance(step, HostStep))

    @property
    def copies(self) -> int:
        """How many cores run each program, on equal parts of the first axis of the inputs."""
        return max((program.metadata.get("cores", 1) for program in self.programs), default=1)

    @property
    def _mappings(self) -> dict[int, LayerMapping]:
        """By a layer's index."""
        noted = (program.metadata.get("mappings", {}) for program in self.programs)
        return {layer: LayerMapping(*mapping) for each in noted for layer, mapping in each.items()}

    @property
    def host_ops(self) -> list[str]:
        stepped = [node.name for step in self.steps if isinstance(step, HostStep) for node in step.graph.nodes]
        return [*stepped, *self.left_to_host]


def precision_name(weight_bits: float, activations: Literal["int8", "bf16"]) -> str:
    activation_bits = 8 if activations == "int8" else 16
    return activations if weight_bits == activation_bits else f"w{weight_bits:g}a{activation_bits}"


def endpoints(graph: Graph, names: Iterable[str]) -> tuple[Endpoint, ...]:
    return tuple(_endpoint(graph.tensors[name]) for name in names)


def _endpoint(tensor: Tensor) -> Endpoint:
    if tensor.quantisation is None:
        return Endpoint(tensor.name, tensor.shape, tensor.dtype)
    scale, zero_point = tensor.quantisation
    assert not isinstance(scale, np.ndarray), "only constants have a scale for each group"
    return Endpoint(tensor.name, tensor.shape, tensor.dtype, scale, zero_point)
