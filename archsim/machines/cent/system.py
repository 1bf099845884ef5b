"""CENT: devices of PIM channels and PNM units, around one CXL switch."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from string import digits
from typing import NamedTuple

import numpy as np
from simpy import Environment

from archsim.config.cent import Cent
from archsim.isa.cent.formats import AnyProgram
from archsim.isa.cent.program import Passes, Sample, SystemProgram
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import Trace
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import Resource, Timeline, Tokens
from archsim.machines.cent import paper
from archsim.machines.cent.pipeline import Pass, pipelined
from archsim.machines.cent.record import on_host, sampling, timeline_of
from archsim.memory.aim_rules import Rules
from archsim.memory.cxl import Link, Switch
from archsim.units.pim_channel import StuckError
from archsim.units.pim_device import Device


class _StageRun(NamedTuple):
    timeline: Timeline
    link_cycles: dict[Link, float]
    senders: dict[int, list[int]]
    """For each device, whose post each of its receives took."""


def simulate(program: AnyProgram, machine: Cent) -> Timeline:
    try:
        if isinstance(program, Skeleton):
            return paper.account(program, machine, partial(_run_trace, machine=machine))
        if isinstance(program, Passes):
            return _run_passes(program, machine)
        return _run_trace(program, machine) if isinstance(program, Trace) else _run_stages(program, machine).timeline
    except StuckError as cause:
        return Timeline(0, {}, status="deadlock", errors=(f"{cause}. Check the gap table.",))


def _run_trace(trace: Trace, machine: Cent) -> Timeline:
    env = Environment()
    device = Device(env, 0, machine, Rules(machine, is_trace=True), Switch(env, machine))
    env.run(env.process(device.run_trace(trace.records)))
    timeline = timeline_of({0: device}, machine)
    return replace(timeline, details={"commands": timeline.counters})


def _run_stage(program: SystemProgram, sample: Sample, machine: Cent, rules: Rules) -> _StageRun:
    if not sample.stage.devices:
        return _StageRun(on_host(sample.stage.host_cycles, layer=0), {}, {})
    env = Environment()
    switch, streams = Switch(env, machine), dict(zip(sample.stage.devices, sample.code.streams, strict=True))
    devices = {number: Device(env, number, machine, rules, switch) for number in streams}
    for number, device in devices.items():
        env.process(device.run(streams[number]))
    env.run()

    blocked = tuple(
        f"{program.place(number, streams[number], device.waits_at)}: RECV_CXL on device {number} is never sent a post."
        for number, device in devices.items()
        if device.waits_at is not None
    )
    if blocked:
        return _StageRun(Timeline(0, {}, status="deadlock", errors=blocked), {}, {})
    warnings = []
    for number, inbox in enumerate(switch.inboxes):
        unread = sum(delivery.slots for delivery in inbox.items) + (devices[number].unread if number in devices else 0)
        if unread:
            warnings.append(f"{program.origin}: device {number} never receives {unread} of the slots posted to it.")
    timeline = replace(timeline_of(devices, machine, sample.stage.channels), warnings=tuple(warnings))
    return _StageRun(timeline, switch.busy_cycles(), {number: device.senders for number, device in devices.items()})


def _run_stages(program: SystemProgram, machine: Cent) -> Pass:
    """Each shape of stage is simulated once, and its run is moved to the devices and layers of the others."""
    rules = Rules(machine, is_trace=False)
    run_of = cache(lambda shape: _run_stage(program, program.samples[shape], machine, rules))
    parts, link_cycles, senders = [], Counter[Link](), []
    for stage in program.stages:
        run = run_of(stage.shape)
        if run.timeline.status != "ok":
            return Pass(run.timeline, [], link_cycles)
        actual = dict(zip(program.samples[stage.shape].stage.devices, stage.devices, strict=True))
        parts.append(_moved(run.timeline, actual, stage.first_layer))
        for (device, direction), cycles in run.link_cycles.items():
            link_cycles.update({Link(actual.get(device, device), direction): cycles})
        senders.append({actual[device]: [actual[each] for each in found] for device, found in run.senders.items()})
    stations = [stage.station for stage in program.stages]
    if requests := program.requests:
        stations.append(None)
        parts.append(sampling(machine, layer=len(program.layer_names) - 1))

    whole = in_sequence(parts)
    busiest_link = max(link_cycles.values(), default=0) * (requests or 1) / whole.ticks
    timeline = replace(
        whole,
        tokens=Tokens(finished=requests, requests=requests, runs=requests) if requests else None,
        notes=tuple(_notes(program, machine)),
        order=senders,
    )
    return Pass(_described(timeline, program, busiest_link), list(zip(stations, parts, strict=True)), link_cycles)


def _run_passes(passes: Passes, machine: Cent) -> Timeline:
    """A decode step's rate stays that of a full pipeline, whatever the batch."""
    runs = [_run_stages(program, machine) for program, _ in passes.groups]
    if failed := [run.timeline for run in runs if run.timeline.status != "ok"]:
        return failed[0]
    counts, last = [len(tokens) for _, tokens in passes.groups], runs[-1].timeline
    whole, link_cycles = pipelined(runs, counts, passes.batch)
    busiest_link, tokens, notes = max(link_cycles.values(), default=0) / whole.ticks, None, list(last.notes)
    if passes.requests and last.tokens:
        finished = last.tokens.finished * whole.ticks / last.ticks
        tokens = Tokens(finished, passes.requests, runs=finished / passes.batch)
        busiest_link *= tokens.runs
        notes.append(
            f"a batch gains nothing here: seconds is until the last of its {passes.batch} tokens leaves the pipeline, "
            "and tokens a second is that of a pipeline that is kept full"
        )
    if len(counts) < sum(counts):
        notes.append(
            f"{len(counts)} of the prompt's {sum(counts):,} tokens were simulated, and each of the others takes the "
            "time of the nearest; --param samples=N simulates more"
        )
    timeline = replace(whole, tokens=tokens, notes=tuple(notes), order=[run.timeline.order for run in runs])
    return _described(timeline, passes.groups[-1].program, busiest_link)


