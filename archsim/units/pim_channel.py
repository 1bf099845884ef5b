"""A GDDR6-AiM channel with its controller. docs/cent.md gives the rules that it follows.

A request is an *access* (a read or a write) or a *PIM request*. Its `final` command completes it, and preparing
commands before that open its row or change the channel's mode. An access waits in the queue of its direction until its
row is activated, and then among the *opened* ones, which go first.

The channel has its own clock. PIM requests run ahead, since nothing that arrives later can pass them. Accesses lag, and
are caught up when the channel is next addressed. One object stands for all channels that are in the same state.
"""

from collections import deque
from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass
from typing import NoReturn

from archsim.config.cent import BANKS_PER_GROUP, COMMANDS
from archsim.memory.aim_rules import (
    ACT,
    ACT16,
    ACTIVE_CYCLES,
    BLOCKING,
    IN_REGISTER_MODE,
    NEVER,
    ONE_BANK,
    PRE,
    PREA,
    PREPARING,
    RD,
    REFRESHES,
    TMOD,
    WR,
    WRA16,
    Rules,
)

_CLOSED = -1
_MOST_PREPARATIONS_A_BANK = 64
"""So many in a row, with no request completed, mean that requests undo each other's."""


class StuckError(Exception):
    """Requests block or undo each other's commands for ever."""


@dataclass(slots=True, eq=False)
class _Accesses:
    """Reads or writes of one row that were accepted one after another."""

    final: int
    bank: int
    row: int
    accepted: int
    count: int = 1


