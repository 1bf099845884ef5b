"""A CENT device's dispatcher: one instruction at a time, to the channels, the PNM units or the link."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from simpy import Environment

from archsim.config.cent import Cent
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.program import Stream
from archsim.isa.cent.records import EOC, SYNC, Record
from archsim.kernel.events import Process, now
from archsim.memory.aim_rules import Rules
from archsim.memory.cxl import Switch
from archsim.units import pnm
from archsim.units.pim_channels import Channels

Cause = Literal["pim", "pnm", "cxl", "wait"]
_NOBODY = -1


class Segment(NamedTuple):
    """What held the dispatcher since the segment before."""

    end: int
    cause: Cause
    layer: int
    sender: int
    """Whom it waited for."""
    channels_end: int
    """When the channels finish what they have been given."""
    counts: tuple[int, ...]
    """The COUNTERS so far."""


class Device:
    """It keeps the channels' time, which runs ahead of SimPy's clock until another device could see the difference."""

    def __init__(self, env: Environment, number: int, machine: Cent, rules: Rules, switch: Switch) -> None:
        self.segments: list[Segment] = []
        self.actions: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """By layer, those that cost energy outside the channels."""
        self.senders: list[int] = []
        """Whose post each receive took."""
        self.waits_at: int | None = None
        """The receive that it is blocked in, if any."""
        self.unread = 0
        """The slots of the last delivery that no receive has taken yet."""
        self._env, self._number, self._machine, self._switch = env, number, machine, switch
        self._channels = Channels(rules, machine.device.channels)
        self._arriving: set[int] = set()  # slots that reads are still to fill
        self._layer = 0

    def run_trace(self, records: Sequence[Record]) -> Process:
        # Plain reads and writes come from the host, and need no fetch.
        self.actions[0]["fetch"] = sum(count for each, count in Counter(records).items() if each.name.startswith("AiM"))
        yield from self._dispatch(records)
        self._finish()

    def run(self, stream: Stream) -> Process:
        """Consecutive posts to the same devices are one transfer."""

        def receivers_at(pc: int) -> tuple[int, ...]:
            return stream.code[pc].receivers(self._number, self._machine.devices)

        for receivers, group in groupby(range(len(stream.code)), receivers_at):
            pcs = list(group)
            for pc in pcs:
                instruction = stream.code[pc]
                if pc in stream.layers:
                    self._close("pim")
                    self._layer = stream.layers[pc]
                yield from self._fetch(instruction)
                if record := instruction.record():
                    yield from self._dispatch([record])
                elif isinstance(instruction, isa.ReceiveCxl):
                    yield from self._receive(pc)
                elif isinstance(instruction, isa.OnPnm):
                    self.actions[self._layer].update(pnm.actions(instruction, self._machine))
                    self._hold("pnm", self._tick + pnm.occupancy(instruction, self._machine))
            if receivers:
                yield from self._send(receivers, slots=len(pcs))
        yield from self._dispatch([EOC])
        self._finish()

    def _fetch(self, instruction: isa.CentInstruction) -> Process:
        """Counts its uses of the buffers, and waits for the reads that are still to fill its slots."""
        actions = self.actions[self._layer]
        actions["fetch"] += 1
        for slots in instruction.reads():
            actions["sb_read"] += len(slots)
            if self._arriving and not self._arriving.isdisjoint(slots):
                yield from self._dispatch([SYNC])
                self._arriving.clear()
        written = instruction.writes()
        actions["sb_write"] += len(written)
        if isinstance(instruction, isa.ReadSingleBank):
            self._arriving.update(written)

    def _dispatch(self, records: Iterable[Record]) -> Process:
        for _ in self._channels.dispatch(records):
            self._close("pim")
            yield from self._meet_the_clock()

    def _send(self, receivers: Sequence[int], slots: int) -> Process:
        yield from self._meet_the_clock()
        yield from self._switch.transfer(self._number, receivers, slots)
        self._hold("cxl", now(self._env))
        self.actions[self._layer]["link"] += slots * self._machine.device.banks

    def _receive(self, pc: int) -> Process:
        if not self.unread:
            self.waits_at = pc
            delivery = yield self._switch.inboxes[self._number].get()
            self.waits_at, self.unread = None, delivery.slots
            self.senders += [delivery.sender] * delivery.slots
            if delivery.arrival > self._tick:
                self._hold("wait", delivery.arrival, delivery.sender)
        self.unread -= 1
        self._hold("cxl", self._tick + 1)

    @property
    def _tick(self) -> int:
        """The channels count cycles from 1."""
        return self._channels.cycle - 1

    def _meet_the_clock(self) -> Process:
        yield self._env.timeout(self._tick - now(self._env))

    def _hold(self, cause: Cause, until: int, sender: int = _NOBODY) -> None:
        """Keeps the dispatcher from the channels until then."""
        self._close("pim")
        self._channels.cycle = until + 1
        self._close(cause, sender)

    def _close(self, cause: Cause, sender: int = _NOBODY) -> None:
        """Gives the time since the last segment to this cause."""
        tick, channels = self._tick, self._channels
        last = self.segments[-1] if self.segments else None
        if tick == (last.end if last else 0):
            return
        if last and cause != "pim" and (last.cause, last.layer, last.sender) == (cause, self._layer, sender):
            self.segments[-1] = Segment(tick, cause, self._layer, sender, last.channels_end, last.counts)
        else:
            self.segments.append(Segment(tick, cause, self._layer, sender, channels.busy_until, tuple(channels.counts)))

    def _finish(self) -> None:
        self._channels.finish()
        self.segments[-1] = self.segments[-1]._replace(counts=tuple(self._channels.counts))
