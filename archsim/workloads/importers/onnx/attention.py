"""Attention and rotary embeddings: the standard's operators, and those of onnxruntime."""

from math import inf

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import attention, elementwise, norms
from archsim.workloads.importers.composing.casts import cast
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.products import product
from archsim.workloads.importers.composing.values import FLOATS, WIDE_INTEGERS, Constant, Value, real
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.operators.rotary import Rope

_SWAP = [0, 2, 1, 3]
_PADDED_CACHE = "GroupQueryAttention puts new keys and values after all those of its past, even if some are padding"


def _by_head(compose: Composer, x: Value, heads: int) -> Value:
    """From [batch, tokens, width] to [batch, heads, tokens, size], unless it is so already."""
    if len(x.shape) == 4:
        return x
    return compose.transpose(compose.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), _SWAP)


def _by_token(compose: Composer, x: Value) -> Value:
    batch, heads, tokens, size = x.shape
    return compose.reshape(compose.transpose(x, _SWAP), [batch, tokens, heads * size])


def _parts(compose: Composer, packed: Value, widths: list[int]) -> list[Value]:
    ends = np.cumsum(widths).tolist()
    return [compose.slice(packed, {2: slice(end - width, end)}) for end, width in zip(ends, widths, strict=True)]


def _after(compose: Composer, past: Value | None, new: Value) -> Value:
    return compose.concat([past, new], 2) if past else new


def _whole(values: int | np.ndarray) -> Constant:
    return Constant(np.asarray(values, np.int32))


def _for_each_item(compose: Composer, counts: Value) -> Value:
    """In a shape that broadcasts against scores."""
    return compose.reshape(cast(compose, counts, "int32"), [int(np.prod(counts.shape)), 1, 1, 1])


def _within(
    compose: Composer, mask: Value | None, first: Value, queries: int, keys: int, reach: tuple[int, int]
) -> Value | None:
    """The mask, and a window of `reach` keys before and after each query, of which the first lies at `first`.

    A negative reach has no limit.
    """
    gaps = _whole(np.arange(keys) - np.arange(queries)[:, None])
    for relation, limit, sign in zip((">=", "<="), reach, (-1, 1), strict=True):
        if limit >= 0:
            bound = elementwise.add(compose, first, _whole(sign * limit))
            mask = attention.both_masks(compose, mask, elementwise.compare(compose, relation, gaps, bound))
    return mask


def standard(call: Call) -> list[Value]:
    compose, is_flat = call.compose, len(call.input().shape) == 3
    heads, kv_heads = call.attribute("q_num_heads", 0), call.attribute("kv_num_heads", 0)
    q, k, v = (_by_head(compose, call.real(slot), count) for slot, count in enumerate((heads, kv_heads, kv_heads)))
    past_keys, lengths = call.optional(4, FLOATS), call.optional(6, WIDE_INTEGERS)
    k, v = _after(compose, past_keys, k), _after(compose, call.optional(5, FLOATS), v)
    queries, keys = q.shape[2], k.shape[2]
    scale, soft_cap = call.attribute("scale", q.shape[3] ** -0.5), call.attribute("softcap", 0.0) or None
    call.ignore("softmax_precision")  # the least precision of the softmax

    if mask := call.optional(3, (*FLOATS, "bool")):
        unseen = Constant(np.array(False)) if mask.dtype == "bool" else real(-inf)
        mask = compose.pad(mask, {len(mask.shape) - 1: (0, keys - mask.shape[-1])}, unseen)
    first: Value = _whole(past_keys.shape[2] if past_keys else 0)
    if lengths:
        lengths = _for_each_item(compose, lengths)
        mask = attention.both_masks(compose, mask, elementwise.compare(compose, "<", _whole(np.arange(keys)), lengths))
        first = elementwise.subtract(compose, lengths, _whole(queries))
    before, after = call.attribute("left_window_size", -1), call.attribute("right_window_size", -1)
    mask = _within(compose, mask, first, queries, keys, (before, 0 if call.attribute("is_causal", 0) else after))

    y = attention.attention(compose, q, k, v, mask, scale, soft_cap=soft_cap)
    made = [_by_token(compose, y) if is_flat else y, k, v]
    stage = call.choice("qk_matmul_output_mode", 0, [1, 2, 3])
    return [*made, _scores(compose, q, k, mask, scale, soft_cap, stage)] if call.wants(3) else made


