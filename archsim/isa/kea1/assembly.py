"""The text form of a program: .kasm."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from archsim.errors import InputError, suggestion
from archsim.isa.kea1.code import Code, Instruction
from archsim.isa.kea1.fields import parse_integer
from archsim.isa.kea1.memory_map import MemoryMap
from archsim.isa.kea1.op import ARCH, ISA_REVISION, Op, Unit, WideOp
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.words import overflows

_BEFORE_COMMENT = re.compile(r'(?:[^;#"]+|"(?:[^"\\]|\\.)*"?)*')
_LABEL = re.compile(r"([A-Za-z_.][\w./]*):\s*")
_NUMBER_AND_NAME = re.compile(r'(?P<number>\S+?)\s*,\s*(?P<quoted>".*")')
_DIRECTIVES = (".arch", ".isa_revision", ".entry", ".event", ".region", ".wide")


@dataclass
class _Listing:
    instructions: list[Instruction] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    events: dict[int, str] = field(default_factory=dict)
    regions: dict[int, str] = field(default_factory=dict)
    entry: tuple[int, str] | None = None  # line, text
    is_wide: bool = False
    """Whether KEA-1's own instructions may have operands that their words cannot hold."""


def assemble(
    text: str, ops: Iterable[Op], memory_map: MemoryMap, constants: bytes = b"", origin: str = "program"
) -> Kea1Program:
    listing, by_name = _Listing(), {op.name: op for op in ops}
    line = 0
    try:
        for line, statement in _statements(text):
            _add(listing, line, statement, by_name, memory_map)
        if listing.entry:
            line, entry = listing.entry
            memory_map = memory_map.model_copy(update={"entry_pc": _entry_pc(entry, listing.labels)})
    except ValueError as error:
        raise InputError(f"{origin}:{line}: {error}") from None
    return Kea1Program(
        Code.from_instructions(listing.instructions),
        memory_map,
        lambda: constants,
        events=listing.events,
        regions=listing.regions,
        labels=listing.labels,
        origin=origin,
        lines=listing.lines,
    )


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each statement with its first line, without comments and with continued lines joined."""
    first = 0
    parts: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if (";" in line or "#" in line) and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if line := line.strip():
            if not parts:
                first = number
            parts.append(line)
            if not line.endswith(","):
                yield first, " ".join(parts)
                parts = []
    if parts:
        yield first, " ".join(parts)


def _add(listing: _Listing, line: int, statement: str, ops: Mapping[str, Op], memory_map: MemoryMap) -> None:
    while label := _LABEL.match(statement):
        if label[1] in listing.labels:
            raise ValueError(f"the label {label[1]} is defined twice. Rename one.")
        listing.labels[label[1]] = len(listing.instructions)
        statement = statement[label.end() :]
    if statement.startswith("."):
        _directive(listing, line, statement)
    elif statement:
        listing.instructions.append(_instruction(statement, ops, memory_map, listing.is_wide))
        listing.lines.append(line)


def _directive(listing: _Listing, line: int, statement: str) -> None:
    name, rest = _first_word(statement)
    match name.lower():
        case ".arch":
            if rest.strip('"').upper() != ARCH:
                raise ValueError(f"this program is for {rest}, not {ARCH}. Use that machine's assembler.")
        case ".isa_revision":
            if _number(name, rest) != ISA_REVISION:
                raise ValueError(f"ISA revision {rest} is not known. Write for revision {ISA_REVISION}.")
        case ".wide":
            if rest:
                raise ValueError(".wide takes nothing after it. Remove the rest of the line.")
            listing.is_wide = True
        case ".entry":
            listing.entry = line, rest
        case ".event":
            event, text = _number_and_name(name, rest)
            listing.events[event] = text
        case ".region":
            tag, text = _number_and_name(name, rest)
            listing.regions[tag] = text
        case _:
            raise ValueError(f"unknown directive {name}. {suggestion(name, _DIRECTIVES)}")


def _first_word(text: str) -> tuple[str, str]:
    """And the rest. Either may be empty."""
    words = text.split(None, 1)
    return (words[0], words[1]) if len(words) == 2 else (text, "")


def _number_and_name(directive: str, text: str) -> tuple[int, str]:
    malformed = ValueError(f'{directive} is malformed. Write {directive} NUMBER, "name".')
    if not (match := _NUMBER_AND_NAME.fullmatch(text)):
        raise malformed
    try:
        name = json.loads(match["quoted"], strict=False)
    except ValueError:
        raise malformed from None
    return _number(directive, match["number"]), name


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


def _instruction(statement: str, ops: Mapping[str, Op], memory_map: MemoryMap, is_wide: bool) -> Instruction:
    unit_name, rest = _first_word(statement)
    mnemonic, rest = _first_word(rest)
    if (unit := Unit.__members__.get(unit_name.upper())) is None:
        raise ValueError(f"unknown unit {unit_name[:40]}. {suggestion(unit_name, Unit.__members__)}")
    if (op := ops.get(mnemonic.upper())) is None:
        raise ValueError(f"unknown instruction {mnemonic[:40]}. {suggestion(mnemonic, ops)}")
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
            allowed = kind.wide_range if is_wide or isinstance(op, WideOp) else kind.range
            if operands[name] not in allowed:
                raise ValueError(f"does not fit the field. Use {allowed[0]} to {allowed[-1]}.")
        except ValueError as error:
            raise ValueError(f"{op.name} {name}={texts[name]} {error}") from None
    return Instruction(unit, op, operands)


def disassemble(program: Kea1Program) -> str:
    """The canonical text."""
    lines = [f'.arch "{ARCH}"', f".isa_revision {ISA_REVISION}", f".entry {program.entry_pc}"]
    lines += [".wide", ""] if overflows(program.code.columns) else [""]
    for directive, names in ((".event", program.events), (".region", program.regions)):
        lines += [f"{directive} {key}, {json.dumps(names[key], ensure_ascii=False)}" for key in sorted(names)]
    if program.events or program.regions:
        lines.append("")
    labels: dict[int, list[str]] = {}
    for name, pc in program.labels.items():
        if _LABEL.fullmatch(f"{name}:"):
            labels.setdefault(pc, []).append(f"{name}:")
    for pc, (unit, op, operands) in enumerate(program.code.instructions()):
        lines += [*labels.get(pc, ()), f"  {unit.name:4}  {op.name:6}  {spelt(op, operands, program.map)}"]
    return "\n".join([*lines, *labels.get(len(program), ()), ""])


def spelt(op: Op, operands: Mapping[str, int], memory_map: MemoryMap) -> str:
    return ", ".join(f"{each.name}={each.spell(operands[each.name], operands, memory_map)}" for each in op.fields)
