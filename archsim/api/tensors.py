"""Inputs and outputs as users give and want them: arrays, .npy, raw .bin and images."""

import io
import tokenize
from collections.abc import Collection, Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from archsim._files import read_bytes
from archsim.api import images
from archsim.api.images import Preprocessing
from archsim.errors import InputError, suggestion
from archsim.isa.program import Endpoint
from archsim.workloads.dtypes import SMALL_FLOATS, DType, Quant

Source = np.ndarray | str | Path
Inputs = Source | Mapping[str, Source] | list[str] | tuple[Source, ...]
"""A list holds the command line's [NAME=]FILE entries. A tuple has the inputs in order."""

_OUTPUT_SUFFIXES = (".npy", ".bin")
_NARROW_FLOATS = (DType.BFLOAT16, DType.FLOAT8)
"""NumPy itself lacks them, so a .npy file holds their values as float32."""


def default_inputs(ends: Sequence[Endpoint], seeded: bool) -> dict[str, np.ndarray]:
    """Noise: stored values over their whole range, reals of unit size, and int32, which is for indices, 0 or 1."""
    generator, staged = np.random.default_rng(1), {}
    for end in ends:
        noise: np.ndarray = generator.integers(-128, 128, end.shape, np.int8) if seeded else np.zeros(end.shape)
        if end.dtype in (DType.FLOAT32, *_NARROW_FLOATS):
            noise = noise / 128
        elif end.dtype is DType.INT32:
            noise = noise % 2
        staged[end.name] = noise.astype(end.dtype.numpy)
    return staged


def read_inputs(
    given: Inputs, ends: Sequence[Endpoint], preprocessing: Preprocessing, origin: str | None = None
) -> dict[str, np.ndarray]:
    by_name, staged = {end.name: end for end in ends}, {}
    for name, source in _sources(given, by_name):
        end = by_name[choose(name, list(by_name), "input")]
        if end.name in staged:
            raise InputError(f"The input {end.name} is given twice. Give it one file.")
        if isinstance(source, str | Path):
            staged[end.name] = _read(Path(source), end, preprocessing)
        else:
            staged[end.name] = _conform(np.asarray(source), end, origin or "the array")
    if missing := [name for name in by_name if name not in staged]:
        raise InputError(f"The input {missing[0]} was not given. Add --input {missing[0]}=FILE.")
    return staged


def refuse_non_numbers(staged: Mapping[str, np.ndarray], origin: str) -> None:
    """For a model with products, through which they would spread. Minus infinity is let in, since masks hold it."""
    for name, values in staged.items():
        if values.dtype == np.float32 and not (values < np.inf).all():
            raise InputError(f"{origin}: the input {name} holds values that are not finite numbers. Give finite ones.")


def _sources(given: Inputs, tensors: Collection[str]) -> Sequence[tuple[str, object]]:
    """Each file or array, with its tensor's name if the user gave one."""
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, tuple):
        if len(given) != len(tensors):
            raise InputError(f"This workload has {len(tensors)} inputs, and {len(given)} are given. Give one for each.")
        return list(zip(tensors, given, strict=True))
    if isinstance(given, list) and all(isinstance(entry, str) for entry in given):
        return named_files(given, tensors, "input")
    return [("", given)]


def named_files(entries: Sequence[str], tensors: Collection[str], role: str) -> list[tuple[str, Path]]:
    """The tensor and the file of each [NAME=]FILE."""
    found = []
    for entry in entries:
        name, equals, file = entry.partition("=")
        if not equals or (name not in tensors and ("/" in name or Path(entry).exists())):
            name, file = "", entry  # any = belongs to the path
        found.append((choose(name, list(tensors), role), Path(file)))
    return found


def choose(name: str, known: Sequence[str], role: str) -> str:
    """The tensor that a user means by `name`, which may be empty if there is only one."""
    if not known:
        raise InputError(f"This workload has no {role}. Leave out --{role}.")
    if not name and len(known) > 1:
        raise InputError(
            f"This workload has {len(known)} {role}s, such as {', '.join(known[:4])}. Write --{role} NAME=FILE."
        )
    if name and name not in known:
        raise InputError(f"This workload has no {role} {name}. {suggestion(name, known)}")
    return name or known[0]


def check_output_suffix(path: Path) -> None:
    if path.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise InputError(f"{path}: the suffix chooses the format. End the name with .npy or .bin.")


