"""CENT: devices of PIM channels and PNM units, around one CXL switch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from simpy import Environment, Store

from archsim.config.cent import Cent
from archsim.isa.cent.formats import AnyProgram
from archsim.isa.cent.program import Code, Stage, SystemProgram
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import Trace
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import Resource, Timeline, Tokens
from archsim.machines.cent import paper
from archsim.machines.cent.record import record
from archsim.memory.aim_rules import Rules
from archsim.memory.cxl import Switch
from archsim.units.pim_channel import StuckError
from archsim.units.pim_device import Device


class _Sample(NamedTuple):
    timeline: Timeline
    link_cycles: dict[tuple[int, str], float]
    senders: dict[int, list[int]]


def simulate(program: AnyProgram, machine: Cent) -> Timeline:
    try:
        if isinstance(program, Skeleton):
            return paper.account(program, machine, partial(_run_trace, machine=machine))
        return _run_trace(program, machine) if isinstance(program, Trace) else _run_stages(program, machine)
    except StuckError as cause:
        return Timeline(0, {}, status="deadlock", errors=(f"{cause}. Check the gap table.",))


def _run_trace(trace: Trace, machine: Cent) -> Timeline:
    env = Environment()
    device = Device(env, 0, machine, Rules(machine, is_trace=True), Switch(env, machine), lambda _: Store(env))
    env.run(env.process(device.run_trace(trace.records)))
    timeline = record({0: device}, machine, None)
    return replace(timeline, details={"commands": timeline.counters})


def _run_stage(program: SystemProgram, stage: Stage, code: Code, machine: Cent, rules: Rules) -> _Sample:
    env = Environment()
    switch, inboxes = Switch(env, machine), [Store(env) for _ in range(machine.devices)]
    devices = {number: Device(env, number, machine, rules, switch, inboxes.__getitem__) for number in stage.devices}
    for device, stream in zip(devices.values(), code.streams, strict=True):
        env.process(device.run(stream))
    env.run()
    if blocked := tuple(
        f"{program.place(number, stream, device.waits_at)}: RECV_CXL on device {number} is never sent a post."
        for (number, device), stream in zip(devices.items(), code.streams, strict=True)
        if device.waits_at is not None
    ):
        return _Sample(Timeline(0, {}, status="deadlock", errors=blocked), {}, {})
    warnings = tuple(
        f"{program.origin}: device {number} never receives {count} of the slots posted to it."
        for number, inbox in enumerate(inboxes)
        if (count := devices[number].unread if number in devices else sum(post[1] for post in inbox.items))
    )
    timeline = replace(record(devices, machine, stage.channels), warnings=warnings)
    return _Sample(timeline, switch.busy_cycles(), {number: device.senders for number, device in devices.items()})


def _run_stages(program: SystemProgram, machine: Cent) -> Timeline:
    rules = Rules(machine, is_trace=False)
    sample = cache(lambda shape: _run_stage(program, *program.samples[shape], machine, rules))
    parts, links, order = [], Counter[Any](), []
    for stage in program.stages:
        first, (timeline, link_cycles, senders) = program.samples[stage.shape][0], sample(stage.shape)
        if timeline.status != "ok":
            return timeline
        moved = dict(zip(first.devices, stage.devices, strict=True))
        parts.append(_moved(timeline, moved, stage.first_layer))
        links.update({(moved.get(number, number), way): cycles for (number, way), cycles in link_cycles.items()})
        order.append({moved[number]: [moved[each] for each in found] for number, found in senders.items()})
    if program.requests:
        parts.append(paper.sampling(machine, layer=len(program.layer_names) - 1))
    whole, requests = in_sequence(parts), program.requests
    busiest_link = max(links.values(), default=0) * (requests or 1) / whole.ticks
    details = {"commands": whole.counters, "devices_used": len({n for stage in program.stages for n in stage.devices})}
    return replace(
        whole,
        tokens=Tokens(requests, requests, requests) if requests else None,
        details=details | {"link_saturation": busiest_link},
        headlines=(("devices", f"{details['devices_used']} in use; the busiest link is {busiest_link:.1%} full"),),
        notes=tuple(_notes(program, machine)),
        order=order,
    )


def _moved(sample: Timeline, devices: dict[int, int], first_layer: int) -> Timeline:
    """A sample as it runs on other devices, for later layers."""

    def later(tables: dict[str, Any]) -> dict[str, Any]:
        copies = {name: table.copy() for name, table in tables.items()}
        for table in copies.values():
            table["layer"] += first_layer
        return copies

    def renamed(resource: Resource) -> Resource:
        kind = resource.name.rstrip("0123456789")
        number = resource.name.removeprefix(kind)
        return resource._replace(name=f"{kind}{devices[int(number)]}") if number else resource

    return replace(
        sample,
        spans={renamed(resource): later(states) for resource, states in sample.spans.items()},
        critical=later(sample.critical),
        energy={part: {at + first_layer: j for at, j in layers.items()} for part, layers in sample.energy.items()},
    )


def _notes(program: SystemProgram, machine: Cent) -> Iterator[str]:
    if repeated := len(program.stages) - len(program.samples):
        yield f"{repeated} of the {len(program.stages)} stages repeat the timing of one that has the same shape"
    if (side_by_side := machine.device.channels // (program.stages[0].channels or machine.device.channels)) > 1:
        yield (
            f"as in the paper, throughput assumes that up to {side_by_side} blocks on a device do not contend for its "
            "dispatcher and Shared Buffer"
        )
    abi = ", ".join(f"{name} {number}" for name, number in machine.abi.model_dump().items())
    yield f"AFids and RISC-V entry points are our assumption: {abi}"
