"""The steps of a server as real programs: each is compiled and simulated once, as `archsim run` would."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from archsim.api.loading import Request, check_names, load_plan
from archsim.api.watching import Watch
from archsim.config.machine import Machine
from archsim.errors import CompileError, InputError, UnavailableError, UnknownNameError
from archsim.reports.records import Row

Phase = Literal["prefill", "decode"]
_LENGTH_KEYS = {"prefill": "prompt", "decode": "context"}
_SET_BY_THE_SERVER = {
    "batch": "Use --max-batch",
    "prompt": "Use --prompt",
    "context": "Use --prompt and --generate",
    "part": "A server runs the whole model, so leave it out",
}
_KEPT = (
    "workload", "seconds", "energy_joules", "energy_by_part", "precision", "memory", "requests_in_flight",
    "prefill_tokens_per_second", "bound", "notes", "not_modelled", "estimate_rests_on",
)  # fmt: skip


class Shape(NamedTuple):
    phase: Phase
    batch: int
    length: int
    """The prompt or the context of each request."""

    def __str__(self) -> str:
        return f"a {self.phase} step with batch={self.batch} and {_LENGTH_KEYS[self.phase]}={self.length}"


class Cost(NamedTuple):
    seconds: float
    joules: float
    """Without leakage, which goes on between steps too. 0 on a machine without energy figures."""


class RefusedError(CompileError):
    def __init__(self, shape: Shape, reason: str) -> None:
        super().__init__(shape, reason)  # SimPy makes a copy from these when the error leaves a process
        self.shape, self.reason = shape, reason

    def __str__(self) -> str:
        return f"Serving needs {self.shape}, which is refused: {self.reason}"


class Programs:
    def __init__(self, machine: Machine, model: str | Path, params: Mapping[str, object]) -> None:
        for key in params.keys() & _SET_BY_THE_SERVER.keys():
            raise InputError(f"--param {key}: the server chooses this for each step. {_SET_BY_THE_SERVER[key]}.")
        self.machine, self._request = machine, Request(model, params)
        self.results: dict[Shape, Row] = {}
        self._check_is_language_model()
        self._watch = Watch.of(machine, self._request_for(Shape("decode", 1, 1)))

    def result(self, shape: Shape) -> Row:
        if shape not in self.results:
            with self._watch.unchanged():
                try:
                    found = load_plan(self.machine, self._request_for(shape), needs_values=False).run().to_dict()
                except UnavailableError:
                    raise
                except InputError as error:
                    raise RefusedError(shape, str(error)) from None
            if found["status"] != "ok":
                raise RefusedError(shape, f"it ends in a {found['status']}. {' '.join(found['errors'][:1])}")
            if not (found["memory"] or {}).get("capacity_bytes"):
                raise InputError(f"{self.machine.name} does not say how much memory it has, so it cannot serve.")
            self.results[shape] = {key: found[key] for key in _KEPT}
        return self.results[shape]

    def cost(self, shape: Shape) -> Cost:
        result = self.result(shape)
        leakage = (result["energy_by_part"] or {}).get("leakage", 0) if self.machine.silicon else 0
        return Cost(result["seconds"], (result["energy_joules"] or 0) - leakage)

    def runs(self, shape: Shape) -> bool:
        try:
            self.result(shape)
        except RefusedError:
            return False
        return True

    def _request_for(self, shape: Shape) -> Request:
        own = {"batch": shape.batch, _LENGTH_KEYS[shape.phase]: shape.length}
        return self._request._replace(params={**self._request.params, **own})

    def _check_is_language_model(self) -> None:
        try:
            for shape in (Shape("prefill", 1, 1), Shape("decode", 1, 1)):
                check_names(self.machine, self._request_for(shape))
        except UnknownNameError:
            check_names(self.machine, self._request)  # the fault may be in a name that the user gave
            raise InputError(
                f"{self._request.workload}: only a language model that takes --param prompt and --param context can "
                "be served. Name one, such as smollm2_135m or a config.json."
            ) from None
