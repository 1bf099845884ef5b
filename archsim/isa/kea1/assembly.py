"""The text form of a program: .kasm."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from archsim.errors import InputError, suggestion
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Instruction, encode
from archsim.isa.kea1.fields import parse_integer
from archsim.isa.kea1.memory_map import MemoryMap
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit

_BEFORE_COMMENT = re.compile(r'(?:[^;#"]+|"(?:[^"\\]|\\.)*"?)*')
_LABEL = re.compile(r"([A-Za-z_.][\w./]*):\s*")
_NUMBER_AND_NAME = re.compile(r'(\S+?)\s*,\s*(".*")')
_DIRECTIVES = (".arch", ".isa_revision", ".entry", ".event", ".region")


@dataclass
class _Listing:
    instructions: list[Instruction] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    events: dict[int, str] = field(default_factory=dict)
    regions: dict[int, str] = field(default_factory=dict)
    entry: tuple[int, str] | None = None  # line, text


def assemble(text: str, memory_map: MemoryMap, constants: bytes = b"", origin: str = "program") -> Kea1Program:
    listing = _Listing()
    line = 0
    try:
        for line, statement in _statements(text):
            _add(listing, line, statement, memory_map)
        if listing.entry:
            line, entry = listing.entry
            memory_map = memory_map.model_copy(update={"entry_pc": _entry_pc(entry, listing.labels)})
    except ValueError as error:
        raise InputError(f"{origin}:{line}: {error}") from None
    names = listing.events, listing.regions, listing.labels
    return Kea1Program(encode(listing.instructions), memory_map, lambda: constants, *names, origin, listing.lines)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each statement with its first line, without comments and with continued lines joined."""
    first, parts = 0, list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if (";" in line or "#" in line) and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if line := line.strip():
            first = first if parts else number
            parts.append(line)
            if not line.endswith(","):
                yield first, " ".join(parts)
                parts = []
    if parts:
        yield first, " ".join(parts)


def _add(listing: _Listing, line: int, statement: str, memory_map: MemoryMap) -> None:
    while label := _LABEL.match(statement):
        if label[1] in listing.labels:
            raise ValueError(f"the label {label[1]} is defined twice. Rename one.")
        listing.labels[label[1]] = len(listing.instructions)
        statement = statement[label.end() :]
    if statement.startswith("."):
        _directive(listing, line, statement)
    elif statement:
        listing.instructions.append(_instruction(statement, memory_map))
        listing.lines.append(line)


def _directive(listing: _Listing, line: int, statement: str) -> None:
    name, rest, *_ = *statement.split(None, 1), ""
    match name.lower():
        case ".arch":
            if rest.strip('"').upper() != isa.ARCH:
                raise ValueError(f"this program is for {rest}, not {isa.ARCH}. Use that machine's assembler.")
        case ".isa_revision":
            if _number(name, rest) != isa.ISA_REVISION:
                raise ValueError(f"ISA revision {rest} is not known. Write for revision {isa.ISA_REVISION}.")
        case ".entry":
            listing.entry = line, rest
        case ".event" | ".region":
            try:
                number, quoted = _NUMBER_AND_NAME.fullmatch(rest).groups()  # type: ignore[union-attr]
                text = json.loads(quoted, strict=False)
            except (AttributeError, ValueError):
                raise ValueError(f'{name} is malformed. Write {name} NUMBER, "name".') from None
            (listing.events if name.lower() == ".event" else listing.regions)[_number(name, number)] = text
        case _:
            raise ValueError(f"unknown directive {name}. {suggestion(name, _DIRECTIVES)}")


def _number(directive: str, text: str) -> int:
    try:
        value = parse_integer(text)
    except ValueError as error:
        raise ValueError(f"{directive} {text} {error}") from None
    if not 0 <= value < 2**32:
        raise ValueError(f"{directive} {text} is out of range. Use 0 to {2**32 - 1}.")
    return value


def _entry_pc(text: str, labels: dict[str, int]) -> int:
    if text in labels:
        return labels[text]
    if text[:1].isalpha():
        raise ValueError(f".entry names the unknown label {text}. {suggestion(text, labels)}")
    return _number(".entry", text)


def _instruction(statement: str, memory_map: MemoryMap) -> Instruction:
    unit_name, mnemonic, rest, *_ = *statement.split(None, 2), "", ""
    if (unit := Unit.__members__.get(unit_name.upper())) is None:
        raise ValueError(f"unknown unit {unit_name[:40]}. {suggestion(unit_name, Unit.__members__)}")
    if (op := isa.BY_NAME.get(mnemonic.upper())) is None:
        raise ValueError(f"unknown instruction {mnemonic[:40]}. {suggestion(mnemonic, isa.BY_NAME)}")
    texts = {}
    for pair in rest.split(",") if rest else ():
        name, equals, text = pair.partition("=")
        name = name.strip().lower()
        if not equals:
            raise ValueError(f"{op.name} has {pair.strip()!r} where a field should be. Write field=value.")
        if name not in op.field:
            raise ValueError(f"{op.name} has no field {name}. {suggestion(name, op.field)}")
        if name in texts:
            raise ValueError(f"{op.name} has {name} twice. Remove one.")
        texts[name] = text.strip()
    operands: dict[str, int] = {}
    for name, kind in op.field.items():
        if name not in texts:
            raise ValueError(f"{op.name} lacks {', '.join(each for each in op.field if each not in texts)}. Add it.")
        try:
            operands[name] = kind.parse(texts[name], operands, memory_map)
            if operands[name] not in kind.range:
                raise ValueError(f"does not fit the field. Use {kind.range[0]} to {kind.range[-1]}.")
        except ValueError as error:
            raise ValueError(f"{op.name} {name}={texts[name]} {error}") from None
    return Instruction(unit, op, operands)


def disassemble(program: Kea1Program) -> str:
    """The canonical text."""
    lines = [f'.arch "{isa.ARCH}"', f".isa_revision {isa.ISA_REVISION}", f".entry {program.entry_pc}", ""]
    for directive, names in ((".event", program.events), (".region", program.regions)):
        lines += [f"{directive} {key}, {json.dumps(names[key], ensure_ascii=False)}" for key in sorted(names)]
    if program.events or program.regions:
        lines.append("")
    labels: dict[int, list[str]] = {}
    for name, pc in program.labels.items():
        if _LABEL.fullmatch(f"{name}:"):
            labels.setdefault(pc, []).append(f"{name}:")
    for pc, (unit, op, operands) in enumerate(program.code.instructions()):
        fields = (f"{each.name}={each.spell(operands[each.name], operands, program.map)}" for each in op.fields)
        lines += [*labels.get(pc, ()), f"  {unit.name:4}  {op.name:6}  {', '.join(fields)}"]
    return "\n".join([*lines, *labels.get(len(program), ()), ""])
