"""A run as Trace Event JSON: a track for each unit, arrows between them, and counters for the bus."""

import json
from collections.abc import Iterator

import numpy as np

from archsim.reports.measured import Measured
from archsim.reports.metrics import working_spans

_BUS_WINDOWS = 2000
_PROCESS = 1
_SLICE, _ARROW_START, _ARROW_END, _COUNTER, _METADATA = "X", "s", "f", "C", "M"
"""The format's phases."""

_Event = dict[str, object]


def trace_events(run: Measured) -> bytes:
    lines = ",\n".join(json.dumps({"pid": _PROCESS} | event) for event in _Trace(run).events())
    return f'{{"displayTimeUnit": "ns", "traceEvents": [\n{lines}\n]}}\n'.encode()


class _Trace:
    def __init__(self, run: Measured) -> None:
        self._run, self._timeline, self._machine = run, run.traced, run.compiled.machine
        self._layer_names = dict(enumerate(layer.name for layer in run.compiled.layers))
        self._microseconds_per_tick = 1e6 / self._machine.ticks_per_second
        self._tracks = {unit.name: number for number, unit in enumerate(working_spans(self._timeline), 1)}

    def events(self) -> Iterator[_Event]:
        yield from self._work()
        yield from self._critical_path()
        yield from self._releases()
        yield from self._bus()
        title = f"{self._run.compiled.name} on {self._machine.name}"
        yield {"ph": _METADATA, "name": "process_name", "args": {"name": title}}
        for name, number in self._tracks.items():
            yield {"ph": _METADATA, "name": "thread_name", "tid": number, "args": {"name": name}}

    def _work(self) -> Iterator[_Event]:
        for unit, table in working_spans(self._timeline).items():
            for start, end, layer, read, written, macs, scale in table[table["end"] > table["start"]].tolist():
                amounts = {"read_bytes": read, "written_bytes": written, "macs": macs}
                args = {key: round(count * scale) for key, count in amounts.items() if count}
                name = self._layer_names.get(layer, "busy")
                yield self._slice(unit.name, start, end) | {"name": name, "cat": "busy", "args": args}

    def _critical_path(self) -> Iterator[_Event]:
        for cause, table in self._timeline.critical.items():
            for start, end, layer, *_ in table[table["end"] > table["start"]].tolist():
                args = {"layer": self._layer_names.get(layer)}
                yield self._slice("critical path", start, end) | {"name": cause, "cat": "critical", "args": args}

    def _releases(self) -> Iterator[_Event]:
        """An arrow must start and end in a slice, so each end gets an empty one."""
        for number, (sender, sent, receiver, received) in enumerate(self._run.releases):
            ends = (sender, sent, "SIGNAL", _ARROW_START), (receiver, received, "WAIT", _ARROW_END)
            for track, tick, name, phase in ends:
                yield self._slice(track, tick, tick) | {"name": name, "cat": "sync"}
                yield self._point(track, tick) | {"name": "event", "cat": "sync", "ph": phase, "id": number, "bp": "e"}

    def _bus(self) -> Iterator[_Event]:
        bus, clock = self._run.sampled(np.linspace(0, self._timeline.ticks, _BUS_WINDOWS + 1)), self._machine.clock
        for start, end, read, written, saturation in zip(*bus.values(), strict=True):
            sample: _Event = {"ph": _COUNTER, "ts": start * 1e6 / clock}
            gb_s_per_byte = clock / 1e9 / max(end - start, 1)
            rates = {"read": read * gb_s_per_byte, "write": written * gb_s_per_byte}
            yield sample | {"name": "DRAM, GB/s", "args": rates}
            yield sample | {"name": "bus saturation", "args": {"share": saturation}}

    def _point(self, track: str, tick: int) -> _Event:
        return {"tid": self._tracks.setdefault(track, len(self._tracks) + 1), "ts": self._microseconds(tick)}

    def _slice(self, track: str, start: int, end: int) -> _Event:
        length = round(self._microseconds(end) - self._microseconds(start), 3)
        return self._point(track, start) | {"ph": _SLICE, "dur": length}

    def _microseconds(self, tick: int) -> float:
        """Viewers count whole nanoseconds, so both ends of a slice are rounded to those, or slices would overlap."""
        return round(tick * self._microseconds_per_tick, 3)
