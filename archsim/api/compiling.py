"""Takes a model through a back end: its number formats, its repeats, and the routing of its experts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from archsim import _registry
from archsim.api import quantising
from archsim.api.models import Model
from archsim.api.repeating import Sampler, timing_plan
from archsim.api.runnable import Plan
from archsim.api.tensors import Inputs
from archsim.config.machine import Machine, Section
from archsim.plan import Compiled, CompileOptions, Layer, Progress
from archsim.target import Backend, Observe
from archsim.workloads.expanding import expanded
from archsim.workloads.footprint import Footprint, footprint
from archsim.workloads.graph import Graph
from archsim.workloads.operators.elementwise import Clamp
from archsim.workloads.operators.layout import Reshape, Transpose
from archsim.workloads.parameters import parameter_count
from archsim.workloads.pruning import sparse_for
from archsim.workloads.repeats import LEAST_KEPT, Repeat, long_repeat
from archsim.workloads.routing import has_experts, routed

_PADDING = 0.01
"""The share by which a compiler may pad weights."""


@dataclass(frozen=True)
class Compilation:
    machine: Machine
    model: Model
    params: Section
    """The back end's."""
    options: CompileOptions
    needs_values: bool
    inputs: Inputs | None = None
    """Those about to be run, which a float model may be calibrated on."""
    progress: Progress | None = None

    @cached_property
    def precision(self) -> str | None:
        name_of = self._backend.precision
        return name_of(self.model.graph, self.machine, self.params, self._bits) if name_of else None

    def plan(self, unroll: bool) -> Plan:
        graph = self.model.graph
        if self.needs_values or unroll or not self._backend.repeats:
            plan = self._whole(graph)
            if self.needs_values and has_experts(graph):
                plan._routed = self._for_routing_of
            return plan
        sampled = self._sampler(self._repeat).plan() if self._repeat else None
        return sampled or self._timed(graph)

    def require_room(self) -> None:
        """Refuses a model that may not fit DRAM. A back end that is slow to compile is judged by an upper bound."""
        if not (repeats := self._backend.repeats):
            self._compiled(self.model.graph, self.options)
            return
        graph, left_out = self.model.graph, Footprint(0, 0, 0)
        if self._repeat:
            sample = self._repeat.sample(LEAST_KEPT)
            graph, left_out = sample.graph, self._sampler(self._repeat).require_room(sample)
        stored = self._stored(graph)
        weights, _, activations = footprint(stored).plus(left_out)
        margin = Footprint(round(_PADDING * weights), 0, activations)
        repeats.check_dram(stored, self.machine, left_out.plus(margin), self._bits)

    @cached_property
    def _backend(self) -> Backend[Machine, Section]:
        return _registry.target(self.machine.kind).backend

    @property
    def _bits(self) -> int:
        return self.model.calibration.bits

    @cached_property
    def _repeat(self) -> Repeat | None:
        return long_repeat(self.model.graph) if self._backend.repeats else None

    def _sampler(self, repeat: Repeat) -> Sampler:
        assert self._backend.repeats
        return Sampler(repeat, self.machine, self._backend.repeats, self.model, self._stored, self._timed)

    def _whole(self, graph: Graph) -> Plan:
        return Plan(self._compiled(graph, self.options), self.model.preprocessing, self.model.labels)

    def _timed(self, graph: Graph) -> Plan:
        assert self._backend.repeats
        return timing_plan(graph, self._compiled, self.options, self.model, self._backend.repeats)

    def _for_routing_of(self, inputs: Mapping[str, np.ndarray]) -> Plan:
        return self._whole(routed(self.model.graph, inputs))

    def _compiled(self, graph: Graph, options: CompileOptions) -> Compiled:
        backend, whole = self._backend, self.model.graph
        graph = self._for_backend(graph)
        if backend.check_size:
            backend.check_size(graph, self.machine)
        compile_graph = backend.repeats.compile if backend.repeats and self._repeat else backend.compile
        made = compile_graph(self._converted(graph), self.machine, options, self.progress, self.params)
        if self.model.is_pytorch:
            made = _with_module_paths(made, graph)
        parameters = parameter_count(whole) if whole.parameters is None else whole.parameters
        return replace(made, precision=self.precision or made.precision, parameters=parameters)

    def _for_backend(self, graph: Graph) -> Graph:
        return sparse_for(self.machine, expanded(graph, self._backend.composites), self.model.sparsity)

    def _converted(self, graph: Graph) -> Graph:
        part = self.model._replace(graph=graph)
        if self._backend.convert:
            return quantising.converted(part, self.needs_values, self.inputs, self._in_own_formats)
        if graph.is_float and self.machine.integer_only:
            return quantising.quantised(part, self.needs_values, self.inputs)
        if self._bits == 4:
            return replace(graph, notes=(*graph.notes, f"bits has no effect on {self.machine.name}"))
        return graph

    def _stored(self, graph: Graph) -> Graph:
        """In the machine's formats, without the cost of a calibration."""
        graph = self._for_backend(graph)
        return self._in_own_formats(quantising.folded(graph) if graph.is_float else graph, None, self._bits)

    def _in_own_formats(self, graph: Graph, observe: Observe | None, bits: int) -> Graph:
        convert = self._backend.convert
        return convert(graph, self.machine, self.params, observe, bits) if convert else graph


def _with_module_paths(compiled: Compiled, graph: Graph) -> Compiled:
    """Compilers name a layer after its result, which may be an output, or that of a batch norm or a ReLU after it."""
    writers = quantising.folded(graph).writer

    def path(layer: Layer) -> str:
        node = writers.get(layer.name.removesuffix(".inner"))
        while layer.macs and node and isinstance(node.operator, Clamp):
            node = writers.get(node.inputs[0])
        is_copy_out = (
            layer.name in graph.outputs and not layer.macs and node and isinstance(node.operator, Reshape | Transpose)
        )
        return node.name if node and not is_copy_out else layer.name

    layers = [layer._replace(name=path(layer)) for layer in compiled.layers]
    return replace(compiled, layers=tuple(layers))
