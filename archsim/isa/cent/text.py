"""The .cent form: an instruction on each line, and `#!` lines that say where it runs."""

import math
import re
from collections.abc import Iterator
from functools import partial

from archsim.errors import CallError, InputError, suggestion
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.instructions import CentInstruction
from archsim.isa.cent.operands import CentChannelSet, CentMemoryAddress, CentSharedBufferAddress, require_type
from archsim.isa.cent.program import CentProgram, Code, Stage, Stream, SystemProgram
from archsim.isa.cent.routines import Constants

_VERSION = 1
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|[0-9]{1,18}", re.IGNORECASE)
_MOST_HOST_CYCLES = 10**12
_EMPTY = Stage((), partial(Code, ()), shape=None)
_DIRECTIVES = ("version", "constants", "requests", "stage", "stage_constants", "host", "device", "layer")


def number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{text[:40]!r} is not a whole number")
    return int(text, 16 if "x" in text.lower() else 10)


def at_line(origin: str, line: int, error: ValueError) -> InputError:
    """An error that is a whole sentence has its remedy already."""
    remedy = "" if str(error).endswith((".", "?")) else ". Correct this line."
    return InputError(f"{origin}:{line}: {error}{remedy}")


def render_instruction(instruction: CentInstruction) -> str:
    if not isinstance(instruction, CentInstruction):
        raise CallError(f"{type(instruction).__name__} is not a CENT instruction")
    words: list[object] = []
    for name, value in instruction.operands.items():
        if isinstance(value, CentChannelSet):
            words.append(hex(value.mask))
        elif isinstance(value, CentSharedBufferAddress):
            words.append(value.slot)
        elif isinstance(value, CentMemoryAddress):
            words += [value.channel, value.bank, value.row, value.column]
        elif name == "operation_size":  # it comes second in an address, as it does after a mask
            words.insert(1, value)
        elif value != instruction.__dataclass_fields__[name].default:
            words.append(value)
    return " ".join(map(str, [instruction.opcode, *words]))


def render_text_program(program: CentProgram) -> str:
    """The paper's assembly, one instruction on each line."""
    require_type("program", program, CentProgram)
    return "".join(f"{render_instruction(each)}\n" for each in program.instructions)


def parse_text_program(text: str, hardware: CentHardwareSpec) -> CentProgram:
    """The reverse of `render_text_program`."""
    require_type("text", text, str)
    program = parse(text, "text")
    streams = [stream for stage in program.stages for stream in stage.build().streams]
    if len(streams) > 1 or len(program.stages) > 1:
        raise InputError("the text has several devices or stages, and a CentProgram is for one")
    return CentProgram(hardware, tuple(streams[0].code), program.stages[0].constants or program.constants)


def parse_instruction(line: str) -> CentInstruction:
    mnemonic, *words = line.replace(",", " ").split() or [line]
    if not (kind := isa.BY_OPCODE.get(mnemonic.upper())):
        raise InputError(f"{mnemonic[:40]!r} is not an instruction. {suggestion(mnemonic, isa.BY_OPCODE)}")
    names: tuple[str, ...] = kind.__match_args__
    numbers = list(map(number, words))
    most = len(names) + (3 if "address" in names else 0)  # an address is four numbers
    least = most - 1 if "bank" in names else most  # a copy's bank may be left out
    if not least <= len(numbers) <= most:
        raise InputError(f"{kind.opcode} takes {least} operands, and has {len(numbers)}")
    operands: list[object]
    if "address" in names:
        channel, size, bank, row, column, slot = numbers
        operands = [CentMemoryAddress(channel, bank, row, column), size, CentSharedBufferAddress(slot)]
    else:
        operands = [_operand(name, value) for name, value in zip(names, numbers, strict=False)]
    return kind(*operands)


def _operand(name: str, value: int) -> object:
    if name == "channels":
        return CentChannelSet.of_mask(value)
    return CentSharedBufferAddress(value) if name in ("source", "destination") else value


def _render_constants(constants: Constants) -> str:
    return f"{constants.width} {constants.eps!r} {constants.context or ''}".strip()


def _parse_constants(width: str, eps: str, *context: str) -> Constants:
    constants = Constants(number(width), float(eps), *map(number, context))
    if not (0 <= constants.eps < math.inf and constants.width and constants.context != 0):
        raise InputError("the constants are a positive width, an epsilon and a positive context")
    return constants


