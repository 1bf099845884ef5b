"""The static rules that make a program valid for a machine."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.errors import InputError
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Code, encode_columns
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.footprints import footprints
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Op, Unit

Fault = tuple[int, str]  # pc, cause and remedy
_MOST_FAULTS = 8
_INT4 = range(-8, 8)
_SIZE_SETTINGS = ("spm_a.size", "spm_w.size", "acc.size", "dram.size")


def check_encoding(code: Code, origin: str) -> None:
    """Refuse bytes that no instruction encodes to."""
    sound = np.zeros(len(code), bool)
    for op, (pcs, operands) in code.columns.items():
        units = code.units[pcs]
        same = (encode_columns(op, units, operands) == code.words[pcs]).all(axis=1)
        sound[pcs] = same & (units < len(Unit)) & (operands.get("kind", 0) <= isa.END)
    if not sound.all():
        pc = int(sound.argmin())
        raise InputError(
            f"{origin}: the bytes at pc {pc} ({code.words[pc, :4].tobytes().hex(' ')} ...) are not a "
            f"{isa.ARCH} instruction. Assemble or compile the program again."
        )


def validate(program: Kea1Program, machine: Kea1) -> None:
    """Raise an InputError that lists the first faults, if there are any."""
    _check_whole(program, machine)
    code = program.code
    faults = [fault for op, (pcs, o) in code.columns.items() for fault in _operand_faults(program, op, pcs, o, machine)]
    # Footprints mean little while counts are wrong.
    faults = faults or [*_memory_faults(program, machine), *_rule_d_faults(code)]
    if faults:
        lines = (f"{program.place(pc)}: {program.describe(pc)} {text}" for pc, text in sorted(faults))
        raise InputError("\n".join(list(lines)[:_MOST_FAULTS]))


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
    halts = program.code.of(isa.HALT).pcs.tolist()
    if halts and halts[0] != length - 1:
        raise InputError(f"{program.place(halts[0])}: HALT at pc {halts[0]} is not last. Remove it.")
    if not halts:
        raise InputError(f"{origin}: the program has no HALT. End it with `CTRL HALT exit_code=0`.")
    if program.entry_pc >= length:
        raise InputError(f"{origin}: the entry, pc {program.entry_pc}, is past the end. Correct .entry.")
    if (cores := program.metadata.get("cores", 1)) > machine.cores:
        raise InputError(f"{origin}: was compiled for {cores} cores. Run it with --set cores={cores}.")
    if program.map.dram.total_bytes > machine.dram.size:
        raise InputError(
            f"{origin}: needs {program.map.dram.total_bytes:,} bytes of DRAM, but {machine.name} has "
            f"{machine.dram.size:,}. Raise dram.size."
        )


def _first(pcs: np.ndarray, broken: np.ndarray, text: Callable[[int], str]) -> Iterator[Fault]:
    if broken.any():
        index = int(broken.argmax())
        yield int(pcs[index]), text(index)


def _operand_faults(program: Kea1Program, op: Op, pcs: np.ndarray, o: Operands, m: Kea1) -> Iterator[Fault]:
    def rule(name: str, broken: np.ndarray, text: str) -> Iterator[Fault]:
        return _first(pcs, broken, lambda index: f"has {name}={o[name][index]}, but {text}")

    first = partial(_first, pcs)
    allowed = [unit for unit in (*isa.queued_units(m), Unit.CTRL) if unit in op.units]
    names = " or ".join(unit.name for unit in allowed)
    yield from first(~np.isin(program.code.units[pcs], allowed), lambda _: f"cannot run there. Use {names}.")
    for field in op.fields:
        values = o[field.name]
        if field.least is not None:
            yield from rule(field.name, values < field.least, f"the least is {field.least}. Raise it.")
        if field.most:
            remedy = f"the most on {m.name} is {field.most(m)}. Lower it, or raise {field.setting} with --set."
            yield from rule(field.name, values > field.most(m), remedy)
        if field.multiple_of:
            steps = np.broadcast_to(field.multiple_of(o, m), values.shape)
            step = steps[(values % steps != 0).argmax()]
            yield from rule(field.name, values % steps != 0, f"it must be a multiple of {step}. Align it.")
    if "clamp_lo" in o:
        yield from rule("clamp_lo", o["clamp_lo"] > o["clamp_hi"], "clamp_hi is lower. Swap them.")
    if op is isa.VQUANT:
        for name in ("clamp_lo", "clamp_hi"):
            outside = (o["dtype"] == 1) & ~np.isin(o[name], _INT4)
            yield from rule(name, outside, "int4 holds -8 to 7. Narrow the clamp.")
    if op is isa.MATMUL:
        rows = o["m_inner"] * o["m_outer"]
        yield from first(
            rows > m.mxu.max_rows,
            lambda index: f"has {rows[index]} rows, but the most is {m.mxu.max_rows}. Split it in two.",
        )
    if op in (isa.DMA_LD, isa.DMA_ST):
        total = program.map.dram.total_bytes
        yield from rule("dram_addr", o["dram_addr"] > total, f"the map has {total} bytes. Raise total_bytes.")
        for dimension in "12":
            name = f"{'spm' if op is isa.DMA_LD else 'dram'}_s{dimension}"
            on_itself = (o[f"n{dimension}"] > 1) & (o[name] == 0)
            yield from rule(name, on_itself, "its runs would land on each other. Give it a stride.")


def _memory_faults(program: Kea1Program, machine: Kea1) -> Iterator[Fault]:
    touched = footprints(program.code, machine)
    sizes = np.array([space.size(machine) for space in Space])[touched.space]

    def text(row: int) -> str:
        space = Space(touched.space[row])
        return (
            f"touches {space.name} from {touched.low[row]} to {touched.high[row] - 1}, but {machine.name} has "
            f"0 to {sizes[row] - 1}. Move the operand, or raise {_SIZE_SETTINGS[space]} with --set."
        )

    return _first(touched.pc, (touched.low < 0) | (touched.high > sizes), text)


def _rule_d_faults(code: Code) -> Iterator[Fault]:
    signals, waits = code.of(isa.SIGNAL), code.of(isa.WAIT)
    events, changes = np.full(len(code), -1), np.zeros(len(code), np.int64)
    events[signals.pcs], changes[signals.pcs] = signals.operands["event"], signals.operands["inc"]
    events[waits.pcs], changes[waits.pcs] = waits.operands["event"], -waits.operands["threshold"]
    for event in set(waits.operands["event"].tolist()):
        pcs = np.flatnonzero(events == event)
        text = f"waits for more than event {event} has been given so far (Rule D). Move its SIGNAL above it."
        if (overdrawn := np.cumsum(changes[pcs]) < 0).any():
            yield int(pcs[overdrawn.argmax()]), text
