"""int16 activations, LSTMs, variables, and the operators beyond a plain CNN's, against TFLite's own interpreters."""

import numpy as np
import pytest

import archsim
from archsim import InputError
from archsim.config.loader import load_machine
from archsim.workloads.importers.tflite import read_tflite
from archsim.workloads.interpreter import evaluate
from tflite_models import integers, model, network, on_litert, on_tflite_micro, schema, step, tensor, variable

EDGE = load_machine("edge")
IMAGE = (1, 5, 6, 4)
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
FRACTIONS = 2**-15, 0


def lstm(rng, dtype, extras=(), steps=3, **options):
    """`extras` may have peepholes, projection, norms and coupled."""
    is_float, size, width = dtype == "float32", 5, 3 if "projection" in extras else 5
    x_scale = {"int8": 0.02, "int16": 1e-4}.get(dtype)

    def given(*shape, bias=False):
        if is_float:
            return tensor(rng.normal(0, 0.5, shape).astype(np.float32))
        if bias:
            return tensor(rng.integers(-3000, 3000, shape, np.int32 if dtype == "int8" else np.int64), x_scale * 0.005)
        return tensor(rng.integers(-127, 128, shape, np.int8), float(rng.uniform(0.004, 0.008)))

    def by_gate(*shape, gates=4, present=True, **more):
        return [
            given(*shape, **more) if present and (gate or "coupled" not in extras) else None for gate in range(gates)
        ]

    hidden = {"int8": (1 / 140, -9), "int16": FRACTIONS}.get(dtype, ())
    shape = (steps, 2) if options.get("timeMajor") else (2, steps)
    operands = [tensor((*shape, 4), x_scale, 7 * (dtype == "int8"), dtype), *by_gate(size, 4), *by_gate(size, width)]
    operands += [*by_gate(size, gates=3, present="peepholes" in extras), *by_gate(size, bias=True)]
    operands += [given(width, size), given(width)] if "projection" in extras else [None, None]
    memory = (
        tensor((2, size), dtype="float32") if is_float else tensor((2, size), 2.0 ** rng.integers(-14, -10), 0, "int16")
    )
    operands += [variable(tensor((2, width), *hidden, dtype=dtype)), variable(memory)]
    operands += by_gate(size, present="norms" in extras)
    results, name = [tensor((*shape, width), *hidden, dtype=dtype)], "UnidirectionalSequenceLSTM"
    return model("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, results, name, fusedActivationFunction=TANH, **options)


def integer_cases(rng, dtype):
    is_wide = dtype == "int16"

    def q(low=0.01, high=0.1):
        return float(np.float32(rng.uniform(low, high) / 256**is_wide)), 0 if is_wide else int(rng.integers(-40, 40))

    def values(shape, quant=None):
        return tensor(shape, *quant or x, dtype)

    def weights(shape, axis, outputs, bias=np.int64 if is_wide else np.int32):
        scales = rng.uniform(0.001, 0.004, outputs).astype(np.float32)
        offsets = [tensor(rng.integers(-3000, 3000, outputs, bias), scales * np.float32(x[0]))] if bias else []
        return [tensor(rng.integers(-127, 128, shape, np.int8), scales, axis=axis), *offsets]

    def maps(kind, shape, *operands, options=None, result=None, **fields):
        return model(kind, [values(IMAGE), *operands], [values(shape, result or y)], options, **fields)

    x, y = q(), q(0.05, 0.1)
    for padding, shape in ((SAME, (1, 10, 18, 3)), (VALID, (1, 11, 17, 3))):
        w, bias = weights((3, 3, 2, 4), 0, 3)
        operands, options = [integers(*shape), w, values(IMAGE), bias], {"strideH": 2, "strideW": 3, "padding": padding}
        yield f"transposed {padding}", model("TRANSPOSE_CONV", operands, [values(shape, y)], "TransposeConv", **options)
    slopes = tensor(rng.integers(-128, 128, (1, 1, 4), np.int8), 0.004, 0 if is_wide else 5)
    yield "prelu", maps("PRELU", IMAGE, slopes)
    yield "lstm", lstm(rng, dtype, cellClip=0.7)
    yield "lstm, time first", lstm(rng, dtype, timeMajor=True)
    if not is_wide:
        indices = tensor((1, 5, 4), dtype="int32")
        yield "arg max", model("ARG_MAX", [values(IMAGE), integers(2)], [indices], "ArgMax", outputType=2)
        yield "gather", maps("GATHER", (1, 5, 3, 4), integers(5, 0, 2), options="Gather", axis=2, result=x)
        yield "maximum", maps("MAXIMUM", IMAGE, values((1, 1, 6, 1)), result=x)
        return
    window = {"strideH": 2, "strideW": 1, "padding": SAME}
    for bias in (np.int64, np.int32, None):
        yield (
            f"conv {bias}",
            maps("CONV_2D", (1, 3, 6, 5), *weights((5, 3, 2, 4), 0, 5, bias), options="Conv2D", **window),
        )
        yield f"dense {bias}", maps("FULLY_CONNECTED", (5, 7), *weights((7, 24), 0, 7, bias), options="FullyConnected")
    depthwise = {"options": "DepthwiseConv2D", "depthMultiplier": 2, "fusedActivationFunction": RELU6, **window}
    yield "depthwise", maps("DEPTHWISE_CONV_2D", (1, 3, 6, 8), *weights((1, 3, 3, 8), 3, 8), **depthwise)
    other = values((1, 5, 4, 2), q(0.001, 0.01))
    yield "matmul", maps("BATCH_MATMUL", (1, 5, 6, 2), other, options="BatchMatMul")
    for kind in ("Add", "Sub", "Mul"):
        yield kind, maps(kind.upper(), IMAGE, values((1, 1, 6, 4), q()), options=kind, fusedActivationFunction=RELU)
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield kind, maps(kind, (1, 3, 6, 4), options="Pool2D", filterHeight=2, filterWidth=3, result=x, **window)
    yield "mean", maps("MEAN", (1, 4), integers(1, 2), options="Reducer")
    yield "relu", maps("RELU", IMAGE)
    yield "leaky relu", maps("LEAKY_RELU", IMAGE, options="LeakyRelu", alpha=0.2)
    yield "softmax", maps("SOFTMAX", IMAGE, options="Softmax", beta=0.8, result=FRACTIONS)
    yield "logistic", maps("LOGISTIC", IMAGE, result=FRACTIONS)
    yield "tanh", maps("TANH", IMAGE, result=FRACTIONS)
    yield "pad", maps("PAD", (1, 8, 6, 5), integers([[0, 0], [1, 2], [0, 0], [1, 0]]), result=x)
    yield "concat", maps("CONCATENATION", (1, 5, 6, 6), values((1, 5, 6, 2)), options="Concatenation", axis=3, result=x)
    yield "narrowing", model("QUANTIZE", [values(IMAGE)], [tensor(IMAGE, 0.05, 3)])
    yield "widening", model("QUANTIZE", [tensor(IMAGE, 0.05, 3)], [values(IMAGE)])
    yield "from floats", model("QUANTIZE", [tensor(IMAGE, dtype="float32")], [values(IMAGE)])
    yield "to floats", model("DEQUANTIZE", [values(IMAGE)], [tensor(IMAGE, dtype="float32")])


def noise(rng, shape, dtype):
    if dtype == "float32":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(*((0, 2) if dtype == "int32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)), shape, dtype)


def inputs_of(plan, seed=0):
    rng = np.random.default_rng(seed)
    return {name: noise(rng, *described) for name, described in plan.inputs.items()}


INTEGER_MODELS = [
    {
        f"{name}, {dtype}": data
        for dtype in ("int8", "int16")
        for name, data in integer_cases(np.random.default_rng(seed), dtype)
    }
    for seed in range(2)
]


@pytest.mark.parametrize("name", INTEGER_MODELS[0])
def test_an_integer_operator_equals_tflite_micro(name, kea1, tmp_path):
    for machine, models in zip((kea1, EDGE), INTEGER_MODELS, strict=True):
        (tmp_path / "m.tflite").write_bytes(models[name])
        plan = archsim.compile(machine, tmp_path / "m.tflite")
        inputs = inputs_of(plan)

        result = plan.run(inputs, verify=True)

        assert result.verified
        np.testing.assert_equal(list(result.outputs.values()), on_tflite_micro(models[name], inputs.values(), 1))
    assert len(result.to_dict()["host_ops"]) == (name == "from floats, int16")


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 3.3e-4])
def test_every_int16_is_squashed_as_in_tflite_micro(kind, scale, tmp_path):
    x = np.arange(-(2**15), 2**15, dtype=np.int16)
    data = model(kind, [tensor(x.shape, scale, 0, "int16")], [tensor(x.shape, *FRACTIONS, "int16")])
    (tmp_path / "m.tflite").write_bytes(data)

    np.testing.assert_equal(
        list(evaluate(read_tflite(tmp_path / "m.tflite"), {"t0": x}).values()), on_tflite_micro(data, [x], 1)
    )


def test_an_int16_layer_has_the_models_macs_and_a_plan_that_can_be_saved(kea1, tmp_path):
    (tmp_path / "m.tflite").write_bytes(INTEGER_MODELS[0]["dense None, int16"])
    plan = archsim.compile(kea1, tmp_path / "m.tflite")
    inputs = inputs_of(plan)

    again = archsim.run(kea1, plan.save(tmp_path / "m.keaf")[0], inputs=inputs)

    np.testing.assert_equal(again.outputs, plan.run(inputs).outputs)
    assert sum(layer["macs"] for layer in archsim.run(EDGE, tmp_path / "m.tflite").to_dict()["layers"]) == 5 * 7 * 24


def floats(shape):
    return tensor(shape, dtype="float32")


def on_floats(kind, shape, *operands, options=None, dtype="float32", **fields):
    return model(kind, [floats(IMAGE), *operands], [tensor(shape, dtype=dtype)], options, **fields)


def flattened_by_its_shape():
    x, shape, batch, wanted = floats(IMAGE), *(tensor(each, dtype="int32") for each in ((4,), (), (2,)))
    return network(
        step("SHAPE", [x], [shape], "Shape", outType=2),
        step(
            "STRIDED_SLICE", [shape, integers(0), integers(1), integers(1)], [batch], "StridedSlice", shrinkAxisMask=1
        ),
        step("PACK", [batch, tensor(np.array(-1, np.int32))], [wanted], "Pack", valuesCount=2),
        step("RESHAPE", [x, wanted], [floats((1, 120))]),
    )


def chosen():
    a, b, flags = floats(IMAGE), floats((6, 1)), tensor(IMAGE, dtype="bool")
    return network(step("GREATER_EQUAL", [a, b], [flags]), step("SELECT_V2", [flags, a, b], [floats(IMAGE)]))


def from_sparse_blocks():
    """A 4 by 6 matrix that has three of its six 2 by 2 blocks."""

    def listed(*values):
        return schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(values=list(values))

    levels = [schema.DimensionMetadataT(denseSize=2) for _ in range(4)]
    levels[1] = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, *listed(0, 2, 3), *listed(0, 2, 1))
    stored, dense = tensor(np.arange(1, 13, dtype=np.float32)), floats((4, 6))
    stored[0].shape, stored[0].sparsity = [4, 6], schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)
    return network(step("DENSIFY", [stored], [dense]), step("ADD", [floats((4, 6)), dense], [floats((4, 6))], "Add"))


