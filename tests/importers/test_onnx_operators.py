"""Operators and forms that the onnx package's node tests lack, on edge at bf16, against onnxruntime."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, parser

import archsim
from archsim import InputError
from archsim.config.loader import load_machine
from archsim.workloads.importers.onnx import read_onnx
from archsim.workloads.interpreter import evaluate
from onnx_models import one_node, session_of, whole

RNG = np.random.default_rng(0)
EDGE = load_machine("edge")
SEEDS = st.integers(0, 2**32)


def real(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def counts(*values):
    return np.array(values, np.int32)


def parsed(text):
    return parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)


def check(model, feeds, folder, share=0.02, sizes=None):
    """The Graph must be as good as float32, and the program within `share` of the largest value, with no host step."""
    onnx.save(model, path := folder / "m.onnx")
    expected, graph = session_of(model).run(None, feeds), read_onnx(path, sizes or {})
    feeds = {name: value for name, value in feeds.items() if value.size}
    held = {name: np.atleast_1d(value).astype(graph.tensors[name].dtype.numpy) for name, value in feeds.items()}
    params = {"precision": "bf16"} if graph.is_float else {}

    result = archsim.run(EDGE, path, inputs=feeds, params=params | (sizes or {}), verify=True)

    assert result.verified
    assert result.to_dict()["host_ops"] == []
    for outputs, allowed in ((evaluate(graph, held), min(share, 1e-5)), (result.outputs, share)):
        for ours, theirs in zip(outputs.values(), expected, strict=True):
            theirs = np.atleast_1d(theirs).astype(np.float64)
            gap = allowed * np.abs(theirs).max(where=np.isfinite(theirs), initial=0)
            np.testing.assert_allclose(ours.astype(np.float64), theirs, rtol=0, atol=gap, strict=True)
    return result


def own(op, *operands, **attributes):
    return one_node(op, *operands, domain="com.microsoft", **attributes)


def group_query(past, new, real_past, *more, packed=False, **attributes):
    q, k, v = real(2, new, 64), real(2, new, 32), real(2, new, 32)
    operands = [{"x": np.concatenate([q, k, v], 2)}, None, None] if packed else [{"q": q}, {"k": k}, {"v": v}]
    caches = [{name: real(2, 2, past, 16)} if past else None for name in ("keys", "values")]
    lengths = {"lengths": counts(*real_past) + new - 1}
    total = np.array(past + new, np.int32)
    return own(
        "GroupQueryAttention", *operands, *caches, lengths, total, *more, num_heads=4, kv_num_heads=2, **attributes
    )


def blocks_of(bits, zero_points):
    codes = RNG.integers(0, 256, (6, 3, 2 * bits), np.uint8)
    attributes = {"K": 40, "N": 6, "bits": bits, "block_size": 16}
    return own("MatMulNBits", {"x": real(2, 3, 40)}, codes, real(6, 3), zero_points, None, real(6), **attributes)


ANGLES = 3 * real(12, 8)
TABLES = np.cos(ANGLES), np.sin(ANGLES)
X = {"x": real(2, 5, 16)}
PADDING = {"mask": counts([1, 1, 1, 0, 0], [1, 1, 1, 1, 1])}
BYTES = RNG.integers(0, 256, (2, 4, 5, 6), np.uint8)
NODES = {
    "4-bit blocks": blocks_of(4, None),
    "4-bit blocks with zero points": blocks_of(4, RNG.integers(0, 256, (6, 2), np.uint8)),
    "4-bit blocks with real zero points": blocks_of(4, 8 + real(6, 3)),
    "8-bit blocks": blocks_of(8, RNG.integers(0, 256, (6, 3), np.uint8)),
    "a prompt": group_query(0, 5, [0, 0], *TABLES, do_rotary=1, outputs=3),
    "a packed decode step": group_query(4, 1, [4, 4], *TABLES, packed=True, do_rotary=1, softcap=2.0, outputs=3),
    "a padded cache": group_query(6, 1, [6, 3], *TABLES, do_rotary=1, rotary_interleaved=1, outputs=3, kept=1),
    "a sliding window": group_query(6, 1, [6, 4], local_window_size=3, outputs=3, kept=1),
    "heads with padding": own(
        "MultiHeadAttention", X, {"k": real(2, 5, 16)}, {"v": real(2, 5, 8)}, real(40), PADDING, num_heads=2
    ),
    "heads with a cache": own(
        "MultiHeadAttention",
        *(X, {"k": real(2, 5, 16)}, {"v": real(2, 5, 16)}, None, None, real(1, 2, 5, 8)),
        *({"keys": real(2, 2, 3, 8)}, {"values": real(2, 2, 3, 8)}),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    "BERT's attention": own("Attention", X, real(16, 48) / 4, real(48), PADDING, num_heads=2),
    "attention by lengths": own("Attention", X, real(16, 48) / 4, real(48), {"n": counts(2, 5)}, num_heads=4),
    "rotary by position": own("RotaryEmbedding", {"x": real(2, 5, 32)}, {"at": RNG.integers(0, 12, (2, 5))}, *TABLES),
    "rotary from an offset": own("RotaryEmbedding", {"x": real(1, 2, 5, 16)}, whole(3), *TABLES, interleaved=1),
    "embeddings": own(
        "EmbedLayerNormalization",
        *({"ids": counts([3, 1, 4, 1, 5], [8, 2, 6, 5, 3])}, {"kinds": 1 - PADDING["mask"]}),
        *(real(9, 16), real(7, 16), real(2, 16), real(16), real(16), PADDING),
        outputs=2,
    ),
    "skip norm": own("SkipLayerNormalization", X, {"skip": real(2, 5, 16)}, real(16), real(16), real(16)),
    "skip RMS norm": own("SkipSimplifiedLayerNormalization", X, {"skip": real(2, 5, 16)}, real(16), epsilon=0.5),
    "RMS norm": one_node("SimplifiedLayerNormalization", X, real(16), epsilon=0.5),
    "FastGelu": own("FastGelu", X, real(16)),
    "BiasGelu": own("BiasGelu", X, real(16)),
    "QuickGelu": own("QuickGelu", X),
    "FusedMatMul": own("FusedMatMul", X, {"y": real(2, 7, 16)}, transB=1, alpha=0.3),
    "a transposed convolution": one_node(
        "ConvTranspose",
        *({"x": real(1, 4, 3, 5)}, real(4, 3, 3, 2), real(6)),
        group=2,
        strides=[2, 3],
        dilations=[2, 1],
        pads=[1, 0, 0, 1],
        output_padding=[1, 2],
    ),
    "an outer product, as of positions": one_node("MatMul", real(1, 4, 1), {"x": real(1, 1, 5)}),
}
EXACT = {
    "integer products": one_node(
        "MatMulInteger", {"a": BYTES}, BYTES.view(np.int8)[0, 0].T, {"z": np.uint8(7)}, np.int8([1, -2, 3, 0, 9])
    ),
    "an integer convolution": one_node(
        "ConvInteger", {"x": BYTES}, BYTES[:, :, :3, :2], {"z": np.uint8(201)}, np.uint8(99), pads=[1, 1, 0, 2]
    ),
    "integer powers": one_node("Pow", {"x": whole(-3, 7, 1, -1, 2, 0)}, {"y": whole(5, 11, 900, 901, 30, 0)}),
    "division towards zero": one_node("Div", {"x": whole(-7, 7, -7, 6)}, {"y": whole(2, -2, -2, 3)}),
    "bytes that wrap round": one_node("Mul", {"x": BYTES}, BYTES[0]),
    "a large whole part": one_node("Cast", {"x": np.float32([1001.9, -1001.9, 2.5e7, -0.3])}, to=TensorProto.INT64),
}


@pytest.mark.parametrize("name", [*NODES, *EXACT])
def test_a_node_equals_onnxruntime(name, tmp_path):
    check(*(NODES | EXACT)[name], tmp_path, share=0 if name in EXACT else 0.02)


MODELS = {
    "whole quotients": (
        "g (float[6] x) => (y) <float d = {41.0}> { q = Div(x, d)\n y = Floor(q) }",
        {"x": np.float32([41, 82, 40.5, -41, -42, 4100])},
    ),
    "large angles that are moved first": (
        """g (int64[1,3] at) => (y) <float[2,1] rate = {1.0, 0.37}> {
            f = Cast<to = 1>(at)\n a = MatMul(rate, f)\n t = Transpose(a)\n both = Concat<axis = 1>(t, t)
            y = Sin(both) }""",
        {"at": whole([1001, 4097, 30001])},
    ),
    "a branch that the shape decides": (
        """g (float[2,3] x) => (y) <int64 six = {6}> { n = Size(x)\n c = Equal(n, six)
            y = If(c) <then_branch = a () => (r) { r = Neg(x) }, else_branch = b () => (s) { s = Asinh(x) }> }""",
        {"x": real(2, 3)},
    ),
    "a branch that an input decides": (
        """g (float[3] x, bool c) => (y) {
            y = If(c) <then_branch = a () => (r) { r = Neg(x) }, else_branch = b () => (s) { s = Abs(x) }> }""",
        {"x": real(3), "c": np.array(False)},
    ),
    "a loop over a sequence": (
        """g (float[3,4] x, float[4] start) => (last, all) <bool go = {1}> {
            rows = SplitToSequence<keepdims = 0>(x)\n n = SequenceLength(rows)
            last, all = Loop(n, go, start) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t, float[4] u) {
                d = Identity(c)\n row = SequenceAt(rows, i)\n t = Add(s, row)\n u = Neg(t) }> }""",
        {"x": np.float32(RNG.integers(-9, 9, (3, 4))), "start": np.ones(4, np.float32)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_equals_onnxruntime(name, tmp_path):
    text, feeds = MODELS[name]
    check(parsed(text), feeds, tmp_path, share=1e-5)


def test_a_dynamically_quantised_layer_keeps_its_own_arithmetic(tmp_path):
    model = parsed("""g (float[3,4] x) => (y) <int8[4,2] w = {1, -7, 99, 4, -120, 5, 33, 8}> {
        q, scale, zero = DynamicQuantizeLinear(x)\n sums = MatMulInteger(q, w, zero)
        wide = Cast<to = 1>(sums)\n y = Mul(wide, scale) }""")

    result = check(model, {"x": real(3, 4)}, tmp_path, share=1e-6)

    assert sum(layer["macs"] for layer in result.to_dict()["layers"]) == 3 * 4 * 2


@pytest.mark.parametrize(("hidden", "is_tested"), [("-3.4028234e38", False), ("-inf", True)])
def test_attention_is_tested_for_nans_only_where_a_mask_can_make_them(hidden, is_tested, tmp_path):
    model = parsed(f"""g (float[1,2,2] x, bool[2,2] m) => (y) <float zero = {{0.0}}, float low = {{{hidden}}}> {{
        s = MatMul(x, x)\n bias = Where(m, zero, low)\n t = Add(s, bias)\n p = Softmax(t)
        bad = IsNaN(p)\n w = Where(bad, zero, p)\n y = MatMul(w, x) }}""")

    check(model, {"x": real(1, 2, 2), "m": np.array([[True, False], [False, False]])}, tmp_path)

    operators = [node.op for node in read_onnx(tmp_path / "m.onnx", {}).nodes]
    assert ("equal" in operators[operators.index("function") :]) == is_tested


# Indexing, searches and Einstein sums, with random shapes. Small whole values make every result exact, and give ties.


def small(random, *shape):
    return random.integers(-4, 5, shape).astype(random.choice([np.float32, np.int32]))


@settings(max_examples=25)
@given(SEEDS, st.sampled_from(["TopK", "ArgMin", "CumSum", "ReduceMax", "ReduceProd"]))
def test_a_search_along_any_axis_equals_onnxruntime(tmp_path, seed, op):
    random = np.random.default_rng(seed)
    x = small(random, *random.integers(1, 5 if op == "ReduceProd" else 12, random.integers(1, 4)))
    axis, flag = int(random.integers(-x.ndim, x.ndim)), int(random.integers(2))
    operands, attributes = {
        "TopK": ([whole(random.integers(x.shape[axis]) + 1)], {"axis": axis, "largest": flag, "outputs": 2}),
        "ArgMin": ([], {"axis": axis, "select_last_index": flag}),
        "CumSum": ([np.int64(axis)], {"reverse": flag, "exclusive": int(random.integers(2))}),
    }.get(op, ([whole(axis)], {"keepdims": flag}))

    check(*one_node(op, {"x": x}, *operands, **attributes), tmp_path, share=0)


@settings(max_examples=30)
@given(SEEDS, st.sampled_from(["Elements", "ND"]), st.sampled_from([None, "none", "add", "max"]), st.booleans())
def test_gathering_and_scattering_equal_onnxruntime(tmp_path, seed, form, reduction, is_constant):
    random = np.random.default_rng(seed)
    x = small(random, *random.integers(2, 5, random.integers(1, 4)))
    attributes = {"axis": int(random.integers(x.ndim))} if form == "Elements" else {}
    if form == "Elements":
        shape, size = random.integers(1, np.add(x.shape, 1)), x.shape[attributes["axis"]]
        indices = random.integers(-size, size, shape)
    else:
        sizes = np.array(x.shape[: random.integers(x.ndim) + 1])
        indices, shape = random.integers(-sizes, sizes, (1, 3, len(sizes))), (1, 3, *x.shape[len(sizes) :])
    operands = [{"x": x}, indices if is_constant else {"indices": indices}]
    if reduction:
        operands.append({"updates": small(random, *shape).astype(x.dtype)})
        attributes["reduction"] = reduction

    check(*one_node(("Scatter" if reduction else "Gather") + form, *operands, **attributes), tmp_path, share=0)


@pytest.mark.parametrize(
    "equation", ["bij,bjk->bki", "ij,jk,kl", "...ii->...i", "bhid,hjd->bij", "i,j->ji", "ij,ij->", "a...,...a"]
)
def test_an_einstein_sum_equals_numpy(equation, tmp_path):
    sizes = dict(zip("abdhijkl.", (2, 2, 3, 2, 3, 4, 2, 2, 3), strict=True))
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    arrays = [np.float32(RNG.integers(-3, 4, [sizes[label] for label in term])) for term in terms]
    operands = [{f"x{at}": x} for at, x in enumerate(arrays)]
    model, feeds = one_node("Einsum", *([arrays[0], *operands[1:]] if operands[1:] else operands), equation=equation)
    onnx.save(model, tmp_path / "m.onnx")

    (ours,) = archsim.run(EDGE, tmp_path / "m.onnx", inputs=feeds, params={"precision": "bf16"}).outputs.values()

    np.testing.assert_array_equal(ours, np.atleast_1d(np.einsum(equation, *arrays)), strict=True)


def test_an_index_outside_its_axis_never_reads_the_next_row(tmp_path):
    model, feeds = one_node("GatherElements", {"x": real(3, 4)}, {"at": whole([4], [0], [0])}, axis=1)
    onnx.save(model, tmp_path / "m.onnx")

    with pytest.raises(InputError, match="an index is outside"):
        archsim.run("kea1", tmp_path / "m.onnx", inputs=feeds)


# Symbolic sizes, and what is lacking


@pytest.fixture
def decoder():
    model = parsed("""g (float[b,past,4] cache, float[b,new,4] x, float[b,total,1] m) => (y) {
        all = Concat<axis = 1>(cache, x)\n y = Mul(all, m) }""")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + new"
    return model


@pytest.mark.parametrize("past", [0, 3])
def test_a_cache_may_be_empty_and_a_size_may_be_a_sum(past, decoder, tmp_path):
    feeds = {"cache": real(2, past, 4), "x": real(2, 2, 4), "m": real(2, past + 2, 1)}

    check(decoder, feeds, tmp_path, sizes={"batch": 2, "past": past, "new": 2})


def test_one_message_asks_for_every_size(decoder, tmp_path):
    onnx.save(decoder, tmp_path / "m.onnx")

    with pytest.raises(InputError, match=r"Bind it with --param past=SIZE --param new=SIZE\."):
        archsim.run(EDGE, tmp_path / "m.onnx")


def test_an_unnamed_axis_and_an_input_that_decides_a_branch_are_bound_too(tmp_path):
    model = parsed("""g (float[2,batch,?] x, bool both) => (y) { y = If(both) <
        then_branch = a () => (r) { r = Concat<axis = 2>(x, x) }, else_branch = b () => (s) { s = Neg(x) }> }""")
    onnx.save(model, tmp_path / "m.onnx")

    plan = archsim.compile(EDGE, tmp_path / "m.onnx", params={"x_2": 5, "both": 1})

    assert (list(plan.inputs), plan.outputs["y"][0]) == (["x"], (2, 1, 10))
    with pytest.raises(InputError, match="--param x_2=SIZE"):
        archsim.run(EDGE, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="fix that with --param INPUT=NUMBER"):
        archsim.run(EDGE, tmp_path / "m.onnx", params={"x_2": 5})


def test_lacking_operators_and_forms_are_listed_together_or_charged_to_the_host(tmp_path):
    model = parsed("""g (float[1,2,4,4] x) => (y) <int64[4] size = {1, 2, 8, 8}> {
        a = Asinh(x)\n b = Asinh(a)\n c = Resize<mode = "area">(b, , , size)\n d = mine.Own(c)\n y = Relu(d) }""")
    model.opset_import.append(helper.make_opsetid("mine", 1))
    onnx.save(model, tmp_path / "unsized.onnx")
    model.graph.value_info.append(helper.make_tensor_value_info("d", TensorProto.FLOAT, [1, 5]))
    onnx.save(model, tmp_path / "m.onnx")

    with pytest.raises(InputError, match=r"Asinh \(2 nodes\), Resize that has mode=area.*mine.Own \(1 node\).*=host"):
        archsim.run(EDGE, tmp_path / "m.onnx")
    with pytest.raises(InputError, match=r"Asinh \(2 nodes\), mine.Own \(1 node\)"):
        archsim.run(EDGE, tmp_path / "unsized.onnx", params={"unknown": "host"})
    assert len(archsim.run(EDGE, tmp_path / "m.onnx", params={"unknown": "host"}).to_dict()["host_ops"]) == 4
