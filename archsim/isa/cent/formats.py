"""CENT's files: .cent programs, and AiM traces that may be gzipped."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from archsim._files import read_text
from archsim.config.cent import Cent
from archsim.errors import InputError
from archsim.isa.cent import instructions as isa
from archsim.isa.cent import text, trace
from archsim.isa.cent.checks import check
from archsim.isa.cent.hardware import hardware_of
from archsim.isa.cent.program import Passes, SystemProgram
from archsim.isa.cent.records import EOC
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import Trace
from archsim.isa.program import Endpoint
from archsim.workloads.dtypes import DType

SUFFIXES = (".cent", ".trace", ".gz")
BUFFERS = "shared_buffer"
MOST_LINES = 10**7
_MOST_VISITS = 2 * 10**7

AnyProgram = SystemProgram | Passes | Trace | Skeleton


def _is_cent(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".cent")


def load(path: Path, map_path: Path | None = None, const_path: Path | None = None) -> AnyProgram:
    if (source := read_text(path)).count("\n") > MOST_LINES:
        raise InputError(f"{path}: has more than {MOST_LINES:,} lines, the most that is simulated. Split it.")
    return (text.parse if _is_cent(path) else trace.parse)(source, str(path))


def bind(program: AnyProgram, machine: Cent) -> AnyProgram:
    """A program from a file takes and gives the Shared Buffers of its devices."""
    if not isinstance(program, SystemProgram):
        return program
    devices = 1 + max(device for stage in program.stages for device in stage.devices)
    ends = (Endpoint(BUFFERS, (devices, machine.device.shared_buffer_slots, machine.device.banks), DType.FLOAT32),)
    return replace(program, inputs=ends, outputs=ends)


def validate(program: AnyProgram, machine: Cent) -> None:
    if isinstance(program, Trace):
        trace.validate(program, machine)
    if isinstance(program, Passes):
        _check_passes(program, machine)
    if not isinstance(program, SystemProgram):
        return
    hardware, requests = hardware_of(machine), 0
    checked: set[int] = set()  # by identity: equal lines of a file share one object
    for stage, code in program.samples.values():
        for device, stream in zip(stage.devices, code.streams, strict=True):
            for pc, instruction in enumerate(stream.code):
                requests += getattr(instruction, "operation_size", 1)
                try:
                    if id(instruction) not in checked:
                        checked.add(id(instruction))
                        check(instruction, hardware)
                    _check_devices(instruction, device, machine)
                except ValueError as error:
                    raise InputError(
                        f"{program.place(device, stream, pc)}: {instruction.opcode} does not fit {machine.name}: "
                        f"{error}. Correct it, or change the machine with --set."
                    ) from None
    trace.check_requests(program.origin, requests)


def _check_passes(passes: Passes, machine: Cent) -> None:
    last = passes.groups[-1]
    visits = passes.batch * last.tokens.stop * len({stage.station for stage in last.program.stages})
    if visits > _MOST_VISITS:
        raise InputError(
            f"{passes.origin}: its tokens would make {visits:,} visits to the pipeline's stations, and the most that "
            f"is simulated is {_MOST_VISITS:,}. Make the batch or the prompt smaller."
        )
    validate(last.program, machine)


def _check_devices(instruction: isa.CentInstruction, device: int, machine: Cent) -> None:
    last = max(device, getattr(instruction, "destination_device", 0), getattr(instruction, "device_count", 0))
    if last >= machine.devices:
        raise ValueError(f"it needs {last + 1} devices, and there are {machine.devices}")


def _as_trace(program: AnyProgram) -> Iterator[str]:
    if isinstance(program, Passes):
        raise InputError(
            f"{program.origin}: a file holds one token's pass of a decode step. Leave out batch and prompt."
        )
    if isinstance(program, SystemProgram):
        yield "# The DRAM commands of the first stage on its first device. A trace has no PNM or CXL work.\n"
        first = next(stage for stage in program.stages if stage.devices)
        records = (instruction.record() for instruction in first.build().streams[0].code)
        yield from trace.render([*filter(None, records), EOC])
    else:
        yield from trace.render((program if isinstance(program, Trace) else program.block).records)


def disassemble(program: AnyProgram) -> str:
    return "".join(text.render(program) if isinstance(program, SystemProgram) else _as_trace(program))


def files(program: AnyProgram, path: Path) -> dict[Path, bytes]:
    if _is_cent(path) and isinstance(program, Trace | Skeleton):
        raise InputError(f"{path}: a timing trace has no operands to make a program of. End the name with .trace.")
    if _is_cent(path) and isinstance(program, SystemProgram) and len(program) > 0.9 * MOST_LINES:
        raise InputError(
            f"{path}: {len(program):,} instructions are too many to read back. Share blocks among fewer devices."
        )
    data = (disassemble(program) if _is_cent(path) else "".join(_as_trace(program))).encode()
    return {path: gzip.compress(data, mtime=0) if path.suffix.lower() == ".gz" else data}
