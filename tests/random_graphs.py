"""Seeded random int8 graphs and machines, and random delays for a compiled program."""

from dataclasses import replace
from math import prod, sqrt

from archsim.config.loader import load_machine
from archsim.config.sparsity import parse_pattern
from archsim.isa.kea1.code import Code
from archsim.units import instruction_set as isa
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.elementwise import Add, Clamp
from archsim.workloads.operators.layout import Concat, Pad, Reshape, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul
from archsim.workloads.pruning import sparse_for
from archsim.workloads.scaling import Scaling

MOST_WEIGHTS = 60_000


def random_machine(rng):
    def one_of(*values):
        return values[rng.integers(len(values))]

    settings = {
        "mxu.rows": one_of(4, 5, 8, 12, 16, 16, 24, 32, 64),
        "mxu.cols": one_of(4, 7, 8, 16, 16, 20, 32, 48, 64),
        "mxu.banks": one_of(1, 2, 2, 2),
        "mxu.max_rows": one_of(50, 2048, 2048),
        "dwu.lanes": one_of(4, 12, 16, 16, 32),
        "vpu.lanes": one_of(8, 16, 16, 24, 64),
        "spm_a.size": one_of(8_000, "16KiB", "64KiB", "256KiB"),
        "spm_w.size": one_of(9_000, "16KiB", "256KiB"),
        "acc.size": one_of(2_000, "8KiB", "128KiB"),
        "imem.size": one_of("256KiB", "1MiB"),
        "dram.bytes_per_cycle": one_of(1, 3, 16, 64),
        "dma.engines": one_of(1, 2, 2),
        "dispatch.queue_depth": one_of(1, 4, 16),
        "cores": one_of(1, 1, 1, 2, 3, 4),
    }
    return load_machine("kea1", settings)


def with_random_array(graph, machine, rng):
    """The machine with any dataflow and sparsity, and the model pruned for it."""

    def one_of(*values):
        return values[rng.integers(len(values))]

    pattern = one_of("1:1", "1:1", "2:4", "2:4", "1:2", "3:4", "1:4", "2:3", "3:8", "5:16", "2:7")
    settings = {
        "mxu.dataflow": one_of("ws", "os", "is"),
        "mxu.overlaps_folds": one_of(False, False, True),
        "mxu.sparsity": one_of(True, pattern),
    }
    machine = load_machine(machine, settings)
    return sparse_for(machine, graph, parse_pattern(pattern)), machine