RNG = np.random.default_rng(0)
FILTERS = tensor(RNG.normal(size=(3, 3, 3, 4)).astype(np.float32))
FLOAT_MODELS = {
    **{kind: on_floats(kind, IMAGE) for kind in ("ABS", "NEG", "EXP", "ELU", "SIN", "SQUARE", "LOG_SOFTMAX", "FLOOR")},
    **{
        kind: on_floats(kind, IMAGE, floats((6, 1))) for kind in ("MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "FLOOR_MOD")
    },
    "DIV": on_floats("DIV", IMAGE, floats((4,)), options="Div", fusedActivationFunction=RELU),
    "GELU": on_floats("GELU", IMAGE, options="Gelu", approximate=True),
    "CAST": on_floats("CAST", IMAGE, dtype="int32"),
    "SUM": on_floats("SUM", (1, 1, 6, 1), integers(1, -1), options="Reducer", keepDims=True),
    "REDUCE_MAX": on_floats("REDUCE_MAX", (1, 6, 4), integers(1), options="Reducer"),
    "ARG_MIN": on_floats("ARG_MIN", (1, 5, 6), integers(3), options="ArgMin", dtype="int64", outputType=4),
    "L2_NORMALIZATION": on_floats("L2_NORMALIZATION", IMAGE, options="L2Norm"),
    "CUMSUM": on_floats("CUMSUM", IMAGE, tensor(np.array(2, np.int32)), options="Cumsum", exclusive=True, reverse=True),
    "GATHER by batch": model(
        "GATHER",
        [floats((2, 3, 2, 5)), tensor((2, 4), dtype="int32")],
        [floats((2, 3, 4, 5))],
        "Gather",
        axis=2,
        batchDims=1,
    ),
    "GATHER_ND": on_floats("GATHER_ND", (2, 4), integers([[0, 4, 1], [0, 2, 5]])),
    "TILE": on_floats("TILE", (2, 5, 6, 12), integers(2, 1, 1, 3)),
    "REVERSE_V2": on_floats("REVERSE_V2", IMAGE, integers(2)),
    "MIRROR_PAD": on_floats(
        "MIRROR_PAD", (1, 8, 7, 4), integers([[0, 0], [1, 2], [1, 0], [0, 0]]), options="MirrorPad", mode=1
    ),
    "DEPTH_TO_SPACE": on_floats("DEPTH_TO_SPACE", (1, 10, 12, 1), options="DepthToSpace", blockSize=2),
    "SPACE_TO_DEPTH": model(
        "SPACE_TO_DEPTH", [floats((1, 4, 6, 3))], [floats((1, 2, 3, 12))], "SpaceToDepth", blockSize=2
    ),
    "SPACE_TO_BATCH_ND": on_floats("SPACE_TO_BATCH_ND", (6, 3, 3, 4), integers(2, 3), integers([[1, 0], [1, 2]])),
    "BATCH_TO_SPACE_ND": model(
        "BATCH_TO_SPACE_ND", [floats((12, 3, 3, 2)), integers(2, 3), integers([[1, 0], [1, 2]])], [floats((2, 5, 6, 2))]
    ),
    "TOPK_V2": model(
        "TOPK_V2", [floats((3, 9)), tensor(np.array(2, np.int32))], [floats((3, 2)), tensor((3, 2), dtype="int32")]
    ),
    "TRANSPOSE_CONV": model(
        "TRANSPOSE_CONV",
        [integers(1, 10, 12, 3), FILTERS, floats(IMAGE)],
        [floats((1, 10, 12, 3))],
        "TransposeConv",
        strideH=2,
        strideW=2,
    ),
    "SHAPE": flattened_by_its_shape(),
    "DENSIFY": from_sparse_blocks(),
    "SELECT_V2": chosen(),
    "LSTM": lstm(RNG, "float32", cellClip=0.4),
    "LSTM with everything": lstm(RNG, "float32", ("peepholes", "projection", "norms"), timeMajor=True, projClip=0.5),
    "LSTM with coupled gates": lstm(RNG, "float32", ("coupled", "peepholes")),
    "GELU in int8": model("GELU", [tensor(IMAGE, 0.03, 9)], [tensor(IMAGE, 0.02, -99)], "Gelu"),
}


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_an_operator_equals_litert(name, tmp_path):
    (tmp_path / "m.tflite").write_bytes(FLOAT_MODELS[name])
    graph = read_tflite(tmp_path / "m.tflite")
    plan = archsim.compile(EDGE, tmp_path / "m.tflite", params={"precision": "bf16"} if graph.is_float else {})
    inputs = inputs_of(plan)

    result = plan.run(inputs, verify=True)

    assert result.verified
    assert result.to_dict()["host_ops"] == []
    expected = on_litert(FLOAT_MODELS[name], inputs.values())
    for outputs, share in ((evaluate(graph, inputs), 1e-5), (result.outputs, 0.03)):
        for ours, theirs in zip(outputs.values(), expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max())


def test_a_shape_follows_the_batch(tmp_path):
    (tmp_path / "m.tflite").write_bytes(FLOAT_MODELS["SHAPE"])

    assert list(archsim.compile(EDGE, tmp_path / "m.tflite", params={"batch": 3}).outputs.values()) == [
        ((3, 120), "float32")
    ]


def streaming():
    """It keeps the last two frames, which start as 1 to 8, and gives the mean of three."""
    quant, first = (0.1, 0), np.arange(1, 9, dtype=np.int8).reshape(1, 2, 4)
    handle, own_handle = tensor((), dtype="resource"), tensor((), dtype="resource")
    kept, frames, newest = tensor((1, 2, 4), *quant), tensor((1, 3, 4), *quant), tensor((1, 2, 4), *quant)
    start = [
        step("VAR_HANDLE", [], [own_handle], "VarHandle", sharedName="frames", container=""),
        step("ASSIGN_VARIABLE", [own_handle, tensor(first, *quant)], []),
    ]
    return network(
        step("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1),
        step("VAR_HANDLE", [], [handle], "VarHandle", sharedName="frames", container=""),
        step("READ_VARIABLE", [handle], [kept]),
        step("CONCATENATION", [kept, tensor((1, 1, 4), *quant)], [frames], "Concatenation", axis=1),
        step("SLICE", [frames, integers(0, 1, 0), integers(1, 2, 4)], [newest]),
        step("ASSIGN_VARIABLE", [handle, newest], []),
        step("MEAN", [frames, integers(1)], [tensor((1, 4), *quant)], "Reducer"),
        start=start,
    ), {"frames": first}


def recurrent():
    data = lstm(np.random.default_rng(0), "int8", steps=1)
    return data, {"t13": np.full((2, 5), -9, np.int8), "t14": np.zeros((2, 5), np.int16)}


@pytest.mark.parametrize("stateful", [streaming, recurrent])
def test_variables_start_afresh_or_are_carried_from_run_to_run(stateful, tmp_path):
    data, state = stateful()
    (tmp_path / "m.tflite").write_bytes(data)
    fresh = archsim.compile(EDGE, tmp_path / "m.tflite")
    carried = archsim.compile(EDGE, tmp_path / "m.tflite", params={"state": "carried"})
    runs = [inputs_of(fresh, seed) for seed in range(3)]

    first, ours = fresh.run(runs[0]), []
    for inputs in runs:
        output, *new = carried.run(inputs | state).outputs.values()
        state = dict(zip(state, new, strict=True))
        ours.append(output)

    expected = [on_tflite_micro(data, each.values(), 1, earlier=runs[:at])[0] for at, each in enumerate(runs)]
    np.testing.assert_equal(ours, expected)
    np.testing.assert_equal(*first.outputs.values(), expected[0])
    assert "state=carried" in first.to_dict()["notes"][0]


def test_lacking_operators_are_listed_together_or_charged_to_the_host(tmp_path):
    x = [tensor(IMAGE, 0.1) for _ in range(5)]
    kinds = ["SVDF", "RELU", "Mine", "SVDF"]
    (tmp_path / "m.tflite").write_bytes(network(*(step(kind, [x[at]], [x[at + 1]]) for at, kind in enumerate(kinds))))

    with pytest.raises(InputError, match=r"SVDF \(2 nodes\), custom operator Mine \(1 node\)"):
        archsim.run(EDGE, tmp_path / "m.tflite")
    assert len(archsim.run(EDGE, tmp_path / "m.tflite", params={"unknown": "host"}).to_dict()["host_ops"]) == 3
