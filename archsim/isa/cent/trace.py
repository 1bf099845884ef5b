"""AiM traces: the data-free records that the authors' simulator times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from archsim.config.cent import Cent
from archsim.errors import InputError, suggestion
from archsim.isa.cent.records import ALL_CHANNELS, BARRIER, EOC, FORMS, MASK_BITS, NOTHING, Record, record
from archsim.isa.cent.text import at_line, number
from archsim.isa.program import TimingOnly

_MOST_REQUESTS = 10**9
_BY_UPPER = {name.upper(): name for name in FORMS}
_ACTIVATION_CFR = 2
"""The last configuration register, which chooses the function of the AF records after it."""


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
    known: dict[str, Record | None] = {}  # a trace has few distinct lines, so each is parsed once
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
            if found and found.name == "W CFR" and found.bank == _ACTIVATION_CFR:
                activation = found.row
            elif not found or found.name != "AiM AF":  # those two depend on what came before
                known[line] = found
        if found:
            records.append(found)
    if not records or records[-1] != EOC:
        raise InputError(f"{origin}: does not end with AiM EOC. Add that line, or check that the file is whole.")
    if records.index(EOC) < len(records) - 1:
        raise InputError(f"{origin}:{first_lines[EOC]}: AiM EOC is not the last record. Use AiM SYNC here.")
    check_requests(origin, sum(each.n for each in records))
    return Trace(records, origin, first_lines)


def check_requests(origin: str, count: int) -> None:
    if count > _MOST_REQUESTS:
        raise InputError(f"{origin}: makes {count:,} requests, and the most is {_MOST_REQUESTS:,}. Split it.")


def _parse_line(line: str, activation: int) -> Record | None:
    if not (words := line.partition("#")[0].split()):
        return None
    given = " ".join(words[:2]).upper().replace(" ISR_", " ")
    if not (name := _BY_UPPER.get(given)):
        raise InputError(f"{' '.join(words[:2])[:40]!r} is not a record. {suggestion(given, FORMS)}")
    fields = FORMS[name].fields.split()
    if len(words) - 2 != len(fields):
        raise ValueError(f"{name} takes {len(fields)} fields, and has {len(words) - 2}")
    values = dict(zip(fields, map(number, words[2:]), strict=True))
    if not 0 < values.get("mask", 1) <= ALL_CHANNELS or values.get("ch", 0) >= MASK_BITS:
        raise ValueError(f"it must name at least one of the {MASK_BITS} channels, and no other")
    if not 0 < values.get("n", 1) <= _MOST_REQUESTS:
        raise ValueError(f"the size must be from 1 to {_MOST_REQUESTS:,}")
    if name == "W CFR" and values["bank"] > _ACTIVATION_CFR:
        raise ValueError("only CFR 0, 1 and 2 exist")
    mask = 1 << values["ch"] if "ch" in values else _reversed(values.get("mask", ALL_CHANNELS))
    if name == "AiM WR_ABK" and mask.bit_count() != 1:
        raise ValueError("WR_ABK must name exactly one channel")
    row = activation if name == "AiM AF" else values.get("row", 0)
    return record(name, mask, values.get("n", 1), values.get("bank", 0), row)


def validate(trace: Trace, machine: Cent) -> None:
    device = machine.device
    for each, line in trace.first_lines.items():
        if each.final in (BARRIER, NOTHING):
            continue
        limits = {
            "channel": (each.mask.bit_length() - 1, device.channels),
            "bank": (each.bank, device.banks),
            "row": (0 if each.name == "AiM AF" else each.row, device.rows),
        }
        for name, (value, count) in limits.items():
            if value >= count:
                raise at_line(trace.origin, line, ValueError(f"it names {name} {value}, and the last is {count - 1}"))


def render(records: Sequence[Record]) -> Iterator[str]:
    lines: dict[Record, str] = {}
    for each in records:
        if each not in lines:
            values = each._asdict() | {"mask": hex(_reversed(each.mask)), "ch": each.mask.bit_length() - 1, "gpr": 0}
            fields = FORMS[each.name].fields.split()
            line = " ".join([each.name, *(str(values[name]) for name in fields)]) + "\n"
            lines[each] = line if "n" in fields else line * each.n
        yield lines[each]
