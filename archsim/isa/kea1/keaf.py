"""The binary form of a program: the .keaf container.

Version 1 is KEA-1's own. Version 2 is for what that cannot hold: its code is as `wide` has it, and its map is JSON.
"""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, NoReturn

import numpy as np

from archsim.config.kea1 import INSTRUCTION_BYTES
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.isa.kea1 import memory_map as maps
from archsim.isa.kea1 import wide
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.op import ISA_REVISION, Op
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.words import decode

_MAGIC, _ALIGNMENT, _CRC_AT = b"KEA1", 64, 40
_KEA1, _WIDE = 1, 2
"""The versions."""
_KEA1_DTYPES = maps.DTYPES[:6]
_HEADER = struct.Struct("<4sHHIQIQIIII16x")
_TABLE_ENTRY = struct.Struct("<IIQQIII4x")
_LAYOUT = struct.Struct("<7QI4x")
_TENSOR = struct.Struct("<48sQQ6i4BfiI8x")
_SPM_ENTRY = struct.Struct("<40s5I4x")
_STAGE_TO_DRAM, _DEBUG_ONLY, _ZERO_FILL = 1, 2, 4


class _Header(NamedTuple):
    magic: bytes
    major: int
    minor: int
    header_bytes: int
    file_bytes: int
    section_count: int
    table_offset: int
    isa_revision: int
    flags: int
    crc: int
    entry_pc: int


class _Section(IntEnum):
    CODE = 1
    CONST = 2
    DRAM_LAYOUT = 3
    TENSORS = 4
    SPM_MAP = 5
    METADATA = 6
    WIDE_CODE = 7
    WIDE_MAP = 8


_ENTRY_BYTES = {_Section.CODE: INSTRUCTION_BYTES, _Section.TENSORS: _TENSOR.size, _Section.SPM_MAP: _SPM_ENTRY.size}
_REQUIRED = {
    _KEA1: (_Section.CODE, _Section.DRAM_LAYOUT, _Section.TENSORS),
    _WIDE: (_Section.WIDE_CODE, _Section.WIDE_MAP),
}
_FLAGS = {_Section.CONST: _STAGE_TO_DRAM, _Section.SPM_MAP: _DEBUG_ONLY, _Section.METADATA: _DEBUG_ONLY}


def write_keaf(program: Kea1Program) -> bytes:
    body, table = bytearray(_HEADER.size), []
    version = _KEA1 if program.code.fits_words and _fits_tables(program.map) else _WIDE
    for section, payload in _payloads(program, version):
        if payload or section in _REQUIRED[version]:
            entry_bytes = _ENTRY_BYTES.get(section, 0)
            entries = len(payload) // entry_bytes if entry_bytes else 0
            flags, offset, crc = _FLAGS.get(section, 0), len(body), zlib.crc32(payload)
            table.append(_TABLE_ENTRY.pack(section, flags, offset, len(payload), entries, entry_bytes, crc))
            body += payload + bytes(-len(payload) % _ALIGNMENT)
    table_offset = len(body)
    body += b"".join(table)
    header = _Header(
        magic=_MAGIC,
        major=version,
        minor=0,
        header_bytes=_HEADER.size,
        file_bytes=len(body),
        section_count=len(table),
        table_offset=table_offset,
        isa_revision=ISA_REVISION,
        flags=0,
        crc=0,  # until it has been computed
        entry_pc=program.entry_pc,
    )
    _HEADER.pack_into(body, 0, *header)
    struct.pack_into("<I", body, _CRC_AT, zlib.crc32(body))
    return bytes(body)


def _fits_tables(memory_map: maps.MemoryMap) -> bool:
    """Whether version 1 can describe it. All else in DRAM lies within `total_bytes`."""
    tensors_fit = all(
        each.dtype in _KEA1_DTYPES and len(each.shape) <= maps.MOST_RANK and max(each.shape, default=0) < 2**31
        for each in memory_map.tensors
    )
    entries_fit = all(max(each.offset, each.size) < 2**32 for each in memory_map.spm_map)
    return tensors_fit and entries_fit and memory_map.dram.total_bytes <= 2**32


