"""Turns what the devices of one CENT stage wrote down into a Timeline."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from archsim.config.cent import VALUE_BYTES, Cent
from archsim.kernel.timeline import BUSY, SYNC, Resource, Timeline, flattened, from_rows, spans
from archsim.machines.cent.energy import command_actions, joules, standby_actions
from archsim.memory.aim_rules import COUNTERS
from archsim.units.pim_device import Device

CAUSES = ("pim", "cxl", "pnm")


def port_of(machine: Cent) -> Resource:
    """All banks together: nearly every byte goes no further than the unit beside its bank."""
    return Resource("DRAM", "port", machine.roofs.dram_bytes_per_cycle)


def record(devices: Mapping[int, Device], machine: Cent, channels: int | None) -> Timeline:
    ticks = max(device.segments[-1].end for device in devices.values())
    tables, traffic, commands = {}, [], Counter[str]()
    actions: defaultdict[int, Counter] = defaultdict(Counter)
    for number, device in devices.items():
        ends, causes, layers, _, channel_ends, totals = map(np.array, zip(*device.segments, strict=True))
        issued = dict(zip(COUNTERS, np.diff(totals, axis=0, prepend=0).T, strict=True))
        table = spans(np.r_[0, ends[:-1]], ends, layer=layers, **_work(issued, machine))
        # A read or write that lagged may be counted while another unit held the dispatcher.
        pim = table[causes == "pim"]
        owner = np.searchsorted(pim["end"], ends).clip(max=len(pim) - 1)
        for column in ("read_bytes", "written_bytes", "macs"):
            pim[column] = np.bincount(owner, table[column], len(pim))
        bare = spans(table["start"], ends, layer=layers)
        tables[Resource(f"PIM{number}", "unit", machine.roofs.macs_per_cycle["PIM"] / machine.devices)] = {BUSY: pim}
        tables[Resource(f"PNM{number}", "unit", machine.pnm.units)] = {BUSY: bare[causes == "pnm"]}
        link = {BUSY: bare[causes == "cxl"], f"{SYNC}: a sender": bare[causes == "wait"]}
        tables[Resource(f"CXL{number}", "unit", 1)] = link
        traffic.append(_traffic(pim, np.maximum.accumulate(channel_ends)[causes == "pim"].clip(max=ticks)))
        commands.update(dict(zip(COUNTERS, totals[-1].tolist(), strict=True)))
        works = totals[-1].any() or len(devices) == 1  # one that only receives is charged to its own stage
        standby = standby_actions(ticks, totals[-1][-1], channels or machine.device.channels, machine) if works else {}
        for layer in np.unique(layers).tolist():
            own = layers == layer
            share = (ends - table["start"])[own].sum() / ends[-1]
            actions[layer].update(command_actions({name: each[own].sum() for name, each in issued.items()}, machine))
            actions[layer].update({name: count * share for name, count in standby.items()})
            actions[layer].update(device.actions[layer])
    energy: dict[str, dict[int, float]] = defaultdict(dict)
    for layer, counts in actions.items():
        for part, amount in joules(counts, machine).items():
            energy[part][layer] = float(amount)
    tables = {resource: states for resource, states in tables.items() if len(states[BUSY])}
    tables[port_of(machine)] = {BUSY: flattened(np.concatenate(traffic))}
    return Timeline(ticks, tables, dict(commands), critical=_critical_path(devices), energy=dict(energy))


def _work(n: Mapping[str, np.ndarray], machine: Cent) -> dict[str, np.ndarray]:
    banks, groups = machine.device.banks, machine.device.bank_groups
    read = n["RD"] + n["MAC"] + n["RDCP"] + banks * n["MAC16"] + 2 * groups * n["EWMUL16"]
    written = n["WR"] + n["WRCP"] + n["WRA16"] + groups * n["EWMUL16"]
    burst = VALUE_BYTES * banks
    return {
        "read_bytes": burst * read,
        "written_bytes": burst * written,
        "macs": banks * (n["MAC"] + banks * n["MAC16"]),
    }


def _traffic(pim: np.ndarray, channel_ends: np.ndarray) -> np.ndarray:
    """Channels work on after the dispatcher has left them, so spans that their work joins become one."""
    ends = np.maximum(pim["end"], channel_ends)
    firsts = np.flatnonzero(np.r_[True, pim["start"][1:] >= ends[:-1]])
    moved = {column: np.add.reduceat(pim[column], firsts) for column in ("read_bytes", "written_bytes")}
    table = spans(pim["start"][firsts], np.maximum.reduceat(ends, firsts), **moved)
    return table[table["read_bytes"] + table["written_bytes"] > 0]


def _critical_path(devices: Mapping[int, Device]) -> dict[str, np.ndarray]:
    """Back from the last device to end, and across to the sender wherever a device waited."""
    rows: dict[str, list[tuple[int, ...]]] = {cause: [] for cause in CAUSES}
    segments = max((device.segments for device in devices.values()), key=lambda each: each[-1].end)
    tick = segments[-1].end
    while tick:
        index = bisect_left(segments, tick, key=lambda segment: segment.end)
        segment, start = segments[index], segments[index - 1].end if index else 0
        if segment.cause == "wait":
            segments = devices[segment.sender].segments
        else:
            rows[segment.cause].append((start, tick, segment.layer))
            tick = start
    return {cause: from_rows(found[::-1]) for cause, found in rows.items()}
