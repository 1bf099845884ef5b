"""Short KEA-1 programs for tests, with every field that a test does not name at a harmless value."""

import struct
from math import inf

from archsim.isa.kea1.code import Code
from archsim.isa.kea1.memory_map import DramLayout, DramTensor, MemoryMap
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import execute
from archsim.units import instruction_set as isa
from archsim.units.general import VFUNC

OUTPUT_AT = 4096
UNSCALED = struct.pack("<3i", 0, 2**30, -1)
"""A VQUANT record that changes nothing: no bias, and times two, times a half."""
_DEFAULTS = {"inc": 1, "threshold": 1, "k_rows": 16, "n_cols": 16, "channels": 16, "clamp_lo": -128, "clamp_hi": 127}
_GENERAL_DEFAULTS = {"stores": "yes", "scale": 1.0, "clamp_lo": -inf, "clamp_hi": inf}


def instruction(op, unit=None, **given):
    assert set(given) <= set(op.field)
    defaults = {field.name: _DEFAULTS.get(field.name, field.least or 0) for field in op.fields}
    return op.units[0] if unit is None else unit, op, defaults | given


def general(op, **given):
    """For an instruction of the general unit. A choice may be given by its spelling, and a real number as itself."""
    word = "float32" if op is VFUNC else "int32"
    usual = dict.fromkeys(("type", "out_type", "row_type", "a_type", "b_type"), word) | _GENERAL_DEFAULTS
    usual |= {} if "type" in op.field else {"a_type": "int8", "w_type": "int8"}
    operands = {name: value for name, value in usual.items() if name in op.field} | given
    for name, value in operands.items():
        if isinstance(value, str | float):
            operands[name] = op.field[name].parse(str(value), {}, None)
    return instruction(op, **operands)


def signal(unit, event=0, **given):
    return instruction(isa.SIGNAL, unit, event=event, **given)


def wait(unit, event=0, **given):
    return instruction(isa.WAIT, unit, event=event, **given)


def nop(unit, cycles):
    return instruction(isa.NOP, unit, cycles=cycles)


def fill(address, size, value=1):
    return instruction(isa.VCOPY, mode=1, dst_addr=address, row_bytes=size, fill_value=value)


def load(address, size, unit=Unit.DMA0, **given):
    return instruction(isa.DMA_LD, unit, spm_addr=address, len0=size, **given)


def store(address, size, unit=Unit.DMA0, **given):
    return instruction(isa.DMA_ST, unit, **{"dram_addr": OUTPUT_AT, "spm_addr": address, "len0": size} | given)


def program(*instructions, constants=b""):
    """Constants lie at DRAM address 0, and the output `out` at OUTPUT_AT."""
    out = DramTensor(name="out", kind="output", offset=OUTPUT_AT, size_bytes=256, dtype="int8")
    memory_map = MemoryMap(dram=DramLayout(total_bytes=2**20, const_bytes=len(constants)), tensors=(out,))
    return Kea1Program(Code.from_instructions([*instructions, instruction(isa.HALT)]), memory_map, lambda: constants)


def starts(machine, *instructions):
    """The cycle in which each starts."""
    return simulate(program(*instructions), machine).order.tolist()[:-1]


def held_and_retired(machine, one):
    """How many cycles after its start its unit can begin the same again, and can signal that it is done."""
    unit, _, _ = one
    first, again = starts(machine, one, one)
    _, signalled = starts(machine, one, signal(unit))
    return again - first, signalled - first


def picojoules(machine, *instructions):
    by_part = simulate(program(*instructions), machine).energy
    return {part: 1e12 * sum(layers.values()) for part, layers in by_part.items()}


def output(machine, *instructions, constants=b""):
    """Runs the instructions strictly one after another."""
    units = [unit for unit, _, _ in instructions]
    stream = []
    for each, unit, following in zip(instructions, units, [*units[1:], Unit.CTRL], strict=True):
        stream += [each, signal(unit, unit), wait(Unit.CTRL, unit)] if unit != following else [each]
    made = program(*stream, constants=constants)
    return execute(made, machine, simulate(made, machine), {})["out"].tolist()


MXU, DWU, VPU, DMA0, DMA1, CTRL = Unit
EVERY_KIND = program(
    load(0, 400, n1=2, spm_s1=400), signal(DMA0), wait(MXU), instruction(isa.LOAD_W),
    instruction(isa.MATMUL, m_inner=9, dtype=1), signal(MXU, 1), wait(DWU, 1),
    instruction(isa.DWCONV, out_w=9, channels=32), signal(DWU, 2), wait(VPU, 2), instruction(isa.VQUANT, num_pixels=9),
    fill(0, 100), instruction(isa.VPOOL, kh=2, kw=2, stride_h=2, stride_w=2, out_addr=512),
)  # fmt: skip
