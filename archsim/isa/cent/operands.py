"""What CENT's instructions name: channels, places in DRAM, and slots of the Shared Buffer."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

from archsim.errors import CallError, InputError

_AT_LEAST_ONE = ("operation_size", "device_count")


def require_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but must be a whole number of at least {least}")


def require_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise CallError(f"{name} is {value!r:.60}, but must be of the type {kind.__name__}")


@dataclass(frozen=True, slots=True)
class CentChannelSet:
    channels: tuple[int, ...]
    mask: int = field(init=False, repr=False, compare=False)
    """Bit n is channel n."""

    def __post_init__(self) -> None:
        require_type("channels", self.channels, Iterable)
        channels = tuple(self.channels)
        for channel in channels:
            require_whole("a channel", channel, 0)
        if not channels or len(set(channels)) < len(channels):
            raise InputError("a set of channels must have at least one, and none twice")
        object.__setattr__(self, "channels", tuple(sorted(channels)))
        object.__setattr__(self, "mask", sum(1 << int(channel) for channel in channels))

    @classmethod
    def of_mask(cls, mask: int) -> Self:
        return cls(tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1))


@dataclass(frozen=True, slots=True)
class Checked:
    """A field's name gives its type: one of OPERAND_TYPES, or else a whole number."""

    def __post_init__(self) -> None:
        names: tuple[str, ...] = self.__match_args__
        for name in names:
            value = getattr(self, name)
            if kind := OPERAND_TYPES.get(name):
                if not isinstance(value, kind):
                    raise InputError(f"{name} is {value!r}, but must be a {kind.__name__}")
            elif type(value) is not int or value < 1:  # a positive int always passes, and is quicker to see
                require_whole(name, value, least=1 if name in _AT_LEAST_ONE else 0)


@dataclass(frozen=True, slots=True)
class CentMemoryAddress(Checked):
    channel: int
    bank: int
    row: int
    column: int


@dataclass(frozen=True, slots=True)
class CentSharedBufferAddress(Checked):
    slot: int

    def span(self, size: int = 1) -> range:
        """So many slots from here."""
        return range(self.slot, self.slot + size)


OPERAND_TYPES: dict[str, type] = {
    "channels": CentChannelSet,
    "address": CentMemoryAddress,
    "source": CentSharedBufferAddress,
    "destination": CentSharedBufferAddress,
}
