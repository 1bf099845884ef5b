"""The Plan that users hold: it times, checks, executes and verifies a compiler's plan."""

from collections.abc import Mapping
from functools import cached_property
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
from archsim.isa.program import Program
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import Resource, Timeline
from archsim.plan import Compiled, HostStep
from archsim.reports.measured import Measured
from archsim.reports.result import Outcome, Result
from archsim.target import Executor
from archsim.units.host import run_on_host
from archsim.workloads.graph import Graph
from archsim.workloads.interpreter import evaluate

_TOP_CLASSES = 5


class Plan(Product):
    """A compiled workload. It is timed and checked for races once, however often it runs."""

    def __init__(self, compiled: Compiled, preprocessing: Preprocessing) -> None:
        self._plan = compiled
        self._preprocessing = preprocessing
        self._files_read = inputs_so_far()

    def __repr__(self) -> str:
        return f"<Plan of {self._plan.name} for {self._plan.machine.name}>"

    @property
    def inputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each input, by name."""
        return {end.name: (end.shape, str(end.dtype)) for end in self._plan.inputs}

    @property
    def outputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each output, by name."""
        return {end.name: (end.shape, str(end.dtype)) for end in self._plan.outputs}

    @public
    def run(self, inputs: Inputs | None = None, *, verify: bool = False, values: bool = False) -> Result:
        """Time the plan, and compute its outputs if given `inputs`, `verify` or `values`.

        An input is an array or a file; several go in a dict by name. With none, a model runs on seeded noise
        and a ready program on zeros. `verify` compares the outputs with the model's reference.
        """
        graph = self._plan.graph
        if (verify or values or inputs is not None) and not self._computes:
            raise InputError(
                f"{self._plan.machine.name} is modelled for timing only. Leave out inputs, outputs and --verify."
            )
        if verify and graph is None:
            raise InputError(f"{self._plan.name}: a ready program has no model to verify against. Run the model.")
        if inputs is None and not (verify or values):
            return self._timed()
        if inputs is None:
            staged = tensors.default_inputs(self._plan.inputs, seeded=graph is not None)
        else:
            staged = tensors.read_inputs(inputs, self._plan.inputs, self._preprocessing)
        checked = self.check()
        if checked.status != "ok":
            return checked
        computed = self._execute(staged)
        mismatches, error = self._compare(graph, staged, computed) if verify and graph else ((), None)
        outputs = {end.name: computed[end.name] for end in self._plan.outputs}
        classes = _top_classes(outputs) if inputs is not None else None
        verified = not mismatches if verify else None
        outcome = Outcome("mismatch" if mismatches else "ok", verified, error, classes, checked.warnings, mismatches)
        return Result(self._plan.machine, self._measured, outcome, outputs)

    @public
    def check(self) -> Result:
        """Time the plan and look for deadlocks, races and unwritten reads, without computing values."""
        if self._timeline.status != "ok" or not self._computes:
            return self._timed()
        races, warnings = self._findings
        warnings = (*self._timeline.warnings, *warnings)
        return Result(
            self._plan.machine, self._measured, Outcome("race" if races else "ok", errors=races, warnings=warnings)
        )

    @public
    def save(self, path: str | Path) -> list[Path]:
        """Write the format that the suffix names. Returns the files; the first is the one to run."""
        files = plan_files.files(self._plan, Path(path))
        write_files(files)
        return list(files)

    @property
    def _computes(self) -> bool:
        return _registry.target(self._plan.machine.kind).executor is not None

    @property
    def _executor(self) -> Executor[Machine, Program]:
        executor = _registry.target(self._plan.machine.kind).executor
        assert executor
        return executor

    def _timed(self) -> Result:
        timeline = self._timeline
        outcome = Outcome(timeline.status, errors=timeline.errors, warnings=timeline.warnings)
        return Result(self._plan.machine, self._measured, outcome)

    @cached_property
    def _measured(self) -> Measured:
        return Measured(self._plan, self._timeline)

    @cached_property
    def _step_timelines(self) -> list[Timeline]:
        machine = self._plan.machine
        _registry.target(machine.kind).check(self._plan, machine)
        timed = {id(step): _registry.target(machine.kind).simulate(step, machine) for step in self._plan.programs}
        ports = (resource for timeline in timed.values() for resource in timeline.spans if resource.role == "port")
        port = next(ports, Resource("DRAM", "port", machine.roofs.dram_bytes_per_cycle))
        return [
            run_on_host(step.graph, step.first_layer, self._plan.copies, machine, port)
            if isinstance(step, HostStep)
            else timed[id(step)]
            for step in self._plan.steps
        ]

    @cached_property
    def _timeline(self) -> Timeline:
        return in_sequence(self._step_timelines)

    @cached_property
    def _findings(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        machine = self._plan.machine
        found = [
            self._executor.inspect(step, machine, timeline)
            for step, timeline in zip(self._plan.steps, self._step_timelines, strict=True)
            if not isinstance(step, HostStep)
        ]
        return tuple(race for races, _ in found for race in races), tuple(text for _, texts in found for text in texts)

    def _compare(
        self, graph: Graph, inputs: dict[str, np.ndarray], computed: dict[str, np.ndarray]
    ) -> tuple[tuple[str, ...], float | None]:
        from archsim.api.verification import compare, compare_floats, sums_narrow_floats

        if self._executor.execute_rounding_once and sums_narrow_floats(graph):
            return compare_floats(graph, inputs, computed, lambda: self._execute(inputs, rounds_once=True))
        return compare(graph, inputs, computed, self._executor.relative_tolerance)

    def _execute(self, inputs: dict[str, np.ndarray], rounds_once: bool = False) -> dict[str, np.ndarray]:
        if (copies := self._plan.copies) == 1:
            return self._execute_on_one_core(inputs, rounds_once)
        parts = {
            name: np.split(np.resize(value, (-(-len(value) // copies) * copies, *value.shape[1:])), copies)
            for name, value in inputs.items()
        }
        done = [
            self._execute_on_one_core({name: each[at] for name, each in parts.items()}, rounds_once)
            for at in range(copies)
        ]
        return {
            end.name: np.concatenate([each[end.name] for each in done])[: end.shape[0]] for end in self._plan.outputs
        }

    def _execute_on_one_core(self, inputs: dict[str, np.ndarray], rounds_once: bool) -> dict[str, np.ndarray]:
        machine, values = self._plan.machine, dict(inputs)
        execute = self._executor.execute_rounding_once if rounds_once else self._executor.execute
        assert execute
        for step, timeline in zip(self._plan.steps, self._step_timelines, strict=True):
            if isinstance(step, HostStep):
                values |= evaluate(step.graph, values)
            else:
                values |= execute(step, machine, timeline, values)
        return values


def _top_classes(outputs: Mapping[str, np.ndarray]) -> list[list[int]] | None:
    """For each item of the batch, where the only output is a row of scores."""
    scores, *others = list(outputs.values()) or [np.zeros(1)]
    if others or scores.shape[-1] < 2 or any(size != 1 for size in scores.shape[1:-1]):
        return None
    rows = scores.reshape(-1, scores.shape[-1]).astype(np.float64)
    return np.argsort(-rows, kind="stable")[:, :_TOP_CLASSES].tolist()
