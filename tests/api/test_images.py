"""One picture, saved in many ways, gives the same values."""

import struct

import numpy as np
import pytest
from PIL import Image

from archsim import InputError
from archsim.api.images import Preprocessing
from archsim.api.tensors import read_inputs
from archsim.isa.program import Endpoint
from archsim.workloads.dtypes import DType

GREY = np.arange(0, 256, 17, dtype=np.uint8).reshape(4, 4)
SHARE = GREY / 255
DEEP = GREY.astype(np.uint16) * 257


def read(path, shape=(1, 4, 4, 3), dtype=DType.FLOAT32, **settings):
    end = Endpoint("x", shape, dtype)
    return read_inputs(path, [end], Preprocessing(crop=1, **settings))["x"]


def pillow(values, mode=None, **options):
    return lambda path: Image.fromarray(values).convert(mode).save(path, **options)


def netpbm(magic, white, channels=1):
    levels = np.round(SHARE * white).repeat(channels).astype(">u2" if white > 255 else "u1")
    return lambda path: path.write_bytes(f"{magic} 4 4 {white}\n".encode() + levels.tobytes())


def tiff(values, white_is_zero=False):
    """One strip, in the array's own byte order and type."""
    order = ">" if values.dtype.byteorder == ">" else "<"
    tags = {256: 4, 257: 4, 258: 8 * values.itemsize, 262: int(not white_is_zero), 273: 8, 279: values.nbytes}
    tags[339] = 1 + "uif".index(values.dtype.kind)
    if values.ndim == 3:
        tags |= {262: 2, 277: 3}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + values.nbytes)
    return lambda path: path.write_bytes(
        start + values.tobytes() + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
    )


SAVES = {
    "bytes.png": pillow(GREY),
    "alpha.png": pillow(GREY, "RGBA"),
    "grey and alpha.png": pillow(GREY, "LA"),
    "palette.png": pillow(GREY, "P", transparency=bytes([255, 128])),
    "palette.gif": pillow(GREY, "P"),
    "ink.tiff": pillow(GREY, "CMYK"),
    "16 bits.png": pillow(DEEP),
    "16 bits.pgm": netpbm("P5", 65_535),
    "10 bits.pgm": netpbm("P5", 1023),
    "4 bits.pgm": netpbm("P5", 15),
    "16 bits.ppm": netpbm("P6", 65_535, channels=3),
    "big-endian.tiff": tiff(DEEP.astype(">u2")),
    "white is zero.tiff": tiff(~DEEP, white_is_zero=True),
    "32 bits.tiff": tiff(GREY.astype(np.uint32) * 0x01010101),
    "mode I.tiff": pillow(DEEP.astype(np.int32)),
    "float.tiff": tiff(SHARE.astype(np.float32)),
}


@pytest.mark.filterwarnings("error::UserWarning", "error::DeprecationWarning")
@pytest.mark.parametrize("name", SAVES)
def test_pixels_are_read_over_their_range(name, tmp_path):
    SAVES[name](tmp_path / name)

    colour, stored = read(tmp_path / name, preprocess="unit"), read(tmp_path / name, (1, 1, 4, 4), DType.UINT8)

    np.testing.assert_allclose(colour[0], np.dstack([SHARE] * 3), atol=1e-3)
    np.testing.assert_equal(stored[0, 0], GREY)


def test_a_deep_image_keeps_its_low_bits(tmp_path):
    pillow(GREY.astype(np.uint16))(tmp_path / "dark.png")

    np.testing.assert_allclose(read(tmp_path / "dark.png", preprocess="unit")[0, ..., 0], GREY / 65_535, rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (GREY.astype(np.float32), "float image holds 0 to 255"),
        (np.full((4, 4), np.nan, np.float32), "float image holds nan"),
        (np.dstack([SHARE] * 3).astype(np.float32), "float or 32-bit colour"),
        (GREY.astype(np.int16) - 100, "signed 16-bit"),
        (GREY.astype(np.int32), "signed 32-bit"),
    ],
    ids=range(5),
)
def test_an_image_without_a_known_white_is_refused(values, message, tmp_path):
    tiff(values)(tmp_path / "x.tiff")

    with pytest.raises(InputError, match=message):
        read(tmp_path / "x.tiff")
