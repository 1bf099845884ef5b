"""AiM timing read literally: every channel, in every cycle. Slow, and written apart from the simulator."""

from collections import Counter
from types import SimpleNamespace

from archsim.config.cent import COMMANDS

ALL_ROWS, REGISTERS = {"MAC16", "EWMUL16", "AF16", "WRA16"}, {"WRGB", "WRMAC16", "RDMAC16", "RDAF16"}


class Channel:
    def __init__(self, machine, counts):
        self.machine, self.counts = machine, counts
        self.queues = {"aim": [], "RD": [], "WR": []}
        self.opened, self.returns, self.finishing = [], [], []
        self.rows, self.earliest, self.direction, self.in_registers = [None] * 16, {}, "RD", False

    def accept(self, request, cycle):
        own = request.final if request.final in ("RD", "WR") else "aim"
        if any(self.queues[other] for other in (("RD", "WR") if own == "aim" else ("aim",))):
            return False
        if own == "RD" and self.queues["WR"]:
            request.due = cycle
            self.returns.append(request)
        elif len(self.queues[own]) < self.machine.controller.queue_depth:
            request.accepted = cycle
            self.queues[own].append(request)
        else:
            return False
        return True

    def command(self, request):
        if request.final in REGISTERS:
            return request.final
        if request.final in ALL_ROWS:
            if any(row not in (None, request.row) for row in self.rows):
                return "PREA"
            return "ACT16" if None in self.rows else request.final
        return {request.row: request.final, None: "ACT"}.get(self.rows[request.bank], "PRE")

    def ready(self, request, cycle):
        scopes = (("channel", 0), ("group", request.bank // 4), ("bank", request.bank))
        command = self.command(request)
        return all(self.earliest.get((*scope, command), 0) <= cycle for scope in scopes)

    def issue(self, command, bank, cycle):
        self.counts[command] += 1
        for gap in (gap for gap in self.machine.gaps.values() if command in gap.after):
            places = {"channel": [0], "group": [bank // 4], "bank": range(16) if command == "ACT16" else [bank]}
            for key in ((gap.scope, place, before) for place in places[gap.scope] for before in gap.before):
                self.earliest[key] = max(self.earliest.get(key, 0), cycle + gap.cycles)

    def tick(self, cycle):
        if self.returns and self.returns[0].due <= cycle and not (self.returns[0].final is None and self.finishing):
            self.returns.pop(0).retired = True
        self.finishing = [each for each in self.finishing if each.due > cycle]
        source = self.opened
        ready = sorted((each for each in source if self.ready(each, cycle)), key=lambda each: each.accepted)
        if not ready and (source := self.queues["aim"]):
            if source[0].final is None:
                source[0].due = cycle
                self.returns.append(source.pop(0))
                return
            ready = source[:1] if self.ready(source[0], cycle) else []
        elif not ready:
            reads, writes, marks = len(self.queues["RD"]), len(self.queues["WR"]), self.machine.controller
            if self.direction == "RD" and (writes >= marks.write_high or not reads):
                self.direction = "WR"
            elif self.direction == "WR" and writes <= marks.write_low and reads:
                self.direction = "RD"
            source = self.queues[self.direction]
            ready = [each for each in source if self.ready(each, cycle)]
        if ready:
            self.serve(ready[0], source, cycle)

    def serve(self, pick, source, cycle):
        command = self.command(pick)
        if command == "PRE" and any(each.bank == pick.bank for each in self.opened):
            return
        if (pick.final in REGISTERS) != self.in_registers:
            self.in_registers = not self.in_registers
            self.issue("TMOD", 0, cycle)
            return
        self.issue(command, pick.bank, cycle)
        if command in ("ACT", "PRE"):
            self.rows[pick.bank] = pick.row if command == "ACT" else None
        elif command in ("ACT16", "PREA", "WRA16"):
            self.rows = [pick.row if command == "ACT16" else None] * 16
        if command == pick.final or (command == "ACT" and pick.final in ("RD", "WR")):
            source[:] = [each for each in source if each is not pick]
            if command == "ACT":
                self.opened.append(pick)
            else:
                pick.due = cycle + getattr(self.machine.latency, command.lower())
                (self.returns if command in ("RD", "RDMAC16", "RDAF16") else self.finishing).append(pick)


def step_through(records, machine, most_cycles=20_000):
    """The cycles and the command counts; or None if it does not end."""
    counts, cycle = Counter(), 0
    channels = [Channel(machine, counts) for _ in range(machine.device.channels)]
    for record in records:
        final = COMMANDS[record.final] if record.final >= 0 else None
        blocks = record.name in ("AiM SYNC", "AiM EOC", "AiM RD_MAC", "AiM RD_AF")
        left = {
            channel: [
                SimpleNamespace(final=final, bank=record.bank, row=record.row, retired=False) for _ in range(record.n)
            ]
            for number, channel in enumerate(channels)
            if record.mask >> number & 1 and (final or blocks)
        }
        awaited = [each for requests in left.values() for each in requests if blocks]
        while True:
            if (cycle := cycle + 1) > most_cycles:
                return None
            for channel, requests in left.items():
                while requests and channel.accept(requests[0], cycle):
                    requests.pop(0)
            for channel in channels:
                channel.tick(cycle)
            if not any(left.values()) and all(each.retired for each in awaited):
                break
    return cycle, dict(counts)
