"""A machine's gap table and latencies, laid out for quick look-up. A command is its index in COMMANDS."""

from archsim.config.cent import BANKS_PER_GROUP, COMMANDS, Cent, Command

COUNTERS = (*COMMANDS, "REF", "active_cycles")
"""What a device counts, summed over its channels."""
REFRESHES, ACTIVE_CYCLES = COUNTERS.index("REF"), COUNTERS.index("active_cycles")
NEVER = 2**62


def _numbered(*names: Command) -> list[int]:
    return [COMMANDS.index(name) for name in names]


ACT, PRE, ACT16, PREA, RD, WR, WRA16, TMOD = _numbered("ACT", "PRE", "ACT16", "PREA", "RD", "WR", "WRA16", "TMOD")

ONE_BANK = frozenset(_numbered("ACT", "PRE", "RD", "WR", "MAC", "RDCP", "WRCP"))
IN_REGISTER_MODE = frozenset(_numbered("WRGB", "WRMAC16", "RDMAC16", "RDAF16"))
BLOCKING = frozenset(_numbered("RDMAC16", "RDAF16"))
"""The dispatcher waits for their data."""
PREPARING = frozenset({ACT, PRE, ACT16, PREA, TMOD})
"""They complete no request, but open or close rows or change the mode for one."""


class Rules:
    """A channel keeps the earliest cycle of each command in one flat table.

    The table has an entry for each command in the channel as a whole, then in each bank, and then in each bank group.
    """

    def __init__(self, machine: Cent, is_trace: bool) -> None:
        device, controller, entries = machine.device, machine.controller, len(COMMANDS)
        banks = range(device.banks)
        self.banks = device.banks
        self.table_size = entries * (1 + device.banks + device.bank_groups)
        self.bank_at = [entries * (1 + bank) for bank in banks]
        self.group_at = [entries * (1 + device.banks + bank // BANKS_PER_GROUP) for bank in banks]
        self.delays = [[self._delays(machine, command, bank) for bank in banks] for command in COMMANDS]
        self.longest_gap = machine.longest_gap
        self.latency = [getattr(machine.latency, command.lower(), 0) for command in COMMANDS]
        self.repeat_gap = [machine.gap(command, command) for command in COMMANDS]

        self.queue_depth = controller.queue_depth
        self.write_high, self.write_low = controller.write_high, controller.write_low
        is_on = {"on": True, "off": False, "auto": is_trace}
        self.forwards, self.overtakes = is_on[machine.quirks.blind_forwarding], is_on[machine.quirks.overtaking]
        self.refresh_interval = machine.refresh.interval_cycles if machine.refresh.enabled else NEVER
        self.refresh_cycles = machine.gap("PREA", "ACT") + machine.refresh.duration_cycles

    def _delays(self, machine: Cent, issued: Command, bank: int) -> list[tuple[int, int]]:
        """The entries of that table which a command to this bank pushes back, and by how many cycles."""
        delays: dict[int, int] = {}
        scope_at = {"channel": 0, "bank": self.bank_at[bank], "group": self.group_at[bank]}
        for gap in machine.gaps.values():
            if issued not in gap.after:
                continue
            for delayed in _numbered(*gap.before):
                # A command without a bank of its own touches them all.
                both_have_a_bank = COMMANDS.index(issued) in ONE_BANK and delayed in ONE_BANK
                entry = delayed + scope_at[gap.scope if both_have_a_bank else "channel"]
                delays[entry] = max(gap.cycles, delays.get(entry, 0))
        return list(delays.items())
