"""A program's DRAM layout, tensors and symbols: the content of a .map.json."""

from functools import cached_property
from itertools import combinations
from math import prod
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from archsim.config.kea1 import MOST_DRAM_BYTES
from archsim.errors import suggestion
from archsim.isa.program import Endpoint
from archsim.workloads.dtypes import DType

DTYPES = ("int8", "uint8", "int4", "int32", "fp32", "int16", "bfloat16", "float8_e4m3fn", "int64", "float16")
"""A .keaf of version 1 holds a place in this list. The last four need version 2."""
KINDS = ("input", "output", "const", "scratch")
LAYOUTS = ("NHWC", "NCHW", "FLAT")
SPACES = ("SPM_A", "SPM_W", "ACC")
MOST_NAME_BYTES, MOST_RANK = 47, 6
"""Only a .keaf of version 1 limits the rank so."""
_NUMPY_RANK = 32

_Extent = Annotated[int, Field(ge=0, le=MOST_DRAM_BYTES)]
_U32 = Annotated[int, Field(ge=0, lt=2**32)]
_Lower = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
_Upper = BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)


def stored_name(dtype: DType) -> str:
    """What a map calls a format."""
    return "fp32" if dtype is DType.FLOAT32 else dtype.value


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class DramLayout(_Entry):
    total_bytes: _Extent
    const_offset: _Extent = 0
    const_bytes: _Extent = 0
    io_offset: _Extent = 0
    io_bytes: _Extent = 0
    scratch_offset: _Extent = 0
    scratch_bytes: _Extent = 0
    alignment: Annotated[_U32, Field(ge=64)] = 64

    @model_validator(mode="after")
    def _regions_are_apart(self) -> Self:
        regions = {
            "const": range(self.const_offset, self.const_offset + self.const_bytes),
            "io": range(self.io_offset, self.io_offset + self.io_bytes),
            "scratch": range(self.scratch_offset, self.scratch_offset + self.scratch_bytes),
        }
        used = {name: region for name, region in regions.items() if region}
        for name, region in used.items():
            if region.stop > self.total_bytes:
                raise ValueError(f"the {name} region ends at {region.stop}, past total_bytes. Raise that")
        for (first, one), (second, other) in combinations(used.items(), 2):
            if one.start < other.stop and other.start < one.stop:
                raise ValueError(f"the {first} and {second} regions overlap. Move one")
        return self


class Symbol(_Entry):
    name: str
    offset: _Extent
    size: _Extent


class DramTensor(_Entry):
    name: str
    kind: Annotated[Literal["input", "output", "const", "scratch"], _Lower]
    offset: _Extent
    size_bytes: _Extent
    dtype: Annotated[
        Literal["int8", "uint8", "int4", "int32", "fp32", "int16", "bfloat16", "float8_e4m3fn", "int64", "float16"],
        _Lower,
    ]
    shape: Annotated[tuple[_Extent, ...], Field(max_length=_NUMPY_RANK)] = ()
    layout: Annotated[Literal["NHWC", "NCHW", "FLAT"], _Upper] = "FLAT"
    scale: Annotated[float, Field(ge=0, le=1e38)] = 1.0
    zero_point: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0
    index: _U32 = 0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.name.encode()) > MOST_NAME_BYTES:
            raise ValueError(f"the name {self.name} is longer than {MOST_NAME_BYTES} characters. Shorten it")
        endpoint = self.endpoint
        if endpoint.dtype.nbytes(prod(endpoint.shape)) > self.size_bytes:
            raise ValueError(f"the shape of {self.name} needs more than its {self.size_bytes} bytes")
        return self

    @property
    def endpoint(self) -> Endpoint:
        """int4 tensors cross the boundary as their packed bytes."""
        dtype = DType.of({"fp32": "float32", "int4": "uint8"}.get(self.dtype, self.dtype))
        flat = (self.size_bytes // dtype.nbytes(1),)
        shape = self.shape if self.shape and self.dtype != "int4" else flat
        return Endpoint(self.name, shape, dtype, self.scale, self.zero_point)


class SpmEntry(_Entry):
    name: str
    space: Annotated[Literal["SPM_A", "SPM_W", "ACC"], _Upper]
    offset: _U32
    size: _U32
    first_pc: _U32 = 0
    last_pc: _U32 = 0


class MemoryMap(_Entry):
    arch: Literal["KEA-1"] = "KEA-1"
    isa_revision: Literal[1] = 1
    entry_pc: _U32 = 0
    dram: DramLayout
    symbols: tuple[Symbol, ...] = ()
    tensors: tuple[DramTensor, ...] = ()
    spm_map: tuple[SpmEntry, ...] = ()
    metadata: dict[str, object] = {}

    @model_validator(mode="after")
    def _symbols_are_inside(self) -> Self:
        seen: dict[str, int] = {}
        for symbol in self._all_symbols:
            if symbol.offset + symbol.size > self.dram.total_bytes:
                raise ValueError(f"{symbol.name} ends past dram.total_bytes. Raise that, or move it")
            if seen.setdefault(symbol.name, symbol.offset) != symbol.offset:
                raise ValueError(f"the name {symbol.name} stands for two addresses. Rename one")
        return self

    @cached_property
    def _all_symbols(self) -> list[Symbol]:
        """Smallest first."""
        tensors = [Symbol(name=each.name, offset=each.offset, size=each.size_bytes) for each in self.tensors]
        return sorted([*self.symbols, *tensors], key=lambda symbol: symbol.size)

    @cached_property
    def _addresses(self) -> dict[str, int]:
        return {symbol.name: symbol.offset for symbol in self._all_symbols}

    @cached_property
    def _spellable(self) -> list[tuple[int, int, str]]:
        """The start, end and name of each symbol whose name assembly can write."""
        return [
            (symbol.offset, symbol.offset + symbol.size, symbol.name)
            for symbol in self._all_symbols
            if symbol.name and all(letter.isalnum() or letter in "_./" for letter in symbol.name)
        ]

    def address_of(self, name: str) -> int:
        if name not in self._addresses:
            hint = suggestion(name, self._addresses) if self._addresses else "Name a map with --map."
            raise ValueError(f"names a symbol that the map lacks. {hint}")
        return self._addresses[name]

    def spell(self, address: int) -> str:
        for start, end, name in self._spellable:
            if start <= address < end:
                return f"@{name}+{address - start}" if address > start else f"@{name}"
        return f"dram:{address}"
