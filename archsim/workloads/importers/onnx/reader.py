"""Walks a model's nodes, and says where and why when one cannot be read."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.onnx import file, inputs
from archsim.workloads.importers.onnx.call import MalformedError
from archsim.workloads.importers.onnx.folding import can_fold, fold
from archsim.workloads.importers.onnx.nodes import FileNode

_REMEDY = "docs/workloads.md lists what archsim reads."
_DATA_INPUTS = {"Shape": 0, "Size": 0, "CastLike": 1}
"""For operators that read only the shape or the type of their last input: how many inputs come before it."""


def read(path: Path, sizes: Mapping[str, int]) -> Graph:
    model, builder = file.load(path), GraphBuilder(path.stem, str(path))
    compose, nodes = Composer(builder), _needed_nodes(model)
    stored = {each.name: each for each in model.graph.initializer}
    sparse = {each.values.name: each for each in model.graph.sparse_initializer}
    _refuse_missing_operators(nodes, {*stored, *sparse}, path)

    known: dict[str, Value] = {}
    for name, tensor in (*stored.items(), *sparse.items()):
        with _at(path, f"the initializer {name}"):
            known[name] = Constant(file.to_array(tensor))
    entries = [entry for entry in model.graph.input if entry.name not in known]
    inputs.refuse_unknown_sizes(entries, sizes, path)
    for entry in entries:
        with _at(path, f"the input {entry.name}"):
            known[entry.name] = inputs.declare(compose, entry, sizes, path)

    needed = {name for node in nodes for name in node.proto.input} | {each.name for each in model.graph.output}
    for node in nodes:
        with _at(path, str(node)):
            operands = [_look_up(known, name) if name else None for name in node.proto.input]
        known |= _results(node, operands, needed, compose, path)

    outputs = {}
    for entry in model.graph.output:
        with _at(path, f"the output {entry.name}"):
            outputs[entry.name] = compose.output(_look_up(known, entry.name))
    return compose.finish(outputs)


def _needed_nodes(model: onnx.ModelProto) -> list[FileNode]:
    """Those that some output depends on."""
    opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
    needed, kept = {each.name for each in model.graph.output}, []
    for number, proto in reversed(list(enumerate(model.graph.node))):
        if needed.intersection(proto.output):
            needed.update(filter(None, proto.input))
            kept.append(FileNode(proto, number, opsets))
    return kept[::-1]


def _data_inputs(node: FileNode) -> list[str]:
    """The inputs whose values matter."""
    return [name for name in node.proto.input[: _DATA_INPUTS.get(node.op)] if name]


def _refuse_missing_operators(nodes: Sequence[FileNode], constants: set[str], path: Path) -> None:
    """All in one message, so that the user learns at once how far the model is from running."""
    missing = []
    for node in nodes:
        if constants.issuperset(_data_inputs(node)) and can_fold(node):
            constants.update(node.proto.output)
        elif not node.converter:
            missing.append(node)
    if len(missing) == 1:
        (node,) = missing
        cause = f"is a custom operator of {node.domain}, which is" if node.domain else "is"
        raise InputError(f"{path}: {node} {cause} not supported. {_REMEDY}")
    if missing:
        counts = Counter(f"{node.domain}.{node.op}" if node.domain else node.op for node in missing)
        listed = ", ".join(f"{op} ({count} node{'s' * (count > 1)})" for op, count in counts.most_common())
        raise InputError(f"{path}: these operators are not supported: {listed}. The first is {missing[0]}. {_REMEDY}")


def _look_up(known: Mapping[str, Value], name: str) -> Value:
    if name not in known:
        raise ValueError(f"nothing before it gives {name}")
    return known[name]


def _results(
    node: FileNode, operands: list[Value | None], needed: set[str], compose: Composer, path: Path
) -> dict[str, Value]:
    with _at(path, str(node), is_malformed=lambda: node.breaks_the_standard(operands)):
        if all(each is None or isinstance(each, Constant) for each in operands):
            made = fold(node, operands, compose)
        else:
            made = node.convert(operands, compose)
        for slot, name in enumerate(node.proto.output):
            if slot >= len(made) and name and name in needed:
                raise UnsupportedError(f"gives the output {node.output_role(slot)}, which is not supported")
    return dict(zip(node.proto.output, made, strict=False))


@contextmanager
def _at(path: Path, place: str, is_malformed: Callable[[], bool] | None = None) -> Iterator[None]:
    """Turns a failure into a message. For a node, ONNX's own checks decide whether the file is to blame."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UnsupportedError as error:
        raise InputError(f"{path}: {place} {error}. {_REMEDY}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, InputError) and not is_malformed:
            raise
        cause = str(error).removeprefix(f"{path}: ").split(". ")[0][:160]
        if not is_malformed or isinstance(error, MalformedError) or is_malformed():
            raise InputError(f"{path}: the model is malformed at {place} ({cause}). Export it again.") from None
        raise InputError(f"{path}: {place} is in a form that is not supported ({cause}). {_REMEDY}") from None
