"""The Plan that users hold: it times, checks, executes and verifies what a back end compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil
from pathlib import Path

import numpy as np

from archsim import _registry
from archsim._calls import Product, public
from archsim._files import write_files
from archsim._ledger import inputs_so_far
from archsim.api import plan_files, tensors
from archsim.api.images import Preprocessing
from archsim.api.tensors import Inputs
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.isa.program import Endpoint, Program
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import Resource, Timeline
from archsim.plan import Compiled, HostStep
from archsim.reports.measured import Measured
from archsim.reports.records import Row
from archsim.reports.result import Outcome, Result
from archsim.target import AnyTarget, Executor
from archsim.units.host import run_on_host
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph
from archsim.workloads.importers.unknown import require_values
from archsim.workloads.interpreter import evaluate

_TOP_CLASSES = 5


class Plan(Product):
    """A compiled workload. It is timed and checked for races once, however often it runs."""

    def __init__(self, compiled: Compiled, preprocessing: Preprocessing, labels: Sequence[str] = ()) -> None:
        memory = compiled.memory or _registry.target(compiled.machine.kind).memory(compiled, compiled.machine)
        self._compiled = replace(compiled, memory=memory)
        self._routed: Callable[[Mapping[str, np.ndarray]], Plan] | None = None
        """For a model with experts: compiles it again, for the routing that these real values have."""
        self._preprocessing = preprocessing
        self._labels = labels
        self._files_read = inputs_so_far()

    def __repr__(self) -> str:
        return f"<Plan of {self._compiled.name} for {self._compiled.machine.name}>"

    @property
    def inputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each input, by name."""
        return {end.name: (end.shape, str(end.dtype)) for end in self._compiled.inputs}

    @property
    def outputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each output, by name."""
        return {end.name: (end.shape, str(end.dtype)) for end in self._compiled.outputs}

    @property
    def tensors(self) -> list[Row]:
        """Its inputs and outputs, with their scales. A lone KEA-1 program gives all of its map, with addresses."""
        from archsim.reports.instructions import tensor_rows

        formats = self._target.formats
        return tensor_rows(self._compiled, formats.tensors if formats else None)

    @public
    def run(
        self, inputs: Inputs | None = None, *, verify: bool = False, values: bool = False, max_cycles: int | None = None
    ) -> Result:
        """Time the plan, and compute its outputs if given `inputs`, `verify` or `values`.

        An input is an array or a file; several go in a dict by name. With none, a model runs on seeded noise
        and a ready program on zeros. `verify` compares the outputs with the model's reference.
        A run of more than `max_cycles` has the status "timeout", and computes nothing.
        """
        if max_cycles is not None and max_cycles < 1:
            raise InputError(f"The cycle limit is {max_cycles}. Give one from 1 up.")
        graph = self._compiled.graph
        if (verify or values or inputs is not None) and not self._computes:
            raise InputError(
                f"{self._compiled.machine.name} is modelled for timing only. Leave out inputs, outputs and --verify."
            )
        if verify and graph is None:
            raise InputError(f"{self._compiled.name}: a ready program has no model to verify against. Run the model.")
        if inputs is None and not (verify or values):
            return self._overrun(max_cycles) or self._timed()
        require_values(self._compiled.name, self._compiled.notes)
        if inputs is None:
            staged = tensors.default_inputs(self._compiled.inputs, seeded=graph is not None)
        else:
            staged = tensors.read_inputs(inputs, self._compiled.inputs, self._preprocessing)
            if any(layer.macs for layer in self._compiled.layers):
                tensors.refuse_non_numbers(staged, self._compiled.name)
        if self._routed:
            real = {end.name: _real_values(staged[end.name], end) for end in self._compiled.inputs}
            return self._routed(real).run(inputs, verify=verify, values=values, max_cycles=max_cycles)
        checked = self._overrun(max_cycles) or self.check()
        if checked.status != "ok":
            return checked
        computed = self._execute(staged)
        mismatches, error = self._compare(graph, staged, computed) if verify and graph else ((), None)
        outputs = {end.name: computed[end.name] for end in self._compiled.outputs}
        classes = _top_classes(outputs) if inputs is not None else None
        verified = not mismatches if verify else None
        outcome = Outcome("mismatch" if mismatches else "ok", verified, error, classes, checked.warnings, mismatches)
        if classes and self._labels:
            outcome = outcome._replace(top_labels=[[self._labels[each] for each in row] for row in classes])
        return Result(self._compiled.machine, self._measured, outcome, outputs)

    @public
    def check(self) -> Result:
        """Time the plan and look for deadlocks, races and unwritten reads, without computing values."""
        if self._timeline.status != "ok" or not self._computes:
            return self._timed()
        races, warnings = self._findings
        warnings = (*self._timeline.warnings, *warnings)
        return Result(
            self._compiled.machine, self._measured, Outcome("race" if races else "ok", errors=races, warnings=warnings)
        )

    @public
    def save(self, path: str | Path) -> list[Path]:
        """Write the format that the suffix names. Returns the files; the first is the one to run."""
        if self._routed:
            raise InputError(
                f"{self._compiled.name}: its program serves one routing of its experts, and would give wrong values "
                "for other inputs, so it cannot be saved. Run the model itself."
            )
        files = plan_files.files(self._compiled, Path(path))
        write_files(files)
        return list(files)

    @property
    def _target(self) -> AnyTarget:
        return _registry.target(self._compiled.machine.kind)

    @property
    def _computes(self) -> bool:
        return self._target.executor is not None

    @property
    def _executor(self) -> Executor[Machine, Program]:
        executor = self._target.executor
        assert executor
        return executor

    def _overrun(self, max_cycles: int | None) -> Result | None:
        """Programs have no loops, so the timing always ends, and the result can say how far over the limit it is."""
        if max_cycles is None or (cycles := self._timed().cycles) is None or cycles <= max_cycles:
            return None
        error = f"{self._compiled.name}: takes {cycles:,} cycles, and the limit is {max_cycles:,}."
        outcome = Outcome("timeout", errors=(error,), warnings=self._timeline.warnings)
        return Result(self._compiled.machine, self._measured, outcome)

    def _timed(self) -> Result:
        timeline = self._timeline
        outcome = Outcome(timeline.status, errors=timeline.errors, warnings=timeline.warnings)
        return Result(self._compiled.machine, self._measured, outcome)

    @cached_property
    def _measured(self) -> Measured:
        return Measured(self._compiled, self._timeline)

    @cached_property
    def _step_timelines(self) -> list[Timeline]:
        compiled, machine = self._compiled, self._compiled.machine
        self._target.check(compiled, machine)
        timed = {id(program): self._target.simulate(program, machine) for program in compiled.programs}
        # Host steps move their bytes through the port that the programs use.
        ports = (resource for timeline in timed.values() for resource in timeline.spans if resource.role == "port")
        port = next(ports, Resource("DRAM", "port", machine.roofs.dram_bytes_per_cycle))
        return [
            run_on_host(step.graph, step.first_layer, compiled.copies, machine, port)
            if isinstance(step, HostStep)
            else timed[id(step)]
            for step in compiled.steps
        ]

    @cached_property
    def _timeline(self) -> Timeline:
        return in_sequence(self._step_timelines)

    @cached_property
    def _findings(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The races in all the programs, and then the warnings."""
        races: list[str] = []
        warnings: list[str] = []
        for step, timeline in zip(self._compiled.steps, self._step_timelines, strict=True):
            if not isinstance(step, HostStep):
                own_races, own_warnings = self._executor.inspect(step, self._compiled.machine, timeline)
                races += own_races
                warnings += own_warnings
        return tuple(races), tuple(warnings)

    def _compare(
        self, graph: Graph, inputs: dict[str, np.ndarray], computed: dict[str, np.ndarray]
    ) -> tuple[tuple[str, ...], float | None]:
        from archsim.api.verification import compare, compare_floats, sums_narrow_floats

        if self._executor.execute_rounding_once and sums_narrow_floats(graph):
            return compare_floats(graph, inputs, computed, lambda: self._execute(inputs, rounds_once=True))
        return compare(graph, inputs, computed, self._executor.relative_tolerance)

    def _execute(self, inputs: dict[str, np.ndarray], rounds_once: bool = False) -> dict[str, np.ndarray]:
        copies = self._compiled.copies
        if copies == 1:
            return self._execute_on_one_core(inputs, rounds_once)
        shares = {name: _equal_shares(batch, copies) for name, batch in inputs.items()}
        by_core = []
        for core in range(copies):
            own_inputs = {name: parts[core] for name, parts in shares.items()}
            by_core.append(self._execute_on_one_core(own_inputs, rounds_once))
        outputs = {}
        for end in self._compiled.outputs:
            padded = np.concatenate([values[end.name] for values in by_core])
            outputs[end.name] = padded[: end.shape[0]]
        return outputs

    def _execute_on_one_core(self, inputs: dict[str, np.ndarray], rounds_once: bool) -> dict[str, np.ndarray]:
        machine, values = self._compiled.machine, dict(inputs)
        execute = self._executor.execute_rounding_once if rounds_once else self._executor.execute
        assert execute
        for step, timeline in zip(self._compiled.steps, self._step_timelines, strict=True):
            if isinstance(step, HostStep):
                values |= evaluate(step.graph, values)
            else:
                values |= execute(step, machine, timeline, values)
        return values


def _real_values(stored: np.ndarray, end: Endpoint) -> np.ndarray:
    """A float32 tensor's scale is only a hint for a quantiser."""
    if end.scale is not None and end.dtype is not DType.FLOAT32:
        return Quant(end.scale, end.zero_point).real(stored).astype(np.float32)
    return stored.astype(np.float32) if end.dtype.is_float else stored


def _equal_shares(batch: np.ndarray, count: int) -> list[np.ndarray]:
    """The last share is filled up with the batch's first items."""
    items = ceil(len(batch) / count) * count
    return np.split(np.resize(batch, (items, *batch.shape[1:])), count)


def _top_classes(outputs: Mapping[str, np.ndarray]) -> list[list[int]] | None:
    """For each item of the batch, where the only output is a row of scores."""
    if len(outputs) != 1:
        return None
    (scores,) = outputs.values()
    if scores.shape[-1] < 2 or any(size != 1 for size in scores.shape[1:-1]):
        return None
    rows = scores.reshape(-1, scores.shape[-1]).astype(np.float64)
    return np.argsort(-rows, kind="stable")[:, :_TOP_CLASSES].tolist()
