"""AiM traces: the data-free records that the authors' simulator times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archsim.config.cent import COMMANDS, Cent, Command
from archsim.errors import InputError, suggestion
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.text import at_line, number
from archsim.isa.program import TimingOnly

MASK_BITS = 32
ALL_CHANNELS = 2**MASK_BITS - 1
ACTIVATION_ROW = 2**29
BARRIER, NOTHING = -1, -2
_MOST_REQUESTS = 10**9

_FORMS: dict[str, tuple[Command | int, str]] = {
    "W MEM": ("WR", "ch bank row"),
    "R MEM": ("RD", "ch bank row"),
    "AiM WR_SBK": ("WR", "gpr mask bank row"),
    "AiM RD_SBK": ("RD", "gpr mask bank row"),
    "AiM MAC_SBK": ("MAC", "n mask bank row"),
    "AiM COPY_BKGB": ("RDCP", "n mask bank row"),
    "AiM COPY_GBBK": ("WRCP", "n mask bank row"),
    "AiM MAC_ABK": ("MAC16", "n mask row"),
    "AiM EWMUL": ("EWMUL16", "n mask row"),
    "AiM AF": ("AF16", "mask"),
    "AiM WR_ABK": ("WRA16", "gpr mask row"),
    "AiM WR_GB": ("WRGB", "n gpr mask"),
    "AiM WR_BIAS": ("WRMAC16", "gpr mask"),
    "AiM RD_MAC": ("RDMAC16", "gpr mask"),
    "AiM RD_AF": ("RDAF16", "gpr mask"),
    "AiM SYNC": (BARRIER, ""),
    "AiM EOC": (BARRIER, ""),
    "AiM EWADD": (NOTHING, "n gpr gpr"),
    "W GPR": (NOTHING, "gpr"),
    "R GPR": (NOTHING, "gpr"),
    "W CFR": (NOTHING, "bank row"),
    "R CFR": (NOTHING, "bank row"),
}
_BY_UPPER = {name.upper(): name for name in _FORMS}
_FINAL = {name: final if isinstance(final, int) else COMMANDS.index(final) for name, (final, _) in _FORMS.items()}


class Record(NamedTuple):
    """`n` requests on each channel of `mask`, in which bit c is channel c. `final` is their last command."""

    final: int
    mask: int
    n: int
    bank: int
    row: int
    name: str


def record(name: str, mask: int = ALL_CHANNELS, n: int = 1, bank: int = 0, row: int = 0) -> Record:
    return Record(_FINAL[name], mask, n, bank, ACTIVATION_ROW + row if name == "AiM AF" else row, name)


SYNC, EOC = record("AiM SYNC"), record("AiM EOC")


@dataclass(frozen=True, eq=False)
class Trace(TimingOnly):
    records: Sequence[Record]
    origin: str = "trace"
    first_lines: dict[Record, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.records)

    def region_names(self) -> list[str]:
        return ["trace"]


def _reversed(mask: int) -> int:
    """In a trace's text the highest bit is channel 0."""
    return int(f"{mask:0{MASK_BITS}b}"[::-1], 2)


def parse(text: str, origin: str) -> Trace:
    known: dict[str, Record | None] = {}
    records, first_lines, activation = [], dict[Record, int](), 0
    for line_number, line in enumerate(text.split("\n"), 1):
        if line in known:
            found = known[line]
        else:
            try:
                found = _parse_line(line, activation)
            except ValueError as error:
                raise at_line(origin, line_number, error) from None
            if found:
                first_lines.setdefault(found, line_number)
            if found and found.name == "W CFR" and found.bank == 2:
                activation = found.row
            elif not found or found.name != "AiM AF":  # those two depend on what came before
                known[line] = found
        if found:
            records.append(found)
    if not records or records[-1] != EOC:
        raise InputError(f"{origin}: does not end with AiM EOC. Add that line, or check that the file is whole.")
    if records.index(EOC) < len(records) - 1:
        raise InputError(f"{origin}:{first_lines[EOC]}: AiM EOC is not the last record. Use AiM SYNC here.")
    if sum(each.n for each in records) > _MOST_REQUESTS:
        raise InputError(
            f"{origin}: makes more than {_MOST_REQUESTS:,} requests, the most that is simulated. Split it."
        )
    return Trace(records, origin, first_lines)