def render(program: SystemProgram) -> Iterator[str]:
    yield f"#! version {_VERSION}\n"
    yield f"#! constants {_render_constants(program.constants)}\n"
    if program.requests:
        yield f"#! requests {program.requests}\n"
    for stage in program.stages:
        if not stage.devices:
            yield f"#! layer {program.layer_names[stage.first_layer]}\n#! host {stage.host_cycles}\n"
            continue
        yield f"#! stage {stage.channels or ''}".strip() + "\n"
        if stage.constants:
            yield f"#! stage_constants {_render_constants(stage.constants)}\n"
        for device, stream in zip(stage.devices, stage.build().streams, strict=True):
            yield f"#! device {device}\n"
            for pc, instruction in enumerate(stream.code):
                if pc in stream.layers:
                    yield f"#! layer {program.layer_names[stage.first_layer + stream.layers[pc]]}\n"
                yield render_instruction(instruction) + "\n"


def parse(text: str, origin: str) -> SystemProgram:
    reader, known = _Reader(), dict[str, CentInstruction]()
    for line_number, line in enumerate(text.split("\n"), 1):
        before_comment, _, comment = line.partition("#")
        try:
            if code := before_comment.strip():
                if code not in known:
                    known[code] = parse_instruction(code)
                reader.add(known[code], line_number)
            elif comment.startswith("!"):
                reader.direct(comment[1:].split() or [""])
        except ValueError as error:
            raise at_line(origin, line_number, error) from None
    stages = tuple(
        stage._replace(devices=tuple(streams), build=partial(Code, list(streams.values())), shape=index)
        for index, (stage, streams) in enumerate(reader.stages)
        if streams or stage.host_cycles
    )
    if not any(stage.devices for stage in stages):
        raise InputError(f"{origin}: has no instruction. Add one.")
    names = (*reader.layers, *(["sampling"] if reader.requests else []))
    return SystemProgram(origin, stages, names, reader.constants, reader.requests)


class _Reader:
    def __init__(self) -> None:
        self.stages: list[tuple[Stage, dict[int, Stream]]] = [(_EMPTY, {})]  # with each device's code
        self.layers: dict[str, int] = {}
        self.constants = Constants()
        self.requests: int | None = None
        self._device, self._layer, self._starts_layer = 0, "program", True

    def add(self, instruction: CentInstruction, line: int) -> None:
        _, streams = self.stages[-1]
        if self._device not in streams:
            streams[self._device] = Stream()
        stream = streams[self._device]
        if self._starts_layer:
            stream.layers[len(stream.code)] = self.layers.setdefault(self._layer, len(self.layers))
            self._starts_layer = False
        stream.code.append(instruction)
        stream.lines.append(line)

    def direct(self, words: list[str]) -> None:
        self._starts_layer = True
        match words[0].lower(), *words[1:]:
            case "version", version:
                if number(version) != _VERSION:
                    raise InputError(f"version {version} needs a newer archsim")
            case "constants", width, eps, *context if len(context) < 2:
                self.constants = _parse_constants(width, eps, *context)
            case "stage_constants", width, eps, *context if len(context) < 2:
                stage, streams = self.stages.pop()
                self.stages.append((stage._replace(constants=_parse_constants(width, eps, *context)), streams))
            case "host", cycles:
                if not 0 < number(cycles) <= _MOST_HOST_CYCLES:
                    raise InputError(f"the host takes from 1 to {_MOST_HOST_CYCLES:,} cycles")
                layer = self.layers.setdefault(self._layer, len(self.layers))
                self.stages += [(_EMPTY._replace(first_layer=layer, host_cycles=number(cycles)), {}), (_EMPTY, {})]
                self._device = 0
            case "requests", count:
                self.requests = number(count)
            case "stage", *channels if len(channels) < 2:
                self.stages.append((_EMPTY._replace(channels=number(channels[0]) if channels else None), {}))
                self._device = 0
            case "device", device:
                self._device = number(device)
            case "layer", *name if name:
                self._layer = " ".join(name)
            case name, *_ if name in _DIRECTIVES:
                raise InputError(f"#! {name} has the wrong number of values")
            case _:
                raise InputError(f"{words[0][:40]!r} is not a directive. {suggestion(words[0], _DIRECTIVES)}")
