"""One node, as its converter sees it. Whatever the converter does not read is refused, so nothing is ignored unseen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import FLOATS, Constant, Value

_Attribute = TypeVar("_Attribute")


class MalformedError(ValueError):
    """The node breaks the standard for certain."""


@dataclass(frozen=True)
class Call:
    op: str
    opset: int
    inputs: Sequence[Value | None]
    """An optional input that is left out is None."""
    input_names: Sequence[str]
    """As the operator's schema calls them."""
    outputs: Sequence[str]
    attributes: dict[str, object]
    compose: Composer
    _read_attributes: set[str] = field(default_factory=set)
    _read_inputs: set[int] = field(default_factory=set)

    def attribute(self, name: str, default: _Attribute) -> _Attribute:
        self._read_attributes.add(name)
        return cast(_Attribute, self.attributes.get(name, default))

    def choice(self, name: str, default: _Attribute, others: Collection[_Attribute] = ()) -> _Attribute:
        """An attribute of which only the default and these other values are supported."""
        value = self.attribute(name, default)
        if value != default and value not in others:
            raise UnsupportedError(f"has {name}={value}, which is not supported")
        return value

    def ignore(self, *names: str) -> None:
        """Attributes that cannot change this node's result."""
        self._read_attributes.update(names)

    def optional(self, slot: int, types: Collection[str] | None = None) -> Value | None:
        self._read_inputs.add(slot)
        value = self.inputs[slot] if slot < len(self.inputs) else None
        if value and types and value.dtype not in types:
            raise UnsupportedError(f"has {self._describe(slot)} of type {value.dtype}, which is not supported")
        return value

    def input(self, slot: int = 0, types: Collection[str] | None = None) -> Value:
        value = self.optional(slot, types)
        if value is None:
            raise MalformedError(f"it lacks {self._describe(slot)}")
        return value

    def real(self, slot: int = 0) -> Value:
        return self.input(slot, FLOATS)

    def every_input(self, types: Collection[str] | None = None) -> list[Value]:
        return [self.input(slot, types) for slot in range(len(self.inputs))]

    def constant(self, slot: int, types: Collection[str] | None = None) -> Constant:
        value = self.input(slot, types)
        if not isinstance(value, Constant):
            raise UnsupportedError(
                f"needs {self._describe(slot)} to be a constant, such as an initializer; "
                "one that is known only at run time is not supported"
            )
        return value

    def array(self, slot: int, attribute: str = "") -> np.ndarray | None:
        """An optional constant input, which older opsets gave as this attribute."""
        if self.optional(slot):
            return self.constant(slot).array
        return np.asarray(self.attribute(attribute, ())) if attribute in self.attributes else None

    def integers(self, slot: int, attribute: str = "") -> list[int]:
        """As `array`, but empty if it is left out."""
        array = self.array(slot, attribute)
        return [] if array is None else [int(each) for each in array.ravel()]

    def axis(self, default: int, rank: int | None = None) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        return from_front(self.attribute("axis", default), rank or len(self.input().shape))

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def standing_for(self, op: str, inputs: Sequence[Value | None], opset: int) -> "Call":
        """Another operator, with the attributes of this node."""
        return replace(self, op=op, opset=opset, inputs=inputs, input_names=(), _read_inputs=set())

    def refuse_unread(self) -> None:
        for name in sorted(self.attributes.keys() - self._read_attributes):
            raise UnsupportedError(f"has the attribute {name}, which is not supported")
        for slot, value in enumerate(self.inputs):
            if value and slot not in self._read_inputs:
                raise UnsupportedError(f"has {self._describe(slot)}, which is not supported")

    def _describe(self, slot: int) -> str:
        return f"input {slot} ({self.input_names[slot]})" if slot < len(self.input_names) else f"input {slot}"


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"the axis {axis} is outside {rank} dimensions")
    return axis % rank