def _scores(
    compose: Composer, q: Value, k: Value, mask: Value | None, scale: float, soft_cap: float | None, stage: int
) -> Value:
    """After scaling, capping, masking or the softmax, which are the stages 0 to 3. They are worked out again."""
    shared = compose.take(k, 1, np.arange(k.shape[1]).repeat(q.shape[1] // k.shape[1]))
    scores = elementwise.multiply(compose, product(compose, q, compose.to_end(shared, [2])), real(scale))
    if soft_cap and stage >= 1:
        squashed = elementwise.function(compose, "tanh", elementwise.divide(compose, scores, real(soft_cap)))
        scores = elementwise.multiply(compose, squashed, real(soft_cap))
    if mask and stage == 2:
        bias = elementwise.where(compose, mask, real(0), real(-inf)) if mask.dtype == "bool" else mask
        return elementwise.add(compose, scores, bias)
    if mask and stage == 3:
        bias, sees_any = attention.additive(compose, mask)
        weights = norms.softmax(compose, elementwise.add(compose, scores, bias), 3)
        return elementwise.where(compose, sees_any, weights, real(0))
    return norms.softmax(compose, scores, 3) if stage == 3 else scores


# Rotary embeddings


def _turned(compose: Composer, x: Value, tables: list[Value], positions: Value | None, is_interleaved: bool) -> Value:
    """x is [batch, heads, tokens, size]. The cosines and the sines have an entry for each pair of values."""
    wide = []
    for table in tables:
        rows = compose.gather(table, 0, positions) if positions else table
        pairs = np.arange(rows.shape[-1])
        rows = compose.take(rows, 2, pairs.repeat(2) if is_interleaved else np.tile(pairs, 2))
        wide.append(compose.plain(compose.reshape(rows, [rows.shape[0], 1, *rows.shape[1:]])))
    return compose.result(compose.node(Rope(is_interleaved), compose.plain(x), *wide), x.dtype)


def rotary(call: Call) -> Value:
    """The standard's RotaryEmbedding."""
    return _rotary(call, [call.real(1), call.real(2)], call.optional(3, WIDE_INTEGERS))


def rotary_of_onnxruntime(call: Call) -> Value:
    positions, compose = cast(call.compose, call.input(1, WIDE_INTEGERS), "int32"), call.compose
    call.choice("scale", 1.0)
    call.choice("is_packed_batching", 0)
    if len(positions.shape) < 2:  # that of the first token
        steps = _whole(np.arange(call.input().shape[-2])[None])
        positions = elementwise.add(compose, compose.reshape(positions, [1, 1]), steps)
    return _rotary(call, [call.real(2), call.real(3)], positions)


def _rotary(call: Call, tables: list[Value], positions: Value | None) -> Value:
    x, compose = call.real(), call.compose
    heads = call.attribute("num_heads", 0) or x.shape[-1] // (2 * tables[0].shape[-1])
    by_head = _by_head(compose, x, heads)
    pairs = (call.attribute("rotary_embedding_dim", 0) or by_head.shape[3]) // 2
    tables = [compose.slice(each, {len(each.shape) - 1: slice(pairs)}) for each in tables]
    made = _turned(compose, by_head, tables, positions, bool(call.attribute("interleaved", 0)))
    return made if len(x.shape) == 4 else _by_token(compose, made)


# onnxruntime's attention


def _padding(call: Call, slot: int, bias_slot: int, queries: int, keys: int) -> Value | None:
    """What is added to the scores: a bias, and a large negative number for padding and for later tokens."""
    compose, given = call.compose, call.optional(slot, WIDE_INTEGERS)
    hidden, batch = real(call.attribute("mask_filter_value", -10000.0)), call.input().shape[0]
    allowed: Value | None = None
    if given and given.shape == (batch,):
        allowed = elementwise.compare(compose, "<", _whole(np.arange(keys)), _for_each_item(compose, given))
    elif given and given.shape in ((batch, keys), (batch, queries, keys)):
        rows = queries if len(given.shape) == 3 else 1
        allowed = compose.reshape(cast(compose, given, "bool"), [batch, 1, rows, keys])
    elif given:
        raise UnsupportedError(f"has a padding mask of the shape {list(given.shape)}, which is not supported")
    mask = elementwise.where(compose, allowed, real(0), hidden) if allowed else None
    if bias := call.optional(bias_slot, FLOATS):
        mask = elementwise.add(compose, mask, bias) if mask else bias
    if call.attribute("unidirectional", 0):
        mask = _within(compose, mask, _whole(keys - queries), queries, keys, (-1, 0))
    return mask


def with_projections(call: Call) -> Value:
    """onnxruntime's Attention, which makes its own queries, keys and values."""
    compose, heads = call.compose, call.attribute("num_heads", 0)
    call.choice("do_rotary", 0)
    packed = product(compose, call.real(0), call.real(1), call.optional(2, FLOATS))
    widths = call.attribute("qkv_hidden_sizes", [packed.shape[2] // 3] * 3)
    q, k, v = (_by_head(compose, each, heads) for each in _parts(compose, packed, widths))
    mask = _padding(call, 3, 5, q.shape[2], k.shape[2])
    return _by_token(compose, attention.attention(compose, q, k, v, mask, call.attribute("scale", 0.0) or None))


def multi_head(call: Call) -> list[Value]:
    compose, heads = call.compose, call.attribute("num_heads", 0)
    operands = [call.real(slot) for slot in range(3)]
    if bias := call.optional(3, FLOATS):  # keys and values that come by head have theirs already
        widths = [each.shape[2] if len(each.shape) == 3 else heads * each.shape[3] for each in operands]
        biases = _parts(compose, compose.reshape(bias, [1, 1, *bias.shape]), widths)
        pairs = zip(operands, biases, strict=True)
        operands = [elementwise.add(compose, x, own) if len(x.shape) == 3 else x for x, own in pairs]
    q, k, v = (_by_head(compose, each, heads) for each in operands)
    k, v = _after(compose, call.optional(6, FLOATS), k), _after(compose, call.optional(7, FLOATS), v)
    mask = _padding(call, 4, 5, q.shape[2], k.shape[2])
    return [_by_token(compose, attention.attention(compose, q, k, v, mask, call.attribute("scale", 0.0) or None)), k, v]


def group_query(call: Call) -> list[Value]:
    compose, heads, kv_heads = call.compose, call.attribute("num_heads", 0), call.attribute("kv_num_heads", 0)
    counts = [heads, kv_heads, kv_heads]
    call.choice("causal", 1)
    call.choice("smooth_softmax", -1, [0])
    if call.optional(1):
        operands = [call.real(slot) for slot in range(3)]
    else:
        size = call.real().shape[2] // sum(counts)
        operands = _parts(compose, call.real(), [size * count for count in counts])
    q, k, v = (_by_head(compose, x, count) for x, count in zip(operands, counts, strict=True))
    past_keys, (keys,), queries = call.optional(3, FLOATS), call.integers(6), q.shape[2]
    cached = past_keys.shape[2] if past_keys else 0
    if cached + queries != keys:
        raise UnsupportedError(
            f"has a total_sequence_length of {keys}, with {cached} past tokens and {queries} new ones. "
            "Bind the sizes so that they add up, since a past with room to spare is not supported"
        )
    # How many tokens of each item's past are real. The rest is padding, which a query must not see.
    real_past = elementwise.subtract(compose, _for_each_item(compose, call.input(5)), _whole(queries - 1))
    real_past = real_past if cached else _whole(np.zeros((1, 1, 1, 1)))
    positions = elementwise.add(compose, real_past, _whole(np.arange(queries)[:, None]))
    is_interleaved = bool(call.attribute("rotary_interleaved", 0))
    if call.attribute("do_rotary", 0):
        own = call.optional(9, WIDE_INTEGERS) or compose.reshape(positions, [positions.shape[0], queries])
        q, k = (_turned(compose, x, [call.real(7), call.real(8)], own, is_interleaved) for x in (q, k))
    k, v = _after(compose, past_keys, k), _after(compose, call.optional(4, FLOATS), v)

    mask = _within(compose, call.optional(10, FLOATS), _whole(cached), queries, keys, (-1, 0))
    numbers, window = _whole(np.arange(keys)), call.attribute("local_window_size", -1)
    is_new = Constant(np.arange(keys) >= cached)
    if cached:
        compose.notes[_PADDED_CACHE] = None
        is_real = elementwise.logical(compose, "or", is_new, elementwise.compare(compose, "<", numbers, real_past))
        mask = attention.both_masks(compose, mask, is_real)
    if 0 < window < keys:
        places = elementwise.where(
            compose, is_new, elementwise.add(compose, real_past, _whole(np.arange(keys) - cached)), numbers
        )
        is_near = elementwise.compare(compose, "<", elementwise.subtract(compose, positions, places), _whole(window))
        mask = attention.both_masks(compose, mask, is_near)
    scale, soft_cap = call.attribute("scale", 0.0) or None, call.attribute("softcap", 0.0) or None
    return [_by_token(compose, attention.attention(compose, q, k, v, mask, scale, soft_cap=soft_cap)), k, v]
