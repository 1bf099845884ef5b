"""The devices that share a block. The first leads: it holds the whole vector between steps."""

from collections.abc import Iterator, Sequence

from archsim.isa.cent import instructions as isa
from archsim_compiler.cent.emitter import Emitter, slot


class Team:
    """A receive cannot choose its sender, so the leader takes every reply to a broadcast before it uses any."""

    def __init__(self, members: Sequence[Emitter], devices: range) -> None:
        self.members, self.leader = members, members[0]
        self._devices = dict(zip(members, devices, strict=True))

    def device_of(self, member: Emitter) -> int:
        return self._devices[member]

    def mark(self, layer: int) -> None:
        for member in self.members:
            member.mark(layer)

    def skip_to(self, row: int) -> None:
        for member in self.members:
            member.next_row = row

    def shares(self, count: int) -> Iterator[tuple[Emitter, range]]:
        """An equal part for each member, as far as there is any."""
        size = len(self.members)
        parts = (range(count * at // size, count * (at + 1) // size) for at in range(size))
        return ((member, part) for member, part in zip(self.members, parts, strict=True) if part)

    def broadcast(self, at: int, size: int) -> None:
        if others := self.members[1:]:
            self.leader.stream.code += [isa.BroadcastCxl(len(others), slot(n), slot(n)) for n in range(at, at + size)]
        for member in others:
            receive(member, size)

    def gather(self, at: int, count: int, slots_each: int = 1) -> None:
        """Of what `shares(count)` divided."""
        for member, part in self.shares(count):
            if member is not self.leader:
                send(member, self.device_of(self.leader), at + part.start * slots_each, len(part) * slots_each)
                receive(self.leader, len(part) * slots_each)


def send(sender: Emitter, device: int, at: int, size: int) -> None:
    sender.stream.code += [isa.SendCxl(device, slot(n), slot(n)) for n in range(at, at + size)]


def receive(receiver: Emitter, size: int) -> None:
    receiver.stream.code += [isa.ReceiveCxl()] * size
