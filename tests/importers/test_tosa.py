import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import InputError
from reference import ROOT

TEXT = (ROOT / "tests/data/seeds/m.mlir").read_text()
MOVES = """module {
func.func @main(%x: tensor<1x2x2x1xi8>) -> tensor<3xi8> {
  %s = tosa.const_shape {value = dense<[0, 0, 0, 0, 1, 1, 0, 0]> : tensor<8xindex>} : () -> !tosa.shape<8>
  %p = tosa.pad %x, %s {quantization_info = #tosa.pad_quant<input_zp = 4>}
    : (tensor<1x2x2x1xi8>, !tosa.shape<8>) -> tensor<1x2x4x1xi8>
  %perms = "tosa.const"() <{value = dense<[0, 2, 1, 3]> : tensor<4xi32>}> : () -> tensor<4xi32>
  %t = tosa.transpose %p, %perms : (tensor<1x2x4x1xi8>, tensor<4xi32>) -> tensor<1x4x2x1xi8>
  %a = tosa.avg_pool2d %t {kernel = array<i64: 2, 2>, stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>}
    : (tensor<1x4x2x1xi8>) -> tensor<1x3x1x1xi8>
  %y = tosa.reshape %a {new_shape = array<i64: -1>} : (tensor<1x3x1x1xi8>) -> tensor<3xi8>
  return %y : tensor<3xi8>
}
}
"""


def run(text, folder, **options):
    (folder / "m.mlir").write_text(text)
    return archsim.run("kea1", folder / "m.mlir", **options)


def test_an_odd_convolution_has_the_right_shape_and_values(tmp_path):
    x = np.random.default_rng(0).integers(-20, 20, (7, 19))

    y = run(TEXT, tmp_path, inputs=x).outputs["y"]

    expected = [np.correlate(np.r_[0, 0, row + 3], [1, 2, -1]) + 7 + 1 for row in x[::2]]
    assert y.shape == (1, 4, 19, 1)
    assert np.array_equal(y.squeeze(), expected)


def test_pad_transpose_pool_and_reshape(tmp_path):
    assert run(MOVES, tmp_path, inputs=np.array([[10, -20], [30, -38]])).outputs["y"].tolist() == [12, -5, -13]


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("@main", "private @other").replace("dense<7>", "dense<0>") + TEXT,
        TEXT.replace("xi8>) -> tensor<1x4x19x1xi8> {", 'xi8> loc("a(b.py":1:2)) -> tensor<1x4x19x1xi8> {')
        + '#loc1 = loc(callsite("f" at "g"))',
    ],
    ids=["another function", "locations"],
)
def test_what_surrounds_the_function_changes_nothing(text, tmp_path):
    plain, other = (run(each, tmp_path, values=True).outputs for each in (TEXT, text))

    np.testing.assert_equal(other, plain)


def test_one_bias_serves_all_channels(tmp_path):
    twice = TEXT.replace("0x0102FF", "0x0102FF0102FF").replace("<1x1x3x1x", "<2x1x3x1x").replace("4x19x1x", "4x19x2x")

    one, two = (run(each, tmp_path, values=True).outputs["y"] for each in (TEXT, twice))

    np.testing.assert_equal(two, one.repeat(2, axis=3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("tosa.rescale", "tosa.fft2d"), r"not supported: tosa.fft2d \(1 node\)"),
        (TEXT.replace("%x: tensor<1x7", "%x: tensor<?x7"), "m.mlir:1: .* has an unknown dimension"),
        (TEXT.replace("0x0102FF", "0x0102"), "m.mlir:3: this statement is malformed"),
        (TEXT.replace("%x, %w", "%x, %v"), "m.mlir:5: node sums reads v"),
        (TEXT[: TEXT.index("  return")], "truncated"),
        (TEXT.replace("double_round = true", 'rounding_mode = "INEXACT_ROUND"'), "m.mlir:9: .* = inexact_round"),
        (TEXT.replace("scale32 = true", "scale32 = true, gain = 2"), "rescale has the attribute gain"),
        (TEXT.replace("scale32", "input_unsigned = true, scale32"), "rescale with input_unsigned = true"),
        (TEXT.replace("acc_type = i32", "acc_type = i48"), "conv2d with acc_type = i48"),
        (TEXT.replace("tosa.rescale", "arith.trunci"), "not supported: arith.trunci"),
        (TEXT.replace('dense<"0x0102FF">', "dense_resource<w>"), "m.mlir:3: a constant is a dense_resource"),
    ],
    ids=range(11),
)
def test_a_fault_is_named_with_its_line(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(text, tmp_path)


@settings(max_examples=120)
@given(st.integers(0, len(TEXT)), st.integers(0, 6), st.text(' \n,=:%"<>{}-x019', max_size=3))
def test_damaged_text_is_refused_or_exact(tmp_path, at, removed, inserted):
    with contextlib.suppress(InputError):
        assert run(TEXT[:at] + inserted + TEXT[at + removed :], tmp_path, verify=True).verified