def _parse_line(line: str, activation: int) -> Record | None:
    if not (words := line.partition("#")[0].split()):
        return None
    given = " ".join(words[:2]).upper().replace(" ISR_", " ")
    if not (name := _BY_UPPER.get(given)):
        raise InputError(f"{' '.join(words[:2])[:40]!r} is not a record. {suggestion(given, _FORMS)}")
    fields = _FORMS[name][1].split()
    if len(words) - 2 != len(fields):
        raise ValueError(f"{name} takes {len(fields)} fields, and has {len(words) - 2}")
    values = dict(zip(fields, map(number, words[2:]), strict=True))
    if not 0 < values.get("mask", 1) <= ALL_CHANNELS or values.get("ch", 0) >= MASK_BITS:
        raise ValueError(f"it must name at least one of the {MASK_BITS} channels, and no other")
    if not 0 < values.get("n", 1) <= _MOST_REQUESTS:
        raise ValueError(f"the size must be from 1 to {_MOST_REQUESTS:,}")
    if name == "W CFR" and values["bank"] > 2:
        raise ValueError("only CFR 0, 1 and 2 exist")
    mask = 1 << values["ch"] if "ch" in values else _reversed(values.get("mask", ALL_CHANNELS))
    if name == "AiM WR_ABK" and mask.bit_count() != 1:
        raise ValueError("WR_ABK must name exactly one channel")
    row = activation if name == "AiM AF" else values.get("row", 0)
    return record(name, mask, values.get("n", 1), values.get("bank", 0), row)


def validate(trace: Trace, machine: Cent) -> None:
    device = machine.device
    for each, line in trace.first_lines.items():
        limits = {"channel": (each.mask.bit_length() - 1, device.channels), "bank": (each.bank, device.banks)}
        limits["row"] = (0 if each.name == "AiM AF" else each.row, device.rows)
        for name, (value, count) in limits.items():
            if each.final >= 0 and value >= count:
                raise at_line(trace.origin, line, ValueError(f"it names {name} {value}, and the last is {count - 1}"))


def render(records: Sequence[Record]) -> Iterator[str]:
    lines: dict[Record, str] = {}
    for each in records:
        if each not in lines:
            values = each._asdict() | {"mask": hex(_reversed(each.mask)), "ch": each.mask.bit_length() - 1, "gpr": 0}
            fields = _FORMS[each.name][1].split()
            line = " ".join([each.name, *(str(values[name]) for name in fields)]) + "\n"
            lines[each] = line if "n" in fields else line * each.n
        yield lines[each]


def record_of(instruction: isa.CentInstruction) -> Record | None:
    """None for what the PNM units and the link do."""
    match instruction:
        case isa.MacAllBanks(channels, size, row):
            return record("AiM MAC_ABK", channels.mask, size, row=row)
        case isa.ReadMac(channels):
            return record("AiM RD_MAC", channels.mask)
        case isa.WriteSingleBank(address, size) | isa.ReadSingleBank(address, size):
            return record(f"AiM {instruction.opcode}", 1 << address.channel, size, address.bank, address.row)
        case isa.WriteGlobalBuffer(channels, size):
            return record("AiM WR_GB", channels.mask, size)
        case isa.WriteBias(channels) | isa.ApplyActivation(channels):
            return record(f"AiM {instruction.opcode}", channels.mask)
        case isa.ElementwiseMultiply(channels, size, row):
            return record("AiM EWMUL", channels.mask, size, row=row)
        case isa.CopyBankToGlobalBuffer(channels, size, row, _, bank) | isa.CopyGlobalBufferToBank(
            channels, size, row, _, bank
        ):
            return record(f"AiM {instruction.opcode}", channels.mask, size, bank, row)
        case isa.WriteAllBanks(channel, row):
            return record("AiM WR_ABK", 1 << channel, row=row)
    return None
