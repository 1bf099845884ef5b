"""Statements in MLIR's generic form, which unlike the short one is the same from one release to the next."""

import json
import re
from collections.abc import MutableMapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Graph, Shape, Tensor
from archsim.workloads.importers.tosa.reader import NAME_KEY, SCALE_KEY, UNSIGNED_KEY, ZERO_POINT_KEY

_ELEMENTS = {
    "bool": "i1",
    "int8": "i8",
    "uint8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float32": "f32",
}
_MOST_LISTED = 16
"""A longer constant is written as bytes."""


class Value(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    """NumPy's name, or "shape" for a list of sizes."""

    @property
    def type(self) -> str:
        if self.dtype == "shape":
            return f"!tosa.shape<{self.shape[0]}>"
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{_ELEMENTS[self.dtype]}>"


def number(value: float, dtype: str) -> str:
    """As an attribute. A float is written by its bits where digits cannot show it."""
    return f"{_digits(value, dtype)} : {_ELEMENTS[dtype]}"


def _digits(value: float, dtype: str) -> str:
    if dtype != "float32":
        return str(int(value))
    single = np.float32(value)
    return f"{single:.8e}" if np.isfinite(single) else f"0x{single.view(np.uint32):08X}"


def integers(values: Sequence[int], element: str = "i64") -> str:
    return f"array<{element}: {', '.join(map(str, values))}>"


class Writer:
    """A value may keep another shape than its tensor's, with the same last axis, until a reader needs the real one."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lines: list[str] = []
        self._names: set[str] = set()
        self._shared: dict[str, Value] = {}
        self.place = ""
        """The tensor that is being made. New values are named after it."""
        self.made: MutableMapping[str, Value] = {name: self.stand_in(graph.tensors[name]) for name in graph.inputs}

    def stand_in(self, tensor: Tensor) -> Value:
        """A value that no statement gives."""
        return Value(self._fresh(tensor.name), tensor.shape, tensor.dtype.value)

    def held(self, tensor: Tensor) -> Value:
        return self.constant(tensor.value) if tensor.is_constant else self.made[tensor.name]

    def value(self, tensor: Tensor) -> Value:
        return self.reshaped(self.held(tensor), tensor.shape)

    def op(self, kind: str, operands: Sequence[Value], shape: Shape, dtype: str, **attributes: str) -> Value:
        made = Value(self._fresh(self.place), tuple(shape), dtype)
        table = ", ".join(f"{key} = {value}" for key, value in sorted(attributes.items()))
        names, types = ", ".join(each.name for each in operands), ", ".join(each.type for each in operands)
        properties = f" <{{{table}}}>" if table else ""
        self._lines.append(f'{made.name} = "tosa.{kind}"({names}){properties} : ({types}) -> {made.type}')
        return made

    def constant(self, values: np.ndarray) -> Value:
        values = values.view(np.int8) if values.dtype == np.uint8 else values  # TOSA's integers have no sign
        dtype = values.dtype.name
        if (values == values.flat[0]).all():
            body = _digits(values.flat[0], dtype)
        elif values.ndim == 1 and values.size <= _MOST_LISTED:
            body = f"[{', '.join(_digits(each, dtype) for each in values.tolist())}]"
        else:
            body = f'"0x{values.tobytes().hex().upper()}"'
        return self._once("const", f"dense<{body}> : {Value('', values.shape, dtype).type}", values.shape, dtype)

    def single(self, value: float, dtype: str, rank: int = 1) -> Value:
        return self.constant(np.full((1,) * rank, value).astype(dtype))

    def sizes(self, values: Sequence[int]) -> Value:
        written = f"dense<[{', '.join(map(str, values))}]> : tensor<{len(values)}xindex>"
        return self._once("const_shape", written, (len(values),), "shape")

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        assert prod(shape) == prod(x.shape)
        return x if x.shape == tuple(shape) else self.op("reshape", [x, self.sizes(shape)], tuple(shape), x.dtype)

    def module(self, function: str) -> str:
        graph, results = self._graph, []
        for name in graph.outputs:
            self.place = name
            results.append(self.value(graph.tensors[name]))
        arguments = [f"{self.made[name].name}: {self._end(name, self.made[name])}" for name in graph.inputs]
        ends = [self._end(name, value) for name, value in zip(graph.outputs, results, strict=True)]
        returned = f"return {', '.join(each.name for each in results)} : {', '.join(each.type for each in results)}"
        lines = [
            *(f"// {note}" for note in graph.notes),
            "module {",
            f"  func.func @{function}({', '.join(arguments)}) -> ({', '.join(ends)}) {{",
            *(f"    {line}" for line in (*self._lines, returned)),
            "  }",
            "}",
        ]
        return "\n".join(lines) + "\n"

    def _end(self, name: str, value: Value) -> str:
        plain_name = re.sub(r'["\\\n]', "_", name)
        table = [f"{NAME_KEY} = {json.dumps(plain_name, ensure_ascii=False)}"]
        if (quant := self._graph.tensors[name].quantisation) and value.dtype != "float32":
            table += [f"{SCALE_KEY} = {quant.scale:.17e} : f64", f"{ZERO_POINT_KEY} = {quant.zero_point} : i32"]
        table += [f"{UNSIGNED_KEY} = true"] if value.dtype == "uint8" else []
        return f"{value.type} {{{', '.join(table)}}}"

    def _once(self, kind: str, written: str, shape: Shape, dtype: str) -> Value:
        if written not in self._shared:
            place, self.place = self.place, f"c{len(self._shared)}"
            self._shared[written], self.place = self.op(kind, [], shape, dtype, values=written), place
        return self._shared[written]

    def _fresh(self, wanted: str) -> str:
        stem = re.sub(r"^(?![A-Za-z_])|[^\w.]", "_", wanted, flags=re.ASCII)
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}-{count}"
        self._names.add(name)
        return f"%{name}"
