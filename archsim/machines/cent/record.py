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
WORK_COLUMNS = ("read_bytes", "written_bytes", "macs")


def port_of(machine: Cent) -> Resource:
    """All banks together: nearly every byte goes no further than the unit beside its bank."""
    return Resource("DRAM", "port", machine.roofs.dram_bytes_per_cycle)


def on_host(cycles: int, layer: int) -> Timeline:
    busy = from_rows([(0, cycles, layer)])
    return Timeline(cycles, {Resource("host", "host", 1): {BUSY: busy}}, critical={"host": busy})


def sampling(machine: Cent, layer: int) -> Timeline:
    """The host's choice of the next token."""
    return on_host(machine.sampling_cycles, layer)


def timeline_of(devices: Mapping[int, Device], machine: Cent, channels: int | None = None) -> Timeline:
    """`channels` is how many of each device's the stage pays standby energy for, if not all."""
    ticks = max(device.segments[-1].end for device in devices.values())
    tables: dict[Resource, dict[str, np.ndarray]] = {}
    traffic, commands = [], Counter[str]()
    actions: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for number, device in devices.items():
        segments = _Segments(device, machine)
        tables |= {resource: states for resource, states in segments.by_unit(number).items() if len(states[BUSY])}
        traffic.append(segments.traffic(ticks))
        commands.update(segments.totals)
        standby = {}
        if any(segments.totals.values()) or len(devices) == 1:  # one that only receives is charged to its own stage
            active_cycles = segments.totals["active_cycles"]
            standby = standby_actions(ticks, active_cycles, channels or machine.device.channels, machine)
        for layer in segments.layers:
            actions[layer].update(segments.actions(layer, standby))
            actions[layer].update(device.actions[layer])
    tables[port_of(machine)] = {BUSY: flattened(np.concatenate(traffic))}

    energy: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for layer, counts in actions.items():
        for part, amount in joules(counts, machine).items():
            energy[part][layer] = float(amount)
    return Timeline(ticks, tables, dict(commands), critical=_critical_path(devices), energy=dict(energy))


class _Segments:
    """One device's segments, as columns."""

    def __init__(self, device: Device, machine: Cent) -> None:
        ends, causes, layers, _, channels_ends, counts = map(np.array, zip(*device.segments, strict=True))
        self.layers: list[int] = sorted(set(layers.tolist()))
        self.totals = dict(zip(COUNTERS, device.segments[-1].counts, strict=True))
        self._machine, self._causes = machine, causes
        self._spans = spans(np.r_[0, ends[:-1]], ends, layer=layers)
        self._issued = dict(zip(COUNTERS, np.diff(counts, axis=0, prepend=0).T, strict=True))
        self._channels_ends = np.maximum.accumulate(channels_ends)

        # An access that lagged may be counted while another unit held the dispatcher. The next PIM span gets it.
        self._pim = pim = self._of("pim")
        owners = np.searchsorted(pim["end"], ends).clip(max=len(pim) - 1)
        for column, amounts in _work(self._issued, machine).items():
            pim[column] = np.bincount(owners, amounts, len(pim))

    def by_unit(self, number: int) -> dict[Resource, dict[str, np.ndarray]]:
        machine = self._machine
        return {
            Resource(f"PIM{number}", "unit", machine.roofs.macs_per_cycle["PIM"] / machine.devices): {BUSY: self._pim},
            Resource(f"PNM{number}", "unit", machine.pnm.units): {BUSY: self._of("pnm")},
            Resource(f"CXL{number}", "unit", 1): {BUSY: self._of("cxl"), f"{SYNC}: a sender": self._of("wait")},
        }

    def traffic(self, ticks: int) -> np.ndarray:
        """Channels work on after the dispatcher has left them, so spans that their work joins become one."""
        pim = self._pim
        ends = np.maximum(pim["end"], self._channels_ends[self._causes == "pim"].clip(max=ticks))
        firsts = np.flatnonzero(np.r_[True, pim["start"][1:] >= ends[:-1]])
        moved = {column: np.add.reduceat(pim[column], firsts) for column in ("read_bytes", "written_bytes")}
        table = spans(pim["start"][firsts], np.maximum.reduceat(ends, firsts), **moved)
        return table[table["read_bytes"] + table["written_bytes"] > 0]

    def actions(self, layer: int, standby: Mapping[str, float]) -> dict[str, float]:
        """What costs energy in the channels: a layer's commands, and its share of the standby by time."""
        table, own = self._spans, self._spans["layer"] == layer
        share = (table["end"] - table["start"])[own].sum() / table["end"][-1]
        commands = {name: counts[own].sum() for name, counts in self._issued.items()}
        return command_actions(commands, self._machine) | {name: count * share for name, count in standby.items()}

    def _of(self, cause: str) -> np.ndarray:
        return self._spans[self._causes == cause]


def _work(issued: Mapping[str, np.ndarray], machine: Cent) -> dict[str, np.ndarray]:
    """MAC16 reads a burst in every bank, and EWMUL16 reads two and writes one in every group."""
    banks, groups = machine.device.banks, machine.device.bank_groups
    bursts_read = (
        issued["RD"] + issued["MAC"] + issued["RDCP"] + banks * issued["MAC16"] + 2 * groups * issued["EWMUL16"]
    )
    bursts_written = issued["WR"] + issued["WRCP"] + issued["WRA16"] + groups * issued["EWMUL16"]
    burst_values = banks
    return {
        "read_bytes": VALUE_BYTES * burst_values * bursts_read,
        "written_bytes": VALUE_BYTES * burst_values * bursts_written,
        "macs": burst_values * (issued["MAC"] + banks * issued["MAC16"]),
    }


def _critical_path(devices: Mapping[int, Device]) -> dict[str, np.ndarray]:
    """Back from the last device to end, and across to the sender wherever a device waited."""
    rows: dict[str, list[tuple[int, ...]]] = {cause: [] for cause in CAUSES}
    segments = max((device.segments for device in devices.values()), key=lambda each: each[-1].end)
    tick = segments[-1].end
    while tick:
        index = bisect_left(segments, tick, key=lambda segment: segment.end)
        segment = segments[index]
        if segment.cause == "wait":
            segments = devices[segment.sender].segments
        else:
            start = segments[index - 1].end if index else 0
            rows[segment.cause].append((start, tick, segment.layer))
            tick = start
    return {cause: from_rows(found[::-1]) for cause, found in rows.items()}