def _payloads(program: Kea1Program, version: int) -> Iterator[tuple[_Section, bytes]]:
    if version == _WIDE:
        yield _Section.WIDE_CODE, wide.encode(program.code.units, program.code.columns)
        yield _Section.CONST, program.constants
        yield _Section.WIDE_MAP, program.map.model_dump_json(include={"dram", "tensors", "spm_map"}).encode()
    else:
        yield _Section.CODE, program.code.to_bytes()
        yield _Section.CONST, program.constants
        yield _Section.DRAM_LAYOUT, _LAYOUT.pack(*program.map.dram.model_dump().values())
        yield _Section.TENSORS, b"".join(map(_pack_tensor, program.map.tensors))
        yield _Section.SPM_MAP, b"".join(map(_pack_spm_entry, program.map.spm_map))
    tables = {
        "regions": [{"tag": tag, "name": name} for tag, name in program.regions.items()],
        "events": [{"id": event, "name": name} for event, name in program.events.items()],
        "labels": [{"name": name, "pc": pc} for name, pc in program.labels.items()],
        "symbols": [symbol.model_dump() for symbol in program.map.symbols],
    }
    metadata = program.map.metadata | {key: rows for key, rows in tables.items() if rows}
    yield _Section.METADATA, json.dumps(metadata, separators=(",", ":")).encode() if metadata else b""


def _pack_tensor(tensor: maps.DramTensor) -> bytes:
    shape = tensor.shape + (0,) * (maps.MOST_RANK - len(tensor.shape))
    codes = maps.DTYPES.index(tensor.dtype), maps.KINDS.index(tensor.kind), maps.LAYOUTS.index(tensor.layout)
    where = tensor.name.encode(), tensor.offset, tensor.size_bytes
    return _TENSOR.pack(*where, *shape, len(tensor.shape), *codes, tensor.scale, tensor.zero_point, tensor.index)


def _pack_spm_entry(entry: maps.SpmEntry) -> bytes:
    space = maps.SPACES.index(entry.space)
    name = entry.name.encode()[:39]  # which leaves room for a NUL
    return _SPM_ENTRY.pack(name, space, entry.offset, entry.size, entry.first_pc, entry.last_pc)


def read_keaf(data: bytes, ops: Iterable[Op], origin: str) -> Kea1Program:
    header = _header(data, origin)
    sections = _sections(data, header, origin)
    for section in _REQUIRED[header.major]:
        if section not in sections:
            _refuse(origin, f"the {section.name} section is missing")
    places = _wide_map(sections, origin) if header.major == _WIDE else _tables(sections, origin)
    try:
        metadata = json.loads(sections.get(_Section.METADATA, b"{}").rstrip(b"\0"))
        regions = {int(row["tag"]): str(row["name"]) for row in metadata.pop("regions", ())}
        events = {int(row["id"]): str(row["name"]) for row in metadata.pop("events", ())}
        labels = {str(row["name"]): int(row["pc"]) for row in metadata.pop("labels", ())}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        _refuse(origin, "the METADATA section is malformed")
    described = places | {"entry_pc": header.entry_pc, "symbols": metadata.pop("symbols", ()), "metadata": metadata}
    memory_map = validated(maps.MemoryMap, described, origin)
    constants, expected = sections.get(_Section.CONST, b""), memory_map.dram.const_bytes
    if constants and len(constants) != expected:
        _refuse(origin, f"the CONST section has {len(constants):,} bytes, but the layout says {expected:,}")
    code = _code(sections, header.major, ops, origin)
    return Kea1Program(code, memory_map, lambda: constants.ljust(expected, b"\0"), events, regions, labels, origin)


def _tables(sections: dict[_Section, bytes], origin: str) -> dict[str, object]:
    if len(sections[_Section.DRAM_LAYOUT]) != _LAYOUT.size:
        _refuse(origin, f"the DRAM_LAYOUT section is not {_LAYOUT.size} bytes long")
    return {
        "dram": dict(zip(maps.DramLayout.model_fields, _LAYOUT.unpack(sections[_Section.DRAM_LAYOUT]), strict=True)),
        "tensors": [_unpack_tensor(*row) for row in _TENSOR.iter_unpack(sections[_Section.TENSORS])],
        "spm_map": [_unpack_spm_entry(*row) for row in _SPM_ENTRY.iter_unpack(sections.get(_Section.SPM_MAP, b""))],
    }


def _wide_map(sections: dict[_Section, bytes], origin: str) -> dict[str, object]:
    try:
        return {**json.loads(sections[_Section.WIDE_MAP])}
    except (ValueError, TypeError, RecursionError):
        _refuse(origin, "the WIDE_MAP section is malformed")


