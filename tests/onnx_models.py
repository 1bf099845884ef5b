"""Small ONNX models for tests: chains of steps, written out or drawn at random, and onnxruntime's results for them."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Step(NamedTuple):
    """An operand is an array, a tensor's name, or `...` for the last result. Step N gives yN, then yN.1 and so on."""

    op: str
    operands: list
    attributes: dict
    outputs: int = 1
    passes_on: int = 0
    """Which of them is the result."""


def step(op, *operands, **attributes):
    """The last result is its first operand."""
    return Step(op, [..., *operands], attributes)


def whole(*values):
    return np.array(values, np.int64)


def model_of(steps, shape, opset=21, dtype=np.float32):
    """Its input is x."""
    nodes, constants, last = [], [], "x"
    for number, each in enumerate(steps):
        names = []
        for slot, operand in enumerate(each.operands):
            if operand is ... or isinstance(operand, str):
                names.append(last if operand is ... else operand)
            else:
                names.append(f"c{number}.{slot}")
                constants.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        outputs = [f"y{number}", *(f"y{number}.{slot}" for slot in range(1, each.outputs))]
        nodes.append(helper.make_node(each.op, names, outputs, **each.attributes))
        last = outputs[each.passes_on]
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info(last)], constants)
    return _model(graph, opset)


def one_node(op, *operands, outputs=1, kept=None, **attributes):
    """The model, and its inputs. An operand is a constant, None, or {name: array} for an input."""
    names, feeds, constants = [], {}, []
    for slot, operand in enumerate(operands):
        if isinstance(operand, dict):
            feeds |= {name: np.asarray(value) for name, value in operand.items()}
            names += operand
        else:
            names.append("" if operand is None else f"c{slot}")
            constants += [] if operand is None else [numpy_helper.from_array(np.asarray(operand), names[-1])]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [f"y{slot}" for slot in range(outputs)]
    ends = list(map(helper.make_empty_tensor_value_info, results[:kept]))
    graph = helper.make_graph([helper.make_node(op, names, results, **attributes)], "g", inputs, ends, constants)
    return _model(graph, 21), feeds


def _model(graph, opset):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def on_onnxruntime(model, x):
    return session_of(model).run(None, {"x": x})[0]


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


