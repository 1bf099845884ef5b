"""Float graphs with seeded constants and inputs, written by hand or drawn at random."""

from math import inf, prod, sqrt

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.elementwise import Add, Clamp, Maximum, Mul, Sub
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d, PaddedAvgPool2d, Resize
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul


class Net(GraphBuilder):
    """Values have about unit size throughout."""

    def __init__(self, seed=0):
        super().__init__("net")
        self.random, self.values = np.random.default_rng(seed), {}

    def given(self, shape=None, values=None):
        values = self.random.normal(size=shape).astype(np.float32) if values is None else values
        name = self.input(self.fresh("x"), values.shape, DType.of(values.dtype))
        self.values[name] = values
        return name

    def fixed(self, values):
        return self.literal("constant", np.atleast_1d(values).astype(np.float32))

    def noise(self, shape, spread=1.0, mean=0.0):
        return self.fixed(self.random.normal(mean, spread, shape))

    def op(self, operator, *inputs):
        return self.derive(operator, operator.kind, inputs)

    def function(self, name, x):
        return self.op(Function(name), x)

    def weighted(self, operator, x, shape):
        terms = prod(shape[axis] for axis in operator.summed_axes)
        return self.op(operator, x, self.noise(shape, 1 / sqrt(terms)), self.noise(prod(shape) // terms, 0.2))

    def dense(self, x, outputs):
        return self.weighted(FullyConnected(), x, (outputs, self.shape(x)[-1]))

    def conv(self, x, outputs, kernel=1):
        return self.weighted(Conv2d(pad=(kernel // 2,) * 4), x, (outputs, kernel, kernel, self.shape(x)[-1]))

    def channels(self, x, start, stop):
        return self.op(Slice((*[(0, size, 1) for size in self.shape(x)[:-1]], (start, stop, 1))), x)

    def layer_norm(self, x):
        width = self.shape(x)[-1]
        return self.op(
            Add(), self.op(Mul(), self.function("layer_norm", x), self.noise(width, 0.1, 1)), self.noise(width, 0.1)
        )

    def attention(self, x, hidden=None):
        """Over [batch, tokens, width]. `hidden` is what a causal mask adds."""
        _, tokens, width = self.shape(x)
        q, k, v = (self.dense(x, width) for _ in range(3))
        scores = self.op(Mul(), self.op(Matmul(), q, self.op(Transpose((0, 2, 1)), k)), self.fixed(1 / sqrt(width)))
        if hidden:
            scores = self.op(Add(), scores, self.fixed(np.triu(np.full((tokens, tokens), hidden), 1)))
        return self.op(Matmul(), self.function("softmax", scores), v)

    def excited(self, x):
        squeezed = self.conv(self.op(GlobalAvgPool(), x), 4)
        return self.op(
            Mul(), x, self.function("sigmoid", self.conv(self.function("silu", squeezed), self.shape(x)[-1]))
        )


class RandomNet(Net):
    """Each step takes and gives an NHWC image, and none magnifies an error much."""

    def build(self, steps):
        self.made = [self.given((self.pick(1, 2), self.pick(3, 4, 6), self.pick(3, 5), self.pick(6, 8, 17)))]
        kinds = [self.product] * 3 + [self.curve, self.arithmetic, self.move] * 2 + [self.pool, self.rows]
        for _ in range(steps):
            self.made.append(self.pick(*kinds)(self.pick(*self.made[-1:] * 4, self.pick(*self.made))))
        return self.finish([self.made[-1], self.pick(*self.made[1:])])

    def pick(self, *values):
        return values[self.random.integers(len(values))]

    def one_of(self, *makers):
        return self.pick(*makers)()

    def alike(self, x):
        others = [each for each in self.made if self.shape(each) == self.shape(x) and each != x]
        return self.pick(*others) if others else self.conv(x, self.shape(x)[3])

    def product(self, x):
        channels = self.shape(x)[3]
        return self.one_of(
            lambda: self.conv(x, self.pick(6, 8), self.pick(1, 3)),
            lambda: self.dense(x, channels),
            lambda: self.weighted(DepthwiseConv2d(pad=(1,) * 4), x, (3, 3, channels, self.pick(1, 1, 2))),
            lambda: self.weighted(Conv2d(groups=2 - channels % 2), x, (6, 1, 1, channels // (2 - channels % 2))),
            lambda: self.op(FullyConnected(), x, self.computed((6, channels)), self.computed((6,))),
        )

    def computed(self, shape):
        return self.op(Mul(), self.given(shape), self.fixed(0.3))

    def curve(self, x):
        return self.one_of(
            lambda: self.function(self.pick("silu", "gelu", "gelu_tanh", "hard_swish", "softplus", "abs", "tanh"), x),
            lambda: self.op(Mul(), x, self.function("sigmoid", x)),
            lambda: self.op(Mul(), x, self.op(Clamp(0.0, 1.0), self.op(Add(), x, self.fixed(1)))),
            lambda: self.op(self.pick(Clamp(-1.0, inf), Clamp(0.0, 6.0), Clamp(0.5, 3.0)), x),
        )

    def arithmetic(self, x):
        shape = self.shape(x)
        constant = self.noise(self.pick((1,), shape[3:], (shape[2], 1), shape), 0.2, 1.5)
        return self.one_of(
            lambda: self.op(self.pick(Add(), Sub(), Mul()), *self.pick((x, constant), (constant, x))),
            lambda: self.op(self.pick(Add(), Add(), Mul(), Maximum()), x, self.alike(x)),
            lambda: self.op(Add(), x, self.alike(x), constant),
            lambda: self.excited(x),
        )

    def move(self, x):
        channels = self.shape(x)[3]
        return self.one_of(
            lambda: self.op(Concat(self.pick(1, 3)), x, self.pick(self.alike(x), self.noise(self.shape(x)))),
            lambda: self.channels(x, channels > 6, channels),
            lambda: self.op(Transpose((0, 2, 1, 3)), x),
            lambda: self.op(Pad(((0, 0), (1, 0), (0, 1), (0, 0)), self.pick(0.0, -5.0)), x),
            lambda: self.op(Gather(2), x, self.literal("places", np.array([0, -1, 0], np.int32))),
        )

    def pool(self, x):
        window = {"kernel": (3, 3), "stride": (1, 1), "pad": (1, 1, 1, 1)}
        return self.one_of(
            lambda: self.op(self.pick(MaxPool2d, PaddedAvgPool2d)(**window), x),
            lambda: self.op(AvgPool2d(kernel=(1, min(self.shape(x)[2], 2)), stride=(1, 1)), x),
            lambda: self.op(Resize(size=(4, 7), grid=self.pick("corners", "centres", "origin")), x),
        )

    def rows(self, x):
        batch, height, width, channels = shape = self.shape(x)
        tokens = self.op(Reshape((batch, height * width, channels)), self.function("rms_norm", x))
        return self.one_of(
            lambda: self.layer_norm(self.op(Add(), x, self.noise(channels))),
            lambda: self.function("log_softmax", x),
            lambda: self.op(Reshape(shape), self.attention(tokens, self.pick(None, -1e9, -inf))),
        )
