"""Reads off a simulated board the quantities that people measure on a real one."""

from archsim.config.rk3588 import Rk3588
from archsim.isa import rk3588 as scripts
from archsim.isa.program import Program
from archsim.kernel.timeline import DMC_BYTES, Timeline
from archsim.machines.rk3588.system import simulate

_Jobs = tuple[scripts.Job, ...]
_WEIGHT_RATE = "weight_bytes_per_second"


class BoardGauge:
    """It runs each mix of jobs once."""

    def __init__(self, machine: Rk3588) -> None:
        self._machine = machine
        self._timelines: dict[_Jobs, Timeline] = {}

    def __call__(self, case: Program | int, quantity: str) -> float:
        """In rows, GB/s, per cent, GMAC/s or ms."""
        machine = self._machine
        if isinstance(case, int):
            return machine.npu.tile_rows(case)
        assert isinstance(case, scripts.Script)
        jobs = case.stages[0]
        timeline = self._run(jobs)
        match quantity.split("_"):
            case ["sum", "bw"]:
                return _rate(timeline, _WEIGHT_RATE, "cpu", "npu") / 1e9
            case [name, "bw"]:
                return _rate(timeline, _WEIGHT_RATE, scripts.MEASURED_ENGINES[name]) / 1e9
            case [name, "retention"]:
                engine = scripts.MEASURED_ENGINES[name]
                alone = self._run(tuple(job for job in jobs if job.engine == engine))
                key = _WEIGHT_RATE if _rate(alone, _WEIGHT_RATE, engine) else "iterations_per_second"
                return 100 * _rate(timeline, key, engine) / _rate(alone, key, engine)
            case ["dmc"]:
                seconds = timeline.ticks / machine.ticks_per_second
                return 100 * timeline.counters[DMC_BYTES] / seconds / machine.dram.bytes_per_second
            case ["mac", "rate"]:
                return _rate(timeline, "macs_per_second", "npu") / 1e9
            case _:
                return 1e3 * timeline.ticks / machine.ticks_per_second

    def _run(self, jobs: _Jobs) -> Timeline:
        if jobs not in self._timelines:
            script = scripts.Script((jobs,))
            scripts.validate(script, self._machine)
            self._timelines[jobs] = simulate(script, self._machine)
        return self._timelines[jobs]


def _rate(timeline: Timeline, key: str, *engines: str) -> float:
    return sum(float(each[key] or 0) for each in timeline.engines if each["engine"] in engines)
