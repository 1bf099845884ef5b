"""A KEA-1 program: code, memory map, constants and names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, cast

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.control import BEGIN, HALT, MARKER, TRACE
from archsim.isa.kea1.memory_map import DramTensor, MemoryMap
from archsim.isa.kea1.op import Unit
from archsim.isa.program import Endpoint, LayerMapping, Metadata
from archsim.kernel.timeline import NO_LAYER


class _Annotations(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: Literal[1]
    code_crc32: int
    array: tuple[int, int] | None = None
    cores: Annotated[int, Field(ge=1, le=255)] | None = None
    streams: Annotated[int, Field(ge=1, le=255)] | None = None
    long_names: dict[str, str] | None = None
    layers: list[object] | None = None
    model_size: dict[str, int] | None = None
    layer_runs: list[tuple[Annotated[int, Field(ge=NO_LAYER, lt=2**31)], NonNegativeInt]] | None = None
    mappings: dict[int, LayerMapping] | None = None
    loop_pairs: list[Annotated[float, Field(ge=1)]] | None = None


class Bracket(NamedTuple):
    """A TRACE begin and its end. Either is None where the other has no partner."""

    unit: int
    tag: int
    begin_pc: int | None
    end_pc: int | None


def layer_runs(layers: np.ndarray) -> list[tuple[int, int]]:
    """The layer of each instruction, as the metadata keeps it."""
    firsts = np.r_[0, np.flatnonzero(np.diff(layers)) + 1]
    return list(zip(layers[firsts].tolist(), np.diff(firsts, append=len(layers)).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Kea1Program:
    code: Code
    map: MemoryMap
    make_constants: Callable[[], bytes]
    """Called only when values are needed, so that timing a model never builds its weights."""
    events: Mapping[int, str] = field(default_factory=dict)
    regions: Mapping[int, str] = field(default_factory=dict)
    labels: Mapping[str, int] = field(default_factory=dict)
    origin: str = "program"
    lines: Sequence[int] = ()
    """The line of each instruction, where the program came from text."""

    def __len__(self) -> int:
        return len(self.code)

    def __getstate__(self) -> dict[str, object]:
        """`make_constants` may hold all the compiler's work, so a pickle takes the bytes instead."""
        return vars(self) | {"make_constants": partial(bytes, self.constants)}

    @cached_property
    def constants(self) -> bytes:
        return self.make_constants()

    @property
    def entry_pc(self) -> int:
        return self.map.entry_pc

    @property
    def cores(self) -> int:
        """How many cores it was compiled for. Each runs all of it, on its own part of the batch."""
        return self.metadata.get("cores", 1)

    @cached_property
    def streams(self) -> tuple["Kea1Program", ...]:
        """Where cores have instructions of their own, those of each. They share the map. Otherwise there are none."""
        if "streams" not in self.metadata:
            return ()
        cuts = [0, *(self.code.of(HALT).pcs + 1).tolist()]
        count = self.metadata["streams"]
        if len(cuts) != count + 1 or cuts[-1] != len(self) or self.entry_pc or self.cores > 1:
            raise InputError(
                f"{self.origin}: is for {count} cores, so it must be {count} streams of instructions, "
                "each with one HALT at its end, and no .entry. Compile it again."
            )
        layers, streams = self.layers(), []
        for core, (start, stop) in enumerate(pairwise(cuts)):
            stream = replace(
                self, code=self.code.part(start, stop), make_constants=partial(getattr, self, "constants"),
                origin=f"{self.origin}, core {core}", lines=self.lines[start:stop], labels={},
            )  # fmt: skip
            streams.append(stream.annotated(streams=None, layer_runs=layer_runs(layers[start:stop])))
        return tuple(streams)

    @cached_property
    def metadata(self) -> Metadata:
        """What our compiler noted. The layer table lapses if the code was edited since."""
        if "archsim" not in self.map.metadata:
            return {}
        notes = validated(_Annotations, self.map.metadata["archsim"], f"{self.origin}: metadata")
        current = notes.code_crc32 == self.code.checksum
        if current and notes.layer_runs and sum(length for _, length in notes.layer_runs) != len(self):
            raise InputError(f"{self.origin}: its layer_runs do not cover the code. Compile it again.")
        lapsed = set() if current else {"layers", "layer_runs", "mappings"}
        return cast(Metadata, notes.model_dump(exclude_none=True, exclude=lapsed))

    def annotated(self, **metadata: object) -> "Kea1Program":
        ours = {**self.metadata, **metadata, "version": 1, "code_crc32": self.code.checksum}
        return replace(self, map=self.map.model_copy(update={"metadata": {**self.map.metadata, "archsim": ours}}))

    @property
    def inputs(self) -> tuple[Endpoint, ...]:
        return self._endpoints("input")

    @property
    def outputs(self) -> tuple[Endpoint, ...]:
        return self._endpoints("output")

    def _endpoints(self, kind: str) -> tuple[Endpoint, ...]:
        tensors = sorted(self.map.tensors, key=lambda tensor: tensor.index)
        return tuple(self.endpoint(tensor) for tensor in tensors if tensor.kind == kind)

    def endpoint(self, tensor: DramTensor) -> Endpoint:
        """Under the model's own name for it, which may be too long for the map."""
        return replace(tensor.endpoint, name=self.metadata.get("long_names", {}).get(tensor.name, tensor.name))

    def place(self, pc: int) -> str:
        return f"{self.origin}:{self.lines[pc]}" if self.lines else self.origin

    def describe(self, pc: int) -> str:
        return f"{Unit(self.code.units[pc]).name} {self.code.op_at(pc).name} at pc {pc}"

    def locate(self, pc: int) -> str:
        """How a message about an instruction begins."""
        return f"{self.place(pc)}: {self.describe(pc)}"

    def region_name(self, tag: int) -> str:
        return self.regions.get(tag, f"region {tag}")

    @cached_property
    def brackets(self) -> list[Bracket]:
        """In order of their first pc. Ends match by unit and tag, innermost first."""
        pcs, operands = self.code.of(TRACE)
        found: list[Bracket] = []
        opened: dict[tuple[int, int], list[int]] = {}
        columns = pcs, self.code.units[pcs], operands["kind"], operands["tag"]
        for pc, unit, kind, tag in zip(*(column.tolist() for column in columns), strict=True):
            if pc < self.entry_pc or kind == MARKER:
                continue
            if kind == BEGIN:
                opened.setdefault((unit, tag), []).append(len(found))
                found.append(Bracket(unit, tag, pc, None))
            elif opened.get((unit, tag)):
                index = opened[unit, tag].pop()
                found[index] = found[index]._replace(end_pc=pc)
            else:
                found.append(Bracket(unit, tag, None, pc))
        return found

    def region_names(self) -> list[str]:
        names = (self.region_name(each.tag) for each in self.brackets if each.begin_pc is not None)
        return list(dict.fromkeys(names))

    def layers(self) -> np.ndarray:
        """The layer of each instruction."""
        if "layer_runs" in self.metadata:
            layers, lengths = np.array(self.metadata["layer_runs"]).T
            return np.repeat(layers, lengths)
        # Without a table, the innermost region on an instruction's unit claims it, else any around it.
        layer_named = {name: layer for layer, name in enumerate(self.region_names())}
        by_any_unit, by_own_unit = np.full((2, len(self)), NO_LAYER)
        for unit, tag, begin_pc, end_pc in self.brackets:
            if begin_pc is not None:
                inside, layer = slice(begin_pc, end_pc), layer_named[self.region_name(tag)]
                on_unit = begin_pc + np.flatnonzero(self.code.units[inside] == unit)
                by_any_unit[inside] = layer
                by_own_unit[on_unit] = layer
        return np.asarray(np.where(by_own_unit == NO_LAYER, by_any_unit, by_own_unit))
