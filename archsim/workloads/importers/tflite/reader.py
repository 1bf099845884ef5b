"""Walks a file's operators, and says where and why when one cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

import numpy as np

from archsim.errors import InputError
from archsim.workloads import resize
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers import unknown
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.conversion import HELD_AS, Conversion
from archsim.workloads.importers.tflite.converters import CONVERTERS, PRODUCTS
from archsim.workloads.importers.tflite.file import DAMAGE, FileOperator
from archsim.workloads.operators.unknown import Unknown

_FIRST_RUN = (
    "this is the model's first run, so work on its variables alone is done as it is compiled, and their new values "
    "are dropped; --param state=carried makes them inputs and outputs"
)


def converted(conversion: Conversion, shapes: dict[int, Shape]) -> Graph:
    """`shapes` has that of each input."""
    try:
        return _converted(conversion, shapes)
    except InputError:
        # All in one message, so that the user learns at once how far the model is from running.
        kinds = [operator.kind for operator in conversion.file.operators]
        if missing := [kind for kind in kinds if kind not in CONVERTERS]:
            first = f"node {kinds.index(missing[0])} ({missing[0]})"
            raise unknown.refusal(conversion.builder.origin, missing, first) from None
        raise


def _converted(conversion: Conversion, shapes: dict[int, Shape]) -> Graph:
    file, builder = conversion.file, conversion.builder
    with _at(conversion, "its inputs"):
        old_batch = new_batch = 1
        if file.inputs:
            old_batch, new_batch = (file.tensors[file.inputs[0]].shape or (1,))[0], shapes[file.inputs[0]][0]
        conversion.batch_growth = Fraction(new_batch, old_batch)
        for index, shape in shapes.items():
            conversion.made[index] = conversion.input(file.tensors[index].name, file.tensors[index], shape)
        is_resized = any(shape != (file.tensors[index].shape or (1,)) for index, shape in shapes.items())
    if file.start and not conversion.carries_state:
        _add_operators(replace(conversion, file=file.start, made={}, handles={}), is_resized)
    _add_operators(conversion, is_resized)
    with _at(conversion, "its operators"):
        ends = [(file.tensors[index], conversion.value(index)) for index in file.outputs]
        outputs = {tensor.name: conversion.output(made, tensor) for tensor, made in ends}
        if is_resized:
            declared = {tensor.name: tensor.shape for tensor, _ in ends}
            resize.check_batch(declared, {name: builder.shape(outputs[name]) for name in outputs}, old_batch, new_batch)
        results = [file.tensors[each.outputs[0]] for each in file.operators if each.kind in PRODUCTS]
    notes = resize.rule_notes(conversion.rules)
    if conversion.carries_state:
        outputs |= {f"{name}.next": conversion.output(*held) for name, held in conversion.variables.items()}
    elif conversion.variables:
        notes.append(_FIRST_RUN)
    if file.idle_subgraphs:
        notes.append(f"only the first of the file's {1 + bool(file.start) + file.idle_subgraphs} subgraphs runs")
    graph = conversion.compose.finish(outputs, notes)
    return replace(graph, quantised=all(result.dtype != DType.FLOAT32 for result in results))


def _add_operators(conversion: Conversion, is_resized: bool) -> None:
    for number, operator in enumerate(conversion.file.operators):
        with _at(conversion, f"node {number} ({operator.kind})"):
            try:
                made = _results(conversion, operator)
            except UnsupportedError as error:
                if is_resized or not operator.outputs:  # the file's shapes would not hold
                    raise
                made = _stand_ins(conversion, operator, number, error)
            conversion.made.update(zip(operator.outputs, made, strict=bool(made)))


def _results(conversion: Conversion, operator: FileOperator) -> list[str]:
    if operator.kind not in CONVERTERS:
        raise UnsupportedError("is not supported")
    call = Call(conversion, operator)
    for tensor in call.results if operator.kind not in ("VAR_HANDLE", "DENSIFY") else ():
        if tensor.dtype not in HELD_AS:
            raise UnsupportedError(f"gives {tensor.name} in the unsupported type {tensor.dtype}")
        if len(tensor.scales) > 1:
            raise UnsupportedError(f"gives {tensor.name} a scale for each channel")
    conversion.compose.name = call.result.name if call.results else operator.kind
    made = CONVERTERS[operator.kind](call)
    call.refuse_unread_options()
    names = [made] if isinstance(made, str) else made
    is_constant = all(call.is_constant(slot) for slot in call.slots if call.has(slot))
    return list(map(conversion.folded, names)) if is_constant else names


def _stand_ins(conversion: Conversion, operator: FileOperator, number: int, error: UnsupportedError) -> list[str]:
    """Unknown nodes with the file's types. If the Graph cannot hold those, the error stands."""
    tensors, builder, made = conversion.file.tensors, conversion.builder, list[str]()
    if not all(tensors[index].dtype in HELD_AS and 0 not in tensors[index].shape for index in operator.outputs):
        raise error
    inputs = [
        conversion.made.get(index) or builder.literal(tensors[index].name, _bytes_of(tensors[index].data))
        for index in operator.inputs
        if index >= 0
    ]
    inputs = inputs or [builder.literal("nothing", _bytes_of(None))]
    for tensor in (tensors[index] for index in operator.outputs):
        cause = str(error) if operator.kind in CONVERTERS else ""
        stand_in = Unknown(operator.kind, tensor.shape or (1,), HELD_AS[tensor.dtype], cause, bool(made))
        made.append(builder.node(stand_in, builder.fresh(tensor.name), inputs, str(number)))
    return made


def _bytes_of(data: np.ndarray | None) -> np.ndarray:
    """All that matters of a stand-in's constant is its size."""
    return np.zeros(1 if data is None else data.nbytes, np.int8)


@contextmanager
def _at(conversion: Conversion, place: str) -> Iterator[None]:
    origin = conversion.builder.origin
    try:
        yield
    except InputError:
        raise
    except UnsupportedError as error:
        raise InputError(f"{origin}: {place} {error}. docs/workloads.md lists what archsim reads.") from None
    except DAMAGE:
        raise InputError(f"{origin}: the model is corrupted at {place}. Export it again.") from None