class RandomChain:
    """Each draw_ method gives steps that suit the last result. Those that onnxruntime rejects are dropped."""

    def __init__(self, seed, length):
        self.rng = np.random.default_rng(seed)
        self.opset = self.one_of(7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 21, 22, 23)
        self.x = self.result = self.real(*self.rng.integers(1, 7, self.one_of(1, 2, 2, 3, 3, 4, 4, 4, 4, 5)))
        self.steps, self.earlier = [], {"x": self.x.shape}
        draws = [getattr(self, name) for name in dir(type(self)) if name.startswith("draw_")]
        kept = 0
        while kept < length:
            steps = self.one_of(*draws)()
            kept += bool(steps) and self._keep(steps if isinstance(steps, list) else [steps])

    def _keep(self, steps):
        try:
            result = on_onnxruntime(model_of([*self.steps, *steps], self.x.shape, self.opset), self.x)
        except Exception:
            return False
        if not (0 < result.size < 5000 and result.ndim and np.abs(result).max() < 1e4):
            return False
        self.steps += steps
        self.result = result
        if not steps[-1].passes_on:
            self.earlier[f"y{len(self.steps) - 1}"] = result.shape
        return True

    @property
    def model(self):
        return model_of(self.steps, self.x.shape, self.opset)

    @property
    def shape(self):
        return self.result.shape

    @property
    def rank(self):
        return self.result.ndim

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def numbers(self, least, most, count):
        return [self.number(least, most) for _ in range(count)]

    def real(self, *shape):
        return np.asarray(self.rng.normal(size=shape), np.float32)

    def some(self, **attributes):
        return {key: value for key, value in attributes.items() if self.number(0, 1)}

    def axis(self):
        return self.number(-self.rank, self.rank - 1)

    def axes(self, least=1):
        chosen = self.rng.permutation(self.rank)[: self.number(least, self.rank)]
        return [int(axis) - self.one_of(0, self.rank) for axis in chosen]

    def broadcastable(self, shape):
        return self.real(*(self.one_of(1, size) for size in shape[self.number(0, len(shape)) :]))

    def partner(self):
        alike = [name for name, shape in self.earlier.items() if shape == self.shape]
        return self.one_of(self.broadcastable(self.shape), *alike)

    def with_list(self, op, name, values, input_since, **attributes):
        """A list that was an attribute before it became an input."""
        if not values:
            return step(op, **attributes)
        if self.opset >= input_since:
            return step(op, whole(*values), **attributes)
        return step(op, **attributes, **{name: values})

    def window(self):
        axes = self.rank - 2
        if self.number(0, 2):
            return self.some(strides=self.numbers(1, 3, axes), dilations=self.numbers(1, 2, axes)) | self.one_of(
                {},
                {"auto_pad": "VALID"},
                {"pads": self.numbers(0, 1, 2 * axes)},
                {"pads": self.numbers(0, 2, 2 * axes)},
            )
        # onnxruntime leaves the standard where SAME meets a dilation, or a stride beyond the kernel.
        return {"auto_pad": self.one_of("SAME_UPPER", "SAME_LOWER"), "strides": self.numbers(1, 2, axes)}

    def groups(self):
        return self.one_of(1, *(count for count in range(1, 7) if self.shape[1] % count == 0))

    def draw_conv(self):
        if self.rank > 2:
            groups = self.groups()
            w = self.real(groups * self.number(1, 3), self.shape[1] // groups, *self.numbers(1, 3, self.rank - 2))
            return step("Conv", w, self.one_of("", self.real(len(w))), group=groups, **self.window())

    def draw_conv_transpose(self):
        if self.rank > 2:
            groups, axes, window = self.groups(), self.rank - 2, self.window()
            w = self.real(self.shape[1], self.number(1, 2), *self.numbers(1, 4, axes))
            window.pop("dilations", None)
            window |= self.some(output_padding=[self.number(0, each - 1) for each in window.get("strides", [1] * axes)])
            return step("ConvTranspose", w, self.one_of("", self.real(groups * w.shape[1])), group=groups, **window)

    def draw_pool(self):
        if self.rank > 2:
            op, own = self.one_of(("MaxPool", {}), ("AveragePool", self.some(count_include_pad=1)))
            kernel = self.numbers(2, 3, self.rank - 2)
            return step(op, kernel_shape=kernel, **own, **self.window(), **self.some(ceil_mode=1))

    def draw_gemm(self):
        if self.rank == 2:
            attributes = self.some(transA=1, transB=1, alpha=self.one_of(0.5, -2.0), beta=self.one_of(0.0, 3.0))
            rows, terms = self.shape[:: -1 if "transA" in attributes else 1]
            columns = self.one_of(rows, 3)
            w = self.real(columns, terms) if "transB" in attributes else self.real(terms, columns)
            return step(
                "Gemm", self.one_of(w, w, ...), self.one_of("", self.broadcastable((rows, columns))), **attributes
            )

    def draw_matmul(self):
        batch = self.one_of((), (), self.broadcastable(self.shape[:-2]).shape, (2, *self.shape[:-2]))
        if self.number(0, 2):
            return step("MatMul", self.one_of(self.real(self.shape[-1]), self.real(*batch, self.shape[-1], 3)))
        terms = self.shape[-2:][0]
        return Step("MatMul", [self.one_of(self.real(terms), self.real(*batch, 3, terms)), ...], {})

    def draw_arithmetic(self):
        op = self.one_of("Add", "Sub", "Mul", "Sum", "Mean", "Max", "Min")
        others = [self.partner() for _ in range(1 if op in ("Add", "Sub", "Mul") else self.number(0, 2))]
        return Step(op, self.one_of([..., *others], [*others, ...]), {})

    def draw_power(self):
        positive = [step("Abs"), step("Add", np.float32(2))]
        return self.one_of(
            step("Div", np.abs(self.broadcastable(self.shape)) + 1),
            step("Pow", np.float32(self.one_of(2, 3))),
            [*positive, step(self.one_of("Sqrt", "Log", "Reciprocal"))],
            [*positive, Step("Div", [self.partner(), ...], {})],
        )

    def draw_activation(self):
        return self.one_of(
            step(self.one_of("Relu", "Sigmoid", "Tanh", "Erf", "HardSwish", "Softplus", "Neg", "Identity", "Dropout")),
            step("Gelu", **self.some(approximate="tanh")),
            step("HardSigmoid", **self.some(alpha=0.4, beta=0.1)),
            step("LeakyRelu", **self.some(alpha=-0.3)),
            step("PRelu", self.broadcastable(self.shape)),
        )

    def draw_clip(self):
        bounds = self.some(min=self.one_of(-0.5, 0.0, 30.0), max=self.one_of(0.7, 6.0, -30.0))
        if self.opset < 11:
            return step("Clip", **bounds)
        return step("Clip", *(np.float32(bounds[key]) if key in bounds else "" for key in ("min", "max")))

    def draw_softmax(self):
        return step(self.one_of("Softmax", "LogSoftmax"), **self.some(axis=self.axis()))

    def draw_norm(self):
        axis, epsilon = self.axis(), self.some(epsilon=0.5)
        gain = self.real(*self.shape[axis:])
        if self.rank < 2 or self.number(0, 1):
            layer_norm = step("LayerNormalization", gain, self.one_of("", gain / 2), axis=axis, epsilon=0.5)
            return self.one_of(
                layer_norm._replace(outputs=3, passes_on=self.number(0, 2)),
                step("RMSNormalization", gain, axis=axis, epsilon=0.5),
            )
        gain, shift, centre = self.real(3, self.shape[1])
        return self.one_of(
            step("BatchNormalization", gain, shift, centre, gain**2 + 0.1, **epsilon),
            step("InstanceNormalization", gain, shift, epsilon=0.5),
            step("GroupNormalization", gain, shift, num_groups=self.groups(), epsilon=0.5) if self.opset > 20 else None,
        )

    def draw_reduce(self):
        op = self.one_of("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
        attributes = self.some(keepdims=0, noop_with_empty_axes=1)
        reduction = self.with_list(op, "axes", self.axes(least=0), 13 if op == "ReduceSum" else 18, **attributes)
        return self.one_of(reduction, reduction, step("GlobalAveragePool"), step("GlobalMaxPool"))

    def draw_reshape(self):
        ones = [axis for axis in self.axes() if self.shape[axis] == 1]
        return self.one_of(
            step("Reshape", whole(*self.one_of([0, -1], [-1, *self.shape[-1:]], [1, 0, -1], self.shape[::-1]))),
            step("Flatten", **self.some(axis=self.number(-self.rank, self.rank))),
            self.with_list("Squeeze", "axes", ones, 13),
            self.with_list("Unsqueeze", "axes", self.axes()[:2], 13),
        )

    def draw_transpose(self):
        return self.one_of(
            step("Transpose", **self.some(perm=self.rng.permutation(self.rank).tolist())),
            step("Transpose", perm=[0, 3, 1, 2]),
            step("DepthToSpace", blocksize=2, **self.some(mode="CRD")),
            step("SpaceToDepth", blocksize=2),
        )

    def draw_concat(self):
        return step("Concat", *(self.partner() for _ in range(self.number(0, 2))), axis=self.axis())

    def draw_split(self):
        axis = self.axis()
        first = self.number(0, self.shape[axis])
        split = self.one_of(
            self.with_list("Split", "split", [first, self.shape[axis] - first], 13, axis=axis),
            step("Split", axis=axis, **self.some(num_outputs=2)),
        )
        return split._replace(outputs=2, passes_on=self.number(0, 1))

    def draw_slice(self):
        axes = self.axes()[:2]
        starts, ends = self.numbers(-8, 4, len(axes)), [self.one_of(-9, -1, 3, 2**62) for _ in axes]
        if self.opset < 10:
            return step("Slice", starts=starts, ends=ends, **self.some(axes=axes))
        steps = [self.one_of(1, 2, -1, -2) for _ in axes]
        return step("Slice", whole(*starts), whole(*ends), whole(*axes), self.one_of("", whole(*steps)))

    def draw_gather(self):
        axis = self.axis()
        indices = self.rng.integers(-self.shape[axis], self.shape[axis], self.one_of((), (3,), (2, 2)))
        return self.one_of(
            step("Gather", np.asarray(indices, self.one_of(np.int32, np.int64)), axis=axis),
            step("Expand", whole(2, *(self.one_of(1, size if size > 1 else 3) for size in self.shape))),
            step("Tile", whole(*self.numbers(1, 2, self.rank))),
        )

    def draw_pad(self):
        axes = self.axes() if self.opset >= 18 and self.number(0, 1) else None
        pads = [self.one_of(0, 0, 1, 2, -1) for _ in range(2 * len(axes or self.shape))]
        mode, fill = self.some(mode=self.one_of("reflect", "edge", "wrap")), self.one_of(0.0, 1.5, -50.0)
        if self.opset < 11:
            return step("Pad", pads=pads, value=fill, **mode)
        return step("Pad", whole(*pads), self.one_of("", np.float32(fill)), *[whole(*axes)] if axes else [], **mode)

    def draw_resize(self):
        still = [1] * 2 * (self.rank > 2)
        scales = np.float32(still + [self.one_of(0.5, 0.6, 1, 1.5, 2, 2.4, 3) for _ in self.shape[len(still) :]])
        if self.opset < 11:
            return step("Resize" if self.opset == 10 else "Upsample", scales, **self.some(mode="linear"))
        grids = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
        attributes = self.one_of(
            self.some(nearest_mode=self.one_of("round_prefer_ceil", "floor", "ceil")),
            {"mode": "linear"},
            {"mode": "cubic", **self.some(cubic_coeff_a=-0.5, exclude_outside=1)},
        ) | self.some(coordinate_transformation_mode=self.one_of(*grids))
        nothing = np.float32([]) if self.opset < 13 else ""
        sizes = self.numbers(1, 9, self.rank - len(still))
        if self.opset >= 18 and self.number(0, 1):
            attributes |= self.some(keep_aspect_ratio_policy=self.one_of("not_larger", "not_smaller"))
            return step("Resize", "", "", whole(*sizes), axes=list(range(len(still), self.rank)), **attributes)
        operands = self.one_of([scales], [nothing, whole(*self.shape[: len(still)], *sizes)])
        # onnxruntime copies its input whenever the shape stays, even if the scales are not 1.
        if len(operands) > 1 or (np.floor(scales * self.shape) != self.shape).any():
            return step("Resize", nothing, *operands, **attributes)

    def draw_recurrent(self):
        if self.rank == 3:
            op, gates = self.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
            direction = self.one_of("forward", "reverse", "bidirectional")
            ways, own = 1 + (direction == "bidirectional"), self.some(linear_before_reset=1) if op == "GRU" else {}
            weights = [self.real(ways, 2 * gates, size) / 3 for size in (self.shape[2], 2)]
            optional = [
                self.one_of("", self.real(ways, 4 * gates)),
                "",
                self.one_of("", self.real(ways, self.shape[1], 2)),
            ]
            outputs = 3 if op == "LSTM" else 2
            layer = step(op, *weights, *optional, hidden_size=2, direction=direction, **own)
            return layer._replace(outputs=outputs, passes_on=self.number(0, outputs - 1))

    def grid(self, dtype, shape=()):
        """A scale and a zero point, which may cut off some of the last result."""
        scale = (np.abs(self.result).max() + 1) / self.rng.uniform(90, 200, shape)
        zero_point = self.rng.integers(-30, 30, shape) + 128 * (dtype == np.uint8)
        return np.asarray(scale, np.float32), np.asarray(zero_point, dtype)

    def draw_stored(self):
        """Something is done to the integers between a QuantizeLinear and a DequantizeLinear."""
        dtype, axis = self.one_of(np.int8, np.uint8), self.axis()
        if self.opset >= 13 and not self.number(0, 3):
            grid = self.grid(dtype, self.shape[axis])
            return [step(op, *grid, axis=axis) for op in ("QuantizeLinear", "DequantizeLinear")]
        grid = self.grid(dtype)
        between = self.one_of(
            None,
            self.one_of(self.draw_reshape, self.draw_transpose, self.draw_split, self.draw_slice, self.draw_gather)(),
            step("Concat", ..., self.rng.integers(0, 127, self.shape).astype(dtype), axis=axis),
            step("Pad", whole(*self.numbers(0, 1, 2 * self.rank)), self.one_of("", dtype(77))),
            step("Clip", dtype(3), dtype(125)),
            step("MaxPool", kernel_shape=[2] * (self.rank - 2), ceil_mode=1) if self.rank > 2 else None,
        )
        back = self.one_of(step("DequantizeLinear", *self.one_of(grid, grid[:1], self.grid(dtype))), step("Cast", to=1))
        return [step("QuantizeLinear", *grid), *[between] * bool(between), back]

    def draw_operator_form(self):
        dtype, own = self.one_of(np.int8, np.uint8), {"domain": "com.microsoft"}
        source, other, result = (self.grid(dtype) for _ in range(3))

        def stored(*shape):
            return (self.rng.integers(-60, 60, shape) + 128 * (dtype == np.uint8)).astype(dtype)

        zero = dtype(128 * (dtype == np.uint8))
        w_grid = self.one_of((np.float32(0.004), zero + 5), (np.float32([0.002, 0.004, 0.006]), np.full(3, zero)))
        bias, spatial = self.rng.integers(-999, 999, 3, np.int32), [2] * (self.rank - 2)
        choices = [
            step("QLinearMatMul", *source, stored(self.shape[-1], 3), *w_grid, *result),
            step("QGemm", *source, stored(3, self.shape[-1]), *w_grid, bias, *result, transB=1, alpha=0.5, **own),
            step(self.one_of("QLinearAdd", "QLinearMul"), *source, stored(self.shape[-1]), *other, *result, **own),
            step("QLinearSigmoid", *source, *result, **own),
            step("QLinearLeakyRelu", *source, *result, alpha=0.3, **own),
            Step("QLinearConcat", [*result, ..., *source, stored(*self.shape), *other], {"axis": self.axis(), **own}),
        ]
        if spatial:
            w = stored(3, self.shape[1], *spatial)
            choices += [
                step("QLinearConv", *source, w, *w_grid, *result, self.one_of("", bias), **self.window()),
                step("QLinearAveragePool", *source, *result, kernel_shape=spatial, **own),
                step("QLinearGlobalAveragePool", *source, *result, **own),
            ]
        return [step("QuantizeLinear", *source), self.one_of(*choices), step("DequantizeLinear", *result)]
