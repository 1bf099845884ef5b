"""The paper's accounting: simulated traces, plus closed forms for CXL and PNM, with nothing overlapping."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np

from archsim.config.cent import Cent
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import Trace
from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, Resource, Timeline, Tokens, from_rows, spans
from archsim.machines.cent.energy import joules
from archsim.machines.cent.record import CAUSES, port_of
from archsim.units.pnm import occupancy

_WORK = ("read_bytes", "written_bytes", "macs")


def sampling(machine: Cent, layer: int) -> Timeline:
    busy = from_rows([(0, machine.sampling_cycles, layer)])
    return Timeline(machine.sampling_cycles, {Resource("host", "host", 1): {BUSY: busy}}, critical={"host": busy})


def account(skeleton: Skeleton, machine: Cent, run: Callable[[Trace], Timeline]) -> Timeline:
    block, embedding, blocks = run(skeleton.block), run(skeleton.embedding), skeleton.blocks
    others = (skeleton.tensor or 1) - 1
    traces = [(block, 1), *([(run(skeleton.weights_only), others)] if others else [])]
    cycles = {"pim": block.ticks, "cxl": _cxl(skeleton, machine), "pnm": skeleton.copies * _pnm(skeleton, machine)}
    work = {key: sum(_total(each, key) * count for each, count in traces) // skeleton.copies for key in _WORK}
    # Rounding the running total keeps the sum true.
    edges = np.r_[0, np.cumsum(np.tile([cycles[cause] for cause in CAUSES], blocks)).round()]
    path = {
        cause: spans(edges[at:-1:3], edges[at + 1 :: 3], layer=range(blocks), **(work if cause == "pim" else {}))
        for at, cause in enumerate(CAUSES)
    }
    ends = {key: _total(embedding, key) // skeleton.copies for key in _WORK}
    path["pim"] = np.r_[path["pim"], spans(edges[-1:], edges[-1:] + embedding.ticks, layer=blocks, **ends)]
    widths = {"pim": machine.roofs.macs_per_cycle["PIM"] / machine.devices * (others + 1), "cxl": 1, "pnm": 1}
    tables = {Resource(cause.upper(), "unit", widths[cause]): {BUSY: path[cause]} for cause in CAUSES}
    on_devices = Timeline(int(path["pim"]["end"][-1]), tables | {port_of(machine): {BUSY: path["pim"]}}, critical=path)

    used = skeleton.requests * skeleton.tensor if skeleton.tensor else ceil(blocks / skeleton.copies)
    outside, share = joules(_actions(skeleton, machine), machine), 1 if skeleton.tensor else used / blocks
    per_block = {
        part: share * sum(count * (each.energy[part][0] + outside[part]) for each, count in traces) for part in outside
    }
    seconds = {f"{cause}_seconds": count / machine.clock for cause, count in cycles.items()}
    details = seconds | {
        "block_seconds": sum(seconds.values()),
        "embedding_seconds": embedding.ticks / machine.clock,
        "watts": sum(per_block.values()) * skeleton.requests / seconds["pim_seconds"],
        "commands": block.counters,
        "devices_used": used,
    }
    return replace(
        in_sequence([on_devices, sampling(machine, blocks + 1)]),
        energy={part: dict.fromkeys(range(blocks), amount) for part, amount in per_block.items()},
        tokens=Tokens(*[skeleton.requests] * 3),
        details=details,
        headlines=(("devices", f"{used} in use; {details['watts']:.0f} W while the channels work"),),
        notes=("the paper's accounting: a trace that computes nothing, and closed forms for CXL and PNM",),
    )


def _total(timeline: Timeline, column: str) -> int:
    return sum(int(states[BUSY][column].sum()) for each, states in timeline.spans.items() if each.role == "unit")


def _cxl(skeleton: Skeleton, machine: Cent) -> float:
    cxl, devices = machine.cxl, skeleton.tensor
    flit = cxl.flit_bytes * machine.clock / (machine.link_lanes * cxl.lane_bytes_per_second)

    def send(values: int) -> float:
        return cxl.latency_cycles + flit * ceil(values / cxl.flit_values)

    def send_and_gather(values: int, among: int) -> float:
        return send(values) + cxl.latency_cycles + flit * ceil(values / (cxl.flit_values * among)) * (among - 1)

    if not devices:
        return send(skeleton.width)
    return 5 * send_and_gather(skeleton.width, devices) + send_and_gather(skeleton.hidden, devices)


def _sizes(skeleton: Skeleton, machine: Cent) -> tuple[float, float, float]:
    """In slots: the partial sums of a norm, the scores of all heads, and what RoPE turns."""
    lanes = machine.device.banks
    rotated = skeleton.width * (1 + skeleton.kv_heads / skeleton.heads)
    return skeleton.width / lanes**2, skeleton.context * skeleton.heads / lanes, rotated / lanes


def _pnm(skeleton: Skeleton, machine: Cent) -> float:
    pnm, (sums, scores, rotated) = machine.pnm, _sizes(skeleton, machine)
    add, exp = (occupancy(kind, pnm.units, machine) / pnm.units for kind in (isa.Accumulate, isa.Exponent))
    norm = add * sums + occupancy(isa.Reduction, 1, machine) + pnm.rms_scale_cycles
    softmax = (add + exp) * scores + skeleton.heads * (pnm.add_cycles + pnm.pipelined_softmax_cycles)
    return 2 * norm + softmax + pnm.shuffle_cycles * rotated


def _actions(skeleton: Skeleton, machine: Cent) -> dict[str, float]:
    """What a device does for a block outside its channels."""
    pnm, heads, (sums, scores, rotated) = machine.pnm, skeleton.heads, _sizes(skeleton, machine)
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
