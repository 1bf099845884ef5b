"""KEA-1 programs as files: loading and saving them."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from archsim._files import json_bytes, read_bytes, read_json, read_text
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.isa.kea1.assembly import assemble, disassemble
from archsim.isa.kea1.keaf import read_keaf, write_keaf
from archsim.isa.kea1.memory_map import DramLayout, MemoryMap
from archsim.isa.kea1.op import Op
from archsim.isa.kea1.program import Kea1Program

SUFFIXES = (".keaf", ".kasm")


def load(ops: Iterable[Op], path: Path, map_path: Path | None = None, const_path: Path | None = None) -> Kea1Program:
    if path.suffix.lower() == ".keaf":
        if const_path:
            raise InputError(f"{path}: a .keaf holds its own constants. Leave out --const.")
        program = read_keaf(read_bytes(path), ops, str(path))
        if map_path:  # for the symbols, which a .keaf need not keep
            given = _read_map(map_path)
            fields = program.map.model_dump() | {"symbols": given.symbols}
            program = replace(program, map=validated(MemoryMap, fields, str(map_path)))
        return program
    text = read_text(path)
    beside = path.with_suffix(".map.json")
    if map_path or beside.exists():
        memory_map = _read_map(map_path or beside)
    else:
        memory_map = MemoryMap(dram=DramLayout(total_bytes=0))
    constants = _read_constants(const_path or path.with_suffix(".weights.bin"), memory_map, bool(const_path))
    program = assemble(text, ops, memory_map, constants, str(path))
    return program if map_path or beside.exists() else _with_room_for_transfers(program)


def _read_map(path: Path) -> MemoryMap:
    return validated(MemoryMap, read_json(path), str(path))


def _read_constants(path: Path, memory_map: MemoryMap, named: bool) -> bytes:
    expected = memory_map.dram.const_bytes
    if not named and not path.exists():
        if expected:
            raise InputError(f"{path}: not found, but the map has constants. Name their file with --const.")
        return b""
    constants = read_bytes(path)
    if len(constants) != expected:
        raise InputError(
            f"{path}: has {len(constants):,} bytes, but the map's const_bytes is {expected:,}. "
            "Use the map and weights that belong together."
        )
    return constants


def _with_room_for_transfers(program: Kea1Program) -> Kea1Program:
    """A program without a map gets as much DRAM as its transfers start in."""
    last_start = program.code.by_pc(lambda op, operands: operands.get("dram_addr", -1)).max(initial=-1)
    dram = DramLayout(total_bytes=int(last_start) + 1)
    return replace(program, map=program.map.model_copy(update={"dram": dram}))


def files(program: Kea1Program, path: Path) -> dict[Path, bytes]:
    """What to write for the form that the suffix of `path` names."""
    if path.suffix.lower() == ".keaf":
        return {path: write_keaf(program)}
    return {
        path: disassemble(program).encode(),
        path.with_suffix(".map.json"): json_bytes(program.map.model_dump()),
        path.with_suffix(".weights.bin"): program.constants,
    }
