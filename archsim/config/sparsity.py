"""N:M patterns of sparse weights, as users write them."""

import re
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator

MOST_BLOCK = 256
"""So that an index fits a byte."""
_RATIO = re.compile(r"(\d{1,6})\s*[:/]\s*(\d{1,6})")
_YES, _NO = ("true", "yes", "on", "1", "any"), ("false", "no", "off", "0", "none", "dense")


class Pattern(NamedTuple):
    """Of each `block` weights that follow each other in a sum, at most `kept` are not zero."""

    kept: int
    block: int

    def __str__(self) -> str:
        return f"{self.kept}:{self.block}"

    @property
    def is_sparse(self) -> bool:
        return self.kept < self.block

    @property
    def index_bits(self) -> int:
        """For the place of a kept weight in its block."""
        return (self.block - 1).bit_length()

    def kept_of(self, terms: int, start: int = 0) -> int:
        """How many weights are stored for a run of terms, whose first is term `start` of its sum."""
        head = min(terms, -start % self.block)
        blocks, tail = divmod(terms - head, self.block)
        return min(head, self.kept) + blocks * self.kept + min(tail, self.kept)

    def stored_bytes(self, terms: int, outputs: int, weight_bits: int) -> int:
        """Of a matrix: its kept weights, and their indices."""
        return -(-outputs * self.kept_of(terms) * (weight_bits + self.index_bits) // 8)

    def fits(self, other: "Pattern") -> bool:
        """Whether all weights of this pattern have the other one too."""
        starts = range(0, self.block * other.block, other.block)
        return all(self.kept_of(other.block, start) <= other.kept for start in starts)


DENSE = Pattern(1, 1)
FLEXIBLE = Pattern(1, 16)
"""The longest block and the highest rate of an array with `mxu.sparsity: true`."""


def parse_pattern(given: object) -> Pattern:
    text = str(given).strip().lower()
    if text in _NO:
        return DENSE
    ratio = _RATIO.fullmatch(text)
    if not (ratio and 1 <= int(ratio[1]) <= int(ratio[2]) <= MOST_BLOCK):
        raise ValueError(f"should be N:M, such as 2:4, with N from 1 to M and M up to {MOST_BLOCK}")
    pattern = Pattern(int(ratio[1]), int(ratio[2]))
    return pattern if pattern.is_sparse else DENSE


def _parse_support(given: object) -> bool | Pattern:
    if str(given).strip().lower() in _YES:
        return True
    try:
        pattern = parse_pattern(given)
    except ValueError as error:
        raise ValueError(str(error).replace("be N:M", "be true, false or N:M")) from None
    return pattern.is_sparse and pattern


Sparsity = Annotated[Pattern, PlainValidator(parse_pattern), PlainSerializer(str)]
SparsitySupport = Annotated[
    bool | Pattern,
    PlainValidator(_parse_support),
    PlainSerializer(lambda support: support if isinstance(support, bool) else str(support)),
]
"""Whether an array skips the zeros of any pattern up to FLEXIBLE, or the one pattern that it is built for."""