def output_bytes(value: np.ndarray, path: Path) -> bytes:
    if path.suffix.lower() == ".bin":
        return value.tobytes()
    file = io.BytesIO()
    np.save(file, _as_numpy_numbers(value))
    return file.getvalue()


def _as_numpy_numbers(values: np.ndarray) -> np.ndarray:
    """For bools, and the types of ml_dtypes."""
    name = values.dtype.name
    if name in (DType.BFLOAT16, *SMALL_FLOATS):
        return values.astype(np.float32)
    return values.astype(np.int16) if name in ("bool", "int4", "uint4", "int2", "uint2") else values


def _read(path: Path, end: Endpoint, preprocessing: Preprocessing) -> np.ndarray:
    data = read_bytes(path)
    match path.suffix.lower():
        case ".npy":
            try:
                values = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
            except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError):
                raise InputError(
                    f"{path}: this is not a whole .npy file of numbers. Save it with numpy.save."
                ) from None
        case ".bin":
            if len(data) != (size := prod(end.shape) * end.dtype.numpy.itemsize):
                raise InputError(f"{path}: has {len(data):,} bytes, but {_wanted(end)} takes {size:,}. Give that.")
            values = np.frombuffer(data, end.dtype.numpy).reshape(end.shape)
        case _:
            values = _image(data, path, end, preprocessing)
    return _conform(values, end, str(path))


def _wanted(end: Endpoint) -> str:
    return f"the input {end.name} ({end.dtype}, shape {list(end.shape)})"


def _conform(values: np.ndarray, end: Endpoint, origin: str) -> np.ndarray:
    """Integers are stored values. Floats are real values, and are quantised."""
    if values.squeeze().shape != tuple(size for size in end.shape if size != 1):
        channels_first = values.ndim == 4 and np.moveaxis(values, 1, 3).shape == end.shape
        remedy = "Move the channels to the last axis." if channels_first else "Give an array of that shape."
        raise InputError(f"{origin}: has the shape {list(values.shape)}, which does not fit {_wanted(end)}. {remedy}")
    values = _as_numpy_numbers(values)
    is_unscaled_float = end.dtype is DType.FLOAT32 and not end.scale
    if values.dtype.kind not in "iuf" or not (is_unscaled_float or np.isfinite(values).all()):
        raise InputError(f"{origin}: holds values that are not finite numbers. Give values for {_wanted(end)}.")
    if end.dtype is DType.FLOAT32 and end.scale and values.dtype == np.int8:  # as when a run calibrates on its input
        values = Quant(end.scale, end.zero_point).real(values)
    if end.dtype in _NARROW_FLOATS:
        return end.dtype.cast(values).reshape(end.shape)
    if not end.dtype.is_float:
        limits = np.iinfo(end.dtype.numpy)
        if values.dtype.kind == "f":
            if not end.scale:
                raise InputError(f"{origin}: holds floats, but {_wanted(end)} has no scale. Give integers.")
            steps = np.round(values.astype(np.float64) / end.scale)
            values = (steps + end.zero_point).clip(limits.min, limits.max)
        elif values.min() < limits.min or values.max() > limits.max:
            raise InputError(
                f"{origin}: holds {values.min()} to {values.max()}, too wide for {_wanted(end)}. "
                "Give stored values, or real values as floats."
            )
    return values.astype(end.dtype.numpy).reshape(end.shape)


def _image(data: bytes, path: Path, end: Endpoint, preprocessing: Preprocessing) -> np.ndarray:
    image = images.decoded(data, path)
    if len(end.shape) == 4 and end.shape[3] in (1, 3):
        channel_axis, (_, height, width, channels) = 2, end.shape
    elif len(end.shape) == 4 and end.shape[1] in (1, 3):
        channel_axis, (_, channels, height, width) = 0, end.shape
    else:
        raise InputError(f"{path}: is an image, but {_wanted(end)} is not. Give a .npy or .bin.")
    if end.dtype is DType.UINT8 and not preprocessing.names_a_normalisation:  # such models take the pixels as they are
        values = preprocessing.cropped(image, height, width, channels).round().clip(0, 255).astype(np.uint8)
    else:
        values = preprocessing.real_values(image, height, width, channels)
    return np.broadcast_to(np.moveaxis(values, 2, channel_axis), end.shape)
