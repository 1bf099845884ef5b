"""A machine's gap table and latencies, laid out for a channel to look up quickly."""

from archsim.config.cent import BANKS_PER_GROUP, COMMANDS, Cent

(
    ACT, PRE, ACT16, PREA, RD, WR, MAC, MAC16, AF16, EWMUL16, RDCP, WRCP, WRGB, WRMAC16, RDMAC16, RDAF16, WRA16, TMOD,
    REFRESHES, ACTIVE_CYCLES,
) = range(len(COMMANDS) + 2)  # fmt: skip
COUNTERS = (*COMMANDS, "REF", "active_cycles")

ONE_BANK = frozenset({ACT, PRE, RD, WR, MAC, RDCP, WRCP})
IN_REGISTER_MODE = frozenset({WRGB, WRMAC16, RDMAC16, RDAF16})
BLOCKING = frozenset({RDMAC16, RDAF16})
NEVER = 2**62


class Rules:
    """A channel keeps the earliest cycle of each command in one list: its own, then each bank's and group's."""

    def __init__(self, machine: Cent, is_trace: bool) -> None:
        device, quirks, size = machine.device, machine.quirks, len(COMMANDS)
        self.banks, self.table_size = device.banks, size * (1 + device.banks + device.bank_groups)
        self.bank_at = [size * (1 + bank) for bank in range(device.banks)]
        self.group_at = [size * (1 + device.banks + bank // BANKS_PER_GROUP) for bank in range(device.banks)]
        self.forbids = [[self._forbids(machine, after, bank) for bank in range(device.banks)] for after in range(size)]
        self.latency = [getattr(machine.latency, name.lower(), 0) for name in COMMANDS]
        self.repeat = [machine.gap(name, name) for name in COMMANDS]
        controller = machine.controller
        self.depth, self.high, self.low = controller.queue_depth, controller.write_high, controller.write_low
        self.forwards = quirks.blind_forwarding == "on" or (quirks.blind_forwarding == "auto" and is_trace)
        self.overtakes = quirks.overtaking == "on" or (quirks.overtaking == "auto" and is_trace)
        self.refresh_interval = machine.refresh.interval_cycles if machine.refresh.enabled else NEVER
        self.refresh_cycles = machine.gap("PREA", "ACT") + machine.refresh.duration_cycles
        self.longest_gap = machine.longest_gap

    def _forbids(self, machine: Cent, after: int, bank: int) -> list[tuple[int, int]]:
        """The places in that list which a command pushes back, and by how much."""
        found: dict[int, int] = {}
        offsets = {"channel": 0, "bank": self.bank_at[bank], "group": self.group_at[bank]}
        for gap in machine.gaps.values():
            for before in map(COMMANDS.index, gap.before) if COMMANDS[after] in gap.after else ():
                # A command without a bank of its own touches them all.
                place = before + (offsets[gap.scope] if {after, before} <= ONE_BANK else 0)
                found[place] = max(gap.cycles, found.get(place, 0))
        return list(found.items())
