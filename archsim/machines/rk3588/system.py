"""RK3588: a mix of jobs on one board, or a model's products one after another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from archsim.config.rk3588 import Rk3588
from archsim.isa.rk3588 import Job, Script
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import DMC_BYTES, Region, Timeline
from archsim.machines.rk3588.board import Board

_PORT_SPANS_OF_A_PRODUCT = 64


def simulate(script: Script, machine: Rk3588) -> Timeline:
    if script.is_model:
        return _model(script, machine)
    record, names = Board(machine).run(script.stages[0]), script.region_names()
    regions = tuple(Region(name, *record.extent(index)) for index, name in enumerate(names))
    engines = tuple({"name": name, **record.rates(index)} for index, name in enumerate(names))
    return replace(record.timeline(), regions=regions, engines=engines)


def _model(script: Script, machine: Rk3588) -> Timeline:
    """Each distinct product is simulated once. A large one of a single row is scaled up from part of its outputs."""
    samples, scales = {}, {}
    for stage in dict.fromkeys(script.stages):
        shortened = script.as_simulated(stage, machine)
        scales[stage] = _outputs(stage) / _outputs(shortened)
        record = Board(machine, gap_scale=1 / scales[stage]).run(shortened)
        samples[stage] = record.timeline(most_port_spans=_PORT_SPANS_OF_A_PRODUCT)
    layers = [_stretched(samples[stage], scales[stage], layer) for layer, stage in enumerate(script.stages)]
    scaled = sum(scales[stage] > 1 for stage in script.stages)
    note = f"{scaled} of the {len(script.stages)} products were scaled up from a shorter simulation"
    return replace(in_sequence(layers), notes=(note,) if scaled else ())


def _outputs(jobs: Sequence[Job]) -> int:
    return sum(job.outputs for job in jobs)


def _stretched(sample: Timeline, scale: float, layer: int) -> Timeline:
    """A sample that stands for `scale` times as much of one layer."""

    def grown(tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        copies = {name: table.copy() for name, table in tables.items()}
        for table in copies.values():
            table["start"] = np.round(table["start"] * scale)
            table["end"] = np.round(table["end"] * scale)
            table["scale"] *= scale
            table["layer"] = layer
        return copies

    return replace(
        sample,
        ticks=round(sample.ticks * scale),
        spans={resource: grown(states) for resource, states in sample.spans.items()},
        critical=grown(sample.critical),
        counters={DMC_BYTES: sample.counters[DMC_BYTES] * scale},
    )