class RandomGraph:
    """Scales are chosen so that values keep a wide spread, where a wrong byte shows."""

    def __init__(self, rng):
        self.rng = rng
        self.narrow = rng.random() < 0.2  # keeps within int4
        self.builder = GraphBuilder("random")
        channels = self.channels()
        side = max(int(sqrt(4_000 / channels)), 2)
        shape = (self.pick(1, 1, 1, 2, 3), self.between(1, min(side, 40)), self.between(1, min(side, 40)), channels)
        self.made = [self.builder.input("input", shape, DType.INT8)]

    def build(self):
        steps = [self.conv] * 4 + [self.depthwise] * 3 + [self.residual] * 2
        steps += [self.max_pool, self.avg_pool, self.global_pool, self.dense, self.dense, self.other]
        steps += [self.grouped, self.product]
        for _ in range(self.between(1, 7)):
            source = self.made[-1] if self.rng.random() < 0.8 else self.pick(*self.made)
            self.made.append(self.pick(*steps)(source))
        return self.builder.finish([self.made[-1], self.pick(*self.made[1:], self.made[-1])])

    def pick(self, *values):
        return values[self.rng.integers(len(values))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def channels(self, most=1000):
        return min(
            self.pick(self.between(1, 8), self.between(1, 70), self.between(1, 70), self.between(1, 1000)), max(most, 1)
        )

    def shape(self, x):
        return self.builder.tensors[x].shape

    def node(self, operator, *inputs):
        return self.builder.node(operator, f"{operator.kind}{len(self.builder.tensors)}", inputs)

    def reshaped(self, x, *shape):
        return self.node(Reshape(shape), x)

    def constant(self, shape, dtype, size):
        values = self.rng.integers(-size, size + 1, shape).astype(dtype.numpy)
        return self.builder.constant(f"const{len(self.builder.tensors)}", shape, dtype, lambda: values)

    def zero_point(self):
        return self.between(-3, 3) if self.narrow else self.between(-30, 30)

    def scaling(self, factor, input_zp=0, out_dtype=DType.INT8):
        return Scaling.by(factor, input_zp, self.zero_point() if out_dtype is DType.INT8 else 0, out_dtype)

    def window(self, x, dilates=True, pads=True):
        kernel = (
            [self.pick(1, 1, 2, 3, 3, 3, 5, 7)] * 2
            if self.rng.random() < 0.7
            else [self.between(1, 6), self.between(1, 6)]
        )
        stride = [self.pick(1, 1, 2)] * 2 if self.rng.random() < 0.8 else [self.pick(1, 2, 3, 9), self.pick(1, 2, 3, 9)]
        dilation = [self.pick(1, 1, 1, 1, 1, 1, 2) if dilates else 1 for _ in range(2)]
        pad = [self.pick(0, size // 2, size // 2, self.between(0, size)) * pads for size in kernel for _ in range(2)]
        for axis in range(2):
            room = self.shape(x)[1 + axis] + sum(pad[2 * axis : 2 * axis + 2])
            kernel[axis] = min(kernel[axis], (room - 1) // dilation[axis] + 1)
        sliding = {"pad": tuple(pad), "stride": tuple(stride)}
        return tuple(kernel), sliding | {"dilation": tuple(dilation)} if dilates else sliding

    def weighted(self, op, x, shape, outputs, **attrs):
        operands = [
            x,
            self.constant(shape, DType.INT8, 7 if self.narrow else 120),
            self.constant((outputs,), DType.INT32, 3000),
        ]
        input_zp, weight_zp = self.zero_point(), 0 if self.narrow else self.pick(0, 0, 5, -128, 90)
        sums = self.node(op(input_zp=input_zp, weight_zp=weight_zp, **attrs), *operands)
        factors = self.rng.uniform(0.6, 1.2, outputs) / ((10 if self.narrow else 70) * sqrt(prod(shape) / outputs))
        return self.clamped(self.node(Rescale(self.scaling(factors)), sums))

    def clamped(self, x):
        if self.narrow:
            return self.node(Clamp(-8, 7), x)
        if self.rng.random() < 0.6:
            return x
        return self.node(Clamp(self.between(-128, -40), self.between(40, 127)), x)

    def conv(self, x, outputs=None, same=False):
        kernel, attrs = self.window(x)
        if same:
            size = self.pick(1, 3) if self.shape(x)[3] * outputs * 9 < MOST_WEIGHTS else 1
            kernel, attrs = [size] * 2, {"pad": (size // 2,) * 4}
        terms = prod(kernel) * self.shape(x)[3]
        outputs = outputs or self.channels(min(MOST_WEIGHTS // terms, 12_000 // prod(self.shape(x)[:3])))
        return self.weighted(Conv2d, x, (outputs, *kernel, self.shape(x)[3]), outputs, **attrs)

    def grouped(self, x):
        (kernel, attrs), channels = self.window(x), self.shape(x)[3]
        groups = self.pick(*(count for count in range(1, 9) if channels % count == 0))
        outputs = groups * self.between(1, 9 if channels < 100 else 1)
        return self.weighted(Conv2d, x, (outputs, *kernel, channels // groups), outputs, groups=groups, **attrs)

    def product(self, x):
        """Each image's pixels times its own bytes, read in another shape."""
        batch, height, width, channels = self.shape(x)
        pixels = height * width
        left = self.reshaped(x, batch, *((pixels, channels) if pixels < 60 else (width, height * channels)))
        _, rows, terms = self.shape(left)
        right = self.reshaped(x, batch, terms, rows)
        sums = self.node(Matmul(a_zp=self.pick(0, 9, -128), b_zp=self.pick(0, -7, -128)), left, right)
        y = self.node(Rescale(self.scaling([1 / (150 * terms)])), sums)
        return self.reshaped(y, batch, rows, 1, rows)

    def depthwise(self, x):
        kernel, attrs = self.window(x)
        channels = self.shape(x)[3]
        multiplier = self.pick(1, 1, 1, 1, 3) if channels < 100 else 1
        return self.weighted(DepthwiseConv2d, x, (*kernel, channels, multiplier), channels * multiplier, **attrs)

    def dense(self, x):
        batch, *rest = self.shape(x)
        terms = prod(rest) if prod(rest) < 2000 and self.rng.random() < 0.6 else rest[-1]
        flat = self.reshaped(x, batch * prod(rest) // terms, terms)
        outputs = self.channels(min(MOST_WEIGHTS // terms, 12_000 // self.shape(flat)[0]))
        y = self.weighted(FullyConnected, flat, (outputs, terms), outputs)
        return self.reshaped(y, batch, *(rest[:2] if terms == rest[-1] else (1, 1)), outputs)

    def residual(self, x):
        channels = self.shape(x)[3]
        twins = [name for name in self.made if self.shape(name) == self.shape(x)]
        other = self.pick(self.pick(*twins), None, None, None, "constant")
        if other == "constant":
            other = self.constant(self.shape(x), DType.INT8, 100)
        other = other or self.conv(self.conv(x, self.between(1, 40), same=True), channels, same=True)
        terms = [
            self.node(Rescale(self.scaling([self.rng.uniform(256, 600)], self.zero_point(), DType.INT32)), name)
            for name in (x, other)
        ]
        return self.clamped(self.node(Rescale(self.scaling(1 / self.rng.uniform(500, 700))), self.node(Add(), *terms)))

    def max_pool(self, x):
        kernel, attrs = self.window(x, dilates=False)
        return self.node(MaxPool2d(kernel=kernel, **attrs), x)

    def avg_pool(self, x):
        kernel, attrs = self.window(x, dilates=False, pads=False)
        scaling = self.scaling(0.9 / sqrt(prod(kernel)), self.zero_point())
        return self.node(AvgPool2d(kernel=kernel, scaling=scaling, **attrs), x)

    def global_pool(self, x):
        return self.node(GlobalAvgPool(self.scaling(1.7 / prod(self.shape(x)[1:3]), self.zero_point())), x)

    def other(self, x):
        match self.between(0, 4):
            case 0:
                padding = ((0, 0), *((self.between(0, 2), self.between(0, 2)) for _ in range(2)), (0, 0))
                return self.node(Pad(padding, self.zero_point()), x)
            case 1:
                return self.node(Rescale(self.scaling([self.rng.uniform(0.5, 2)], self.zero_point())), x)
            case 2:
                return self.node(Transpose((0, 2, 1, 3)), x)
            case 3:
                other = self.clamped(x)
                return self.node(Concat(self.between(1, 3)), x, other)
        batch, height, width, channels = self.shape(x)
        return self.reshaped(x, batch, width, height, channels)


def with_delays(program, rng, count):
    """The program with NOPs of random length on random units, which changes its timing and nothing else."""
    instructions = program.code.instructions()
    units = sorted({unit for unit, _, _ in instructions})
    for pc in sorted(rng.integers(len(instructions), size=count).tolist(), reverse=True):
        instructions.insert(pc, (units[rng.integers(len(units))], isa.NOP, {"cycles": int(rng.integers(3000))}))
    return replace(program, code=Code.from_instructions(instructions))
