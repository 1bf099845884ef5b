"""The paper's accounting: simulated traces, plus closed forms for CXL and PNM, with nothing overlapping."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import ceil

import numpy as np

from archsim.config.cent import Cent
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.operands import CentSharedBufferAddress
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import Trace
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, Resource, Timeline, Tokens, spans
from archsim.machines.cent.energy import joules
from archsim.machines.cent.record import CAUSES, WORK_COLUMNS, port_of, sampling
from archsim.units.pnm import occupancy

_Team = list[tuple[Timeline, int]]
"""Each trace that a block runs, with the number of devices that run it."""


def account(skeleton: Skeleton, machine: Cent, run: Callable[[Trace], Timeline]) -> Timeline:
    block, embedding = run(skeleton.block), run(skeleton.embedding)
    team: _Team = [(block, 1)]
    if helpers := (skeleton.tensor or 1) - 1:
        team.append((run(skeleton.weights_only), helpers))
    cycles = {"pim": block.ticks, "cxl": _cxl(skeleton, machine), "pnm": skeleton.copies * _pnm(skeleton, machine)}
    on_devices = _blocks_and_embedding(skeleton, machine, cycles, team, embedding)

    if skeleton.tensor:
        devices_used, share = skeleton.requests * skeleton.tensor, 1.0
    else:  # a block's trace covers all the blocks on its device, and the last device is charged as if it were full
        devices_used = ceil(skeleton.blocks / skeleton.copies)
        share = devices_used / skeleton.blocks
    block_joules = {
        part: share * sum(devices * (trace.energy[part][0] + outside_channels) for trace, devices in team)
        for part, outside_channels in joules(_actions(skeleton, machine), machine).items()
    }

    seconds = {f"{cause}_seconds": count / machine.clock for cause, count in cycles.items()}
    watts = sum(block_joules.values()) * skeleton.requests / seconds["pim_seconds"]
    details = seconds | {
        "block_seconds": sum(seconds.values()),
        "embedding_seconds": embedding.ticks / machine.clock,
        "watts": watts,
        "commands": block.counters,
        "devices_used": devices_used,
    }
    return replace(
        in_sequence([on_devices, sampling(machine, layer=skeleton.blocks + 1)]),
        energy={part: dict.fromkeys(range(skeleton.blocks), amount) for part, amount in block_joules.items()},
        tokens=Tokens(finished=skeleton.requests, requests=skeleton.requests, runs=skeleton.requests),
        details=details,
        headlines=(("devices", f"{devices_used} in use; {watts:.0f} W while the channels work"),),
        notes=("the paper's accounting: a trace that computes nothing, and closed forms for CXL and PNM",),
    )


def _blocks_and_embedding(
    skeleton: Skeleton, machine: Cent, cycles: Mapping[str, float], team: _Team, embedding: Timeline
) -> Timeline:
    """Each block spends `cycles` on one cause after another."""
    blocks = skeleton.blocks
    durations = np.tile([cycles[cause] for cause in CAUSES], blocks)
    edges = np.r_[0, np.cumsum(durations).round()]  # rounding the running total keeps the sum true
    starts, ends = edges[:-1].reshape(blocks, -1), edges[1:].reshape(blocks, -1)
    path = {cause: spans(starts[:, at], ends[:, at], layer=range(blocks)) for at, cause in enumerate(CAUSES)}

    ticks = int(edges[-1]) + embedding.ticks
    last = spans([int(edges[-1])], [ticks], layer=blocks)
    for column in WORK_COLUMNS:
        path["pim"][column] = sum(_total(trace, column) * devices for trace, devices in team) // skeleton.copies
        last[column] = _total(embedding, column) // skeleton.copies
    path["pim"] = np.r_[path["pim"], last]

    pim_width = machine.roofs.macs_per_cycle["PIM"] / machine.devices * (skeleton.tensor or 1)
    tables = {Resource(cause.upper(), "unit", pim_width if cause == "pim" else 1): path[cause] for cause in CAUSES}
    tables[port_of(machine)] = path["pim"]
    return Timeline(ticks, {resource: {BUSY: table} for resource, table in tables.items()}, critical=path)


def _total(timeline: Timeline, column: str) -> int:
    return sum(int(states[BUSY][column].sum()) for each, states in timeline.spans.items() if each.role == "unit")


def _cxl(skeleton: Skeleton, machine: Cent) -> float:
    """A block's cycles on links. Shared, it exchanges five vectors of its width and one of its hidden size."""
    cxl, devices = machine.cxl, skeleton.tensor
    send, flit_cycles = machine.transfer_cycles, machine.flit_cycles

    def send_and_gather(values: int, among: int) -> float:
        flits_from_each = ceil(values / (cxl.flit_values * among))
        return send(values) + cxl.latency_cycles + flit_cycles * flits_from_each * (among - 1)

    if not devices:
        return send(skeleton.width)
    return 5 * send_and_gather(skeleton.width, devices) + send_and_gather(skeleton.hidden, devices)


def _sizes(skeleton: Skeleton, machine: Cent) -> tuple[float, float, float]:
    """In slots: the partial sums of a norm, the scores of all heads, and what RoPE turns."""
    lanes = machine.device.banks
    rotated = skeleton.width * (1 + skeleton.kv_heads / skeleton.heads)
    return skeleton.width / lanes**2, skeleton.context * skeleton.heads / lanes, rotated / lanes


def _pnm(skeleton: Skeleton, machine: Cent) -> float:
    """A block's cycles in the PNM units: two norms, the softmax and RoPE."""
    pnm, anywhere = machine.pnm, CentSharedBufferAddress(0)
    sums, scores, rotated = _sizes(skeleton, machine)
    # The cycles for each slot of a full batch.
    add = occupancy(isa.Accumulate(pnm.units, anywhere, anywhere), machine) / pnm.units
    exp = occupancy(isa.Exponent(pnm.units, anywhere, anywhere), machine) / pnm.units
    norm = add * sums + occupancy(isa.Reduction(1, anywhere, anywhere), machine) + pnm.rms_scale_cycles
    softmax = (add + exp) * scores + skeleton.heads * (pnm.add_cycles + pnm.pipelined_softmax_cycles)
    return 2 * norm + softmax + pnm.shuffle_cycles * rotated


def _actions(skeleton: Skeleton, machine: Cent) -> dict[str, float]:
    """What a device does for a block outside its channels, as the authors count it."""
    pnm, heads = machine.pnm, skeleton.heads
    sums, scores, rotated = _sizes(skeleton, machine)
    norm = sums + 2
    return {
        "sb_read": 4 * norm + 3 * scores + 2 * heads + rotated,
        "sb_write": 2 * (norm + scores + heads + rotated),
        "fetch": 2 * (norm + scores + heads) + rotated * machine.device.banks,
        "riscv_cycle": 2 * pnm.rms_scale_cycles + pnm.reciprocal_cycles * heads + pnm.shuffle_cycles * rotated,
        "red": 2 + heads,
        "exp": scores,
        "acc": 2 * sums + scores,
        "link": 10 * skeleton.width + 2 * skeleton.hidden if skeleton.tensor else skeleton.width,
    }
