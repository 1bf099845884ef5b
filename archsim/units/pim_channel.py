"""A GDDR6-AiM channel with its controller. docs/cent.md gives the rules that it follows.

It has its own clock. PIM requests run ahead, since nothing that arrives later can pass them. Reads and writes lag, and
are caught up when the channel is next addressed. One object stands for all channels that are in the same state.
"""

from collections import deque
from copy import copy
from dataclasses import dataclass
from typing import Any, NoReturn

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
    RD,
    REFRESHES,
    TMOD,
    WR,
    WRA16,
    Rules,
)  # fmt: skip

_CLOSED = -1
_MOST_DETOURS_A_BANK = 64


class StuckError(Exception):
    """Requests block or undo each other's commands for ever."""


@dataclass(slots=True, eq=False)
class _Run:
    """Reads or writes of one row that were accepted one after another."""

    final: int
    bank: int
    row: int
    accepted: int
    count: int = 1


class Channel:
    def __init__(self, rules: Rules, mask: int, counts: list[int]) -> None:
        self.mask, self.members = mask, mask.bit_count()
        self.clock = 1
        """The first cycle whose issue is still to be decided."""
        self.returned = 0
        """When the last read, blocking request or barrier retires."""
        self._rules, self._counts = rules, counts
        self._earliest = [0] * rules.table_size
        self._rows = [_CLOSED] * rules.banks
        self._queues: dict[int, list[_Run]] = {RD: [], WR: []}
        self._queued = {RD: 0, WR: 0}
        self._opened: list[_Run] = []
        self._pending = 0  # in both queues and the opened list
        self._newest: _Run | None = None
        self._left_at: deque[int] = deque(maxlen=rules.depth + 1)
        self._held_back: list[int] | None = None  # reads that return behind a waiting barrier
        self._direction, self._in_register_mode, self._refresh_at = RD, False, rules.refresh_interval
        self._finished = self._last_bank_command = self._blocked = self._flags = self._active_since = 0
        self._detours = 0  # commands that turned rows or the mode since one last served a request

    def split(self, mask: int) -> "Channel":
        """Hands these channels to a copy."""
        twin = copy(self)
        twin._earliest, twin._rows, twin._left_at = self._earliest[:], self._rows[:], self._left_at.copy()
        twin._queues = {final: list(map(copy, runs)) for final, runs in self._queues.items()}
        twin._queued, twin._opened, twin._newest = dict(self._queued), list(map(copy, self._opened)), None
        self.mask, twin.mask = self.mask & ~mask, mask
        self.members, twin.members = self.mask.bit_count(), mask.bit_count()
        return twin

    def state(self, cycle: int) -> tuple[Any, ...] | None:
        """All that decides what it does from this cycle on, if it is at rest."""
        self.catch_up(cycle)
        if self._pending or self.clock > cycle:
            return None
        table = (
            self._earliest
            if self._last_bank_command + self._rules.longest_gap > cycle
            else self._earliest[: len(COMMANDS)]
        )
        times = [each if each > cycle else 0 for each in (self.returned + 1, self._finished + 1, *table)]
        return self._in_register_mode, self._flags, self._refresh_at, *self._rows, *times

    def absorb(self, twin: "Channel", cycle: int) -> None:
        self.count_active(cycle)
        twin.count_active(cycle)
        self.mask |= twin.mask
        self.members += twin.members

    def count_active(self, cycle: int) -> None:
        """Up to, and without, this cycle."""
        if self._flags and cycle > self._active_since:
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
            if (
                self._rows[bank] == row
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
        while self._queued[final] >= rules.depth or (final == RD and not rules.forwards and self._writes(bank, row)):
            self._step(NEVER)
        newest = self._newest
        if newest and newest.count and (newest.final, newest.bank, newest.row) == (final, bank, row):
            newest.count += 1
        else:
            self._newest = _Run(final, bank, row, self.clock)
            self._queues[final].append(self._newest)
        self._queued[final] += 1
        self._pending += 1
        return self.clock

    def compute(self, cycle: int, final: int, n: int, bank: int, row: int) -> int:
        """Takes and issues `n` PIM requests. Returns the cycle in which the last was accepted."""
        cycle, rules, wants_registers = self._accept_from(cycle), self._rules, final in IN_REGISTER_MODE
        while n:
            command = final if wants_registers else self._next_command(final, bank, row)
            at = self._ready(command, bank)
            if self._opened:
                if self._serve_opened(at if rules.overtakes else NEVER) or self._is_blocked(command, bank, at):
                    continue
            elif at >= self._refresh_at:
                self._refresh()
                continue
            if wants_registers != self._in_register_mode:
                self._issue(TMOD, at, 0, 0)
            elif command != final:
                self._issue(command, at, bank, row)
            else:
                cycles = range(at, NEVER, rules.repeat[final])[: 1 if self._opened else n]
                self._issue(final, cycles[-1], bank, row, len(cycles))
                self._left_at.extend(cycles[-rules.depth - 1 :])
                n -= len(cycles)
        return max(cycle, self._left_at[0] + 1) if len(self._left_at) > rules.depth else cycle

    def barrier(self, cycle: int) -> int:
        """Returns the cycle in which it retires."""
        self._accept_from(cycle)
        while self._opened and self._serve_opened(self.clock if self._rules.overtakes else NEVER):
            pass
        self.clock += 1
        retires, self._held_back = 0, []
        while retires < (due := max(self.clock, self.returned + 1, self._finished + 1)):
            self.catch_up(retires := due)
        held_back, self._held_back, self.returned = self._held_back, None, retires
        for due in held_back:
            self.returned = max(due, self.returned + 1)
        return retires

    def catch_up(self, cycle: int) -> None:
        """Decides every cycle before this one."""
        while self.clock < cycle:
            if self._pending or cycle > self._refresh_at:
                self._step(cycle)
            else:
                self.clock = cycle

    def _accept_from(self, cycle: int) -> int:
        """A PIM request is refused until both queues are empty."""
        self.catch_up(cycle)
        while self._pending > len(self._opened):
            self._step(NEVER)
            cycle = self.clock
        return cycle

    def _writes(self, bank: int, row: int) -> bool:
        return any((run.final, run.bank, run.row) == (WR, bank, row) for run in (*self._opened, *self._queues[WR]))

    def _next_command(self, final: int, bank: int, row: int) -> int:
        rows = self._rows
        if final in ONE_BANK:
            return final if rows[bank] == row else ACT if rows[bank] == _CLOSED else PRE
        hits = rows.count(row)
        return final if hits == len(rows) else ACT16 if hits + rows.count(_CLOSED) == len(rows) else PREA

    def _ready(self, command: int, bank: int) -> int:
        earliest, rules = self._earliest, self._rules
        in_bank, in_group = earliest[rules.bank_at[bank] + command], earliest[rules.group_at[bank] + command]
        return max(self.clock, earliest[command], in_bank, in_group)

    def _first_ready(self, runs: list[_Run]) -> tuple[int, _Run | None, int]:
        """The cycle, the oldest run that is ready in it, and its command."""
        when, pick, picked_command = NEVER, None, 0
        for run in runs:
            command = self._next_command(run.final, run.bank, run.row)
            at = self._ready(command, run.bank)
            if at < when or (at == when and pick and run.accepted < pick.accepted):
                when, pick, picked_command = at, run, command
        return when, pick, picked_command

    def _serve_opened(self, by: int) -> bool:
        at, run, command = self._first_ready(self._opened)
        if run and at <= by:
            self._serve(run, command, at, self._opened)
        return at <= by

    def _step(self, limit: int) -> None:
        """Goes on to the next command of a read or write, or to the limit."""
        runs, rules = self._opened, self._rules
        at, run, command = self._first_ready(runs)
        if at > self.clock:
            reads, writes = self._queued[RD], self._queued[WR]
            if self._direction == RD:
                self._direction = WR if writes >= rules.high or not reads else RD
            elif writes <= rules.low and reads:
                self._direction = RD
            if (queued := self._first_ready(self._queues[self._direction]))[0] < at:
                (at, run, command), runs = queued, self._queues[self._direction]
        if not self._opened and self._refresh_at <= min(at, limit - 1):
            self._refresh()
        elif run and at < limit:
            self._serve(run, command, at, runs)
        else:
            self.clock = limit

    def _is_blocked(self, command: int, bank: int, at: int) -> bool:
        """A row stays open for the request that opened it. If so, the cycle is lost."""
        if command != PRE or all(run.bank != bank for run in self._opened):
            return False
        self.clock, self._blocked = at + 1, self._blocked + 1
        if self._blocked > 4 * self._rules.longest_gap + 4:
            self._give_up(at, f"a request needs a precharge of bank {bank} that it blocks itself")
        return True

    def _give_up(self, at: int, cause: str) -> NoReturn:
        raise StuckError(f"in cycle {at}, channel {self.mask.bit_length() - 1} waits for ever: {cause}")

    def _serve(self, run: _Run, command: int, at: int, runs: list[_Run]) -> None:
        if self._is_blocked(command, run.bank, at):
            return
        if self._in_register_mode:
            self._issue(TMOD, at, 0, 0)
            return
        self._issue(command, at, run.bank, run.row)
        self._blocked = 0
        if command == PRE:
            return
        run.count -= 1
        if not run.count:
            runs.remove(run)
        if runs is not self._opened:
            self._queued[run.final] -= 1
        if command == ACT:
            self._opened.append(_Run(run.final, run.bank, run.row, run.accepted))
        else:
            self._pending -= 1

    def _issue(self, command: int, at: int, bank: int, row: int, count: int = 1) -> None:
        earliest, rules = self._earliest, self._rules
        for place, gap in rules.forbids[command][bank]:
            if earliest[place] < at + gap:
                earliest[place] = at + gap
        self.clock = at + 1
        self._counts[command] += count * self.members
        if command in ONE_BANK:
            self._last_bank_command = at
        if command <= PREA or command == TMOD:
            self._detour(command, at, bank, row)
            return
        self._detours = 0
        if command == RD or command in BLOCKING:
            if self._held_back is None:
                self.returned = max(at + rules.latency[command], self.returned + 1)
            else:
                self._held_back.append(at + rules.latency[command])
        else:
            self._finished = max(self._finished, at + rules.latency[command])
            if command == WRA16:
                self._turn_rows(PREA, at, bank, row)

    def _detour(self, command: int, at: int, bank: int, row: int) -> None:
        self._detours += 1
        if self._detours > _MOST_DETOURS_A_BANK * self._rules.banks:
            self._give_up(at, "its rows or its mode are turned again before any request can use them")
        if command == TMOD:
            self._in_register_mode = not self._in_register_mode
        else:
            self._turn_rows(command, at, bank, row)

    def _turn_rows(self, command: int, at: int, bank: int, row: int) -> None:
        self.count_active(at)
        flag = 1 << bank % BANKS_PER_GROUP  # as the reference's energy model has it
        if command in ONE_BANK:
            self._rows[bank] = row if command == ACT else _CLOSED
            self._flags = self._flags | flag if command == ACT else self._flags & ~flag
        else:
            self._rows = [row if command == ACT16 else _CLOSED] * len(self._rows)
            self._flags = 2 ** len(self._rows) - 1 if command == ACT16 else 0

    def _refresh(self) -> None:
        at = max(self._refresh_at, self._ready(PREA, 0))
        self._turn_rows(PREA, at, 0, 0)
        for command in range(len(COMMANDS)):
            self._earliest[command] = max(self._earliest[command], at + self._rules.refresh_cycles)
        self._counts[REFRESHES] += self.members
        self._refresh_at += self._rules.refresh_interval
