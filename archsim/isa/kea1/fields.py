"""The kinds of operand. Each knows its place in the instruction word, its spelling and its limits."""

import builtins
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from functools import cached_property
from typing import Protocol

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.errors import suggestion
from archsim.isa.kea1.arithmetic import Ints

Operands = Mapping[str, Ints]
"""Operands by name: integers for one instruction, or equally long columns for many."""

U8, I8, U16, U32, I32, I64 = map(np.dtype, ("u1", "i1", "<u2", "<u4", "<i4", "<i8"))
_FLAGS_AT = 2
_MOST_WIDE = 2**48
"""For counts, strides and addresses outside a word. Sums of many of them stay within 64 bits."""
_INTEGER = re.compile(r"[+-]?(0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20})")
_SYMBOL_AND_OFFSET = re.compile(r"@([\w./]+)\s*(?:([+-])\s*(\w+))?")


class Space(IntEnum):
    SPM_A = 0
    SPM_W = 1
    ACC = 2
    DRAM = 3

    @cached_property
    def prefix(self) -> str:
        """Of its addresses in assembly."""
        return self.name.lower().removeprefix("spm_")

    def size(self, machine: Kea1) -> int:
        """In the space's own addresses: words for ACC, bytes for the rest."""
        return (machine.spm_a.size, machine.spm_w.size, machine.acc_words, machine.dram.size)[self]


ON_CHIP = (Space.SPM_A, Space.SPM_W, Space.ACC)


class Symbols(Protocol):
    def address_of(self, name: str) -> int: ...

    def spell(self, address: int) -> str: ...


def parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError("is not a number. Write it in decimal or with 0x.")
    return int(text, 16 if "x" in text.lower() else 10)


@dataclass(frozen=True)
class Number:
    """An operand that is stored as `type`, `at` so many bytes into the word. A WideOp has no word."""

    name: str
    type: np.dtype
    at: int = -1
    _: KW_ONLY
    least: int | None = None
    at_most: str = ""
    """The machine key that it may not exceed."""
    below: str = ""
    """The machine key that counts the things of which it picks one."""
    multiple_of: Callable[[Operands[np.ndarray], Kea1], np.ndarray | int] | None = None

    @cached_property
    def range(self) -> range:
        """What a word can hold."""
        return range(int(np.iinfo(self.type).min), int(np.iinfo(self.type).max) + 1)

    @property
    def wide_range(self) -> builtins.range:
        """What a program that is not stored as words can hold."""
        return range(-_MOST_WIDE if self.range.start < 0 else 0, _MOST_WIDE)

    def read(self, words: np.ndarray) -> np.ndarray:
        return self._column(words).astype(np.int64)

    def write(self, words: np.ndarray, values: np.ndarray) -> None:
        self._column(words)[:] = values

    def _column(self, words: np.ndarray) -> np.ndarray:
        own_bytes = words[:, self.at : self.at + self.type.itemsize]
        return own_bytes.view(self.type)[:, 0]

    def parse(self, text: str, earlier: Operands[int], symbols: Symbols) -> int:
        """The value of `text`, or a ValueError that continues the sentence "field=text ..."."""
        return parse_integer(text)

    def spell(self, value: int, operands: Operands[int], symbols: Symbols) -> str:
        return str(value)


@dataclass(frozen=True, kw_only=True)
class Count(Number):
    least: int = 1


class Bytes(Number):
    def parse(self, text: str, earlier: Operands[int], symbols: Symbols) -> int:
        if text.lower().endswith("w"):
            raise ValueError("counts bytes, not ACC words. Remove the w.")
        in_hex = "x" in text.lower()  # where a final b is a digit
        return parse_integer(text if in_hex else text.lower().removesuffix("b"))


class Words(Number):
    def parse(self, text: str, earlier: Operands[int], symbols: Symbols) -> int:
        if not text.lower().endswith("w"):
            raise ValueError(f"counts ACC words. Write {text}w.")
        return parse_integer(text[:-1])

    def spell(self, value: int, operands: Operands[int], symbols: Symbols) -> str:
        return f"{value}w"


@dataclass(frozen=True, kw_only=True)
class Address(Number):
    space: Space | str
    """A space, or the name of the flag that chooses one."""

    def space_in(self, operands: Operands[Ints]) -> Ints | int:
        return operands[self.space] if isinstance(self.space, str) else self.space

    def parse(self, text: str, earlier: Operands[int], symbols: Symbols) -> int:
        space = Space(self.space_in(earlier))
        if space == Space.DRAM and (match := _SYMBOL_AND_OFFSET.fullmatch(text)):
            name, sign, offset = match.groups()
            return symbols.address_of(name) + (parse_integer(sign + offset) if sign else 0)
        prefix, colon, number = text.partition(":")
        if not colon or prefix.lower() != space.prefix:
            symbolic = " or @symbol+N" if space == Space.DRAM else ""
            raise ValueError(f"must be an address in {space.name}. Write {space.prefix}:N{symbolic}.")
        return parse_integer(number)

    def spell(self, value: int, operands: Operands[int], symbols: Symbols) -> str:
        space = Space(self.space_in(operands))
        return symbols.spell(value) if space == Space.DRAM else f"{space.prefix}:{value}"


@dataclass(frozen=True, kw_only=True)
class Choice(Number):
    """One of a few options, held as its place in `spellings`."""

    spellings: tuple[str, ...]

    @cached_property
    def range(self) -> range:
        return range(len(self.spellings))

    @property
    def wide_range(self) -> builtins.range:
        return self.range

    def parse(self, text: str, earlier: Operands[int], symbols: Symbols) -> int:
        for value, spelling in enumerate(self.spellings):
            if spelling.lower() == text.lower():
                return value
        raise ValueError(f"is not a known value. {suggestion(text, self.spellings)}")

    def spell(self, value: int, operands: Operands[int], symbols: Symbols) -> str:
        return self.spellings[value]


@dataclass(frozen=True, kw_only=True)
class Flag(Choice):
    """A choice of two, in one bit."""

    type: np.dtype = U8
    at: int = _FLAGS_AT
    bit: int

    def read(self, words: np.ndarray) -> np.ndarray:
        return ((words[:, self.at] >> self.bit) & 1).astype(np.int64)

    def write(self, words: np.ndarray, values: np.ndarray) -> None:
        words[:, self.at] |= (values << self.bit).astype(np.uint8)
