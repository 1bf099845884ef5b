"""The functions, statements, types and attributes of MLIR text, as releases 20 to 24 print them."""

import json
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import Quant
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.values import numpy_type
from archsim.workloads.importers.tosa.syntax import Item, joined, listed

ELEMENTS = {
    "i1": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "index": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
}
_QUANTISED = re.compile(r"!quant\.uniform<(u?)i?(\d+)(?:<[^>]*>)?:\w+(?:,([^:>]+)(?::(-?\d+))?>)?.*")
_RESOURCE_HEADER_BYTES = 4
"""A resource begins with its alignment."""


class Type(NamedTuple):
    shape: Shape
    dtype: str
    quant: Quant | None = None


class End(NamedTuple):
    """An argument or a result of a function."""

    name: str
    type: str
    attributes: dict[str, object]


class Statement(NamedTuple):
    line: int
    names: list[str]
    """Of its results."""
    op: str
    operands: list[str]
    head: Sequence[Item]
    """All between its operator and its types."""
    types: list[str]
    """Of its results."""

    def __str__(self) -> str:
        return self.op


class Function(NamedTuple):
    name: str
    line: int
    arguments: list[End]
    results: list[End]
    body: Sequence[Item]
    is_private: bool


def functions(items: Sequence[Item]) -> Iterator[Function]:
    """Those that have a body, at any depth of modules."""
    for at, item in enumerate(items):
        if item.text == "func.func":
            yield from _function(item.line, items[at + 1 :])
        elif item.text == '"func.func"':
            yield from _generic_function(item.line, items[at + 1 :])
        elif item.inside:
            yield from functions(item.inside)


def _function(line: int, items: Sequence[Item]) -> Iterator[Function]:
    start = next(at for at, item in enumerate(items) if item.text == "(")
    name, rest = joined(items[:start]).partition("@")[2].strip('"'), items[start + 1 :]
    results: Sequence[Item] = ()
    if rest[0].text == "->":
        results, rest = (rest[1].inside, rest[2:]) if rest[1].text == "(" else (rest[1:3], rest[3:])
    rest = rest[2:] if rest and rest[0].text == "attributes" else rest
    if rest and rest[0].text == "{":
        yield Function(
            name, line, _ends(items[start].inside), _ends(results), rest[0].inside, items[0].text == "private"
        )


def _generic_function(line: int, items: Sequence[Item]) -> Iterator[Function]:
    _, properties, regions, *_ = items
    own = {joined(part[:1]): joined(part[2:]).strip('"') for part in listed(properties.inside[0].inside)}
    if body := regions.inside[0].inside:
        arguments, body = (_ends(body[1].inside), body[3:]) if body[0].text.startswith("^") else ([], body)
        yield Function(own["sym_name"], line, arguments, [], body, own.get("sym_visibility") == "private")


def _ends(items: Sequence[Item]) -> list[End]:
    ends = []
    for part in listed(items):
        name, rest = (part[0].text[1:], part[2:]) if part[0].text.startswith("%") else ("", part)
        ends.append(End(name, joined(rest[:2]), attributes(rest[2:])))
    return ends


