"""Seeded random machines with a general vector unit, and graphs with awkward views for them."""

from math import prod

import numpy as np

from archsim.config.loader import load_machine
from archsim.workloads.dtypes import DType
from archsim.workloads.operators import elementwise
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale
from archsim.workloads.operators.elementwise import Affine, Clamp, IntegerFunction, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul
from archsim.workloads.operators.reductions import PixelSum, RowMax, RowSum
from archsim.workloads.scaling import Scaling
from float_graphs import Net

MOST_ELEMENTS = 6_000
FACTORS = (DType.INT8, DType.INT8, DType.BFLOAT16, DType.FLOAT8)


def random_edge(rng):
    def one_of(*values):
        return values[rng.integers(len(values))]

    settings = {
        "mxu.rows": one_of(4, 5, 12, 32, 32),
        "mxu.cols": one_of(4, 7, 16, 64, 64),
        "mxu.banks": one_of(1, 2, 2),
        "mxu.max_rows": one_of(9, 50, 2048, 2048),
        "dwu.lanes": one_of(3, 12, 32),
        "vpu.lanes": one_of(1, 5, 24, 64),
        "vpu.special_lanes": one_of(1, 3, 16),
        "spm_a.size": one_of(4_000, 9_001, "32KiB", "1MiB"),
        "spm_w.size": one_of(5_000, "16KiB", "512KiB"),
        "acc.size": one_of(600, "4KiB", "256KiB"),
        "imem.size": one_of("32KiB", "4MiB", "4MiB"),
        "dram.model": one_of("ideal", "ideal", "lpddr5"),
        "dma.engines": one_of(1, 2, 2),
        "dispatch.queue_depth": one_of(1, 4, 16),
        "bank_conflicts.enabled": one_of(True, False, False, False),
        "cores": one_of(1, 1, 1, 2, 3),
        "mxu.arrays": one_of(1, 1, 1, 3),
        "vpu.sublanes": one_of(1, 1, 4),
    }
    return load_machine("edge", settings)


class RandomAttention(Net):
    """Attention under a mask that is causal, a sliding window, in blocks, or scattered."""

    def build(self):
        tokens, width = (int(self.random.integers(low, high)) for low, high in ((8, 50), (2, 20)))
        x = self.given((int(self.random.integers(1, 3)), tokens, width))
        query, key = np.indices((tokens, tokens))
        reach = self.random.integers(1, tokens)
        masks = key > query, abs(key - query) > reach, key // reach != query // reach, (key * query) % 3 == 1
        hidden = masks[self.random.integers(len(masks))]
        mask = self.fixed(np.where(hidden, self.random.choice([-np.inf, -1e9, -30.0]), 0))
        q, k, v = (self.dense(x, width) for _ in range(3))
        scores = self.op(elementwise.Mul(), self.op(Matmul(), q, self.op(Transpose((0, 2, 1)), k)), self.fixed(0.3))
        weights = self.function("softmax", self.op(elementwise.Add(), scores, mask))
        return self.finish([self.dense(self.op(Matmul(), weights, v), width)])


