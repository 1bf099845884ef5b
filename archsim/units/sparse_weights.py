"""How N:M weights are stored: for each output its kept weights, and for each of those its place in its block.

    dense     0  5  0  7 | 3  0  0  0
    kept      5  7       | 3  0           a block with too few is filled up with zeros
    places    1  3       | 0  1           packed into one stream of bits, the lowest first

A run of terms may begin or end within a block. That part of a block keeps as many as a whole one, if it has them.
"""

import numpy as np

from archsim.config.sparsity import Pattern


def compress(is_nonzero: np.ndarray, pattern: Pattern, start: int) -> tuple[np.ndarray, bytes]:
    """From [outputs, terms] that begin at term `start`: which of them each output keeps, and the bytes of places."""
    outputs, terms = is_nonzero.shape
    before = start % pattern.block
    # Nonzero weights come first in a block, then its zeros, and last what lies outside the run.
    ranks = np.pad(~is_nonzero * np.int8(1), ((0, 0), (before, -(before + terms) % pattern.block)), constant_values=2)
    by_rank = ranks.reshape(outputs, -1, pattern.block).argsort(axis=2, kind="stable")
    block, turn = _slots(terms, pattern, start)
    places = by_rank[:, block, turn]
    bits = (places.astype(np.uint8)[..., None] >> np.arange(pattern.index_bits, dtype=np.uint8)) & 1
    return block * pattern.block - before + places, np.packbits(bits, bitorder="little").tobytes()


def kept_terms(indices: np.ndarray, outputs: int, terms: int, pattern: Pattern, start: int) -> np.ndarray:
    """The reverse of `compress`. A place outside its block or the run gives `terms`, which is no term."""
    block, _ = _slots(terms, pattern, start)
    bits = np.unpackbits(indices.view(np.uint8), count=outputs * len(block) * pattern.index_bits, bitorder="little")
    places = bits.reshape(outputs, len(block), -1) @ (1 << np.arange(pattern.index_bits))
    found = block * pattern.block - start % pattern.block + places
    return np.where((places < pattern.block) & (found >= 0) & (found < terms), found, terms)


def _slots(terms: int, pattern: Pattern, start: int) -> tuple[np.ndarray, np.ndarray]:
    """For each stored weight of an output: its block, and its turn among those of that block."""
    before = start % pattern.block
    lengths = np.bincount((before + np.arange(terms)) // pattern.block)
    block, turn = np.nonzero(np.arange(pattern.kept) < lengths[:, None])
    return block, turn
