"""Walks a model's nodes, and says where and why when one cannot be read."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph
from archsim.workloads.importers import unknown
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.onnx import control, file, inputs, lacking
from archsim.workloads.importers.onnx.call import MalformedError
from archsim.workloads.importers.onnx.control import Named
from archsim.workloads.importers.onnx.folding import can_fold, fold
from archsim.workloads.importers.onnx.nodes import FileNode, needed_nodes
from archsim.workloads.operators.products import Matmul, Weighted

_REMEDY = "docs/workloads.md lists what archsim reads."
_EXPORT_AGAIN = "Export it again."
_Scope = MutableMapping[str, Named]


def read(path: Path, sizes: Mapping[str, int]) -> Graph:
    model = file.load(path)
    reader, scope = _Reader(model, path), dict[str, Named]()
    stored = {each.name for each in model.graph.initializer} | {e.values.name for e in model.graph.sparse_initializer}
    entries = [entry for entry in model.graph.input if entry.name not in stored]
    inputs.check_sizes(entries, sizes, path)
    try:
        for entry in entries:
            with _at(path, f"the input {entry.name}"):
                scope[entry.name] = inputs.declare(reader.compose, entry, sizes)
        outputs = {}
        for entry, value in zip(model.graph.output, reader.graph(model.graph, scope), strict=True):
            with _at(path, f"the output {entry.name}"):
                outputs[entry.name] = reader.compose.output(control.tensor(value))
    except InputError:
        # All in one message, so that the user learns at once how far the model is from running.
        if missing := lacking.missing_nodes(needed_nodes(model.graph, reader.opsets), stored):
            raise unknown.refusal(str(path), [node.title for node in missing], str(missing[0])) from None
        raise
    graph = reader.compose.finish(outputs)
    # A model that multiplies integers and finds their scales as it runs has chosen all its formats.
    products = (node for node in graph.nodes if isinstance(node.operator, Weighted | Matmul))
    return replace(graph, quantised=any(not graph.tensors[node.output].dtype.is_float for node in products))


class _Reader:
    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self.compose = Composer(GraphBuilder(path.stem, str(path)))
        self.opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._declared = {each.name: each.type for each in (*model.graph.value_info, *model.graph.output)}
        self._path = path

    def graph(self, graph: onnx.GraphProto, scope: _Scope, owner: FileNode | None = None) -> list[Named]:
        """Its outputs. `owner` is the node that holds it, if it is a branch, or the body of a loop or a function."""
        sparse = [(each.values.name, each) for each in graph.sparse_initializer]
        for name, stored in (*((each.name, each) for each in graph.initializer), *sparse):
            with _at(self._path, f"the initializer {name}"):
                scope[name] = constant = Constant(file.to_array(stored))
                constant.name = name
        nodes = needed_nodes(graph, owner.opsets if owner else self.opsets, owner)
        needed = {name for node in nodes for name in node.reads} | {each.name for each in graph.output}
        for node in nodes:
            with _at(self._path, str(node)):
                operands = [_look_up(scope, name) if name else None for name in node.proto.input]
            scope.update(zip(node.proto.output, self._node(node, operands, scope, needed), strict=False))
        with _at(self._path, "the outputs"):
            return [_look_up(scope, each.name) for each in graph.output]

    def _node(self, node: FileNode, operands: list[Named | None], scope: _Scope, needed: set[str]) -> Sequence[Named]:
        def run(graph: onnx.GraphProto, arguments: Sequence[Named]) -> list[Named]:
            given = dict(zip((each.name for each in graph.input), arguments, strict=True))
            return self.graph(graph, ChainMap(given, scope), node)

        self.compose.name = node.layer
        if control.handles(node, operands):
            with _at(self._path, str(node)):
                return control.results(node, operands, self.compose, run)
        with _at(self._path, str(node)):
            values = [control.tensor(each) if each else None for each in operands]
        with _at(self._path, str(node), is_malformed=lambda: node.breaks_the_standard(values)):
            try:
                made = self._results(node, values)
                for slot, name in enumerate(node.proto.output):
                    if slot >= len(made) and name and name in needed:
                        raise UnsupportedError(f"gives the output {node.output_role(slot)}, which is not supported")
            except UnsupportedError as error:
                return lacking.stand_ins(node, values, self._declared, self.compose, error)
        return made

    def _results(self, node: FileNode, operands: list[Value | None]) -> Sequence[Named]:
        if all(each is None or isinstance(each, Constant) for each in operands) and can_fold(node):
            return fold(node, operands, self.compose)
        if node.converter:
            return node.convert(operands, self.compose)
        if definition := node.definition(operands):
            body, owner = definition
            given: _Scope = {each.name: value for each, value in zip(body.input, operands, strict=False) if value}
            return self.graph(body, given, owner)
        raise UnsupportedError(lacking.MISSING)


def _look_up(scope: Mapping[str, Named], name: str) -> Named:
    if name not in scope:
        raise ValueError(f"nothing before it gives {name}")
    return scope[name]


@contextmanager
def _at(path: Path, place: str, is_malformed: Callable[[], bool] | None = None) -> Iterator[None]:
    """Turns a failure into a message. For a node, ONNX's own checks decide whether the file is to blame."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UnsupportedError as error:
        raise InputError(f"{path}: {place} {error}. {_REMEDY}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, InputError) and (not is_malformed or str(error).endswith((_REMEDY, _EXPORT_AGAIN))):
            raise
        cause = str(error).removeprefix(f"{path}: ").split(". ")[0][:160]
        if not is_malformed or isinstance(error, MalformedError) or is_malformed():
            raise InputError(f"{path}: the model is malformed at {place} ({cause}). {_EXPORT_AGAIN}") from None
        raise InputError(f"{path}: {place} is in a form that is not supported ({cause}). {_REMEDY}") from None