def _code(sections: dict[_Section, bytes], version: int, ops: Iterable[Op], origin: str) -> Code:
    if version == _KEA1:
        words = np.frombuffer(sections[_Section.CODE], np.uint8).reshape(-1, INSTRUCTION_BYTES)
        return Code(*decode(words, ops, origin))
    try:
        return Code(*wide.decode(sections[_Section.WIDE_CODE], ops))
    except ValueError as error:
        _refuse(origin, f"the code {error}")


def _refuse(origin: str, cause: str) -> NoReturn:
    raise InputError(f"{origin}: {cause}. Copy, assemble or compile the file again.") from None


def _header(data: bytes, origin: str) -> _Header:
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        _refuse(origin, f"this is not a .keaf file, which begins with {_MAGIC.decode()}")
    if len(data) < _HEADER.size:
        _refuse(origin, f"the file is truncated: {len(data)} bytes are less than its header")
    header = _Header(*_HEADER.unpack_from(data))
    if header.major not in _REQUIRED or (header.header_bytes, header.isa_revision) != (_HEADER.size, ISA_REVISION):
        versions = f"version {header.major}, ISA revision {header.isa_revision}"
        _refuse(origin, f"the header is corrupted or too new ({versions})")
    if header.file_bytes != len(data):
        damage = "truncated" if len(data) < header.file_bytes else "corrupted"
        _refuse(origin, f"the file is {damage}: it has {len(data):,} bytes, but its header says {header.file_bytes:,}")
    if header.crc and header.crc != _file_crc(data):
        _refuse(origin, "the file is corrupted: its checksum does not match")
    return header


def _file_crc(data: bytes) -> int:
    """With the four bytes that store it taken as zero."""
    before, after = data[:_CRC_AT], memoryview(data)[_CRC_AT + 4 :]
    return zlib.crc32(after, zlib.crc32(before + bytes(4)))


def _sections(data: bytes, header: _Header, origin: str) -> dict[_Section, bytes]:
    table_at = header.table_offset
    table_end = table_at + header.section_count * _TABLE_ENTRY.size
    if table_end > len(data):
        _refuse(origin, "the file is corrupted: its section table lies past the end")
    sections: dict[_Section, bytes] = {}
    known = [each for each in _Section if header.major == _WIDE or each not in _REQUIRED[_WIDE]]
    for kind, flags, offset, size, entries, entry_bytes, crc in _TABLE_ENTRY.iter_unpack(data[table_at:table_end]):
        if kind not in known or flags & _ZERO_FILL:
            continue  # DRAM is zero at reset, so a zero fill leaves nothing to do
        section, payload = _Section(kind), data[offset : offset + size]
        if section in sections or offset % _ALIGNMENT or len(payload) != size:
            _refuse(origin, f"the file is corrupted: its {section.name} section is misplaced or repeated")
        if crc and crc != zlib.crc32(payload):
            _refuse(origin, f"the file is corrupted: the checksum of its {section.name} section does not match")
        if section in _ENTRY_BYTES and (size != entries * _ENTRY_BYTES[section] or size != entries * entry_bytes):
            _refuse(origin, f"the file is corrupted: its {section.name} section has the wrong size")
        sections[section] = payload
    return sections


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")


def _named(code: int, names: tuple[str, ...]) -> str | int:
    """An unknown code stays a number, which the map's validation then refuses."""
    return names[code] if code < len(names) else code


def _unpack_tensor(name: bytes, offset: int, size_bytes: int, *rest: int) -> dict[str, object]:
    *shape, rank, dtype, kind, layout, scale, zero_point, index = rest
    return {
        "name": _text(name),
        "kind": _named(kind, maps.KINDS),
        "offset": offset,
        "size_bytes": size_bytes,
        "dtype": _named(dtype, maps.DTYPES),
        "shape": shape[:rank],
        "layout": _named(layout, maps.LAYOUTS),
        "scale": scale,
        "zero_point": zero_point,
        "index": index,
    }


def _unpack_spm_entry(name: bytes, space: int, *numbers: int) -> dict[str, object]:
    values = _text(name), _named(space, maps.SPACES), *numbers
    return dict(zip(maps.SpmEntry.model_fields, values, strict=True))
