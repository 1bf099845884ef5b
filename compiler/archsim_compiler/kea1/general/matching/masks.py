"""Leaves out the part of attention that its mask hides: a band of queries meets only the keys that it can see.

The result is the same to the bit, because each score that is left out would have had an exponential of exactly 0.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from archsim.workloads.operators.elementwise import Add, Sub
from archsim.workloads.operators.functions import Function
from archsim_compiler.kea1.general.kernels import Kernel, Product, Segment
from archsim_compiler.kea1.general.views import Array, View
from archsim_compiler.kea1.geometry import chunks, round_up

_HIDDEN = -1e8
"""A mask at or below this hides its score. One that is merely very negative, such as -10,000, may not."""
_WORTH_SKIPPING = 0.8
"""The most of the scores that may be left, for the smaller tiles to pay."""


class _Attention(NamedTuple):
    """Three kernels over [batch, queries, keys], and the arrays that pass between them."""

    scoring: Kernel
    softmax: Kernel
    mixing: Kernel
    scores: Array
    weights: Array
    mask: View


def skip_hidden_scores(segment: Segment, band_rows: int, key_step: int) -> Segment:
    """`key_step` is the multiple of keys in which the array works."""
    kernels = list(segment.kernels)
    uses = Counter(view.array for kernel in kernels for view in (*kernel.sources, *kernel.targets))
    done: list[Kernel] = []
    while kernels:
        attention = _attention(*kernels[:3], uses=uses) if len(kernels) >= 3 else None
        if attention and (bands := _visible(attention.mask, band_rows, key_step)):
            done += [kernel for queries, keys in bands for kernel in _band(attention, queries, keys)]
            del kernels[:3]
        else:
            done.append(kernels.pop(0))
    return replace(segment, kernels=tuple(done))


def _attention(scoring: Kernel, softmax: Kernel, mixing: Kernel, *, uses: Counter[Array]) -> _Attention | None:
    heads = scoring.head, mixing.head
    if not all(isinstance(head, Product) and isinstance(head.weights, View) for head in heads) or softmax.head:
        return None
    assert isinstance(mixing.head, Product)
    shape = softmax.shape
    over_keys = [each for each in softmax.passes if each.result.shape == shape]
    if len(shape) != 3 or [each.operator for each in over_keys] != [Add(), Sub(), Function("exp")]:
        return None
    masking, centring, exponential = over_keys
    is_chain = centring.inputs[0] is masking.result and exponential.inputs[0] is centring.result
    is_softmax = is_chain and masking.reduction and masking.reduction.how == "max" and not centring.reduction
    scores, mask = (softmax.reads.get(tensor.name) for tensor in masking.inputs)
    weights = softmax.writes.get(exponential.result.name)
    if not (is_softmax and scores and mask and weights and centring.inputs[1].shape[-1] == 1):
        return None
    others = [view for view in (*softmax.sources, *softmax.targets) if view not in (scores, mask, weights)]
    passes_whole = all(view == view.array.whole() and uses[view.array] == 2 for view in (scores, weights))
    is_private = passes_whole and scoring.targets == [scores] and mixing.head.source == weights
    is_plain = not any(view.strides[-1] for view in others) and not any(each.is_per_channel for each in scoring.passes)
    if not (is_private and is_plain and mask.array.constant and mask.strides[0] == 0 == mixing.head.zero_points[0]):
        return None
    return _Attention(scoring, softmax, mixing, scores.array, weights.array, mask)


def _visible(mask: View, band_rows: int, key_step: int) -> list[tuple[range, range]]:
    """The queries of each band with the keys that they see, or nothing if that would save little."""
    _, queries, keys = mask.shape
    assert mask.array.constant
    if queries < 2 * band_rows or mask != mask.array.whole().broadcast(mask.shape):
        return []
    hidden = mask.array.constant.value.reshape(-1, keys).astype(np.float32) <= _HIDDEN
    if len(hidden) != queries or hidden.all(axis=1).any():
        return []
    bands = []
    for rows in chunks(range(queries), band_rows):
        seen = np.flatnonzero(~hidden[rows.start : rows.stop].all(axis=0))
        first, last = int(seen[0]), int(seen[-1])
        bands.append((rows, range(first // key_step * key_step, min(round_up(last + 1, key_step), keys))))
    if sum(len(rows) * len(seen) for rows, seen in bands) > _WORTH_SKIPPING * queries * keys:
        return []
    return sorted(bands, key=lambda band: band[1].stop)  # early tokens first, so that what follows can begin


def _band(attention: _Attention, queries: range, keys: range) -> Iterator[Kernel]:
    """The three kernels for one band."""
    scoring, softmax, mixing, scores, weights, _ = attention
    shape = softmax.shape[0], len(queries), len(keys)
    own = {array: replace(array, shape=shape).whole() for array in (scores, weights)}

    def part(kernel: Kernel, columns: range, head: Product | None) -> Kernel:
        reads, writes = (
            {name: own.get(view.array) or view.along(1, queries).along(2, columns) for name, view in views.items()}
            for views in (kernel.reads, kernel.writes)
        )
        return replace(kernel, shape=(*shape[:2], len(columns)), head=head, reads=reads, writes=writes)

    first, second = scoring.head, mixing.head
    assert isinstance(first, Product)
    assert isinstance(second, Product)
    assert isinstance(first.weights, View)
    assert isinstance(second.weights, View)
    yield part(
        scoring, keys, first._replace(source=first.source.along(1, queries), weights=first.weights.along(2, keys))
    )
    yield part(softmax, keys, None)
    yield part(
        mixing, range(mixing.shape[-1]), second._replace(source=own[weights], weights=second.weights.along(1, keys))
    )
