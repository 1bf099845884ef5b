"""What runs on XDNA2: a list of dispatches, in YAML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import Field

from archsim.config.machine import Section
from archsim.config.quantities import AnyCase, Count, NotNegative, Positive, Version
from archsim.config.validation import validated
from archsim.config.xdna2 import Array, Xdna2
from archsim.config.yaml_file import read_yaml
from archsim.errors import CompileError, InputError
from archsim.isa.program import Metadata, TimingOnly
from archsim.isa.xdna2_ops import Op, l1_bytes, work_of

SUFFIXES = (".yaml", ".yml")
HOST_WORK = "host work"
_MOST_OPS, _MOST_CHUNKS = 10**6, 10**7


class HostOp(Section):
    """Work of the host, which is a layer of the reports."""

    name: str
    us: NotNegative


class Dispatch(Section):
    image: str
    style: Annotated[Literal["plain", "fused", "dataflow"], AnyCase] = "plain"
    """Only a fused dispatch pays sync and config. The host copies for a plain one that has a GEMM."""
    ops: Annotated[tuple[Op, ...], Field(min_length=1)]
    host_us: NotNegative = 0
    """Further host work after it."""
    repeat: Count = 1
    before: tuple[HostOp, ...] = ()
    after: tuple[HostOp, ...] = ()


class Listing(Section):
    version: Version = 1
    tokens: Positive | None = None
    """That one run yields, if it is a decode step."""
    requests: Count = 1
    dispatches: Annotated[tuple[Dispatch, ...], Field(min_length=1)]


@dataclass(frozen=True, eq=False)
class DispatchList(TimingOnly):
    """Ops of one name make up a layer."""

    listing: Listing
    origin: str

    def __len__(self) -> int:
        return sum(each.repeat * op.repeat for each in self.listing.dispatches for op in each.ops)

    def ops(self) -> Iterator[Op]:
        return (op for dispatch in self.listing.dispatches for op in dispatch.ops)

    def region_names(self) -> list[str]:
        on_host = [HOST_WORK] if any(each.host_us for each in self.listing.dispatches) else []
        names = []
        for each in self.listing.dispatches:
            names += [work.name for work in each.before] + [op.layer for op in each.ops]
            names += [work.name for work in each.after]
        return list(dict.fromkeys([*names, *on_host]))

    @property
    def metadata(self) -> Metadata:
        kinds: dict[str, str] = {}
        for op in self.ops():
            kinds.setdefault(op.layer, op.kind)
        return {"layers": [(name, kinds.get(name, "host"), None) for name in self.region_names()]}


def load(path: Path, map_path: Path | None = None, const_path: Path | None = None) -> DispatchList:
    data, place = read_yaml(path, str(path), "a list of dispatches")
    if "jobs" in data:
        raise InputError(f"{path}: this is a mix of jobs for an rk3588 machine, not dispatches. Run it on one.")
    return DispatchList(validated(Listing, data, place), str(path))


def named(name: str) -> DispatchList | None:
    """stream_Ncol moves 64 MB over N columns."""
    if match := re.fullmatch(r"(?:workloads/)?stream_([1-9]\d{0,2})col", name.lower()):
        move = Op(kind="move", bytes=64 * 10**6, columns=int(match[1]))
        return DispatchList(Listing(dispatches=(Dispatch(image="stream", ops=(move,)),)), name)
    return None


def require_within_wall(
    origin: str, *, wall: str, what: str, needed: int, available: int, remedy: str, unit: str = "bytes"
) -> None:
    if needed > available:
        raise CompileError(
            f"{origin}: breaks the {wall} wall: {what} needs {needed:,} {unit}, and {available:,} are available. "
            f"{remedy}."
        )


def validate(program: DispatchList, machine: Xdna2) -> None:
    array, origin = machine.array, program.origin
    for op in program.ops():
        _check_op(origin, op, array)
    require_within_wall(
        origin,
        wall="resident weights",
        what="the model",
        needed=sum(op.weight_bytes for op in program.ops() if op.resident_weights),
        available=array.columns * (array.tiles_per_column * array.l1_size + array.memtile_size),
        remedy="Stream them",
    )
    distinct = {work_of(op, machine) for op in program.ops()}
    on_host = sum(each.repeat * len(each.before + each.after) for each in program.listing.dispatches)
    if len(program) + on_host > _MOST_OPS or sum(work.chunks(machine) for work in distinct) > _MOST_CHUNKS:
        raise InputError(
            f"{origin}: is too large to simulate: the most is {_MOST_OPS:,} ops, and {_MOST_CHUNKS:,} chunks among "
            "the distinct ones. Make it smaller."
        )


def _check_op(origin: str, op: Op, array: Array) -> None:
    if (op.columns or 1) > array.columns:
        raise InputError(f"{origin}: an op uses {op.columns} columns, and there are {array.columns}. Use fewer.")
    if op.kind == "gemm":
        tile = f"a {'x'.join(map(str, op.tile))} tile"
        require_within_wall(
            origin, wall="L1", what=tile, needed=l1_bytes(op), available=array.l1_size, remedy="Use a smaller tile"
        )
    if op.output_on_chip:
        rows, row_bytes = min(op.piece_rows or op.m, op.m), op.value_bytes * op.n
        require_within_wall(
            origin,
            wall="MemTile",
            what=f"a piece of {rows} rows of {op.layer}",
            needed=rows * row_bytes,
            available=array.memtile_size,
            remedy=f"Use at most {array.memtile_size // row_bytes} rows",
        )


def disassemble(program: DispatchList) -> str:
    data = {"version": 1} | program.listing.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=160)


def files(program: DispatchList, path: Path) -> dict[Path, bytes]:
    return {path: disassemble(program).encode()}
