"""Quantised TOSA as text, in the spelling of MLIR 20. Its operators are the Graph's own."""

import json
import re
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from archsim._files import read_text
from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.common import UnsupportedError

_NAME = r"%[\w$.-]+"
_TYPE = r"tensor<[^<>]*>"
_FUNCTION = re.compile(r"func\.func\s+@([\w$.-]+)\s*\(([^()]*)\)")
_STATEMENT_START = re.compile(rf"{_NAME}\s*=(?!=)|\b(?:func\.)?return\b")
_STATEMENT = re.compile(rf'({_NAME})\s*=\s*"?tosa\.(\w+)"?([^{{:]*)(?:\{{(.*)\}}>?)?\s*:([^:]*)', re.S)
_ATTRIBUTE = re.compile(r"(\w+)\s*=\s*(array<[^>]*>|dense<[^>]*>|[\w.+-]+)")
_DTYPES = {"i8": "int8", "i32": "int32", "i64": "int64"}
_PLAIN = (
    "conv2d",
    "depthwise_conv2d",
    "fully_connected",
    "matmul",
    "rescale",
    "add",
    "sub",
    "concat",
    "table",
    "max_pool2d",
)


def read_tosa(path: Path) -> Graph:
    text = re.sub(r"//.*", "", read_text(path))
    if not (function := _FUNCTION.search(text)):
        raise InputError(f"{path}: has no func.func. Give a TOSA function as text.")
    builder, line = GraphBuilder(function[1], str(path)), text.count("\n", 0, function.start()) + 1
    try:
        for name, kind in re.findall(rf"({_NAME})\s*:\s*({_TYPE})", function[2]):
            builder.input(name[1:], *_type(kind))
        for line, statement in _statements(text, function.end()):
            builder.origin = f"{path}:{line}"
            if not statement.startswith("%"):
                if not statement.rstrip().endswith("}"):
                    break
                return builder.finish([name[1:] for name in re.findall(_NAME, statement)], quantised=True)
            _add(builder, statement)
    except InputError:
        raise
    except UnsupportedError as error:
        raise InputError(f"{path}:{line}: {error}. docs/workloads.md lists what archsim reads.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(f"{path}:{line}: this statement is malformed or truncated. Export it with MLIR 20.") from None
    raise InputError(f"{path}:{line}: the function is truncated: it has no return and closing brace. Copy it again.")


def _statements(text: str, position: int) -> Iterator[tuple[int, str]]:
    starts = [match.start() for match in _STATEMENT_START.finditer(text, position)]
    line, counted = 1, 0
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        line, counted = line + text.count("\n", counted, start), start
        yield line, text[start:end]


def _type(text: str) -> tuple[Shape, str]:
    *sizes, element = text.removeprefix("tensor<").removesuffix(">").split("x")
    if "?" in sizes or "*" in sizes:
        raise UnsupportedError(f"{text} has an unknown dimension")
    if element not in _DTYPES or any(int(size) < 1 for size in sizes):
        raise UnsupportedError(f"the type {text} is not supported")
    return tuple(map(int, sizes)) or (1,), _DTYPES[element]


def _value(text: str) -> Any:
    if text.startswith("array<"):
        return [int(number) for number in re.findall(r"[^\s,>]+", text.partition(":")[2])]
    return int(text) if re.fullmatch(r"[+-]?\d+", text) else {"true": True, "false": False}.get(text, text)


def _dense(text: str, shape: Shape, dtype: str) -> np.ndarray:
    body = text.removeprefix("dense<").removesuffix(">").strip()
    values = (
        np.frombuffer(bytes.fromhex(body[3:-1]), dtype) if body.startswith('"0x') else np.array(json.loads(body), dtype)
    )
    return np.broadcast_to(values.ravel(), shape) if values.size == 1 else values.reshape(shape)


def _add(builder: GraphBuilder, statement: str) -> None:
    if not (match := _STATEMENT.match(statement)):
        raise ValueError
    name, op, operands = match[1][1:], match[2], [each[1:] for each in re.findall(_NAME, match[3])]
    attrs = {key: _value(text) for key, text in _ATTRIBUTE.findall(match[4] or "")}
    if op == "const_shape":
        sizes = np.array(json.loads(attrs["value"][6:-1]))
        builder.constant(name, sizes.shape, "int64", sizes.view)
        return
    shape, dtype = _type(re.findall(_TYPE, match[5])[-1])
    if op == "const":
        builder.constant(name, shape, dtype, _dense(attrs["value"], shape, dtype).view)
        return
    op, operands, attrs = _translated(builder, op, operands, attrs, dtype)
    made = builder.tensors[builder.node(op, name, operands, **attrs)]
    if (made.shape, made.dtype) != (shape, dtype):
        raise UnsupportedError(
            f"{name} comes to {made.dtype} {list(made.shape)}, not the {dtype} {list(shape)} declared"
        )


def _translated(
    builder: GraphBuilder, op: str, operands: list[str], attrs: dict[str, Any], dtype: str
) -> tuple[str, list[str], dict[str, Any]]:
    def constant(slot: int) -> np.ndarray:
        if not builder.tensors[operands[slot]].is_constant:
            raise UnsupportedError(f"tosa.{op} needs {operands[slot]} to be a constant")
        return builder.tensors[operands[slot]].value

    attrs = {"input_zp": 0, "weight_zp": 0, "a_zp": 0, "b_zp": 0, "output_zp": 0, "out_dtype": dtype, **attrs}
    if op == "rescale" and (not attrs.get("scale32") or attrs.get("input_unsigned") or attrs.get("output_unsigned")):
        raise UnsupportedError("tosa.rescale is supported only signed and with scale32")
    match op:
        case "clamp":
            return op, operands, {"min_val": attrs["min_int"], "max_val": attrs["max_int"]}
        case "reshape":
            sizes = attrs["new_shape"]
            rest = builder.tensors[operands[0]].size // -prod(sizes)
            return op, operands, {"new_shape": [rest if size == -1 else size for size in sizes]}
        case "transpose":
            return op, operands[:1], {"perms": constant(1).tolist()}
        case "pad":
            fill = constant(2).item() if len(operands) > 2 else attrs["input_zp"]
            return op, operands[:1], {"padding": constant(1).reshape(-1, 2).tolist(), "pad_const": fill}
        case "avg_pool2d" if not any(attrs["pad"]):
            # TOSA's reciprocal is a little above 1 / count, and it rounds once.
            bits = (prod(attrs["kernel"]) - 1).bit_length()
            scaling = {"multiplier": ((2**30 + 1) << bits) // prod(attrs["kernel"]), "shift": 30 + bits}
            return op, operands, attrs | scaling | {"double_round": False}
        case _ if op in _PLAIN:
            return op, operands, {"channel_axis": -1, **attrs}
    raise UnsupportedError(f"tosa.{op}{' with padding' * (op == 'avg_pool2d')} is not supported")