class Channel:
    def __init__(self, rules: Rules, mask: int, counts: list[int]) -> None:
        """It stands for the channels in `mask`, and adds what each does to the device's `counts`."""
        self.mask, self.members = mask, mask.bit_count()
        self.clock = 1
        """The first cycle whose issue is still to be decided."""
        self.returned = 0
        """When the last read, blocking request or barrier retires. They do so in order, one in a cycle."""
        self._rules, self._counts = rules, counts

        # The DRAM.
        self._earliest = [0] * rules.table_size
        self._open_rows = [_CLOSED] * rules.banks
        self._in_register_mode = False
        self._refresh_at = rules.refresh_interval
        self._last_bank_command = 0
        self._active_flags = self._active_since = 0  # while any flag is set, the channel draws active power

        # The controller.
        self._queues: dict[int, list[_Accesses]] = {RD: [], WR: []}
        self._queued = {RD: 0, WR: 0}
        self._opened: list[_Accesses] = []
        self._pending = 0  # accesses, queued or opened
        self._newest: _Accesses | None = None
        self._direction = RD
        self._pim_issues: deque[int] = deque(maxlen=rules.queue_depth + 1)  # when the last ones left their queue
        self._others_retired = 0  # when the last request that returns nothing retires
        self._behind_barrier: list[int] | None = None  # while a barrier waits: when the reads after it are due

        # To notice a deadlock.
        self._blocked_cycles = self._preparations = 0

    def split(self, mask: int) -> "Channel":
        """Hands these channels to a copy."""
        twin = copy(self)
        twin._earliest, twin._open_rows = self._earliest.copy(), self._open_rows.copy()
        twin._queues = {direction: list(map(copy, queue)) for direction, queue in self._queues.items()}
        twin._queued, twin._pim_issues = self._queued.copy(), self._pim_issues.copy()
        twin._opened, twin._newest = list(map(copy, self._opened)), None
        self.mask, twin.mask = self.mask & ~mask, mask
        self.members, twin.members = self.mask.bit_count(), mask.bit_count()
        return twin

    def state(self, cycle: int) -> Hashable | None:
        """All that decides what it does from this cycle on, or None if it is not at rest."""
        self.catch_up(cycle)
        if self._pending or self.clock > cycle:
            return None
        bank_gaps_have_passed = self._last_bank_command + self._rules.longest_gap <= cycle
        earliest = self._earliest[: len(COMMANDS)] if bank_gaps_have_passed else self._earliest
        deadlines = (self.returned + 1, self._others_retired + 1, *earliest)
        still_ahead = [deadline if deadline > cycle else 0 for deadline in deadlines]
        return self._in_register_mode, self._active_flags, self._refresh_at, *self._open_rows, *still_ahead

    def absorb(self, twin: "Channel", cycle: int) -> None:
        """Takes over the channels of an object that is in the same state."""
        self.count_active(cycle)
        twin.count_active(cycle)
        self.mask |= twin.mask
        self.members += twin.members

    def count_active(self, cycle: int) -> None:
        """Counts the active cycles before this one."""
        if self._active_flags and cycle > self._active_since:
            self._counts[ACTIVE_CYCLES] += (cycle - self._active_since) * self.members
        self._active_since = max(cycle, self._active_since)

    def access(self, cycle: int, final: int, bank: int, row: int) -> int:
        """Takes a read or a write, and returns the cycle in which it was accepted."""
        if self.clock > cycle:
            cycle = self.clock
        if self._pending or cycle >= self._refresh_at:
            self.catch_up(cycle)
        rules, earliest = self._rules, self._earliest
        if not self._pending:
            self.clock = cycle
            # Most accesses can issue as they arrive. For speed they skip the queue, and `_ready` is written out.
            if (
                self._open_rows[bank] == row
                and earliest[final] <= cycle
                and earliest[rules.bank_at[bank] + final] <= cycle
                and earliest[rules.group_at[bank] + final] <= cycle
                and not self._in_register_mode
            ):
                self._issue(final, cycle, bank, row)
                self._direction = final
                return cycle
        if final == RD and rules.forwards and self._queued[WR]:
            self.returned = max(cycle, self.returned + 1)
            return cycle

        follows_writes = final == RD and not rules.forwards
        while self._queued[final] >= rules.queue_depth or (follows_writes and self._has_write_to(bank, row)):
            self._advance(NEVER)
        newest = self._newest
        if newest and newest.count and (newest.final, newest.bank, newest.row) == (final, bank, row):
            newest.count += 1
        else:
            self._newest = _Accesses(final, bank, row, self.clock)
            self._queues[final].append(self._newest)
        self._queued[final] += 1
        self._pending += 1
        return self.clock

    def compute(self, cycle: int, final: int, count: int, bank: int, row: int) -> int:
        """Takes and issues so many PIM requests. Returns the cycle in which the last was accepted."""
        cycle = self._empty_queues(cycle)
        rules, needs_register_mode = self._rules, final in IN_REGISTER_MODE
        while count:
            command = final if needs_register_mode else self._next_command(final, bank, row)
            at = self._ready(command, bank)
            if self._opened:
                if self._serve_opened(by=at if rules.overtakes else NEVER) or self._loses_cycle(command, bank, at):
                    continue
            elif at >= self._refresh_at:
                self._refresh()
                continue
            if needs_register_mode != self._in_register_mode:
                self._issue(TMOD, at, 0, 0)
            elif command != final:
                self._issue(command, at, bank, row)
            else:  # unless an opened access may come between, all that are left follow at an even pace
                together, gap = 1 if self._opened else count, rules.repeat_gap[final]
                issues = range(at, at + together * gap, gap)
                self._issue(final, issues[-1], bank, row, together)
                self._pim_issues.extend(issues[-rules.queue_depth - 1 :])
                count -= together
        if len(self._pim_issues) <= rules.queue_depth:
            return cycle
        return max(cycle, self._pim_issues[0] + 1)  # it got in when the request a queue's length before it left

    def barrier(self, cycle: int) -> int:
        """Returns the cycle in which it retires."""
        self._empty_queues(cycle)
        while self._opened and self._serve_opened(by=self.clock if self._rules.overtakes else NEVER):
            pass
        self.clock += 1

        # Opened writes that it overtook may issue while it waits, and then it waits for those too.
        retires = 0
        reads_due: list[int] = []
        self._behind_barrier = reads_due
        while retires < (due := max(self.clock, self.returned + 1, self._others_retired + 1)):
            retires = due
            self.catch_up(retires)
        self._behind_barrier, self.returned = None, retires
        for due in reads_due:
            self.returned = max(due, self.returned + 1)
        return retires

    def catch_up(self, cycle: int) -> None:
        """Decides every cycle before this one."""
        while self.clock < cycle:
            if self._pending or cycle > self._refresh_at:
                self._advance(cycle)
            else:
                self.clock = cycle

    def _empty_queues(self, cycle: int) -> int:
        """A PIM request is refused until no access is queued. Returns the first cycle in which it is not."""
        self.catch_up(cycle)
        while self._pending > len(self._opened):
            self._advance(NEVER)
            cycle = self.clock
        return cycle

    def _has_write_to(self, bank: int, row: int) -> bool:
        waiting = (*self._opened, *self._queues[WR])
        return any((each.final, each.bank, each.row) == (WR, bank, row) for each in waiting)

    def _next_command(self, final: int, bank: int, row: int) -> int:
        """The final command if the request's row is open, and else the one that leads there."""
        rows = self._open_rows
        if final in ONE_BANK:
            if rows[bank] == row:
                return final
            return ACT if rows[bank] == _CLOSED else PRE
        hits = rows.count(row)
        if hits == len(rows):
            return final
        return ACT16 if hits + rows.count(_CLOSED) == len(rows) else PREA

    def _ready(self, command: int, bank: int) -> int:
        """The first cycle in which the gaps allow this command."""
        earliest, rules = self._earliest, self._rules
        in_bank, in_group = earliest[rules.bank_at[bank] + command], earliest[rules.group_at[bank] + command]
        return max(self.clock, earliest[command], in_bank, in_group)

    def _first_ready(self, waiting: list[_Accesses]) -> tuple[int, _Accesses | None, int]:
        """The first cycle in which any can issue a command, the oldest that can then, and its command."""
        first_cycle, first, first_command = NEVER, None, 0
        for each in waiting:
            command = self._next_command(each.final, each.bank, each.row)
            at = self._ready(command, each.bank)
            if at < first_cycle or (at == first_cycle and first and each.accepted < first.accepted):
                first_cycle, first, first_command = at, each, command
        return first_cycle, first, first_command

    def _serve_opened(self, by: int) -> bool:
        """Serves an opened access if one is ready by this cycle, and says whether one was."""
        at, first, command = self._first_ready(self._opened)
        if first and at <= by:
            self._serve(first, command, at, self._opened)
        return at <= by

    def _advance(self, limit: int) -> None:
        """Goes on to the next refresh or command of an access, or to the limit if that comes first."""
        waiting = self._opened
        at, first, command = self._first_ready(waiting)
        if at > self.clock:  # no opened access takes this cycle, so a queued one may go sooner
            reads, writes = self._queued[RD], self._queued[WR]
            if self._direction == RD:
                if writes >= self._rules.write_high or not reads:
                    self._direction = WR
            elif writes <= self._rules.write_low and reads:
                self._direction = RD
            queue = self._queues[self._direction]
            queued_at, first_queued, queued_command = self._first_ready(queue)
            if queued_at < at:
                waiting, at, first, command = queue, queued_at, first_queued, queued_command
        if not self._opened and self._refresh_at <= at and self._refresh_at < limit:
            self._refresh()
        elif first and at < limit:
            self._serve(first, command, at, waiting)
        else:
            self.clock = limit

    def _loses_cycle(self, command: int, bank: int, at: int) -> bool:
        """A row stays open for the access that opened it, so a precharge of that bank is refused and its cycle lost."""
        if command != PRE or all(each.bank != bank for each in self._opened):
            return False
        self.clock = at + 1
        self._blocked_cycles += 1
        if self._blocked_cycles > 4 * (self._rules.longest_gap + 1):  # longer than any request's four commands take
            self._give_up(at, f"a request needs a precharge of bank {bank} that it blocks itself")
        return True

    def _give_up(self, at: int, cause: str) -> NoReturn:
        raise StuckError(f"in cycle {at}, channel {self.mask.bit_length() - 1} waits for ever: {cause}")

    def _serve(self, accesses: _Accesses, command: int, at: int, waiting: list[_Accesses]) -> None:
        """Issues a command for the first of these accesses, which are in the list `waiting`."""
        if self._loses_cycle(command, accesses.bank, at):
            return
        if self._in_register_mode:
            self._issue(TMOD, at, 0, 0)
            return
        self._issue(command, at, accesses.bank, accesses.row)
        self._blocked_cycles = 0
        if command == PRE:
            return
        accesses.count -= 1
        if not accesses.count:
            waiting.remove(accesses)
        if waiting is not self._opened:
            self._queued[accesses.final] -= 1
        if command == ACT:
            self._opened.append(_Accesses(accesses.final, accesses.bank, accesses.row, accesses.accepted))
        else:
            self._pending -= 1

    def _issue(self, command: int, at: int, bank: int, row: int, count: int = 1) -> None:
        """`at` is the cycle of the last of `count` such commands."""
        earliest, rules = self._earliest, self._rules
        for entry, gap in rules.delays[command][bank]:
            if earliest[entry] < at + gap:
                earliest[entry] = at + gap
        self.clock = at + 1
        self._counts[command] += count * self.members
        if command in ONE_BANK:
            self._last_bank_command = at
        if command in PREPARING:
            self._prepare(command, at, bank, row)
            return
        self._preparations = 0
        due = at + rules.latency[command]
        if command != RD and command not in BLOCKING:
            self._others_retired = max(self._others_retired, due)
            if command == WRA16:  # it closes its rows itself
                self._turn_rows(PREA, at, bank, row)
        elif self._behind_barrier is None:
            self.returned = max(due, self.returned + 1)
        else:
            self._behind_barrier.append(due)

    def _prepare(self, command: int, at: int, bank: int, row: int) -> None:
        self._preparations += 1
        if self._preparations > _MOST_PREPARATIONS_A_BANK * self._rules.banks:
            self._give_up(at, "its rows or its mode are turned again before any request can use them")
        if command == TMOD:
            self._in_register_mode = not self._in_register_mode
        else:
            self._turn_rows(command, at, bank, row)

    def _turn_rows(self, command: int, at: int, bank: int, row: int) -> None:
        self.count_active(at)
        flag = 1 << (bank % BANKS_PER_GROUP)  # as the reference's energy model has it, the groups share their flags
        banks = len(self._open_rows)
        if command == ACT:
            self._open_rows[bank] = row
            self._active_flags |= flag
        elif command == PRE:
            self._open_rows[bank] = _CLOSED
            self._active_flags &= ~flag
        elif command == ACT16:
            self._open_rows, self._active_flags = [row] * banks, 2**banks - 1
        else:
            self._open_rows, self._active_flags = [_CLOSED] * banks, 0

    def _refresh(self) -> None:
        at = max(self._refresh_at, self._ready(PREA, 0))
        self._turn_rows(PREA, at, 0, 0)
        for command in range(len(COMMANDS)):
            self._earliest[command] = max(self._earliest[command], at + self._rules.refresh_cycles)
        self._counts[REFRESHES] += self.members
        self._refresh_at += self._rules.refresh_interval
