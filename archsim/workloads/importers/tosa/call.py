"""One statement, as its converter sees it. An attribute that the converter does not read is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Operator
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.casts import cast
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import FLOATS, Constant, Value
from archsim.workloads.importers.tosa.text import Type

_IDLE = ("local_bound",)
"""It loosens the accuracy that a float sum must have."""


class Widening(NamedTuple):
    """A rescale that only takes off a zero point and shifts left."""

    source: Value
    zero_point: int
    bits: int


@dataclass(frozen=True)
class Origins:
    """What some values were made from. TOSA spells out steps that the Graph's next operator can do itself."""

    widenings: dict[Value, Widening] = field(default_factory=dict)
    crops: dict[Value, Value] = field(default_factory=dict)
    """For an image without its last rows or columns, the whole one."""
    unsigned: dict[Value, Value] = field(default_factory=dict)
    """For an int8 that holds the bits of a uint8, that one."""

    def as_signed(self, compose: Composer, x: Value) -> Value:
        made = cast(compose, x, "int8")
        self.unsigned[made] = x
        return made

    def as_unsigned(self, compose: Composer, x: Value) -> Value:
        return self.unsigned.get(x) or cast(compose, x, "uint8")


@dataclass(frozen=True)
class Call:
    kind: str
    inputs: Sequence[Value]
    attributes: dict[str, object]
    result: Type
    compose: Composer
    origins: Origins
    _read: set[str] = field(default_factory=lambda: set(_IDLE))

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def is_float(self) -> bool:
        return self.x.dtype in FLOATS

    def attribute(self, key: str, default: object = None) -> object:
        self._read.add(key)
        if default is None and key not in self.attributes:
            raise UnsupportedError(f"tosa.{self.kind} lacks the attribute {key}")
        return self.attributes.get(key, default)

    def choice(self, key: str, *allowed: object) -> object:
        """The first is the default."""
        if (value := self.attribute(key, allowed[0])) not in allowed:
            raise UnsupportedError(f"tosa.{self.kind} with {key} = {str(value).lower()} is not supported")
        return value

    def array(self, slot: int | None, key: str = "", default: object = None) -> np.ndarray:
        """A constant operand, as in TOSA 1.0, or else the attribute that it was before."""
        if slot is None or slot >= len(self.inputs):
            return np.ravel(np.array(self.attribute(key, default)))
        if not isinstance(operand := self.inputs[slot], Constant):
            raise UnsupportedError(f"tosa.{self.kind} needs its operand {slot} to be a constant")
        return operand.array.ravel()

    def integers(self, slot: int | None, key: str = "", default: object = None) -> tuple[int, ...]:
        return tuple(map(int, self.array(slot, key, default)))

    def integer(self, slot: int | None, key: str = "", default: object = None) -> int:
        (value,) = self.integers(slot, key, default)
        return value

    def axis(self) -> int:
        return range(len(self.x.shape))[self.integer(None, "axis")]

    def node(self, operator: Operator, *operands: Value, dtype: str | None = None) -> Value:
        tensor = self.compose.node(operator, *map(self.compose.plain, operands))
        return self.compose.result(tensor, dtype or self.result.dtype)

    def refuse_unread(self) -> None:
        for key in sorted(self.attributes.keys() - self._read):
            if "." not in key:  # else it is another dialect's
                raise UnsupportedError(f"tosa.{self.kind} has the attribute {key}, which is not supported")
