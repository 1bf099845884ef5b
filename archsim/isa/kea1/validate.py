"""The static rules that make a program valid for a machine."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.errors import InputError
from archsim.isa.kea1.control import HALT
from archsim.isa.kea1.fields import ON_CHIP, Address, Number, Space
from archsim.isa.kea1.footprints import Footprints, footprints
from archsim.isa.kea1.op import Columns, Fault, GeneralOp, Op, Unit, queued_units
from archsim.isa.kea1.program import Kea1Program

_MOST_FAULTS = 8
_MOST_WORK = 2**52
"""For the product of an instruction's counts, so that its cycles, bytes and MACs stay within 64 bits."""


def validate(program: Kea1Program, machine: Kea1) -> None:
    """Raise an InputError that lists the first faults, if there are any."""
    if (cores := len(program.streams) or program.cores) > machine.cores:
        raise InputError(f"{program.origin}: was compiled for {cores} cores. Run it with --set cores={cores}.")
    for stream in program.streams or [program]:
        _validate_stream(stream, machine)


def _validate_stream(program: Kea1Program, machine: Kea1) -> None:
    _check_whole(program, machine)
    faults: list[Fault] = []
    for op, columns in program.code.columns.items():
        if isinstance(op, GeneralOp) and not machine.vpu.general:
            faults.append(Fault(int(columns.pcs[0]), "needs a general vector unit. Run with --set vpu.general=true."))
            continue
        faults += _unit_faults(op, columns, program, machine)
        faults += op.faults(columns, machine)
        if not program.code.fits_words:
            faults += _work_faults(op, columns)
        for field in op.fields:
            faults += _field_faults(field, columns, program, machine)
    if not faults:  # footprints mean little while counts are wrong
        faults += _memory_faults(program, machine)
        for op in program.code.columns:
            faults += op.faults_of_order(program.code)
    if faults:
        raise InputError("\n".join(f"{program.locate(pc)} {text}" for pc, text in sorted(faults)[:_MOST_FAULTS]))


def _check_whole(program: Kea1Program, machine: Kea1) -> None:
    origin, length = program.origin, len(program)
    array = machine.mxu.rows, machine.mxu.cols
    if (built_for := program.metadata.get("array", array)) != array:
        raise InputError(
            f"{origin}: compiled for a {built_for[0]}x{built_for[1]} array, but {machine.name} has "
            f"{array[0]}x{array[1]}. Compile it again, or run with --set mxu.rows={built_for[0]} "
            f"--set mxu.cols={built_for[1]}."
        )
    if length > machine.imem_instructions:
        raise InputError(
            f"{origin}: {length:,} instructions, but IMEM holds {machine.imem_instructions:,}. "
            "Split the program, or raise imem.size."
        )
    halts = program.code.of(HALT).pcs.tolist()
    if halts and halts[0] != length - 1:
        raise InputError(f"{program.place(halts[0])}: HALT at pc {halts[0]} is not last. Remove it.")
    if not halts:
        raise InputError(f"{origin}: the program has no HALT. End it with `CTRL HALT exit_code=0`.")
    if program.entry_pc >= length:
        raise InputError(f"{origin}: the entry, pc {program.entry_pc}, is past the end. Correct .entry.")
    if program.map.dram.total_bytes > machine.dram.size:
        raise InputError(
            f"{origin}: needs {program.map.dram.total_bytes:,} bytes of DRAM, but {machine.name} has "
            f"{machine.dram.size:,}. Raise dram.size."
        )


def _unit_faults(op: Op, columns: Columns, program: Kea1Program, machine: Kea1) -> Iterator[Fault]:
    allowed = [unit for unit in (*queued_units(machine), Unit.CTRL) if unit in op.units]
    misplaced = columns.pcs[~np.isin(program.code.units[columns.pcs], allowed)]
    if len(misplaced):
        yield Fault(int(misplaced[0]), f"cannot run there. Use {' or '.join(unit.name for unit in allowed)}.")


def _work_faults(op: Op, columns: Columns) -> Iterator[Fault]:
    counts = [columns.operands[field.name] for field in op.fields if field.least == 1]
    for index in np.flatnonzero(np.prod(counts, axis=0, dtype=np.float64) > _MOST_WORK)[:1]:
        yield Fault(int(columns.pcs[index]), f"has counts whose product is over {_MOST_WORK:,}. Split it.")


def _field_faults(field: Number, columns: Columns, program: Kea1Program, machine: Kea1) -> Iterator[Fault]:
    name, values = field.name, columns.operands[field.name]
    if field.least is not None:
        yield from columns.first_fault(name, values < field.least, f"the least is {field.least}. Raise it.")
    if key := field.at_most or field.below:
        setting = attrgetter(key)(machine)
        most = setting if field.at_most else setting - 1
        reason = f"the most on {machine.name} is {most}. Lower it, or raise {key} with --set."
        yield from columns.first_fault(name, values > most, reason)
    if field.multiple_of:
        steps = np.broadcast_to(field.multiple_of(columns.operands, machine), values.shape)
        misaligned = values % steps != 0
        reason = f"it must be a multiple of {steps[misaligned.argmax()]}. Align it."
        yield from columns.first_fault(name, misaligned, reason)
    if isinstance(field, Address) and field.space is Space.DRAM:
        total = program.map.dram.total_bytes
        yield from columns.first_fault(name, values > total, f"the map has {total} bytes. Raise total_bytes.")


def _sharing_faults(touched: Footprints, size: int) -> Iterator[Fault]:
    """In a single memory the three spaces lie one after another, each as long as the program makes it."""
    ends = touched.high * np.where(touched.space == Space.ACC, WORD_BYTES, 1) * (touched.space != Space.DRAM)
    needed = sum(int(ends[touched.space == space].max(initial=0)) for space in ON_CHIP)
    if needed > size:
        text = f"brings SPM_A, SPM_W and ACC to {needed:,} bytes together, but spm has {size:,}. Raise spm.size."
        yield Fault(int(touched.pc[ends.argmax()]), text)


def _memory_faults(program: Kea1Program, machine: Kea1) -> Iterator[Fault]:
    touched = footprints(program.code, machine)
    if machine.spm:
        yield from _sharing_faults(touched, machine.spm.size)
    sizes = np.array([space.size(machine) for space in Space])[touched.space]
    outside = (touched.low < 0) | (touched.high > sizes)
    if outside.any():
        row = outside.argmax()
        space = Space(touched.space[row])
        yield Fault(
            int(touched.pc[row]),
            f"touches {space.name} from {touched.low[row]} to {touched.high[row] - 1}, but {machine.name} has "
            f"0 to {sizes[row] - 1}. Move the operand, or raise {space.name.lower()}.size with --set.",
        )
    elif not program.code.fits_words:  # no field limits how often runs land on each other
        for row in np.flatnonzero(touched.writes & (touched.run * touched.run_count.astype(np.float64) > sizes))[:1]:
            yield Fault(int(touched.pc[row]), f"writes more than {Space(touched.space[row]).name} holds. Split it.")
