"""A CENT device's dispatcher: one instruction at a time, to the channels, the PNM units or the link."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from simpy import Environment, Store

from archsim.config.cent import Cent
from archsim.isa.cent import instructions as isa
from archsim.isa.cent import trace
from archsim.isa.cent.program import Stream, receivers_of
from archsim.kernel.events import Process, now
from archsim.memory.aim_rules import Rules
from archsim.memory.cxl import Switch
from archsim.units import pnm
from archsim.units.pim_channels import Channels

Cause = Literal["pim", "pnm", "cxl", "wait"]


class Segment(NamedTuple):
    """What held the dispatcher since the segment before."""

    end: int
    cause: Cause
    layer: int
    sender: int
    """Whom it waited for."""
    channels_end: int
    counts: tuple[int, ...]
    """The commands so far."""


class Device:
    def __init__(
        self, env: Environment, number: int, machine: Cent, rules: Rules, switch: Switch, inbox: Callable[[int], Store]
    ) -> None:
        self.segments: list[Segment] = []
        self.actions: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """By layer, those that cost energy outside the channels."""
        self.senders: list[int] = []
        self.waits_at: int | None = None
        self._env, self._number, self._machine, self._switch, self._inbox = env, number, machine, switch, inbox
        self._channels = Channels(rules, machine.device.channels)
        self._arriving: set[int] = set()  # slots that reads are still to fill
        self._layer = self._unread = 0

    def run_trace(self, records: Sequence[trace.Record]) -> Process:
        self.actions[0]["fetch"] = sum(count for each, count in Counter(records).items() if each.name[0] == "A")
        yield from self._dispatch(records)
        self._finish()

    def run(self, stream: Stream) -> Process:
        """Consecutive posts to the same devices are one transfer."""
        for receivers, run in groupby(enumerate(stream.code), lambda entry: self._receivers(entry[1])):
            slots = 0
            for pc, instruction in run:
                if pc in stream.layers:
                    self._close("pim")
                    self._layer = stream.layers[pc]
                yield from self._prepare(instruction)
                slots += 1
                if isinstance(instruction, isa.ReceiveCxl):
                    yield from self._receive(pc)
                elif isinstance(instruction, pnm.OnPnm):
                    self._compute(instruction)
                elif record := trace.record_of(instruction):
                    yield from self._dispatch([record])
            if receivers:
                yield from self._send(receivers, slots)
        yield from self._dispatch([trace.EOC])
        self._finish()

    def _receivers(self, instruction: isa.CentInstruction) -> tuple[int, ...]:
        return receivers_of(instruction, self._number, self._machine.devices)

    def _prepare(self, instruction: Any) -> Process:
        """Waits for reads that are still to fill its slots."""
        size, actions = getattr(instruction, "operation_size", 1), self.actions[self._layer]
        read = [instruction.source.slot] if hasattr(instruction, "source") else []
        if isinstance(instruction, isa.Accumulate):
            read.append(instruction.destination.slot)
        if any(not self._arriving.isdisjoint(range(slot, slot + size)) for slot in read):
            yield from self._dispatch([trace.SYNC])
            self._arriving.clear()
        if isinstance(instruction, isa.ReadSingleBank):
            self._arriving.update(range(instruction.destination.slot, instruction.destination.slot + size))
        actions["fetch"] += 1
        actions["sb_read"] += size * len(read)
        if isinstance(instruction, isa.ReadMac):
            size = len(instruction.channels.channels)
        actions["sb_write"] += size * hasattr(instruction, "destination")

    def _dispatch(self, records: Iterable[trace.Record]) -> Process:
        for _ in self._channels.dispatch(records):
            self._close("pim")
            yield from self._meet_the_clock()

    def _compute(self, instruction: pnm.OnPnm) -> None:
        is_routine = isinstance(instruction, isa.RunRiscV)
        routine = self._machine.abi.routines.get(getattr(instruction, "program_counter", -1), "")
        cycles = pnm.occupancy(type(instruction), instruction.operation_size, self._machine, routine)
        action = "riscv_cycle" if is_routine else instruction.opcode.lower()
        self.actions[self._layer][action] += cycles if is_routine else instruction.operation_size
        self._hold("pnm", self._tick + cycles)

    def _send(self, receivers: Sequence[int], slots: int) -> Process:
        values = slots * self._machine.device.banks
        yield from self._meet_the_clock()
        yield from self._switch.transfer(self._number, receivers, values)
        self._hold("cxl", now(self._env))
        self.actions[self._layer]["link"] += values
        for receiver in receivers:
            self._inbox(receiver).put((self._number, slots, now(self._env)))

    def _receive(self, pc: int) -> Process:
        if not self._unread:
            self.waits_at = pc
            sender, self._unread, arrival = yield self._inbox(self._number).get()
            self.senders += [sender] * self._unread
            self.waits_at = None
            if arrival > self._tick:
                self._hold("wait", arrival, sender)
        self._unread -= 1
        self._hold("cxl", self._tick + 1)

    @property
    def unread(self) -> int:
        return self._unread + sum(slots for _, slots, _ in self._inbox(self._number).items)

    @property
    def _tick(self) -> int:
        return self._channels.cycle - 1

    def _meet_the_clock(self) -> Process:
        yield self._env.timeout(self._tick - now(self._env))

    def _hold(self, cause: Cause, until: int, sender: int = -1) -> None:
        self._close("pim")
        self._channels.cycle = until + 1
        self._close(cause, sender)

    def _close(self, cause: Cause, sender: int = -1) -> None:
        last, channels = self.segments[-1] if self.segments else None, self._channels
        if self._tick == (last.end if last else 0):
            return
        if last and cause != "pim" and last[1:4] == (cause, self._layer, sender):
            self.segments[-1] = Segment(self._tick, *last[1:])
        else:
            self.segments.append(
                Segment(self._tick, cause, self._layer, sender, channels.busy_until, (*channels.counts,))
            )

    def _finish(self) -> None:
        self._channels.finish()
        self.segments[-1] = self.segments[-1]._replace(counts=tuple(self._channels.counts))
