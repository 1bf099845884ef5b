"""A run as Trace Event JSON: a track for each unit, flows between them, and counters for the bus."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from archsim.kernel.timeline import BUSY
from archsim.reports.measured import Measured

_BUS_WINDOWS = 2000
_PROCESS = 1


def trace_events(run: Measured) -> bytes:
    lines = ",\n".join(json.dumps({"pid": _PROCESS} | event) for event in _events(run))
    return f'{{"displayTimeUnit": "ns", "traceEvents": [\n{lines}\n]}}\n'.encode()


def _events(run: Measured) -> Iterator[dict[str, Any]]:
    plan, timeline = run.plan, run.timeline
    microseconds, names = 1e6 / plan.machine.ticks_per_second, dict(enumerate(layer.name for layer in plan.layers))
    tracks: dict[str, int] = {}

    def on(track: str, start: int, end: int | None = None, **fields: Any) -> dict[str, Any]:
        """Viewers count whole nanoseconds, so both ends are rounded to those, or slices would overlap."""
        first, last = (round(tick * microseconds, 3) for tick in (start, start if end is None else end))
        length = {} if end is None else {"ph": "X", "dur": round(last - first, 3)}
        return {"tid": tracks.setdefault(track, len(tracks) + 1), "ts": first, **length, **fields}

    for resource, states in timeline.spans.items():
        if resource.role != "port":
            tracks[resource.name] = len(tracks) + 1
            for start, end, layer, read, written, macs, scale in states[BUSY].tolist():
                amounts = {"read_bytes": read, "written_bytes": written, "macs": macs}
                args = {key: round(count * scale) for key, count in amounts.items() if count}
                if end > start:
                    yield on(resource.name, start, end, name=names.get(layer, BUSY), cat=BUSY, args=args)
    for cause, table in timeline.critical.items():
        for start, end, layer, *_ in table[table["end"] > table["start"]].tolist():
            yield on("critical path", start, end, name=cause, cat="critical", args={"layer": names.get(layer)})
    flows = ((offset, flow) for offset, view in timeline.views for flow in view.releases())
    for number, (offset, (sender, sent, receiver, received)) in enumerate(flows):
        for track, tick, name, phase in ((sender, sent, "SIGNAL", "s"), (receiver, received, "WAIT", "f")):
            yield on(track, offset + tick, offset + tick, name=name, cat="sync")
            yield on(track, offset + tick, name="event", cat="sync", ph=phase, id=number, bp="e")
    bus, clock = run.sampled(np.linspace(0, timeline.ticks, _BUS_WINDOWS + 1)), plan.machine.clock
    for start, end, read, written, saturation in zip(*bus.values(), strict=True):
        at, per_second = {"ph": "C", "ts": start * 1e6 / clock}, clock / 1e9 / max(end - start, 1)
        yield at | {"name": "DRAM, GB/s", "args": {"read": read * per_second, "write": written * per_second}}
        yield at | {"name": "bus saturation", "args": {"share": saturation}}
    yield {"ph": "M", "name": "process_name", "args": {"name": f"{plan.name} on {plan.machine.name}"}}
    for name, track_id in tracks.items():
        yield {"ph": "M", "name": "thread_name", "tid": track_id, "args": {"name": name}}
