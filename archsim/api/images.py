"""From an image file to the real values of a model's input."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from archsim.config.machine import Section
from archsim.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""Naming them keeps Pillow from handing a file to an outside program."""
_MEAN_AND_STD = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": ((0.5,), (0.5,)),
    "unit": ((0.0,), (1.0,)),
    "raw": ((0.0,), (1 / 255,)),
}
_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # tags of a TIFF
_WHITE_IS_ZERO, _SIGNED = 0, 2
_FLOAT_OVERSHOOT = 0.01
"""What a filter may leave outside 0 to 1."""


OwnPreparation = Callable[["Image", int, int], np.ndarray]
"""From an image to the real values [height, width, channels] of a model's input, as its makers do it."""


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.strip("[]() ").split(",")
    return [value] if isinstance(value, int | float) else value


class Preprocessing(Section):
    """How an image becomes real values: resize, crop the centre, then (pixel / 255 - mean) / std."""

    preprocess: Literal["imagenet", "symmetric", "unit", "raw"] = "imagenet"
    mean: Annotated[tuple[Annotated[float, Field(allow_inf_nan=False)], ...], BeforeValidator(_listed)] = ()
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], BeforeValidator(_listed)] = ()
    crop: Annotated[float, Field(ge=0.1, le=1)] = 0.875
    stretch: bool = False
    """Whether each side is resized by itself, so that an image of another shape loses nothing."""
    resample: Literal["bilinear", "bicubic"] = "bilinear"
    _own: OwnPreparation | None = None

    def replaced_by(self, own: OwnPreparation | None) -> "Preprocessing":
        """The model's own way takes the place of all these settings."""
        copy = self.model_copy()
        copy._own = own
        return copy

    def real_values(self, image: "Image", height: int, width: int, channels: int) -> np.ndarray:
        if self._own and channels == 3:
            return self._own(image, height, width)
        return self.normalised(self.cropped(image, height, width, channels))

    @property
    def names_a_normalisation(self) -> bool:
        return bool({"preprocess", "mean", "std"} & self.model_fields_set)

    def cropped(self, image: "Image", height: int, width: int, channels: int) -> np.ndarray:
        """Pixels from 0 to 255, as [height, width, channels]."""
        from PIL.Image import Resampling

        if image.mode != "F":
            image = image.convert("L" if channels == 1 else "RGB")
        zoom = max(width / image.width, height / image.height) / self.crop
        across, down = (width / self.crop, height / self.crop) if self.stretch else np.multiply(image.size, zoom)
        resized = image.resize((round(across), round(down)), Resampling[self.resample.upper()])
        top, left = (resized.height - height) // 2, (resized.width - width) // 2
        centre = np.asarray(resized, np.float32)[top : top + height, left : left + width]
        return np.broadcast_to(np.atleast_3d(centre), (height, width, channels))

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        usual_mean, usual_std = _MEAN_AND_STD[self.preprocess]
        mean = _per_channel("mean", self.mean, usual_mean, pixels.shape[-1])
        std = _per_channel("std", self.std, usual_std, pixels.shape[-1])
        return (pixels / np.float32(255) - mean) / std


def _per_channel(key: str, given: Sequence[float], usual: Sequence[float], channels: int) -> np.ndarray:
    if len(given) not in (0, 1, channels):
        raise InputError(f"--param {key}: has {len(given)} numbers for {channels} channels. Give 1 or {channels}.")
    values = np.array(given or usual, np.float32)
    return values if len(values) == channels else values.mean()


def decoded(data: bytes, path: Path) -> "Image":
    """Upright, with 0 for black and 255 for white: RGB, or grey in bytes or floats."""
    from PIL import Image, ImageOps

    try:
        opened = Image.open(io.BytesIO(data), formats=_FORMATS)
        tags = dict(getattr(opened, "tag_v2", {}))
        image = ImageOps.exif_transpose(opened) or opened
        is_signed = _SIGNED in np.ravel(tags.get(_SAMPLE_FORMAT, ()))
        if not (image.mode.startswith(("I", "F")) or is_signed):
            if image.mode == "P":  # Pillow warns if a palette with transparency goes straight to RGB
                image = image.convert("RGBA")
            return image.convert("L" if image.mode == "L" else "RGB")
        levels = np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        if data.startswith((b"II*\0", b"MM\0*", b"PF")):
            raise InputError(
                f"{path}: this image is not whole, or has 64-bit samples, or float or 32-bit colour. "
                "Save it with 8 or 16 bits, or as a .npy."
            ) from None
        raise InputError(f"{path}: this is not a whole image, a .npy or a .bin. Give one of those.") from None
    bits = int(np.ravel(tags.get(_BITS_PER_SAMPLE, 16))[0])  # Pillow brings a deep PNG or PGM to 16 bits
    brightness = _brightness(levels, bits, is_signed, path)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        brightness = 1 - brightness
    return Image.fromarray((255 * brightness).astype(np.float32))


def _brightness(levels: np.ndarray, bits: int, is_signed: bool, path: Path) -> np.ndarray:
    """From 0 to 1, for a grey image that is not plain bytes."""
    low, high = levels.min(), levels.max()
    if levels.dtype.kind == "f":
        if not -_FLOAT_OVERSHOOT <= low <= high <= 1 + _FLOAT_OVERSHOOT:
            raise InputError(
                f"{path}: this float image holds {low:g} to {high:g}, but white is 1. "
                "Scale it to the range 0 to 1, or give the model's own values in a .npy."
            )
        return levels
    if not is_signed:
        return levels.astype(np.uint32) / (2**bits - 1)
    if bits == 32 and low >= 0 and 2**8 <= high < 2**16:  # as Pillow saves a 16-bit picture of its mode I
        return levels / (2**16 - 1)
    raise InputError(
        f"{path}: this image holds signed {bits}-bit integers, whose range from black to white is unknown. "
        "Save it as unsigned integers, or as floats from 0 to 1."
    )