def _described(timeline: Timeline, program: SystemProgram, busiest_link: float) -> Timeline:
    devices_used = len({device for stage in program.stages for device in stage.devices})
    return replace(
        timeline,
        details={"commands": timeline.counters, "devices_used": devices_used, "link_saturation": busiest_link},
        headlines=(("devices", f"{devices_used} in use; the busiest link is {busiest_link:.1%} full"),),
    )


def _moved(sample: Timeline, devices: Mapping[int, int], first_layer: int) -> Timeline:
    """A sample as it runs on other devices, for later layers."""

    def later(tables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        copies = {name: table.copy() for name, table in tables.items()}
        for table in copies.values():
            table["layer"] += first_layer
        return copies

    def renamed(resource: Resource) -> Resource:
        kind = resource.name.rstrip(digits)
        number = resource.name.removeprefix(kind)
        return resource._replace(name=f"{kind}{devices[int(number)]}") if number else resource

    return replace(
        sample,
        spans={renamed(resource): later(states) for resource, states in sample.spans.items()},
        critical=later(sample.critical),
        energy={
            part: {first_layer + layer: joules for layer, joules in by_layer.items()}
            for part, by_layer in sample.energy.items()
        },
    )


def _notes(program: SystemProgram, machine: Cent) -> Iterator[str]:
    if repeated := len(program.stages) - len(program.samples):
        yield f"{repeated} of the {len(program.stages)} stages repeat the timing of one that has the same shape"
    channels = machine.device.channels
    side_by_side = channels // (next(stage for stage in program.stages if stage.devices).channels or channels)
    if side_by_side > 1:
        yield (
            f"as in the paper, throughput assumes that up to {side_by_side} blocks on a device do not contend for its "
            "dispatcher and Shared Buffer"
        )
    abi = ", ".join(f"{name} {number}" for name, number in machine.abi.model_dump().items())
    yield f"AFids and RISC-V entry points are our assumption: {abi}"
