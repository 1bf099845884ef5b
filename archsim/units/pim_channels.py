"""The channels of one device, as its dispatcher sees them."""

from collections.abc import Hashable, Iterable, Iterator

from archsim.isa.cent.records import BARRIER, NOTHING, Record
from archsim.memory.aim_rules import BLOCKING, COUNTERS, RD, WR, Rules
from archsim.units.pim_channel import Channel


class Channels:
    """Channels share an object until a mask separates them, and again once they come to rest in the same state."""

    def __init__(self, rules: Rules, count: int) -> None:
        self.counts = [0] * len(COUNTERS)
        self.cycle = 1
        """In which the dispatcher starts its next record."""
        self._groups = [Channel(rules, 2**count - 1, self.counts)]
        self._selections: dict[int, list[Channel]] = {}

    @property
    def busy_until(self) -> int:
        return max(group.clock for group in self._groups)

    def dispatch(self, records: Iterable[Record]) -> Iterator[None]:
        """Hands out the records, and pauses after each that blocks."""
        cycle, selections = self.cycle, self._selections
        for final, mask, count, bank, row, _ in records:
            if final == NOTHING:
                cycle += 1
                continue
            groups = self._groups if final == BARRIER else (selections.get(mask) or self._select(mask))
            slowest = cycle
            for group in groups:
                if final == WR or final == RD:  # noqa: SIM109 (the commonest line of a trace)
                    done = group.access(cycle, final, bank, row)
                    while count > 1:  # only a record for one channel has several
                        done = group.access(done + 1, final, bank, row)
                        count -= 1
                elif final == BARRIER:
                    done = group.barrier(cycle)
                else:
                    done = group.compute(cycle, final, count, bank, row)
                    if final in BLOCKING:
                        done = group.returned
                if done > slowest:
                    slowest = done
            cycle = slowest + 1
            if final == BARRIER or final in BLOCKING:
                self.cycle = cycle
                self._merge()
                yield
        self.cycle = cycle

    def finish(self) -> None:
        for group in self._groups:
            group.catch_up(self.cycle)
            group.count_active(self.cycle)

    def _select(self, mask: int) -> list[Channel]:
        """The groups that make up these channels. One that is partly among them is split first."""
        if straddling := [group for group in self._groups if group.mask & mask and group.mask & ~mask]:
            self._groups = self._groups + [group.split(group.mask & mask) for group in straddling]
            self._selections.clear()
        self._selections[mask] = [group for group in self._groups if group.mask & mask]
        return self._selections[mask]

    def _merge(self) -> None:
        if len(self._groups) == 1:
            return
        kept: dict[Hashable, Channel] = {}  # by state; a group that is not at rest is its own key
        for group in self._groups:
            first = kept.setdefault(group.state(self.cycle) or group, group)
            if first is not group:
                first.absorb(group, self.cycle)
        if len(kept) < len(self._groups):
            self._groups = list(kept.values())
            self._selections.clear()
