"""Splits MLIR text into a function's arguments and statements, and reads their types and attributes."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape, TensorType
from archsim.workloads.importers.common import UnsupportedError

_NAME = r"%([\w$.-]+)"
_TYPE = r"tensor<[^<>]*>"
_NOISE = re.compile(
    r"""
    //.*                                                      # a comment
    | \bloc\( (?: "[^"\n]*" | \([^()\n]*\) | [^()"\n] )* \)   # where in its source a statement came from
    """,
    re.VERBOSE,
)
_FUNCTION = re.compile(r"func\.func\s+(?:public\s+|private\s+)?@([\w$.-]+)\s*\(([^()]*)\)")
_STATEMENT_START = re.compile(r"%[\w$.-]+\s*=(?!=)|\b(?:func\.)?return\b")
_STATEMENT = re.compile(
    rf"""
    {_NAME} \s*=\s* "?(?P<dialect>\w+)\.(?P<kind>\w+)"?
    (?P<operands>[^{{:]*)
    (?: \{{ (?P<attributes>.*) \}} >? )?
    \s* : (?P<types>[^:]*)
    """,
    re.VERBOSE | re.DOTALL,
)
_ATTRIBUTE = re.compile(r"([\w.]+)\s*=\s*(array<[^>]*>|dense\w*<[^>]*>|\"[^\"]*\"|[\w.+-]+)")
_DTYPES = {"i8": DType.INT8, "i32": DType.INT32, "i64": DType.INT64}


class Function(NamedTuple):
    name: str
    line: int
    arguments: list[tuple[str, str]]
    """Each one's name and type."""
    body: Iterator[tuple[int, str]]
    """Each statement's line and text."""


class Statement(NamedTuple):
    name: str
    dialect: str
    kind: str
    operands: list[str]
    attributes: dict[str, object]
    types: list[str]
    """Of the tensors that it reads and gives."""


def functions(text: str) -> list[Function]:
    text = _NOISE.sub("", text)
    return [
        Function(
            name=match[1],
            line=text.count("\n", 0, match.start()) + 1,
            arguments=re.findall(rf"{_NAME}\s*:\s*({_TYPE})", match[2]),
            body=_statements(text, match.end()),
        )
        for match in _FUNCTION.finditer(text)
    ]


def _statements(text: str, position: int) -> Iterator[tuple[int, str]]:
    starts = [match.start() for match in _STATEMENT_START.finditer(text, position)]
    line, counted = 1, 0
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        line, counted = line + text.count("\n", counted, start), start
        yield line, text[start:end]


def names_in(text: str) -> list[str]:
    return re.findall(_NAME, text)


def statement(text: str) -> Statement:
    if not (match := _STATEMENT.match(text)):
        raise ValueError
    attributes = {key: _value(value) for key, value in _ATTRIBUTE.findall(match["attributes"] or "")}
    types = re.findall(_TYPE, match["types"])
    return Statement(match[1], match["dialect"], match["kind"], names_in(match["operands"]), attributes, types)


def _value(text: str) -> object:
    if text.startswith("array<"):
        return [int(number) for number in re.findall(r"[^\s,>]+", text.partition(":")[2])]
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    return {"true": True, "false": False}.get(text, text)


def tensor_type(text: str) -> TensorType:
    *sizes, element = text.removeprefix("tensor<").removesuffix(">").split("x")
    if "?" in sizes or "*" in sizes:
        raise UnsupportedError(f"{text} has an unknown dimension")
    if element not in _DTYPES or any(int(size) < 1 for size in sizes):
        raise UnsupportedError(f"the type {text} is not supported")
    return TensorType(tuple(map(int, sizes)) or (1,), _DTYPES[element])


def dense(text: str, dtype: DType, shape: Shape = (-1,)) -> np.ndarray:
    """From a list, from bytes in hexadecimal, or from one value for all."""
    if text.startswith("dense_resource"):
        raise UnsupportedError("a constant is a dense_resource, whose values are not in the statement")
    body = text.removeprefix("dense<").removesuffix(">").strip()
    if body.startswith('"0x'):
        values = np.frombuffer(bytes.fromhex(body[3:-1]), dtype.numpy)
    else:
        values = np.array(json.loads(body), dtype.numpy)
    return np.broadcast_to(values.ravel(), shape) if values.size == 1 and -1 not in shape else values.reshape(shape)