def statements(body: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """A statement begins with its results, or with an operator that has none."""
    start = 0
    for at, item in enumerate(body):
        following = [each.text for each in body[at + 1 : at + 4]]
        names_results = item.text.startswith("%") and (following[:1] == ["="] or following[::2] == [":", "="])
        if names_results:
            while at >= 2 and body[at - 1].text == "," and body[at - 2].text.startswith("%"):
                at -= 2
        is_operator = re.fullmatch(r'"?(return|call|[a-z]\w*\.[\w.]+)"?', item.text) and body[at - 1].text != "="
        if at > start and (names_results or is_operator):
            yield body[start:at]
            start = at
    yield body[start:]


def statement(items: Sequence[Item]) -> Statement:
    words = [item.text for item in items]
    start = words.index("=") + 1 if words[0].startswith("%") else 0
    names = []
    for first, *count in listed(items[: max(start - 1, 0)]):
        names += [f"{first.text[1:]}#{at}" for at in range(int(count[1].text))] if count else [first.text[1:]]
    colon = words.index(":", start) if ":" in words[start:] else len(items)
    head, types = items[start + 1 : colon], items[colon + 1 :]
    if "->" in words[colon:]:
        types = items[words.index("->", colon) + 1 :]
        types = types[0].inside if types[0].text == "(" else types
    used = (each.text for item in head for each in (item.inside if item.text == "(" else [item]))
    operands = [word[1:] for word in used if word.startswith("%")]
    op = words[start].strip('"').removeprefix("func.")
    return Statement(items[0].line, names, op, operands, head, [joined(part[:2]) for part in listed(types)])


def attributes(items: Sequence[Item]) -> dict[str, object]:
    """From a table in braces, or from `key(value)` and `key<value>`. An inner table's entries count as its own."""
    found: dict[str, object] = {}
    for before, item in zip([None, *items], items, strict=False):
        if item.text in ("(", "<") and before and before.text.isidentifier():
            found[before.text] = _value(item.inside)
        elif item.text == "<":
            found |= attributes(item.inside)
        elif item.text == "{":
            found |= _table(item.inside)
    return found


def _table(items: Sequence[Item]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, *rest in listed(items):
        if "." not in key.text and any(each.text == "=" for each in rest[-1].inside if rest):
            found |= _table(rest[-1].inside)
        else:
            found[key.text] = _value(rest[1:]) if rest else True
    return found


def _value(items: Sequence[Item]) -> object:
    first = items[0]
    if first.text in ("array", "["):
        numbers = items[1].inside[2:] if first.text == "array" else first.inside
        return [_value(part) for part in listed(numbers)]
    if first.text.startswith("#") and len(items) > 1:  # one of an enumeration
        return joined(items[1].inside)
    if first.text == "dense_resource":
        return joined(items[:2])
    if re.fullmatch(r"[+-]?\d+", first.text):
        return int(first.text)
    if re.fullmatch(r"[+-]?\d[\d.eE+-]*", first.text):
        return float(first.text)
    if first.text.startswith("0x"):  # the bits of an infinity
        return float(_from_bits(first.text, ELEMENTS.get(items[-1].text, "float32")))
    return {"true": True, "false": False}.get(first.text, first.text.strip('"'))


def _from_bits(text: str, dtype: str) -> np.generic:
    bits: np.generic = np.frombuffer(struct.pack("<Q", int(text, 16)), numpy_type(dtype))[0]
    return bits


def tensor_type(text: str) -> Type:
    if shape_type := re.fullmatch(r"!tosa\.shape<(\d+)>", text):
        return Type((int(shape_type[1]),), "int64")
    if not (match := re.fullmatch(r"tensor<((?:[\d?*]+x)*)(.+)>", text)):
        raise ValueError
    sizes, element, quant = match[1].split("x")[:-1], match[2], None
    if "?" in sizes or "*" in sizes:
        raise UnsupportedError(f"{text} has an unknown dimension")
    if quantised := _QUANTISED.fullmatch(element):
        element = f"{quantised[1]}i{quantised[2]}"
        quant = Quant(float(quantised[3]), int(quantised[4] or 0)) if quantised[3] else None
    if element not in ELEMENTS or any(int(size) < 1 for size in sizes):
        raise UnsupportedError(f"the type {text} is not supported")
    return Type(tuple(map(int, sizes)), ELEMENTS[element], quant)


def resources(items: Sequence[Item]) -> dict[str, str]:
    """The data that a file keeps after its functions, in hexadecimal, by name."""
    found: dict[str, str] = {}
    for at, item in enumerate(items):
        found |= resources(item.inside) if item.text in ("{-#", "{") else {}
        if item.text.startswith('"0x') and at >= 2 and items[at - 1].text == ":":
            found[items[at - 2].text] = item.text
    return found


def dense(text: str, shape: Shape, dtype: str, stored: Mapping[str, str]) -> np.ndarray:
    """From a list, from bytes in hexadecimal, or from one value for all."""
    body, skipped = text.partition("<")[2].removesuffix(">").strip(), 0
    if text.startswith("dense_resource"):
        if body not in stored:
            raise UnsupportedError("a constant is a dense_resource, whose values are not in the file")
        body, skipped = stored[body], _RESOURCE_HEADER_BYTES
    if body.startswith('"0x'):
        data = bytes.fromhex(body[3:-1])[skipped:]
        values = np.frombuffer(data, numpy_type(dtype))
        if dtype == "bool" and 1 < len(data) < prod(shape):  # eight to a byte
            values = np.unpackbits(values.view(np.uint8), count=prod(shape), bitorder="little").astype(bool)
    else:
        numbers = re.sub(r"0x[0-9A-Fa-f]+", lambda bits: json.dumps(float(_from_bits(bits[0], dtype))), body)
        values = np.array(json.loads(numbers), numpy_type(dtype))
    return np.broadcast_to(values.reshape(()), shape) if values.size == 1 else values.reshape(shape)