class RandomViews(Net):
    """Primitives of any rank and type. Factors are small whole numbers, so float sums are exact in any order."""

    def build(self):
        self.made = [self.fresh_input(self.some_shape(), self.pick(*FACTORS, DType.INT32, DType.FLOAT32))]
        moves = [self.transposed, self.sliced, self.merged, self.joined, self.padded, self.gathered, self.split]
        sums = [self.dense_sums, self.matmul, self.windowed, self.windowed]
        passes = [self.arithmetic, self.arithmetic, self.scaled, self.curved, self.reduced]
        for _ in range(self.between(1, 9)):
            x = self.made[-1] if self.random.random() < 0.75 else self.pick(*self.made)
            step = self.pick(*moves, *moves, *sums, *passes) if self.size(x) < MOST_ELEMENTS else self.sliced
            self.made.append(step(x))
        every = [name for name, tensor in self.tensors.items() if not self.is_of_int4(name)]
        outputs = [self.made[-1], *(self.pick(*every) for _ in range(self.pick(0, 0, 1, 2)))]
        return self.finish([self.reshaped(x, *self.shape(x)) if self.is_input(x) else x for x in outputs])

    def is_of_int4(self, x):
        """Or a constant. Only the array's weight port reads int4."""
        return self.tensors[x].is_constant or x.startswith("weights")

    def pick(self, *values):
        return values[self.random.integers(len(values))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def size(self, x):
        return self.tensors[x].size

    def dtype(self, x):
        return self.tensors[x].dtype

    def some_shape(self):
        shape = [self.pick(1, 2, 3, 4, 6, self.between(1, 20), self.between(1, 90)) for _ in range(self.between(1, 5))]
        while prod(shape) > MOST_ELEMENTS // 2:
            shape[shape.index(max(shape))] //= 2
        return tuple(shape)

    def whole_numbers(self, shape, dtype, most=15):
        return dtype.cast(self.random.integers(-most, most + 1, shape))

    def fresh_input(self, shape, dtype):
        return self.given(values=self.whole_numbers(shape, dtype))

    def stored(self, shape, dtype, most=15):
        return self.literal("constant", self.whole_numbers(shape, dtype, most))

    def operand(self, shape, dtype):
        """One made earlier, a constant, an input, or a view of one."""
        alike = [x for x in self.made if self.size(x) == prod(shape)]
        if alike and self.random.random() < 0.6:
            return self.reshaped(self.cast(self.pick(*alike), dtype), *shape)
        if self.random.random() < 0.3:
            return self.op(Transpose(tuple(reversed(range(len(shape))))), self.operand(shape[::-1], dtype))
        return self.pick(self.stored, self.fresh_input)(shape, dtype)

    def cast(self, x, dtype):
        return x if self.dtype(x) is dtype else self.op(Cast(dtype), x)

    def reshaped(self, x, *shape):
        return x if shape == self.shape(x) and not self.is_input(x) else self.op(Reshape(shape), x)

    def cut(self, x, rank):
        """A shape of that rank with as many elements."""
        shape, left = [], self.size(x)
        for _ in range(rank - 1):
            shape.append(self.pick(*(size for size in range(1, min(left, 24) + 1) if left % size == 0)))
            left //= shape[-1]
        return tuple(self.random.permutation([*shape, left]).tolist())

    def of_rank(self, x, rank):
        return x if len(self.shape(x)) == rank else self.reshaped(x, *self.cut(x, rank))

    def transposed(self, x):
        return self.op(Transpose(tuple(self.random.permutation(len(self.shape(x))).tolist())), x)

    def sliced(self, x):
        def part(size):
            start, stop = self.between(0, size // 2), self.between(size // 2 + 1, size)
            step = self.pick(1, 1, 2, 3)
            return self.pick((0, size, 1), (0, size, 1), (start, stop, step), (stop - 1, start - 1, -step))

        return self.op(Slice(tuple(map(part, self.shape(x)))), x)

    def merged(self, x):
        return self.op(Reshape(self.cut(x, self.between(1, 5))), x)

    def joined(self, x):
        shape = self.shape(x)
        axis = self.between(0, len(shape) - 1)
        other = (*shape[:axis], self.pick(shape[axis], self.between(1, 3)), *shape[axis + 1 :])
        parts = [x, *(self.pick(x, self.operand(other, self.dtype(x))) for _ in range(self.between(1, 2)))]
        return self.op(Concat(self.pick(axis, axis - len(shape))), *self.random.permutation(parts).tolist())

    def split(self, x):
        """In two and together again, in either order, and with or without work on a half."""
        shape = self.shape(x)
        axis = shape.index(max(shape))
        if shape[axis] == 1:
            return self.padded(x)
        at, whole = self.between(1, shape[axis] - 1), [(0, size, 1) for size in shape]
        cuts = (0, at, 1), (at, shape[axis], 1)
        first, second = (self.op(Slice((*whole[:axis], cut, *whole[axis + 1 :])), x) for cut in cuts)
        second = self.pick(second, self.cast(self.scaled(second), self.dtype(x)))
        return self.op(Concat(axis), *self.pick((first, second), (second, first)))

    def padded(self, x):
        padding = tuple((self.pick(0, 0, 1, 2), self.pick(0, 0, 1)) for _ in self.shape(x))
        return self.op(Pad(padding, self.pick(0, -3)), x)

    def gathered(self, x):
        axis = self.between(0, len(self.shape(x)) - 1)
        rows = self.shape(x)[axis]
        most = min(max(MOST_ELEMENTS * rows // self.size(x), 2), 30)
        shape = self.pick((self.between(1, most),), (2, self.between(1, most // 2)))[: 6 - len(self.shape(x))]
        any_rows = self.random.integers(-rows, rows, shape or (1,), np.int32)
        if self.random.random() < 0.5:
            indices = self.given(values=any_rows)
            indices = self.pick(indices, self.op(Clamp(-rows, 0), indices), self.transposed(indices))
        else:
            indices = self.literal("places", self.pick(any_rows, np.arange(rows, dtype=np.int32).repeat(2)))
        return self.op(Gather(axis), self.pick(x, x, x, self.operand(self.shape(x), self.dtype(x))), indices)

    def as_factor(self, x):
        is_small_and_whole = self.is_input(x) and self.dtype(x) in FACTORS
        return x if is_small_and_whole else self.cast(self.cast(x, DType.INT8), self.pick(*FACTORS))

    def zero_points(self, x, *names):
        return {} if self.dtype(x).is_float else {name: self.pick(0, 0, 5, -128) for name in names}

    def with_weights(self, kind, x, shape, **attrs):
        dtype, outputs = self.dtype(x), prod(shape) // prod(shape[axis] for axis in kind.summed_axes)
        weights = self.stored(shape, dtype, 3)
        if self.random.random() < 0.25 and kind is not DepthwiseConv2d:
            weights = self.derive(Cast(dtype), "weights", [self.stored(shape, DType.INT4, 3)])
        elif self.random.random() < 0.3 and kind is FullyConnected:
            weights = self.as_small(self.operand(shape, DType.INT8), dtype)
        sums = DType.FLOAT32 if dtype.is_float else DType.INT32
        bias = self.pick(self.stored, self.stored, self.stored, self.fresh_input)((outputs,), sums)
        return self.op(kind(**self.zero_points(x, "input_zp", "weight_zp"), **attrs), x, weights, bias)

    def as_small(self, x, dtype):
        return self.cast(self.pick(x, self.op(Clamp(-9, 9), x)), dtype)

    def narrowed(self, sums):
        return self.pick(self.scaled, self.scaled, lambda same: same)(sums)

    def dense_sums(self, x):
        terms = self.shape(x)[-1]
        outputs = self.between(1, min(max(MOST_ELEMENTS * terms // self.size(x), 1), 80, 20_000 // terms))
        return self.narrowed(self.with_weights(FullyConnected, self.as_factor(x), (outputs, terms)))

    def matmul(self, x):
        a = self.as_factor(self.of_rank(x, 3))
        batch, rows, terms = self.shape(a)
        outputs = min(self.pick(rows, self.between(1, 70)), max(MOST_ELEMENTS // (batch * max(rows, terms)), 1))
        b = self.as_small(self.operand((batch, terms, outputs), DType.INT8), self.dtype(a))
        return self.narrowed(self.op(Matmul(**self.zero_points(a, "a_zp", "b_zp")), a, b))

    def windowed(self, x):
        x = self.as_factor(self.of_rank(x, 4))
        batch, height, width, channels = self.shape(x)
        pad = tuple(self.pick(0, 0, 1, 2) for _ in range(4))
        sliding = {"pad": pad, "stride": (self.pick(1, 1, 2, 3), self.pick(1, 1, 2))}
        dilation = self.pick(1, 1, 2), self.pick(1, 1, 3)
        room = height + sum(pad[:2]), width + sum(pad[2:])
        kernel = tuple(min(self.between(1, 4), (size - 1) // step + 1) for size, step in zip(room, dilation))  # noqa: B905
        groups = self.pick(1, *(count for count in range(1, 5) if channels % count == 0))
        most = min(max(MOST_ELEMENTS // (batch * prod(room) * groups), 1), 40, 3_000 // channels + 1)
        match self.between(0, 5):
            case 0:
                return self.op(MaxPool2d(kernel=kernel, **sliding), x)
            case 1:
                return self.narrowed(self.op(PixelSum(**self.zero_points(x, "input_zp")), x))
            case 2:
                shape = (*kernel, channels, self.pick(1, 1, 2))
                return self.narrowed(self.with_weights(DepthwiseConv2d, x, shape, dilation=dilation, **sliding))
        shape = (groups * self.between(1, most), *kernel, channels // groups)
        return self.narrowed(self.with_weights(Conv2d, x, shape, dilation=dilation, groups=groups, **sliding))

    def widened(self, x):
        return self.cast(
            x, DType.FLOAT32 if self.dtype(x).is_float else self.pick(DType.INT32, DType.INT32, DType.INT64)
        )

    def arithmetic(self, x):
        x = self.widened(x)
        shape = tuple(self.pick(size, size, 1) if size > 1 else self.pick(1, 1, 2) for size in self.shape(x))
        other = self.operand(self.pick(self.shape(x), shape, shape[-2:], shape[-1:]), self.dtype(x))
        names = ["Add", "Sub", "Mul", "Maximum", "Minimum", "Less", "Equal", "Select"]
        names += [] if self.dtype(x).is_float else ["FloorDivide"]
        return self.op(getattr(elementwise, self.pick(*names))(), *self.pick((x, other), (other, x), (x, x)))

    def scaled(self, x):
        channels = self.pick(1, self.shape(x)[-1])
        gains = self.random.uniform(0.05, 1, channels)
        if self.dtype(x).is_float or self.random.random() < 0.3:
            y = self.op(Affine(), self.cast(x, DType.FLOAT32), self.fixed(gains), self.noise(self.pick(1, channels)))
            y = self.cast(self.pick(y, self.op(Clamp(-20.5, 99.0), y)), self.pick(*FACTORS, DType.FLOAT32))
        else:
            scaling = Scaling.by(gains, self.pick(0, 3), self.pick(0, -9), self.pick(DType.INT8, DType.INT32))
            y = self.op(Rescale(scaling), self.cast(x, DType.INT32) if self.dtype(x) is DType.INT64 else x)
            y = self.pick(y, self.op(Clamp(-100, 90), y))
        return self.looked_up(y) if self.dtype(y) is DType.INT8 and self.random.random() < 0.3 else y

    def looked_up(self, x):
        return self.op(Table(), x, self.stored((256,), self.pick(*FACTORS, DType.INT32), 100))

    def curved(self, x):
        match self.between(0, 3):
            case 0:
                return self.looked_up(self.cast(x, DType.INT8))
            case 1:
                return self.op(IntegerFunction(self.pick("isqrt", "bit_length")), self.cast(x, DType.INT32))
            case 2:
                codes = self.op(Quantize(2.0, 3, self.pick("even", "away")), self.cast(x, DType.FLOAT32))
                return self.pick(codes, self.op(Dequantize(0.3, -2), codes))
        positive = self.op(Clamp(0.5, 4.0), self.cast(x, DType.FLOAT32))
        return self.op(Function(self.pick("exp", "log", "reciprocal", "rsqrt", "tanh", "erf")), positive)

    def reduced(self, x):
        x = self.widened(x)
        by_row = self.op(self.pick(RowSum(), RowMax()), x)
        return self.pick(by_row, self.op(elementwise.Sub(), x, by_row), self.op(elementwise.Sub(), x, by_row))
