"""Quantised TOSA as text, in the spelling of MLIR 20. Its operators are the Graph's own."""

from math import prod
from pathlib import Path

import numpy as np

from archsim._files import read_text
from archsim.errors import InputError
from archsim.workloads.attributes import from_attributes
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Operator
from archsim.workloads.importers import tosa_text
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.tosa_text import Function, Statement, dense, tensor_type
from archsim.workloads.operators.elementwise import Clamp
from archsim.workloads.operators.layout import Pad, Reshape, Transpose
from archsim.workloads.operators.pools import AvgPool2d
from archsim.workloads.scaling import tosa_average

_WINDOW = ("kernel", "stride", "pad")
_CONVOLUTION = ("pad", "stride", "dilation", "input_zp", "weight_zp")
_ATTRIBUTES = {
    "const": ("value",),
    "const_shape": ("value",),
    "conv2d": _CONVOLUTION,
    "depthwise_conv2d": _CONVOLUTION,
    "fully_connected": ("input_zp", "weight_zp"),
    "matmul": ("a_zp", "b_zp"),
    "rescale": ("input_zp", "output_zp", "multiplier", "shift", "double_round", "per_channel"),
    "clamp": ("min_int", "max_int"),
    "add": (),
    "sub": (),
    "table": (),
    "concat": ("axis",),
    "reshape": ("new_shape",),
    "transpose": (),
    "pad": ("input_zp",),
    "max_pool2d": _WINDOW,
    "avg_pool2d": (*_WINDOW, "input_zp", "output_zp"),
}
"""The operators that are read, with the attributes that each honours."""
_ONLY_VALUES = {"acc_type": "i32", "scale32": True, "input_unsigned": False, "output_unsigned": False}
_FOR_FLOATS = ("min_fp", "max_fp", "nan_mode", "local_bound")
_ZERO_POINTS = ("input_zp", "output_zp", "weight_zp", "a_zp", "b_zp")
_WITH_BIAS = ("conv2d", "depthwise_conv2d", "fully_connected")


def read_tosa(path: Path) -> Graph:
    function = _main_function(path)
    builder, line = GraphBuilder(function.name, str(path)), function.line
    try:
        for name, declared in function.arguments:
            builder.input(name, *tensor_type(declared))
        for line, text in function.body:
            builder.origin = f"{path}:{line}"
            if text.startswith("%"):
                _add(builder, tosa_text.statement(text))
                continue
            returned, closing_brace, _ = text.partition("}")
            if not closing_brace:
                break
            return builder.finish(tosa_text.names_in(returned), quantised=True)
    except InputError:
        raise
    except UnsupportedError as error:
        raise InputError(f"{path}:{line}: {error}. docs/workloads.md lists what archsim reads.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(f"{path}:{line}: this statement is malformed or truncated. Export it with MLIR 20.") from None
    raise InputError(f"{path}:{line}: the function is truncated: it has no return and closing brace. Copy it again.")


def _main_function(path: Path) -> Function:
    functions = tosa_text.functions(read_text(path))
    if not functions:
        raise InputError(f"{path}: has no func.func. Give a TOSA function as text.")
    chosen = [function for function in functions if function.name == "main" or len(functions) == 1]
    if not chosen:
        raise InputError(f"{path}: has {len(functions)} functions. Call the one to run @main.")
    return chosen[0]


def _add(builder: GraphBuilder, statement: Statement) -> None:
    _check_supported(statement)
    if statement.kind == "const_shape":
        sizes = dense(str(statement.attributes["value"]), DType.INT64)
        builder.constant(statement.name, sizes.shape, DType.INT64, sizes.view)
        return
    shape, dtype = tensor_type(statement.types[-1])
    if statement.kind == "const":
        builder.constant(statement.name, shape, dtype, dense(str(statement.attributes["value"]), dtype, shape).view)
        return
    operands = statement.operands[:1] if statement.kind in ("transpose", "pad") else statement.operands
    if statement.kind in _WITH_BIAS and len(operands) == 3:
        operands = [*operands[:2], _for_each_channel(builder, operands[2], shape[-1])]
    made = builder.tensors[builder.node(_operator(builder, statement, dtype), statement.name, operands)]
    if (made.shape, made.dtype) != (shape, dtype):
        raise UnsupportedError(
            f"{made.name} comes to {made.dtype} {list(made.shape)}, not the {dtype} {list(shape)} declared"
        )


def _check_supported(statement: Statement) -> None:
    name = f"{statement.dialect}.{statement.kind}"
    if statement.dialect != "tosa" or statement.kind not in _ATTRIBUTES:
        raise UnsupportedError(f"{name} is not supported")
    for key, value in statement.attributes.items():
        is_another_dialects = "." in key
        if key in _ONLY_VALUES:
            if value != _ONLY_VALUES[key]:
                raise UnsupportedError(f"{name} with {key} = {str(value).lower()} is not supported")
        elif key not in (*_ATTRIBUTES[statement.kind], *_FOR_FLOATS) and not is_another_dialects:
            raise UnsupportedError(f"{name} has the attribute {key}, which is not in the TOSA of MLIR 20")


def _for_each_channel(builder: GraphBuilder, name: str, channels: int) -> str:
    """One bias may serve all channels."""
    bias = builder.tensors.get(name)
    if bias and bias.is_constant and bias.size == 1 and channels > 1:
        return builder.literal(name, bias.value.repeat(channels))
    return name


def _operator(builder: GraphBuilder, statement: Statement, dtype: DType) -> Operator:
    def constant(slot: int) -> np.ndarray:
        tensor = builder.tensors[statement.operands[slot]]
        if not tensor.is_constant:
            raise UnsupportedError(f"tosa.{statement.kind} needs {tensor.name} to be a constant")
        return tensor.value

    def integers(key: str) -> tuple[int, ...]:
        return tuple(map(int, np.ravel(np.array(attributes[key]))))

    def integer(key: str) -> int:
        (value,) = integers(key)
        return value

    attributes = dict.fromkeys(_ZERO_POINTS, 0) | {"out_dtype": dtype} | statement.attributes
    match statement.kind:
        case "clamp":
            return Clamp(integer("min_int"), integer("max_int"))
        case "reshape":
            sizes = integers("new_shape")
            rest = builder.tensors[statement.operands[0]].size // abs(prod(sizes))
            return Reshape(tuple(rest if size == -1 else size for size in sizes) or (1,))
        case "transpose":
            return Transpose(tuple(constant(1).tolist()))
        case "pad":
            fill = constant(2).item() if len(statement.operands) > 2 else integer("input_zp")
            rank = len(builder.shape(statement.operands[0]))
            cells = np.broadcast_to(constant(1).ravel(), 2 * rank)  # one value may stand for all
            return Pad(tuple(map(tuple, cells.reshape(rank, 2).tolist())), fill)
        case "avg_pool2d":
            if any(integers("pad")):
                raise UnsupportedError("tosa.avg_pool2d with padding is not supported")
            scaling = tosa_average(prod(integers("kernel")), integer("input_zp"), integer("output_zp"))
            return AvgPool2d(kernel=integers("kernel"), stride=integers("stride"), scaling=scaling)
    try:
        return from_attributes(statement.kind, attributes, needed=("pad", "stride", "dilation", "double_round"))
    except ValueError as error:
        raise UnsupportedError(f"tosa.{statement.kind} {error}") from None
