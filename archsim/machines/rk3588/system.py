"""RK3588: a mix of jobs on one board, or a model's steps one after another."""

from dataclasses import replace

import numpy as np

from archsim.config.rk3588 import Rk3588
from archsim.isa.rk3588 import Script
from archsim.isa.rk3588_jobs import is_on_host
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, DMC_BYTES, Region, Resource, Timeline, spans
from archsim.machines.rk3588.board import Board

_PORT_SPANS_OF_A_STAGE = 64
_HOST = Resource("host", "host", 1)
"""Busy while a model waits for a loop on the CPU."""


def simulate(script: Script, machine: Rk3588) -> Timeline:
    if script.parts:
        return _model(script, machine)
    record, names = Board(machine).run(script.stages[0]), script.region_names()
    regions = tuple(Region(name, *record.extent(index)) for index, name in enumerate(names))
    engines = tuple({"name": name, **record.rates(index)} for index, name in enumerate(names))
    return replace(record.timeline(), regions=regions, engines=engines)


def _model(script: Script, machine: Rk3588) -> Timeline:
    """Each stage finds the board idle, so each distinct one is simulated once."""
    shares = {stage: script.share_simulated(stage, machine) for stage in dict.fromkeys(script.stages)}
    samples = {
        stage: Board(machine, share).run(stage).timeline(most_port_spans=_PORT_SPANS_OF_A_STAGE)
        for stage, share in shares.items()
    }
    # A core's peak depends on its job, and a report has one for each core.
    by_width = sorted({each for sample in samples.values() for each in sample.spans}, key=lambda each: each.width)
    widest = {resource.name: resource for resource in by_width}
    for stage, sample in samples.items():
        tables = {widest[each.name]: states for each, states in sample.spans.items()}
        if is_on_host(stage):
            tables[_HOST] = {BUSY: spans([0], [sample.ticks])}
        samples[stage] = replace(sample, spans=tables)
    stages = [
        _stretched(samples[stage], times / shares[stage], layer)
        for stage, (layer, times) in zip(script.stages, script.parts, strict=True)
    ]
    scaled = sum(shares[stage] < 1 for stage in script.stages)
    note = f"{scaled} of the {len(script.stages)} steps were scaled up from a shorter simulation"
    return replace(in_sequence(stages), notes=(note,) if scaled else ())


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
