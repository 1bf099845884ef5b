"""The figures of cores that each ran a stream of their own, and waited for each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.kernel.sequence import joined_energy, joined_tables
from archsim.kernel.timeline import Region, Release, Timeline, spans
from archsim.machines.kea1.energy import energy
from archsim.machines.kea1.record import Record
from archsim.units.progress import CORE_SIGNAL, CORE_WAIT

SIGNALLING = "core signal"
"""On the critical path, the time that a signal takes from one core to another."""


class _Place(NamedTuple):
    core: int
    pc: int


def together(
    whole: Timeline, records: Sequence[Record], timelines: Sequence[Timeline], last: int, machine: Kea1
) -> Timeline:
    """`whole` has the spans of all cores, and otherwise is the timeline of core `last`."""
    errors = tuple(chain.from_iterable(each.errors for each in timelines))
    whole = replace(whole, order=np.concatenate([record.start for record in records]), errors=errors)
    if whole.status != "ok":
        return whole
    senders = _senders(records)
    for wait, signal in senders.items():
        release = Release(*_name_and_cycle(records, signal), *_name_and_cycle(records, wait))
        records[wait.core].from_other_cores.append(release)
    return replace(
        whole,
        regions=_widest([region for each in timelines for region in each.regions]),
        warnings=tuple(chain.from_iterable(each.warnings for each in timelines)),
        critical=_critical_path(records, senders, last, whole.ticks, machine),
        energy=joined_energy([energy(record.code, machine, [record.work]) for record in records]),
    )


def _senders(records: Sequence[Record]) -> dict[_Place, _Place]:
    """For each CORE_WAIT, the CORE_SIGNAL that let it pass."""
    signals = [record.code.of(CORE_SIGNAL).pcs.tolist() for record in records]
    return {
        _Place(core, pc): _Place(wait["core"], signals[wait["core"]][wait["count"] - 1])
        for core, record in enumerate(records)
        for pc, wait in record.code.of(CORE_WAIT).rows()
    }


def _name_and_cycle(records: Sequence[Record], place: _Place) -> tuple[str, int]:
    record = records[place.core]
    return record.unit_name(place.pc), int(record.start[place.pc])


def _widest(regions: Sequence[Region]) -> tuple[Region, ...]:
    """A region lasts from when the first core begins it until the last ends it."""
    found: dict[str, Region] = {}
    for name, start, end in regions:
        known = found.get(name, Region(name, start, end))
        found[name] = Region(name, min(start, known.start), max(end, known.end))
    return tuple(found.values())


def _critical_path(
    records: Sequence[Record], senders: Mapping[_Place, _Place], core: int, until: int, machine: Kea1
) -> dict[str, np.ndarray]:
    """Backwards from the end. At a CORE_WAIT that passed just as its signal arrived, it goes on in the sender."""
    delay = 1 + machine.dispatch.core_signal_cycles
    held_by: list[dict[int, _Place]] = [{} for _ in records]
    for wait, signal in senders.items():
        if records[wait.core].start[wait.pc] == records[signal.core].start[signal.pc] + delay:
            held_by[wait.core][wait.pc] = signal
    paths = [record.path for record in records]
    pc, legs, sent = paths[core].last_to_end, [], []
    while True:
        moments = paths[core].moments_before(pc, stops=held_by[core])
        legs.append(paths[core].spans(moments, until))
        if (first := int(moments[0])) not in held_by[core]:
            break
        core, pc = held_by[core][first]
        until = int(records[core].start[pc])
        sent.append(until)
    starts = np.array(sent[::-1], np.int64)
    return joined_tables(legs[::-1]) | {SIGNALLING: spans(starts, starts + delay)}
