"""If and Loop, which are unrolled, and sequences, which exist only while the model is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import onnx

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.onnx.call import from_front
from archsim.workloads.importers.onnx.nodes import FileNode

_MOST_TRIPS = 4096
_OPERATORS = (
    *("If", "Loop", "ConcatFromSequence", "SplitToSequence"),
    *("SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceLength"),
)


@dataclass(frozen=True)
class Items:
    """A sequence of tensors."""

    values: tuple[Value, ...]


Named = Value | Items
"""What a name in the file stands for."""
Run = Callable[[onnx.GraphProto, Sequence[Named]], list[Named]]
"""Reads a subgraph with these inputs, and gives its outputs."""


def handles(node: FileNode, operands: Sequence[Named | None]) -> bool:
    passes_sequence = node.op == "Identity" and any(isinstance(each, Items) for each in operands)
    return not node.domain and (node.op in _OPERATORS or passes_sequence)


def tensor(named: Named | None) -> Value:
    if named is None or isinstance(named, Items):
        raise UnsupportedError("has a sequence, or nothing, where archsim needs a tensor")
    return named


def _items(named: Named | None) -> list[Value]:
    if not isinstance(named, Items):
        raise TypeError("its first input is no sequence")
    return list(named.values)


def _known(named: Named | None, role: str) -> np.ndarray:
    if not isinstance(named, Constant):
        raise UnsupportedError(f"needs {role} to be a constant; one that is known only at run time is not supported")
    return named.array


def results(node: FileNode, operands: Sequence[Named | None], compose: Composer, run: Run) -> Sequence[Named]:
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.proto.attribute}
    first, second, third, *_ = (*operands, None, None, None)
    match node.op:
        case "If":
            return _chosen(compose, tensor(first), attributes["then_branch"], attributes["else_branch"], run)
        case "Loop":
            return _unrolled(compose, operands, attributes["body"], run)
        case "SequenceEmpty" | "SequenceConstruct":
            return [Items(tuple(map(tensor, operands)))]
        case "SequenceLength":
            return [Constant(np.array(len(_items(first)), np.int64))]
        case "SequenceAt":
            return [_items(first)[_known(second, "its position").item()]]
        case "SequenceInsert":
            values = _items(first)
            values.insert(_known(third, "its position").item() if third else len(values), tensor(second))
            return [Items(tuple(values))]
        case "ConcatFromSequence":
            return [_joined(compose, _items(first), attributes["axis"], bool(attributes.get("new_axis")))]
        case "SplitToSequence":
            return [_split(compose, tensor(first), second, attributes.get("axis", 0), attributes.get("keepdims", 1))]
    return [Items(tuple(_items(first)))]


def _chosen(
    compose: Composer, condition: Value, if_true: onnx.GraphProto, if_false: onnx.GraphProto, run: Run
) -> Sequence[Named]:
    if isinstance(condition, Constant):
        return run(if_true if condition.array.item() else if_false, ())
    name = compose.name
    pairs = list(zip(map(tensor, run(if_true, ())), map(tensor, run(if_false, ())), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise UnsupportedError(
            "has branches of different shapes, and so needs its condition to be a constant. If an input decides it, "
            "fix that with --param INPUT=NUMBER"
        )
    compose.name = name
    compose.notes["both branches of an If are run and timed where its condition depends on the inputs"] = None
    return [elementwise.where(compose, compose.reshape(condition, []), a, b) for a, b in pairs]


def _unrolled(compose: Composer, operands: Sequence[Named | None], body: onnx.GraphProto, run: Run) -> list[Named]:
    limit, condition, *carried = operands
    trips = _known(limit, "its trip count").item() if limit else np.inf
    state, name = list(filter(None, carried)), compose.name
    goes_on, scanned = condition or Constant(np.array(True)), list[list[Value]]()
    while len(scanned) < trips and (not condition or _known(goes_on, "its condition").item()):
        if len(scanned) == _MOST_TRIPS:
            raise UnsupportedError(f"goes round more than {_MOST_TRIPS:,} times, which is not supported")
        goes_on, *made = run(body, [Constant(np.array(len(scanned), np.int64)), goes_on, *state])
        state = made[: len(state)]
        scanned.append(list(map(tensor, made[len(state) :])))
    if not scanned and len(body.output) > 1 + len(state):
        raise UnsupportedError("never goes round and so gives an empty tensor, which is not supported")
    compose.name = name
    return [*state, *(_joined(compose, each, 0, has_new_axis=True) for each in zip(*scanned, strict=True))]


def _joined(compose: Composer, parts: Sequence[Value], axis: int, has_new_axis: bool) -> Value:
    axis = from_front(axis, len(parts[0].shape) + has_new_axis)
    if has_new_axis:
        parts = [compose.reshape(each, [*each.shape[:axis], 1, *each.shape[axis:]]) for each in parts]
    return compose.concat(parts, axis)


def _split(compose: Composer, x: Value, split: Named | None, axis: int, keeps_axis: int) -> Items:
    axis = from_front(axis, len(x.shape))
    size = x.shape[axis]
    if split is None and not keeps_axis:
        return Items(tuple(compose.item(x, axis, index) for index in range(size)))
    lengths = _known(split, "its lengths") if split else np.array(1)
    starts = list(accumulate(lengths.tolist(), initial=0))[:-1] if lengths.ndim else range(0, size, lengths.item())
    cuts = map(slice, starts, [*starts[1:], size])
    return Items(tuple(compose.slice(x, {axis: cut}) for cut in cuts))
