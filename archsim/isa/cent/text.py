"""The .cent form: an instruction on each line, and `#!` lines that say where it runs."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from archsim.errors import CallError, InputError, suggestion
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.instructions import CentChannelSet, CentInstruction, CentMemoryAddress, CentSharedBufferAddress
from archsim.isa.cent.program import CentProgram, Code, Constants, Stage, Stream, SystemProgram

_VERSION = 1
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|[0-9]{1,18}", re.IGNORECASE)
_DIRECTIVES = ("version", "constants", "requests", "stage", "device", "layer")


def number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{text[:40]!r} is not a whole number")
    return int(text, 16 if "x" in text.lower() else 10)


def at_line(origin: str, line: int, error: ValueError) -> InputError:
    """An InputError has its remedy already."""
    return InputError(f"{origin}:{line}: {error}{'' if isinstance(error, InputError) else '. Correct this line.'}")


def render_instruction(instruction: Any) -> str:
    if not isinstance(instruction, CentInstruction):
        raise CallError(f"{type(instruction).__name__} is not a CENT instruction")
    words: list[Any] = []
    for name, value in instruction.operands.items():
        if name == "address":
            words += [value.channel, value.bank, value.row, value.column]
        elif name == "operation_size":  # it comes second in an address, as it does after a mask
            words.insert(1, value)
        elif name != "bank" or value != instruction.__dataclass_fields__[name].default:
            words.append(hex(value.mask) if name == "channels" else getattr(value, "slot", value))
    return " ".join(map(str, [instruction.opcode, *words]))


def render_text_program(program: CentProgram) -> str:
    """The paper's assembly, one instruction on each line."""
    isa.require_type("program", program, CentProgram)
    return "".join(f"{render_instruction(each)}\n" for each in program.instructions)


def parse_text_program(text: str, hardware: CentHardwareSpec) -> CentProgram:
    """The reverse of `render_text_program`."""
    isa.require_type("text", text, str)
    program = parse(text, "text")
    streams = [stream for stage in program.stages for stream in stage.build().streams]
    if len(streams) > 1:
        raise InputError("the text has several devices or stages, and a CentProgram is for one")
    return CentProgram(hardware, tuple(streams[0].code), program.constants)


def parse_instruction(line: str) -> CentInstruction:
    mnemonic, *words = line.replace(",", " ").split() or [line]
    if not (kind := isa.BY_OPCODE.get(mnemonic.upper())):
        raise InputError(f"{mnemonic[:40]!r} is not an instruction. {suggestion(mnemonic, isa.BY_OPCODE)}")
    names: tuple[str, ...] = kind.__match_args__
    values: list[Any] = list(map(number, words))
    wanted = len(names) + 3 * ("address" in names)
    if not wanted - ("bank" in names) <= len(values) <= wanted:
        raise InputError(f"{kind.opcode} takes {wanted - ('bank' in names)} operands, and has {len(values)}")
    if "address" in names:
        channel, size, bank, row, column, slot = values
        values = [CentMemoryAddress(channel, bank, row, column), size, slot]
    for at, (name, value) in enumerate(zip(names, values, strict=False)):
        if name == "channels":
            values[at] = CentChannelSet(tuple(bit for bit in range(value.bit_length()) if value >> bit & 1))
        elif name in ("source", "destination"):
            values[at] = CentSharedBufferAddress(value)
    return kind(*values)


def render(program: SystemProgram) -> Iterator[str]:
    width, eps, context = program.constants
    yield f"#! version {_VERSION}\n#! constants {width} {eps!r}{f' {context}' if context else ''}\n"
    if program.requests:
        yield f"#! requests {program.requests}\n"
    for stage in program.stages:
        yield f"#! stage {stage.channels or ''}".strip() + "\n"
        for device, stream in zip(stage.devices, stage.build().streams, strict=True):
            yield f"#! device {device}\n"
            for pc, instruction in enumerate(stream.code):
                if pc in stream.layers:
                    yield f"#! layer {program.layer_names[stage.first_layer + stream.layers[pc]]}\n"
                yield render_instruction(instruction) + "\n"


def parse(text: str, origin: str) -> SystemProgram:
    reader, known = _Reader(), dict[str, CentInstruction]()
    for line_number, line in enumerate(text.split("\n"), 1):
        try:
            if (line := line.strip()).startswith("#!"):
                reader.direct(*line[2:].split() or [""])
            elif line := line.partition("#")[0].strip():
                if line not in known:
                    known[line] = parse_instruction(line)
                reader.add(known[line], line_number)
        except ValueError as error:
            raise at_line(origin, line_number, error) from None
    stages = tuple(
        Stage(tuple(streams), partial(Code, list(streams.values())), shape=index, channels=channels)
        for index, (channels, streams) in enumerate(reader.stages)
        if streams
    )
    if not stages:
        raise InputError(f"{origin}: has no instruction. Add one.")
    names = (*reader.layers, *(["sampling"] if reader.requests else []))
    return SystemProgram(origin, stages, names, reader.constants, reader.requests)


class _Reader:
    def __init__(self) -> None:
        self.stages: list[tuple[int | None, dict[int, Stream]]] = [(None, {})]
        self.layers: dict[str, int] = {}
        self.constants = Constants()
        self.requests: int | None = None
        self._device, self._layer, self._starts_layer = 0, "program", True

    def add(self, instruction: CentInstruction, line: int) -> None:
        streams = self.stages[-1][1]
        stream = streams.get(self._device) or streams.setdefault(self._device, Stream())
        if self._starts_layer:
            stream.layers[len(stream.code)] = self.layers.setdefault(self._layer, len(self.layers))
            self._starts_layer = False
        stream.code.append(instruction)
        stream.lines.append(line)

    def direct(self, *words: str) -> None:
        self._starts_layer = True
        match words[0].lower(), *words[1:]:
            case "version", version:
                if number(version) != _VERSION:
                    raise InputError(f"version {version} needs a newer archsim")
            case "constants", width, eps, *context if len(context) < 2:
                self.constants = Constants(number(width), float(eps), *map(number, context))
                if not (0 <= self.constants.eps < math.inf and self.constants.width and self.constants.context != 0):
                    raise InputError("the constants are a positive width, an epsilon and a positive context")
            case "requests", count:
                self.requests = number(count)
            case "stage", *channels if len(channels) < 2:
                self.stages.append((number(channels[0]) if channels else None, {}))
                self._device = 0
            case "device", device:
                self._device = number(device)
            case "layer", *name if name:
                self._layer = " ".join(name)
            case name, *_ if name in _DIRECTIVES:
                raise InputError(f"#! {name} has the wrong number of values")
            case _:
                raise InputError(f"{words[0][:40]!r} is not a directive. {suggestion(words[0], _DIRECTIVES)}")
